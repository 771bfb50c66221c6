import { stringifyJson } from "../base/bigint-json.js";
import type { BatchReply, JobOptions } from "../model/api.js";
import { QuaysideError } from "./error.js";
import { textBody, type ApiRequest, type Transport } from "./transport.js";

export type { JobOptions };

// Well under the server's limits, so that a request is quick and a retry repeats little.
const MAX_ITEMS = 1000;
const MAX_LENGTH = 4 * 1024 * 1024;

export interface BatchLine {
  text: string;
  /** The item's order key together with its tenant, since each tenant has its own order keys. */
  orderId?: string;
}

/** One line of a batch. `json` goes in as it is, so its numbers keep their digits. */
export function batchLine(json: string, options: JobOptions): BatchLine {
  const { key, delay, runAt, orderKey, group, expiresAt, priority, tenant, debounce } = options;
  const durations = {
    delay,
    "debounce.seconds": debounce?.seconds,
    "debounce.maxSeconds": debounce?.maxSeconds,
  };
  for (const [name, value] of Object.entries(durations)) {
    // JSON would turn it into `null`, which stands for an option that was left out.
    if (typeof value === "number" && !Number.isFinite(value))
      throw new TypeError(`${name}: must be a number`);
  }
  const rest = stringifyJson({
    key,
    delay,
    runAt: isoTime(runAt),
    orderKey,
    group,
    expiresAt: isoTime(expiresAt),
    priority,
    tenant,
    debounce,
  });
  return {
    text: `{"data":${json}${rest === "{}" ? "" : ","}${rest.slice(1)}`,
    orderId: orderKey ? stringifyJson([tenant ?? null, orderKey]) : undefined,
  };
}

/** Throws on an invalid date, which JSON would turn into `null`. */
export function isoTime(time: Date | string | undefined): string | undefined {
  return time instanceof Date ? time.toISOString() : time;
}

/** Groups items into requests, in order. An item over the size goes alone. */
export async function* splitBatches<Item extends { text: string }>(
  items: AsyncIterable<Item>,
): AsyncGenerator<Item[]> {
  let batch: Item[] = [];
  let length = 0;
  for await (const item of items) {
    if (batch.length === MAX_ITEMS || (batch.length && length + item.text.length > MAX_LENGTH)) {
      yield batch;
      batch = [];
      length = 0;
    }
    batch.push(item);
    length += item.text.length;
  }
  if (batch.length) yield batch;
}

type Outcome = BatchReply["jobs"][number];

/** The order keys of which a full queue has refused an item: that refusal, by `orderId`. */
export type FullOrderKeys = Map<string, Outcome>;

/**
 * Sends lines made by `batchLine`, and returns the outcome of each. Pass one `full` to all the
 * requests of a list. An item then shares the refusal of an earlier one of its order key, since
 * it would otherwise be stored ahead of that one.
 */
export async function postBatch(
  transport: Transport,
  queue: string,
  items: BatchLine[],
  request: Pick<ApiRequest, "signal"> = {},
  full: FullOrderKeys = new Map(),
): Promise<Outcome[]> {
  const refusals = items.map(({ orderId }) => full.get(orderId ?? ""));
  const sent = items.filter((_, i) => !refusals[i]);
  const outcomes: Outcome[] = [];
  try {
    if (sent.length > 0) outcomes.push(...(await postLines(transport, queue, sent, request)));
  } catch (error) {
    if (!(error instanceof QuaysideError) || (error.status !== 413 && error.status !== 400)) {
      throw error;
    }
    // One item can spoil a whole request, by its size or its nesting. Halving finds which.
    if (items.length === 1) {
      return [{ error: { status: error.status, code: error.code, detail: error.message } }];
    }
    const half = Math.ceil(items.length / 2);
    return [
      ...(await postBatch(transport, queue, items.slice(0, half), request, full)),
      ...(await postBatch(transport, queue, items.slice(half), request, full)),
    ];
  }
  return items.map(({ orderId }, i) => {
    const outcome = (refusals[i] ?? outcomes.shift()) as Outcome;
    if (orderId && "error" in outcome && outcome.error.code === "queue_full")
      full.set(orderId, outcome);
    return outcome;
  });
}

async function postLines(
  transport: Transport,
  queue: string,
  items: BatchLine[],
  request: Pick<ApiRequest, "signal">,
): Promise<Outcome[]> {
  const { jobs } = await transport<BatchReply>({
    method: "POST",
    path: ["queues", queue, "batch"],
    body: textBody(items.map(({ text }) => text).join("\n"), "application/x-ndjson"),
    mayDebounce: true,
    ...request,
  });
  // The server counts the lines of this request, which the caller never saw.
  for (const job of jobs) {
    if ("error" in job) job.error.detail = job.error.detail.replace(/^Line \d+: /, "");
  }
  return jobs;
}
