/** The work that follows a commit, such as a wake-up. After a crash, the sweep does it instead. */
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { isRunnable, owesWork, type Job, type Candidate, type Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { interrupt } from "../model/transitions.js";
import { leave } from "../model/waits.js";
import { sendSweep, wake } from "../notify/wake.js";
import { commit, type Change, type Outcome } from "../records/commit.js";
import { findParent, removeFamily } from "../records/family.js";
import { deleteBlobs } from "../records/job-blobs.js";
import { copyDeadLetter } from "./dead-letter-copy.js";
import { cancelChildren, isLone, leaveChildren, tellParent } from "./family.js";

/** Starts that work. Most outcomes have none. */
export function followUps(engine: Engine, queue: Queue, outcome: Outcome): Promise<unknown>[] {
  const { current, promoted, removed } = outcome;
  const work: Promise<unknown>[] = [];
  if (current?.job.isArmed) work.push(wake(engine, queue, { id: current.job.id, known: current }));
  if (current && isRunnable(current.job)) {
    // A retry gets a wake-up of its own, in case this job crashed the worker that ran its pack.
    const alone = current.job.failures + current.job.interruptions > 0;
    work.push(wake(engine, queue, { id: current.job.id, known: current }, { alone }));
  }
  if (current && owesWork(current.job)) work.push(settleDebts(engine, queue, current));
  if (current?.job.keyBusyUntil) {
    // A sweep frees the order key if the cancelled handler never stops.
    work.push(sendSweep(engine, queue.name, current.job.keyBusyUntil - engine.clock.now()));
  }
  if (promoted) work.push(wake(engine, queue, promoted));
  if (removed) work.push(deleteBlobs(engine, removed));
  // A job that has moved lives on in its copy.
  if (removed?.hasChildren && !removed.movingTo) work.push(removeFamily(engine, removed));
  return work;
}

export async function followUp(engine: Engine, queue: Queue, outcome: Outcome): Promise<void> {
  await all(followUps(engine, queue, outcome));
}

/** Commits a change, and follows it up if it took effect. */
export async function changeJob(engine: Engine, queue: Queue, change: Change): Promise<Outcome> {
  const outcome = await commit(engine, queue, change);
  if (outcome.changed) await followUp(engine, queue, outcome);
  return outcome;
}

/** Takes a job back if its lease has ended. */
export function reclaimJob(engine: Engine, queue: Queue, job: Candidate): Promise<Outcome> {
  return changeJob(engine, queue, { ...job, decide: (held, now) => interrupt(held, queue, now) });
}

/**
 * Does what a change has left the job owing: a copy for `deadLetterQueue`, a report to its parent, or
 * word to its children that it is cancelled or has gone on without them. The row records the debt in the same write as the change, and each part
 * is safe to repeat. So if this fails, the sweep does it. Returns the job as it then is.
 */
export async function settleDebts(
  engine: Engine,
  queue: Queue,
  known: Snapshot,
): Promise<Snapshot | undefined> {
  const { job } = known;
  if (!owesWork(job)) return known;
  const paid = await all([
    copyDeadLetter(engine, queue, job),
    tellParent(engine, queue, job, changeJob).then(() => true),
    cancelChildren(engine, queue, job, changeJob),
    leaveChildren(engine, queue, job, changeJob),
  ]);
  if (paid.includes(false)) return known;
  const debtOf = (of: Job | undefined): string =>
    [
      of?.incarnation,
      of?.state,
      of?.round,
      of?.owedSince,
      of?.handover?.at,
      of?.leaving?.length,
    ].join();
  // This is read after the report is stored. A parent that leaves later finds the child by that.
  const isLeft =
    job.state === "dead" &&
    job.parent &&
    !isLone(job) &&
    (await findParent(engine, job.parent)).hasLeft;
  const decide: Change["decide"] = (latest, now) => {
    if (!latest || debtOf(latest) !== debtOf(job)) return undefined;
    const settled = { ...latest, handover: undefined, owedSince: undefined, leaving: undefined };
    return (isLeft && leave(settled, now)) || settled;
  };
  const { current, promoted } = await commit(engine, queue, { id: job.id, known, decide });
  if (promoted) await wake(engine, queue, promoted);
  return current && isLeft && !job.isLeft ? settleDebts(engine, queue, current) : current;
}
