import { setTimeout as sleep } from "node:timers/promises";

export interface UntilOptions {
  /** Milliseconds; default 60,000. */
  timeout?: number;
  /** The least milliseconds between tries; default 50. */
  interval?: number;
}

type Truthy<T> = Exclude<T, false | 0 | "" | null | undefined>;

/** Calls `check` until it gives a truthy value, and returns that. A throw counts as "not yet". */
export async function until<T>(
  check: () => T | Promise<T>,
  { timeout = 60_000, interval = 50 }: UntilOptions = {},
): Promise<Truthy<T>> {
  const deadline = Date.now() + timeout;
  for (;;) {
    let cause: unknown;
    const startedAt = Date.now();
    try {
      const value = await check();
      if (value) return value as Truthy<T>;
    } catch (error) {
      cause = error;
    }
    if (Date.now() >= deadline) {
      throw new Error(`Still not true after ${timeout} ms: ${check.toString()}`, { cause });
    }
    // A check such as a queue's counts takes a hundred requests, and must leave time for the work.
    await sleep(Math.max(interval, Math.min(3 * (Date.now() - startedAt), 2000)));
  }
}

/** Repeats a request until the reply is no 503, and returns that reply. */
export const untilServed = (request, options?: UntilOptions) =>
  until(() => request().then((reply) => reply.status !== 503 && reply), options);

/** A promise that the test resolves. */
export function latch() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}
