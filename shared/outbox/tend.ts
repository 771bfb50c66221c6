/**
 * What follows a write to a job. The write itself records all that is left to do, in the job's outbox
 * and its timer, so a crash at any point here only delays that until the sweep.
 *
 *     a write ──> afterChange ──┬──> a wake-up for the job's time, and for the next job of its order key
 *                               └──> if it owes work ──> tend <── a wake-up, the sweep, an operator
 *                                                         │
 *                                     drain the outbox, advance the job, write, and send its wake-ups
 */
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import type { Starter } from "../engine/starter.js";
import { isRunnable, type Job, type Snapshot } from "../model/job.js";
import { isOwed, moveOf, owesWork, type Effect } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { advance, dueEffects, punctualLook } from "../model/timer.js";
import { wake, wakeToLook } from "../notify/wake.js";
import { commit, type Change, type Outcome } from "../records/commit.js";
import { removeFamily } from "../records/family.js";
import { deleteBlobs } from "../records/job-blobs.js";
import { noteLanes } from "../records/queue-records.js";
import { drain } from "./effects.js";
import type { Tender } from "./tender.js";

export function tenderOf(engine: Engine, starter?: Starter): Tender {
  return {
    engine,
    starter,
    changeJob: (queue, change) => changeJob(engine, queue, change, starter),
    afterChange: (queue, outcome) => afterChange(engine, queue, outcome),
    tend: (queue, known) => tend(engine, queue, known),
  };
}

/** Commits a change, and does what follows from it. */
export async function changeJob(
  engine: Engine,
  queue: Queue,
  change: Change,
  starter?: Starter,
): Promise<Outcome> {
  const outcome = await commit(engine, queue, change);
  if (outcome.changed) await all(workAfter(engine, queue, outcome, starter));
  return outcome;
}

export async function afterChange(engine: Engine, queue: Queue, outcome: Outcome): Promise<void> {
  await all(workAfter(engine, queue, outcome));
}

/** Starts what follows from a change. For most there is nothing. */
export function workAfter(
  engine: Engine,
  queue: Queue,
  outcome: Outcome,
  starter?: Starter,
): Promise<unknown>[] {
  const { current, promoted, removed } = outcome;
  const work: Promise<unknown>[] = [];
  if (current && isRunnable(current.job)) work.push(wakeToRun(engine, queue, current, starter));
  if (current && owesWork(current.job))
    work.push(tend(engine, queue, current, { lacksLook: true, starter }));
  else if (current) work.push(...wakeToLook(engine, queue, current.job));
  if (promoted) work.push(wake(engine, queue, promoted));
  if (removed) work.push(deleteBlobs(engine, removed));
  // A job that has moved lives on in its copy.
  if (removed?.hasChildren && !moveOf(removed)) work.push(removeFamily(engine, removed));
  return work;
}

/**
 * A job whose wait has ended starts at once if it can. A retry gets a wake-up of its own, in case this
 * job crashed the worker that ran its pack.
 */
async function wakeToRun(
  engine: Engine,
  queue: Queue,
  known: Snapshot,
  starter?: Starter,
): Promise<void> {
  const { id, failures, interruptions, lastResult, runAt } = known.job;
  const hasWaited = lastResult === "waiting" && runAt <= engine.clock.now() && interruptions === 0;
  if (starter && hasWaited && (await starter.admits(queue, [id])))
    return starter.start(queue, known);
  // Its wake-up may be stuck behind those of the jobs that it should go before.
  if (known.job.isResumed) await noteLanes(engine, queue);
  return wake(engine, queue, { id, known }, { alone: failures + interruptions > 0 });
}

interface TendOptions {
  /** The caller starts the job if it has become due, so it gets no wake-up for that. */
  starts?: boolean;
  /** No wake-up has been sent for the job's next look. */
  lacksLook?: boolean;
  starter?: Starter;
}

/** Does what a job's row says is due. It is safe to repeat, so writers, wake-ups, the sweep and operators all call it. */
export async function tend(
  engine: Engine,
  queue: Queue,
  known: Snapshot,
  { starts, lacksLook, starter }: TendOptions = {},
): Promise<Outcome> {
  const { job: before } = known;
  const effects = dueEffects(before, engine.clock.now());
  const { edit, rests } = await drain(tenderOf(engine, starter), queue, before, effects);
  const decide = (found: Job | undefined, now: number): Job | undefined => {
    const job = found && advance(edit(found, now), queue, now);
    // A write puts today's timer row in the place of an earlier format's.
    return job !== found || found?.stale?.timerKeys.length ? job : undefined;
  };
  const isIdle = effects.length === 0 && !decide(before, engine.clock.now());
  const outcome: Outcome = isIdle
    ? { changed: false, current: known }
    : await commit(engine, queue, { id: before.id, known, decide });
  const { changed, current, promoted } = outcome;
  if (!current || !(changed || lacksLook)) return outcome;

  const { job } = current;
  const work: Promise<unknown>[] = promoted ? [wake(engine, queue, promoted)] : [];
  const isStarted = starts && job.runAt <= engine.clock.now();
  if (changed && isRunnable(job) && !isRunnable(before) && !isStarted)
    work.push(wakeToRun(engine, queue, current));
  const left = new Set(rests.map((rest) => JSON.stringify(rest)));
  const isNewlyOwed = (effect: Effect): boolean =>
    isOwed(effect) && !left.has(JSON.stringify(effect));
  if (changed && job.outbox?.some(isNewlyOwed)) {
    const [next] = await all([
      tend(engine, queue, current, { starts, lacksLook: true }),
      all(work),
    ]);
    return { ...next, changed };
  }
  if (lacksLook || before.stale || punctualLook(job) !== punctualLook(before))
    work.push(...wakeToLook(engine, queue, job));
  await all(work);
  return outcome;
}
