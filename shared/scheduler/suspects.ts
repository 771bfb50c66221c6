/**
 * A job that kills its worker interrupts its neighbours too. So that only the guilty one ends dead,
 * a job on its last chance shares a process with no other job that has been interrupted, and starts
 * none of its children or follow-ups beside itself.
 *
 * The retries of jobs that were interrupted together are spread over several polling intervals.
 */
import type { Engine } from "../engine/engine.js";
import { requeue, type Job } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { claim, type Claim } from "../model/transitions.js";

export function isOnLastChance(queue: Queue, job: Job): boolean {
  return job.interruptions >= queue.interruptions - 1;
}

/**
 * As `claim`, but postpones a job that must not share this process now. That is decided before the
 * claim is written, since a worker that dies just after it would cost the job its last chance.
 * Remove the holder from `engine.interrupted` when the claim fails or the outcome is stored.
 */
export function claimApart(
  { interrupted }: Engine,
  queue: Queue,
  job: Job | undefined,
  lease: Claim,
  now: number,
): Job | undefined {
  interrupted.delete(lease.holder);
  const next = claim(job, { ...lease, version: queue.version }, now);
  if (!job?.interruptions || next?.state !== "running" || queue.kind === "pull") return next;
  const isLastChance = isOnLastChance(queue, job);
  if ([...interrupted.values()].some((other) => isLastChance || other.isLastChance))
    return requeue(job, 1 + queue.resumeSeconds(queue.interruptions), now);
  interrupted.set(lease.holder, { isLastChance });
  return next;
}
