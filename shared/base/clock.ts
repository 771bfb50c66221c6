/** Time, passed in so that tests and the simulation can control it. */
export interface Clock {
  /** Milliseconds since the epoch. */
  now(): number;
  /** Calls back once after `ms`, and returns a function that cancels the call. */
  after(ms: number, callback: () => void): () => void;
}

/** `setTimeout` fires at once when given more than this. */
export const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  after(ms, callback) {
    let timer: ReturnType<typeof setTimeout>;
    const arm = (left: number): void => {
      const next = left > LONGEST_TIMEOUT_MS ? () => arm(left - LONGEST_TIMEOUT_MS) : callback;
      timer = setTimeout(next, Math.min(left, LONGEST_TIMEOUT_MS));
    };
    // Node 24 prints a warning for a negative delay.
    arm(Math.max(0, ms));
    return () => clearTimeout(timer);
  },
};

export function sleep(clock: Clock, ms: number): Promise<void> {
  return new Promise((resolve) => clock.after(ms, resolve));
}

/** A timer may fire a little early, so this looks at the clock again. */
export async function sleepUntil(clock: Clock, at: number): Promise<void> {
  while (at > clock.now()) await sleep(clock, at - clock.now());
}
