/** The jobs of one `job.send` or `job.sendMany`: checked as a whole, kept as text, and then sent. */
import { Base64 } from "js-base64";
import { orRefusal, PermanentRefusal, Refusal } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { quote } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { requestOf, type JobRequest } from "../enqueue/new-job.js";
import { checkBatch, outcomesOf, submitBatch } from "../enqueue/submit.js";
import type { QueueTarget, SendItem } from "../model/definition.js";
import { keyedId, ownKeys } from "../model/ids.js";
import type { Job } from "../model/job.js";
import { requireQueue } from "../records/queues.js";
import { readJobs } from "../records/rows.js";

interface List {
  queue: string;
  items: {
    bodyBase64: string;
    contentType: string;
    options: { key?: string; orderKey?: string; tenant?: string };
  }[];
}

/** The queue was full, and took none of the list. */
export class UnsentList extends Refusal {}

function nameOf(target: QueueTarget<unknown> | undefined): string | undefined {
  return typeof target === "string" ? target : target?.name;
}

function failure(step: string, position: number, { message }: Refusal): string {
  return `The step ${quote(step)} could not send item ${position}. ${message}`;
}

/** Throws for the first refusal among `results`. Only a full queue can pass with time. */
function throwPermanent(step: string, results: unknown[]): void {
  const position = results.findIndex(
    (item) => item instanceof Refusal && item.code !== "queue_full",
  );
  const refusal = results[position] as Refusal | undefined;
  if (refusal) throw new PermanentRefusal(refusal.code, failure(step, position, refusal));
}

/**
 * Takes the items as they are now. Returns a function, safe to repeat, that checks them against
 * the queue and gives the list as text.
 */
export function checkList(
  engine: Engine,
  step: string,
  target: QueueTarget<unknown>,
  items: SendItem[],
): () => Promise<string> {
  const name = nameOf(target);
  if (typeof name !== "string" || !Array.isArray(items)) {
    const message = `The step ${quote(step)} needs a queue, and its items in an array.`;
    throw new PermanentRefusal("invalid_request", message);
  }
  const parsed = items.map((item) => {
    try {
      return requestOf({ ...item });
    } catch (error) {
      return error as Refusal;
    }
  });
  throwPermanent(step, parsed);
  const jobRequests = parsed as JobRequest[];
  const bytes = jobRequests.reduce((sum, { payload }) => sum + payload.bytes.length, 0);
  if (items.length > MAX.batchJobs || bytes > MAX.sendListBytes) {
    const limits = `${MAX.batchJobs} jobs and ${MAX.sendListBytes} bytes`;
    throw new PermanentRefusal("too_large", `The step ${quote(step)} may send ${limits} at most.`);
  }
  return async () => {
    throwPermanent(step, await checkBatch(engine, await requireQueue(engine, name), jobRequests));
    const list: List = {
      queue: name,
      items: jobRequests.map(({ payload: { bytes, contentType }, options }) => {
        return {
          bodyBase64: Base64.fromUint8Array(bytes),
          contentType,
          options: options as object,
        };
      }),
    };
    return JSON.stringify(list);
  };
}

/** Returns the ids of the list's jobs. Every item has a key, so a repeat makes no second job. */
export async function sendList(
  engine: Engine,
  parent: Job,
  step: string,
  text: string,
  target: QueueTarget<unknown>,
): Promise<string[]> {
  const { queue, items } = JSON.parse(text) as List;
  const jobRequests = items.map(({ bodyBase64, contentType, options }, i): JobRequest => ({
    payload: { bytes: Base64.toUint8Array(bodyBase64), contentType },
    options,
    ownKey: options.key === undefined ? ownKeys.step(parent.incarnation, step, i) : undefined,
  }));
  // After a rename the handler names the new queue. It gets the items that the old one lacks.
  const old = await orRefusal(() => requireQueue(engine, queue)).then((found) =>
    found instanceof Refusal ? undefined : found,
  );
  const name = old && old.kind !== "retired" ? queue : nameOf(target) || queue;
  const ids = jobRequests.map(({ ownKey }, i) => {
    const { key, orderKey, tenant } = items[i]?.options ?? {};
    return name === queue
      ? ""
      : keyedId(queue, ownKey ?? key ?? "", { orderKey, tenant }, { own: !!ownKey });
  });
  const kept = old && name !== queue ? await readJobs(engine, old, ids) : [];
  const sent = new Set(kept.map(({ job }) => job.id));
  const positions = [...ids.keys()].filter((i) => !sent.has(ids[i] as string));

  const rest = positions.map((i) => jobRequests[i] as JobRequest);
  const stored = await submitBatch(engine, await requireQueue(engine, name), rest, {
    checked: true,
  });
  const results: (string | Refusal)[] = ids;
  outcomesOf(stored).forEach((result, i) => (results[positions[i] as number] = result));
  throwPermanent(step, results);
  const position = results.findIndex((result) => result instanceof Refusal);
  if (position < 0) return results as string[];
  const Full = results.every((result) => result instanceof Refusal) ? UnsentList : Refusal;
  throw new Full("queue_full", failure(step, position, results[position] as Refusal));
}
