/** What a consumer does with a receipt. */
import { Refusal } from "../../base/errors.js";
import { traced } from "../../base/tracing.js";
import { stateOf, type Engine } from "../../engine/engine.js";
import { afterChange } from "../../outbox/tend.js";
import type { Job } from "../../model/job.js";
import type { Queue } from "../../model/queue.js";
import { isHeldBy, settle, updateLease, type AttemptResult } from "../../model/transitions.js";
import { notifyConsumers } from "../../notify/pull-notices.js";
import { commit } from "../../records/commit.js";
import { readJob } from "../../records/rows.js";
import { storeResult } from "../../records/values.js";
import { callQueues } from "../../scheduler/call-queues.js";
import { askLimiter, renewSlots, slotsOf } from "../../scheduler/limiter.js";

interface Receipt {
  id: string;
  holder: string;
  leaseMs: number;
}

/** It carries the length of the lease, which a touch renews by default. */
export function receiptOf(job: Job, leaseSeconds: number): string {
  return `${job.id}.${job.holder}.${Math.ceil(leaseSeconds * 1000)}`;
}

function parseReceipt(receipt: string): Receipt {
  const [, id, holder = "", leaseMs] =
    /^([0-9a-f]{32})\.([0-9a-f]{16})\.(\d{1,8})$/.exec(receipt) ?? [];
  if (!id) throw new Refusal("invalid_request", "receipt: does not come from a receive.");
  return { id, holder, leaseMs: Number(leaseMs) };
}

function superseded(id: string, job: Job | undefined): Refusal {
  const now = job ? `is now ${job.state}` : "is gone";
  return new Refusal("lease_lost", `This receipt no longer holds the job ${id}, which ${now}.`);
}

/** Gives ended reservations back, and tells the long polls that may be waiting for a slot. */
export async function freeSlots(engine: Engine, queue: Queue): Promise<void> {
  await askLimiter(engine, queue);
  await notifyConsumers(engine, queue);
  await callQueues(engine, queue);
}

/** Ends the consumer's run. Repeating the same result succeeds and changes nothing. */
export async function settleJob(
  engine: Engine,
  queue: Queue,
  receipt: string,
  attemptResult: AttemptResult,
): Promise<Job> {
  const held = parseReceipt(receipt);
  return traced("settle", queue.name, [held], () =>
    recordResult(engine, queue, held, attemptResult),
  );
}

async function recordResult(
  engine: Engine,
  queue: Queue,
  { id, holder }: Receipt,
  attemptResult: AttemptResult,
): Promise<Job> {
  const outcome = await commit(engine, queue, {
    id,
    decide: (job, now) => settle(job, holder, attemptResult, queue, now),
  });
  const job = outcome.current?.job;
  if (job?.holder !== holder) throw superseded(id, job);
  if (job.slotsIn) {
    stateOf(engine, queue).released.push(slotsOf(job));
    await freeSlots(engine, queue);
  }
  await afterChange(engine, queue, outcome);
  if (job.lastResult !== attemptResult.type) throw superseded(id, job);
  return job;
}

export async function finishJob(
  engine: Engine,
  queue: Queue,
  receipt: string,
  value: unknown,
  resultOmitted?: string,
): Promise<Job> {
  const { id } = parseReceipt(receipt);
  const result = resultOmitted ? { resultOmitted } : await storeResult(engine, queue, id, value);
  return settleJob(engine, queue, receipt, { type: "done", ...result });
}

/** Renews the lease, from now. */
export async function touchJob(
  engine: Engine,
  queue: Queue,
  receipt: string,
  leaseSeconds?: number,
): Promise<Job> {
  const { id, holder, leaseMs } = parseReceipt(receipt);
  const leaseEnd = engine.clock.now() + (leaseSeconds ? Math.ceil(leaseSeconds * 1000) : leaseMs);
  const known = await readJob(engine, queue, id);
  if (!isHeldBy(known?.job, holder)) throw superseded(id, known?.job);
  // A slot must outlast its lease whichever write fails, so it grows first and shrinks last.
  const { slotsIn, leaseEnd: oldEnd = 0 } = known.job;
  if (slotsIn && !(await renewSlots(engine, queue, known.job, Math.max(oldEnd, leaseEnd)))) {
    throw new Refusal(
      "lease_lost",
      `The lease of the job ${id} ended, and its slot has been reused.`,
    );
  }
  const { current } = await commit(engine, queue, {
    id,
    known,
    decide: (job) => updateLease(job, holder, { leaseEnd }),
  });
  if (!isHeldBy(current?.job, holder)) throw superseded(id, current?.job);
  if (slotsIn && leaseEnd < oldEnd) await renewSlots(engine, queue, current.job, leaseEnd);
  return current.job;
}
