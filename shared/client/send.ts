import { randomToken } from "../base/bigint-json.js";
import { describeError } from "../base/describe-error.js";
import { asUtf8, copyBytes, isBytes, strictJson } from "../base/strict-json.js";
import type { BatchReply, EventReply, JobStatus, PublishReply, SubmitReply } from "../model/api.js";
import type { EventOptions } from "../model/event-types.js";
import {
  batchLine,
  isoTime,
  postBatch,
  splitBatches,
  type BatchLine,
  type FullOrderKeys,
  type JobOptions,
} from "./batch.js";
import { QuaysideError } from "./error.js";
import { jobAddress, type JobRef } from "./job-address.js";
import { postEvent } from "./post-event.js";
import { held, textBody, type ApiRequest, type Body, type Transport } from "./transport.js";

export interface SendOptions extends JobOptions {
  /**
   * Sends a string or bytes as they are, under this type. Without it, bytes are
   * `application/octet-stream` and any other value is sent as JSON.
   */
  contentType?: string;
  signal?: AbortSignal;
}

export interface PublishOptions extends SendOptions {
  routingKey?: string;
  /** Whether a message that matches no queue is an error. Default true. */
  mandatory?: boolean;
}

export interface BatchItem<Input = unknown> extends JobOptions {
  data: Input;
}

export interface SendManyOptions {
  /** Items with no key and no `debounce` get this one and their position. Default: a random one. */
  key?: string;
  /** The group of the items that name none. */
  group?: string;
  signal?: AbortSignal;
}

export interface SendEventOptions extends EventOptions {
  signal?: AbortSignal;
}

/** Azure's front ends refuse a query string past 4,096 characters. */
const MAX_QUERY_LENGTH = 4000;

/** With `holdSeconds`, the reply waits that long at most for the job to end. */
export function send<Result, Progress>(
  transport: Transport,
  queue: string,
  data: unknown,
  options: SendOptions,
  holdSeconds = 0,
): Promise<SubmitReply<Result, Progress>> {
  return withKey(options, async (key) => {
    const request = submission(["queues", queue, "jobs"], data, { ...options, key });
    if (queryLength(request) <= MAX_QUERY_LENGTH || options.contentType || isBytes(data)) {
      return transport<SubmitReply<Result, Progress>>(held(request, holdSeconds));
    }
    // Long keys in other scripts do not fit in a URL, but do in a batch.
    const { signal } = options;
    const line = batchLine(payloadJson(data), { ...options, key });
    const [outcome] = await postBatch(transport, queue, [line], { signal });
    if (!outcome || "error" in outcome) {
      const { code = "unexpected_reply", detail = "No outcome.", status } = outcome?.error ?? {};
      throw new QuaysideError(code, detail, { status });
    }
    const path = ["queues", queue, "jobs", outcome.id];
    const job = await transport<JobStatus<Result, Progress>>({ method: "GET", path, signal });
    return { ...job, duplicate: outcome.duplicate };
  });
}

export function publish(
  transport: Transport,
  topic: string,
  data: unknown,
  options: PublishOptions,
): Promise<PublishReply> {
  return withKey(options, (key) => {
    const request = submission(["topics", topic], data, { ...options, key });
    const { routingKey, mandatory } = options;
    return transport<PublishReply>({
      ...request,
      query: { ...request.query, routingKey, mandatory },
    });
  });
}

export function sendMany(
  transport: Transport,
  queue: string,
  items: Iterable<BatchItem> | AsyncIterable<BatchItem>,
  { key: givenKey, group, signal }: SendManyOptions,
): Promise<BatchReply> {
  return withKey({ key: givenKey }, async (key) => {
    const jobs: BatchReply["jobs"] = [];
    async function* lines(): AsyncGenerator<BatchLine & { index: number }> {
      let count = 0;
      for await (const item of items) {
        const index = count++;
        try {
          checkItem(item);
          const itemKey = item.key ?? (item.debounce ? undefined : `${key}:${index}`);
          const options = { ...item, key: itemKey?.toString(), group: item.group ?? group };
          yield { index, ...batchLine(payloadJson(item.data), options) };
        } catch (error) {
          const detail = describeError(error);
          jobs[index] = { error: { status: 400, code: "invalid_item", detail } };
        }
      }
    }
    // One request at a time, which keeps the order of jobs that share an order key.
    const full: FullOrderKeys = new Map();
    for await (const batch of splitBatches(lines())) {
      const outcomes = await postBatch(transport, queue, batch, { signal }, full);
      batch.forEach(({ index }, position) => (jobs[index] = outcomes[position]!));
    }
    const refused = jobs.filter((job) => "error" in job).length;
    const duplicates = jobs.filter((job) => "duplicate" in job && job.duplicate).length;
    return { accepted: jobs.length - refused - duplicates, duplicates, refused, jobs };
  });
}

export async function sendEvent(
  transport: Transport,
  queue: string,
  job: JobRef,
  name: string,
  data: unknown,
  { key, signal }: SendEventOptions,
): Promise<EventReply> {
  if (key === "") throw new TypeError("A key cannot be empty.");
  const { path, query } = jobAddress(queue, job);
  const keyed = placeKey(key?.toString());
  return postEvent(transport, {
    method: "POST",
    path: [...path, "events", name],
    query: { ...query, ...keyed.query },
    headers: keyed.headers,
    body: data === undefined ? undefined : textBody(payloadJson(data)),
    signal,
  });
}

/** A key goes in a header if it can, since URLs are logged and short. */
function placeKey(key: string | undefined): Pick<ApiRequest, "query" | "headers"> {
  return key !== undefined && /^[ -~]+$/.test(key)
    ? { headers: { "idempotency-key": JSON.stringify(key) } }
    : { query: { key } };
}

function checkItem(item: BatchItem | undefined): void {
  if (item?.data === undefined)
    throw new TypeError("An item needs its payload in `data`: { data, key? }.");
  if (isBytes(item.data) || item.data instanceof Blob)
    throw new TypeError("A batch holds JSON. Send bytes with send().");
  if (typeof item.key === "object" && item.key !== null)
    throw new TypeError("key: must be a string");
}

/**
 * Runs `submit` with a key, and leaves that key on its error so that the caller can try again. No
 * key is made up for a debounced send, which the server refuses if it has one.
 */
async function withKey<T>(
  { key: given, debounce }: JobOptions,
  submit: (key: string | undefined) => Promise<T>,
): Promise<T> {
  if (given === "") throw new TypeError("A key cannot be empty.");
  const key = given?.toString() ?? (debounce ? undefined : randomToken());
  try {
    return await submit(key);
  } catch (error) {
    if (error instanceof QuaysideError) error.key = key;
    throw error;
  }
}

function submission(path: string[], data: unknown, options: SendOptions): ApiRequest {
  const { key, delay, runAt, orderKey, group, expiresAt, priority, tenant, debounce } = options;
  // The query would hold no trace of it, and the job would run at once.
  if (debounce && (debounce.key ?? debounce.seconds ?? null) === null)
    throw new TypeError("debounce: needs a key and seconds");
  const keyed = placeKey(key);
  return {
    method: "POST",
    path,
    query: {
      ...keyed.query,
      delay,
      runAt: isoTime(runAt),
      orderKey,
      group,
      expiresAt: isoTime(expiresAt),
      priority,
      tenant,
      debounceKey: debounce?.key,
      debounceSeconds: debounce?.seconds,
      debounceMaxSeconds: debounce?.maxSeconds,
    },
    headers: keyed.headers,
    mayDebounce: !!debounce,
    body: payload(data, options.contentType),
    signal: options.signal,
  };
}

function queryLength({ query = {} }: ApiRequest): number {
  return Object.entries(query)
    .map(([name, value]) =>
      value === undefined ? "" : `&${name}=${encodeURIComponent(`${value}`)}`,
    )
    .join("").length;
}

function payloadJson(data: unknown): string {
  return strictJson(data, "data");
}

function payload(data: unknown, contentType: string | undefined): Body {
  if (isBytes(data)) {
    return { bytes: copyBytes(data), contentType: contentType ?? "application/octet-stream" };
  }
  if (data instanceof Blob) throw new TypeError("Send a Blob as bytes: await blob.arrayBuffer().");
  return textBody(
    contentType && typeof data === "string" ? data : payloadJson(data),
    contentType && asUtf8(contentType),
  );
}
