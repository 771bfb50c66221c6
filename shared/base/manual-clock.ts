import Heap from "tinyqueue";
import type { Clock } from "./clock.js";
import { nextTurn, realNextTick } from "./real-time.js";

/** A clock that moves only when told to. Timers fire by time, then in the order they were set. */
export interface ManualClock extends Clock {
  /** When the earliest timer is due, if there is one. */
  nextTimerAt(): number | undefined;
  /** Moves to the earliest timer and calls it, and says whether there was one. */
  fireNext(): boolean;
  /** Moves on by `ms`, or to the earliest timer if that is sooner, and calls nothing. */
  drift(ms: number): void;
  /** Calls back just before any timer is set. */
  onTimer(listener: () => void): void;
  /** Moves on by `ms`, firing timers and letting promise chains settle around each. */
  advance(ms: number): Promise<void>;
}

interface Timer {
  at: number;
  order: number;
  /** Gone once the timer is cancelled. */
  callback: (() => void) | undefined;
}

/** @param start Milliseconds since the epoch. */
export function createManualClock(start = Date.UTC(2030, 0, 1)): ManualClock {
  const timers = new Heap<Timer>([], (a, b) => a.at - b.at || a.order - b.order);
  let now = start;
  let order = 0;
  const listeners: (() => void)[] = [];

  function nextTimerAt(): number | undefined {
    while (timers.length > 0 && !timers.peek()?.callback) timers.pop();
    return timers.peek()?.at;
  }

  function fireNext(): boolean {
    const at = nextTimerAt();
    if (at === undefined) return false;
    now = Math.max(now, at);
    timers.pop()?.callback?.();
    return true;
  }

  return {
    now: () => now,
    after(ms, callback) {
      for (const listener of listeners) listener();
      const timer: Timer = { at: now + (ms > 0 ? ms : 0), order: order++, callback };
      timers.push(timer);
      return () => {
        timer.callback = undefined;
      };
    },
    nextTimerAt,
    fireNext,
    drift: (ms) => void (now = Math.min(now + ms, nextTimerAt() ?? Infinity)),
    onTimer: (listener) => void listeners.push(listener),
    async advance(ms) {
      if (!Number.isFinite(ms) || ms < 0) {
        throw new RangeError(`A clock advances by zero or more milliseconds, not ${ms}.`);
      }
      const end = now + ms;
      await settle();
      while ((nextTimerAt() ?? Infinity) <= end) {
        fireNext();
        await settle();
      }
      now = Math.max(now, end);
    },
  };
}

/** Long work lets the event loop turn after this many bytes, so that leases are renewed meanwhile. */
export const TURN_BYTES = 256 * 1024;

/** How many pieces of work are waiting in `yieldTurn`. */
let yielding = 0;

/** Lets the event loop turn in the middle of long work. */
export async function yieldTurn(): Promise<void> {
  yielding++;
  await nextTurn();
  yielding--;
}

/** Resolves once every promise chain that waits on no timer or I/O has run to its end. */
export async function settle(): Promise<void> {
  do await nextTurn();
  while (yielding > 0);
}

/** In a promise's callback, resolves once the others have all run. Node can tell that without a turn of the event loop. */
export function afterMicrotasks(): Promise<void> {
  const nextTick = realNextTick();
  return nextTick ? new Promise((resolve) => nextTick(resolve)) : yieldTurn();
}
