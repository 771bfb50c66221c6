/**
 * A job's timer. Each delayed action is an entry of `DELAYED`, which says when it is due and what it does
 * to the job. The earliest of those times is the job's next look, and its one timer row has that time.
 *
 *                    a write sets the next look
 *                                │
 *          within five minutes   │   later: the job is distant
 *           ┌────────────────────┴─────────────────────┐
 *     the writer sends a wake-up          the sweep sends one two minutes before
 *           └────────────────────┬─────────────────────┘
 *                              tend  <── the sweep, for any timer row whose time has passed
 *                                │
 *                 drains the outbox, and calls `advance`
 *
 * Nearly every job has a due time and a lease, so those two are kept by its index row, and need no
 * timer row. A due time gets its wake-up in the same two ways.
 */
import { isRunnable, type Job } from "./job.js";
import { isOwed, moveOf, type Effect } from "./outbox.js";
import { canExpire, expire, freeKey, interrupt, type Policy } from "./transitions.js";
import { awaitedWaits, NEVER, reconsider } from "./waits.js";

/**
 * The sweep sends a job's wake-up once its time is this near. Azure counts delayed messages as a
 * backlog, and would start instances for them.
 */
export const NEARLY_DUE_MS = 120_000;

/** A job that is due sooner than this gets its wake-up at once, since a sweep may have passed its time already. */
export const DISTANT_MS = 300_000;

interface DelayedAction {
  /** When it is due, if the job has it ahead. */
  at: (job: Job) => number | undefined;
  /** Gives the job as it is afterwards, or nothing before the time has come. */
  act?: (job: Job, now: number) => Job | undefined;
  /** Set if it is worth no wake-up, and may wait for the next sweep. */
  mayBeLate?: true;
}

const DELAYED: Record<string, DelayedAction> = {
  expiry: {
    at: (job) => (canExpire(job) ? job.expiresAt : undefined),
    act: expire,
    mayBeLate: true,
  },
  cancelledHandler: {
    at: (job) => (job.state === "cancelled" ? job.leaseEnd : undefined),
    act: freeKey,
  },
  wait: {
    at: (job) => (job.isSuspended && job.runAt < NEVER && !moveOf(job) ? job.runAt : undefined),
    act: reconsider,
  },
  outbox: { at: (job) => earliest(timedEffects(job).map(({ at }) => at)) },
};

const ACTIONS = Object.values(DELAYED);
const PUNCTUAL = ACTIONS.filter(({ mayBeLate }) => !mayBeLate);

function earliest(times: (number | undefined)[]): number | undefined {
  let first: number | undefined;
  for (const at of times) if (at !== undefined && at < (first ?? Infinity)) first = at;
  return first;
}

/** The effects whose time counts. That of children does only while the job waits for them, and a job that is being moved has only its move. */
function timedEffects(job: Job): Effect[] {
  if (!job.outbox) return [];
  const move = moveOf(job);
  if (move) return [move];
  const awaited = new Set(awaitedWaits(job).map(({ name }) => name));
  return job.outbox.filter((effect) => effect.type !== "children" || awaited.has(effect.name));
}

/** What is owed is due whatever the clock says, since its writer's may be ahead. */
export function dueEffects(job: Job, now: number): Effect[] {
  return timedEffects(job).filter((effect) => isOwed(effect) || (effect.at ?? Infinity) <= now);
}

/** When the job next needs looking at, apart from its due time and its lease. */
export function nextLook(job: Job): number | undefined {
  return earliest(ACTIONS.map(({ at }) => at(job)));
}

/** The next look that is worth a wake-up. */
export function punctualLook(job: Job): number | undefined {
  return earliest(PUNCTUAL.map(({ at }) => at(job)));
}

/** The time of the wake-up that is left to the sweep if the job is distant. */
export function wakeTimeOf(job: Job): number | undefined {
  return isRunnable(job) ? job.runAt : punctualLook(job);
}

/** Does to a job all that is due, and takes it from a holder whose lease has ended. Gives the same job if nothing is due. */
export function advance(found: Job, policy: Policy, now: number): Job {
  let job = interrupt(found, policy, now) ?? found;
  for (const { at, act } of ACTIONS) if ((at(job) ?? Infinity) <= now) job = act?.(job, now) ?? job;
  return job;
}

/** What a write notes about how far off the job's time is. A wake-up that was left to the sweep stays so. */
export function distanceOf(
  before: Job | undefined,
  after: Job,
  now: number,
): Pick<Job, "isDelayed" | "isDistant"> {
  const at = wakeTimeOf(after);
  const isSame = before && wakeTimeOf(before) === at && isRunnable(before) === isRunnable(after);
  return {
    isDelayed: (!!after.lane && isRunnable(after) && after.runAt > now) || undefined,
    isDistant:
      (at !== undefined && (isSame ? before.isDistant : at - now > DISTANT_MS)) || undefined,
  };
}
