/**
 * The two ways in: one job for one or more queues, and many jobs for one queue. Each checks the
 * request, inserts the rows, sends the wake-ups, and only then answers.
 */
import { asRefusal, Refusal, type ProblemCode } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { PayloadChecks } from "../base/payload.js";
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import type { BatchReply } from "../model/api.js";
import { orderOf } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import type { Accepted } from "../records/job-status.js";
import { retiredQueue } from "../records/queues.js";
import { Insert, type SubmitResult } from "./insert.js";
import { newJob, type JobRequest, type NewJob, type SubmitOptions } from "./new-job.js";

/** Gives each queue a copy of one job. If any refuses, that is thrown and none gets it. */
export async function submit<const Queues extends readonly Queue[]>(
  engine: Engine,
  queues: Queues,
  request: JobRequest,
  options: SubmitOptions = {},
): Promise<{ [I in keyof Queues]: Accepted }> {
  const inserts: Insert[] = [];
  const unlessRefused = ({ queue, results: [result] }: Insert): SubmitResult | undefined => {
    if (!(result instanceof Refusal)) return result;
    const { code, message } = result;
    throw options.namesQueue
      ? new Refusal(code, `For the queue "${queue.name}": ${message}`)
      : result;
  };
  try {
    for (const queue of queues) inserts.push(await prepare(engine, queue, [request], options));
    inserts.forEach(unlessRefused);
    await all(inserts.map((insert) => insert.check({ thorough: queues.length > 1 })));
    inserts.forEach(unlessRefused);
    await all(inserts.map((insert) => insert.store()));
    return inserts.map(unlessRefused) as { [I in keyof Queues]: Accepted };
  } finally {
    await all(inserts.flatMap((insert) => insert.release() ?? []));
  }
}

/** An array will do, but a batch may also make its items only when they are asked for. */
export interface Batch {
  length: number;
  slice(start: number, end: number): (JobRequest | Refusal)[];
}

/** About four full packs for each shard. */
const SLICE_JOBS = 2000;

/**
 * Stores the items that it can, and reports each by position. It takes a slice at a time, so that
 * the jobs are never all in memory at once.
 */
export async function submitBatch(
  engine: Engine,
  queue: Queue,
  batch: Batch,
  options: SubmitOptions = {},
): Promise<BatchReply> {
  if (batch.length > MAX.batchJobs) throw tooManyJobs();
  const reply: BatchReply = { accepted: 0, duplicates: 0, refused: 0, jobs: [] };
  // Once a full queue has refused an item, no later one of its order key may be stored before it.
  const full = new Map<unknown, Refusal>();
  for (let start = 0; start < batch.length; start += SLICE_JOBS) {
    const slice = batch
      .slice(start, start + SLICE_JOBS)
      .map((item) => full.get(orderKeyOf(item)) ?? item);
    const insert = await prepare(engine, queue, slice, options);
    try {
      await insert.check({ thorough: false });
      const results = await insert.store(batch.length - start - slice.length);
      for (const [i, result] of results.entries()) {
        if (result instanceof Refusal) {
          const { status, code, message: detail } = result;
          if (code === "queue_full" && orderKeyOf(slice[i])) full.set(orderKeyOf(slice[i]), result);
          reply.refused++;
          reply.jobs.push({ error: { status, code, detail } });
        } else {
          reply[result.duplicate ? "duplicates" : "accepted"]++;
          const { job, duplicate } = result;
          reply.jobs.push({ id: job.id, duplicate, ...(duplicate && { state: job.state }) });
        }
      }
    } finally {
      await insert.release();
    }
  }
  return reply;
}

/** The refusal that each item would meet, however full the queue is. It stores nothing. */
export async function checkBatch(
  engine: Engine,
  queue: Queue,
  requests: JobRequest[],
): Promise<(Refusal | undefined)[]> {
  const insert = await prepare(engine, queue, requests, { unrefusable: true });
  await insert.check({ thorough: true });
  return insert.refusals();
}

async function prepare(
  engine: Engine,
  queue: Queue,
  requests: (JobRequest | Refusal)[],
  options: SubmitOptions,
): Promise<Insert> {
  if (queue.kind === "retired") throw retiredQueue(queue.name);
  if (queue.record.closing)
    throw new Refusal("queue_closing", `The queue "${queue.name}" is being deleted.`);
  const jobs: (NewJob | Refusal)[] = [];
  const shared = { checks: new PayloadChecks(), ...options };
  for (const item of requests) {
    try {
      jobs.push(item instanceof Refusal ? item : await newJob(engine, queue, item, shared));
    } catch (error) {
      jobs.push(asRefusal(error));
    }
  }
  return new Insert(engine, queue, jobs, options);
}

/** The options have yet to be checked, so they may hold anything. */
function orderKeyOf(item: JobRequest | Refusal | undefined): string | undefined {
  const { orderKey, tenant } =
    (item as { options?: Record<string, unknown> } | undefined)?.options ?? {};
  if (typeof orderKey !== "string") return undefined;
  return orderOf({ orderKey, tenant: typeof tenant === "string" ? tenant : undefined });
}

/** A batch's outcomes by position: the id of each job, or the item's refusal. */
export function outcomesOf({ jobs }: BatchReply): (string | Refusal)[] {
  return jobs.map((job) =>
    "id" in job ? job.id : new Refusal(job.error.code as ProblemCode, job.error.detail),
  );
}

export function tooManyJobs(): Refusal {
  return new Refusal("too_large", `A batch may have ${MAX.batchJobs} jobs at most.`);
}
