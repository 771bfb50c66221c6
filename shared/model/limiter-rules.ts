/**
 * The rules of `concurrency` and `rate`, as pure functions of a queue's limiter, a request and time.
 *
 * A job that may start gets a reservation. Under `concurrency` that is a slot, leased as the job is.
 * Under `rate` it is a time: reserved times are evenly spaced, and a job must start at its time or
 * within `lateMs` after it. If it misses that, it reserves another. So slow storage can leave a
 * time unused, but can never bring two starts closer together than the rate allows.
 */
import type { Rate } from "./api.js";

/** What all instances share about one queue's limits. */
export interface Limiter {
  /** The slots in use, with the end of each one's lease. A crash frees them by expiry. */
  slots: Record<string, number>;
  /** The latest reserved time, and who reserved it. */
  lastStart?: number;
  lastHolder?: string;
  /** Set when a due job was left waiting, so that whoever frees a slot looks for it. */
  backlog?: boolean;
  /** The one scheduler that will come back for the rate's next free time, `at`. */
  waiter?: { at: number; by: string };
}

export interface Limits {
  concurrency?: number;
  rate?: Rate;
}

export interface Reservation {
  /** The token of the job's lease. */
  holder: string;
  holdsSlot?: boolean;
  /** Under a rate, the job's time. */
  startAt?: number;
  /** When the reservation was made. */
  madeAt: number;
}

export interface LimiterRequest {
  /** A new token for each job that could start, in the order that they should. */
  holders: string[];
  /** Whether other due jobs wait behind these. */
  more: boolean;
  leaseEnd: number;
  /** Reservations that have ended. One that still has its `startAt` was never used. */
  released: Reservation[];
  /** The slots of the asker's running jobs. They are in use even if a renewal is late. */
  held: string[];
  /** How long the asker takes to get from a reservation to the job's start. */
  leadMs: number;
  /**
   * A scheduler, which waits for the rate by itself. `takesOver` means that a message has asked it
   * to. Without one the asker is a pull consumer, whose jobs all start with one reply.
   */
  scheduler?: { id: string; takesOver: boolean };
}

export interface Grant {
  reservations: Reservation[];
  /** Whether jobs were known to be waiting, before this request or because of it. */
  backlog: boolean;
  /** When to ask again for the rate, if the asker is the one to do so. */
  retryAt?: number;
  /** When the first slot in use would be free if its holder had died. */
  slotEndsAt: number;
}

/** How late the waiter may be before another scheduler takes its place. */
const WAITER_GRACE_MS = 3000;

/** A start may be reserved at most `AHEAD_MS`, plus `LEADS_AHEAD` times `leadMs`, ahead. */
const AHEAD_MS = 350;
const LEADS_AHEAD = 3.5;
const LONGEST_LEAD_MS = 500;

/** A job may start `lateMs` late. Each period is stretched by more than that, so no window is overfull. */
export function pacing({ limit, perSeconds }: Rate): { intervalMs: number; lateMs: number } {
  const lateMs = Math.min(50 * perSeconds, 1000);
  return { intervalMs: (1000 * perSeconds + 1.2 * lateMs) / limit, lateMs };
}

/**
 * The longest that a scheduler waits for the rate in its invocation. A longer wait is spent in a
 * delayed message. On Azure that can take 30 s to find an instance, so it is sent early, unless
 * the starts are so far apart that such a delay hardly counts.
 */
export function longestWaitMs(rate: Rate): number {
  return 2000 + Math.max(0, 40_000 - pacing(rate).intervalMs / 10);
}

function nextFreeTime({ lastStart = -Infinity }: Limiter, rate: Rate): number {
  return lastStart + pacing(rate).intervalMs;
}

/** Unused time is not saved up, so a pause is followed by no burst. */
function nextStart(limiter: Limiter, rate: Rate, leadMs: number, now: number): number {
  return Math.max(nextFreeTime(limiter, rate), now + leadMs - pacing(rate).lateMs / 2);
}

/** An unused time can be taken back only while it is the latest. */
function withoutTime(
  limiter: Limiter,
  rate: Rate | undefined,
  { holder, startAt }: Reservation,
): Limiter {
  const isLatest =
    startAt !== undefined && limiter.lastHolder === holder && limiter.lastStart === startAt;
  if (!rate || !isLatest) return limiter;
  return { ...limiter, lastStart: startAt - pacing(rate).intervalMs, lastHolder: undefined };
}

export function reserve(
  before: Limiter,
  { concurrency, rate }: Limits,
  { holders, more, leaseEnd, released, held, scheduler, ...request }: LimiterRequest,
  now: number,
): { limiter: Limiter; grant: Grant } {
  // After a lost reply the slots of this very request may already be there.
  const dropped = new Set([...holders, ...released.map(({ holder }) => holder)]);
  const kept = new Set(held);
  const live = Object.entries(before.slots).filter(
    ([holder, end]) => !dropped.has(holder) && (end > now || kept.has(holder)),
  );
  const limiter: Limiter = {
    ...released.reduce((rest, reservation) => withoutTime(rest, rate, reservation), before),
    slots: Object.fromEntries(live),
  };
  const yields =
    rate !== undefined && scheduler !== undefined && isWaitedFor(limiter, rate, scheduler, now);
  if (scheduler && !yields && (holders.length > 0 || !more)) limiter.waiter = undefined;

  const leadMs = Math.min(request.leadMs, LONGEST_LEAD_MS);
  const aheadMs = LEADS_AHEAD * leadMs + AHEAD_MS;
  const free = yields ? 0 : (concurrency ?? Infinity) - live.length;
  const holdsSlot = concurrency !== undefined || undefined;
  const reservations: Reservation[] = [];
  let retryAt: number | undefined;
  for (const holder of holders.slice(0, Math.max(0, free))) {
    const startAt = rate && nextStart(limiter, rate, leadMs, now);
    if (rate && startAt !== undefined) {
      const first = reservations[0]?.startAt ?? startAt;
      const isApart = !scheduler && startAt - first > pacing(rate).lateMs / 2;
      if (startAt > now + aheadMs || isApart) {
        retryAt = Math.ceil(startAt - aheadMs + (AHEAD_MS * 2) / 3);
        if (scheduler) limiter.waiter = { at: nextFreeTime(limiter, rate), by: scheduler.id };
        break;
      }
      Object.assign(limiter, { lastStart: startAt, lastHolder: holder });
    }
    if (holdsSlot) limiter.slots[holder] = leaseEnd;
    reservations.push({ holder, holdsSlot, startAt, madeAt: now });
  }
  if (scheduler && (more || reservations.length < holders.length)) limiter.backlog = true;
  const slotEndsAt = Math.min(...Object.values(limiter.slots));
  return {
    limiter,
    grant: { reservations, backlog: limiter.backlog === true, retryAt, slotEndsAt },
  };
}

/** Whether another scheduler waits for the rate. It is left to that one, which has the oldest jobs. */
function isWaitedFor(
  limiter: Limiter,
  rate: Rate,
  { id, takesOver }: { id: string; takesOver: boolean },
  now: number,
): boolean {
  const { waiter } = limiter;
  if (!waiter || waiter.by === id || now > waiter.at + WAITER_GRACE_MS) return false;
  const isFar = waiter.at - now > longestWaitMs(rate) + LEADS_AHEAD * LONGEST_LEAD_MS + AHEAD_MS;
  return !takesOver || (isFar && waiter.at === nextFreeTime(limiter, rate));
}

/** The furthest that a job that has been claimed waits for a new time. */
const LONGEST_RETRY_MS = 5000;

/** Gives new times to reservations that missed theirs, or none if the next is far off. */
export function reserveAgain(
  before: Limiter,
  rate: Rate,
  missed: Reservation[],
  leadMs: number,
  now: number,
): { limiter: Limiter; reservations?: Reservation[] } {
  const limiter = {
    ...missed.reduce((rest, reservation) => withoutTime(rest, rate, reservation), before),
  };
  if (nextFreeTime(limiter, rate) > now + LONGEST_RETRY_MS) return { limiter };
  const reservations = missed.map((reservation) => {
    const startAt = nextStart(limiter, rate, leadMs, now);
    Object.assign(limiter, { lastStart: startAt, lastHolder: reservation.holder });
    return { ...reservation, startAt, madeAt: now };
  });
  return { limiter, reservations };
}
