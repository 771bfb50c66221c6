/**
 * While jobs wait for a queue's limits, one instance schedules them all, and the others keep out of
 * its way. The queue's limiter says which it is:
 *
 *                  a job must wait, or two requests collide
 *     nobody leads ────────────────────────────────────────> one leads ──┐ a message says
 *                  <────────────────────────────────────────     ^       │ "look at this queue",
 *                  nothing waits, the wait is long,              └───────┘ and its receiver takes over
 *                  or the leader can start no more
 *
 * With no leader, an instance asks for the jobs of its own wake-ups, and reads no index. A leader
 * takes its jobs from the index. Any other instance is then a follower: it drops its wake-ups, and
 * only makes sure that `backlog` is set.
 *
 * `backlog` means that the index may have due jobs which no instance knows of. Only a leader clears
 * it, just before it reads the index. So a job whose wake-up was dropped is always found, and no job
 * that is known only from a wake-up passes it.
 */
import type { QueueLimiter } from "./limiter.js";

/** What a scheduler says of itself in a request. */
export interface Scheduler {
  id: string;
  /**
   * What it does next. It `rests` if it has nothing to start soon, unless there is news. It `leaves`
   * if it can start nothing more.
   */
  intent: "starts" | "reads" | "rests" | "leaves";
  /** Whether it knows of due jobs, besides those that it asks for. */
  hasJobs?: boolean;
  /** Whether it has the jobs that it asks for from the index. */
  isListed?: boolean;
  /** A message has asked it to look at the queue. */
  takesOver?: boolean;
  /** Its request keeps colliding with others. */
  isContended?: boolean;
  /** If it rests, when the queue must next be looked at. */
  lookAt?: number;
}

/** A leader renews its lead when half of this is left. After a crash, another takes over once it has passed. */
const LEAD_MS = 6000;

/** A leader asks at least this often, unless it waits for a time. */
export const RENEW_MS = LEAD_MS / 3;

/** A message's delay is whole seconds, so it may come this early. */
const EARLY_MS = 1000;

/** How far a follower's clock may be ahead of its leader's before a job must wait for the sweep. */
const AHEAD_MS = 2000;

/** A message can be delayed by a week at most. */
const FURTHEST_MS = 6 * 86_400_000;

/** Says whether another instance leads. The jobs of a leader that has been replaced become a backlog. */
export function follows(own: QueueLimiter, { id, takesOver }: Scheduler, now: number): boolean {
  const { lead, lookAt = Infinity } = own;
  if (lead && lead.by !== id) {
    if (lead.until > now && !takesOver) return true;
    own.lead = undefined;
    own.backlog = true;
  }
  if (lookAt <= now + (takesOver ? 2 * EARLY_MS : 0)) {
    own.lookAt = undefined;
    own.backlog = true;
  }
  return false;
}

/** Takes or keeps the lead, for a scheduler that will ask again by `asksAt`. */
export function lead(own: QueueLimiter, { id, intent }: Scheduler, asksAt: number): void {
  if (!own.lead || own.lead.until < asksAt + LEAD_MS / 2)
    own.lead = { by: id, until: asksAt + LEAD_MS };
  if (intent === "reads") own.backlog = undefined;
}

/** Gives up the lead. Returns when a message must have the queue looked at, unless one is on its way. */
export function resign(own: QueueLimiter, now: number, lookAt = Infinity): number | undefined {
  own.lead = undefined;
  if (lookAt === Infinity || (own.lookAt ?? Infinity) <= lookAt + EARLY_MS) return undefined;
  return (own.lookAt = Math.min(lookAt, now + FURTHEST_MS));
}

/** When to be woken for a time that is too far off to wait for, given the longest such wait. */
export function lookAtFor(retryAt: number, waitMs: number, now: number): number | undefined {
  return retryAt - now > waitMs ? retryAt - waitMs + EARLY_MS : undefined;
}

/**
 * When a leader that rests must be woken for a job that was almost due at its last read. A follower
 * whose clock is ahead may have dropped that job's wake-up.
 */
export function lookAtAfter(read: { at: number; nextAt: number }): number {
  return read.nextAt - read.at <= AHEAD_MS ? read.nextAt + EARLY_MS : Infinity;
}
