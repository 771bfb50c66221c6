/**
 * Who pays when the call of a batch handler fails. A job's row says which call it last failed in, and
 * the jobs of that call run only with each other, at most half of them at a time.
 *
 *     a call ──┬── returns ──────────────────> each job is done, or has the failure that it was given
 *        ^     ├── fails with one job ───────> that job has failed, and is retried alone
 *        │     └── fails with several ──┬────> it was no half, or the other half succeeded ──┐
 *        │                              └────> both halves failed: a back-off ───────────────┤
 *        └───────────────────────────── two halves, at no cost to their jobs <───────────────┘
 *
 * A back-off may be due to an outage, which leaves the jobs in ever smaller calls. So once such calls
 * succeed again, they are merged. That happens to a job only once, so halving always ends.
 */
import { clip } from "../base/text.js";
import type { AttemptError } from "./failures.js";
import { withNote } from "./history.js";
import type { FailedCall, Job } from "./job.js";

export interface Halving extends Omit<FailedCall, "holder" | "wasMerged"> {
  /** The same for all its jobs, so that they come back together. */
  runAt: number;
  error: AttemptError;
}

const MESSAGE_CHARACTERS = 200;

function failedCallOf({ holder = "", call, failedCall }: Job, size: number): FailedCall {
  return { holder, size, wasMerged: call?.isMerged ?? failedCall?.wasMerged };
}

/** Queues a running job again, for one half of its call. */
export function halve(job: Job, halving: Halving, now: number): Job {
  const { size, backOffs, isLost, runAt } = halving;
  const noted = withNote(job, {
    type: "halved",
    at: now,
    attempt: job.attempt,
    startedAt: job.startedAt,
    message: clip(halving.error.message, MESSAGE_CHARACTERS),
  });
  const failedCall = { ...failedCallOf(job, size), backOffs, isLost };
  return { ...noted, state: "queued", runAt, failedCall };
}

/** After a failure that counts against a job. One that was alone may fail any call, so it stays alone. */
export function afterOwnFailure(job: Job): Job {
  return { ...job, failedCall: job.call?.size === 1 ? failedCallOf(job, 1) : undefined };
}

/** Names the jobs that this one may share a call with, and says how many a call may have at most. */
export function companyOf(job: Job): { name: string; most: number } {
  const { id, failedCall } = job;
  if (mustBeAlone(job)) return { name: id, most: 1 };
  if (failedCall) return { name: failedCall.holder, most: Math.ceil(failedCall.size / 2) };
  return { name: "", most: Infinity };
}

/** It may have crashed a worker, or has the steps of earlier code to undo. */
function mustBeAlone({ interruptions, undo }: Job): boolean {
  return interruptions > 0 || !!undo;
}

/** Whether an outage may be all that keeps a job in a small call. */
export function mayMerge(job: Job): boolean {
  const { size, backOffs, isLost, wasMerged } = job.failedCall ?? {};
  return (size === 1 || !!backOffs) && !isLost && !wasMerged && !mustBeAlone(job);
}
