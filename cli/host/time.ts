import { setTimeout } from "node:timers/promises";
import { LONGEST_TIMEOUT_MS } from "../../shared/base/clock.js";

/** Resolves after `ms`, or as soon as `signal` aborts. Never rejects. */
export async function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  await setTimeout(Math.min(ms, LONGEST_TIMEOUT_MS), undefined, { signal }).catch(() => {});
}

/** Waits for `work`, but no longer than `ms` and not once `signal` aborts. */
export async function waitAtMost(
  work: Promise<unknown>,
  ms: number,
  signal?: AbortSignal,
): Promise<void> {
  const done = new AbortController();
  await Promise.race([
    work,
    sleep(ms, signal ? AbortSignal.any([signal, done.signal]) : done.signal),
  ]);
  done.abort();
}

/** The wait after `count` fruitless tries in a row, as Azure's queue listener computes it. */
export function backoffMs(count: number, maxMs: number, random = Math.random): number {
  if (count <= 1) return 100;
  return Math.min(maxMs, 100 + 100 * 2 ** (count - 2) * (0.8 + 0.4 * random()));
}
