/** Submitting from the app's own code, and in batches. */
import { orRefusal, Refusal } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { payloadOf } from "../base/payload.js";
import type { Engine } from "../engine/engine.js";
import type { BatchReply, JobOptions, SubmitReply } from "../model/api.js";
import type { Queue } from "../model/queue.js";
import { submitReply } from "../records/job-status.js";
import { requireQueue } from "../records/queue-records.js";
import { submit, submitMany, tooManyJobs, type SubmitResult } from "./insert.js";
import type { Submission, SubmitOptions } from "./new-job.js";

export interface SendOptions extends JobOptions {
  /** With it, a string is sent as it is rather than as JSON. */
  contentType?: string;
}

export interface SendItem<Input = unknown> extends SendOptions {
  data: Input;
}

export type SendManyResult = BatchReply;

export function submissionOf({ data, contentType, ...options }: SendItem): Submission {
  return { payload: payloadOf(data, contentType), options };
}

export async function send(
  engine: Engine,
  name: string,
  data: unknown,
  options?: SendOptions,
): Promise<SubmitReply> {
  const submission = submissionOf({ ...options, data });
  return submitReply(engine, await submit(engine, await requireQueue(engine, name), submission));
}

export async function sendMany(
  engine: Engine,
  name: string,
  items: SendItem[],
): Promise<BatchReply> {
  const submissions = await Promise.all(items.map((item) => orRefusal(() => submissionOf(item))));
  return submitBatch(engine, await requireQueue(engine, name), submissions);
}

/** About four full packs for each shard. */
const SLICE_JOBS = 2000;

/** An array will do, but a batch may also make its items only when they are asked for. */
export interface Batch {
  length: number;
  slice(start: number, end: number): (Submission | Refusal)[];
}

/** Stores a batch a slice at a time, so that its jobs are never all in memory at once. */
export async function submitBatch(
  engine: Engine,
  queue: Queue,
  batch: Batch,
  options?: SubmitOptions,
): Promise<BatchReply> {
  if (batch.length > MAX.batchJobs) throw tooManyJobs();
  const reply = batchReply([]);
  // Once a full queue has refused an item, no later one of its order key may be stored before it.
  const full = new Map<unknown, Refusal>();
  for (let start = 0; start < batch.length; start += SLICE_JOBS) {
    const slice = batch
      .slice(start, start + SLICE_JOBS)
      .map((item) => full.get(orderKeyOf(item)) ?? item);
    const results = await submitMany(engine, queue, slice, options);
    results.forEach((result, i) => {
      const orderKey = orderKeyOf(slice[i]);
      if (orderKey && result instanceof Refusal && result.code === "queue_full")
        full.set(orderKey, result);
    });
    batchReply(results, reply);
  }
  return reply;
}

function orderKeyOf(item: Submission | Refusal | undefined): unknown {
  return (item as { options?: JobOptions } | undefined)?.options?.orderKey;
}

export function batchReply(
  results: SubmitResult[],
  reply: BatchReply = { accepted: 0, duplicates: 0, refused: 0, jobs: [] },
): BatchReply {
  for (const result of results) {
    if (result instanceof Refusal) {
      reply.refused++;
      reply.jobs.push({
        error: { status: result.status, code: result.code, detail: result.message },
      });
    } else {
      reply[result.duplicate ? "duplicates" : "accepted"]++;
      reply.jobs.push({ id: result.job.id, duplicate: result.duplicate });
    }
  }
  return reply;
}
