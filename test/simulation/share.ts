/** One process's share of a run. */
import { AsyncLocalStorage } from "node:async_hooks";
import { planOf } from "./plan.js";
import { fingerprintOf, simulate } from "./simulate.js";

const MOST_FAILURES = 10;
const FINGERPRINTS = 20;

// Tracking async context costs every promise time, and no simulated handler depends on it. A test
// compares the fingerprints with those of schedules that run with it.
AsyncLocalStorage.prototype.run = (_store, work, ...values) => work(...values);

export interface Tally {
  passed: number;
  /** How often each fault and each outcome occurred. */
  seen: Record<string, number>;
  failures: string[];
  /** By seed, for the lowest seeds. */
  fingerprints: Record<number, string>;
}

export async function runShare(first: number, end: number, step: number) {
  const tally: Tally = { passed: 0, seen: {}, failures: [], fingerprints: {} };
  for (let seed = first; seed < end && tally.failures.length < MOST_FAILURES; seed += step) {
    try {
      const seen = await simulate(planOf(seed));
      for (const event in seen) tally.seen[event] = (tally.seen[event] ?? 0) + seen[event];
      if (seed < FINGERPRINTS) tally.fingerprints[seed] = await fingerprintOf(planOf(seed));
      tally.passed++;
    } catch (error) {
      tally.failures.push(`${error.message}\n  To see it: npm run simulate -- --replay ${seed}`);
    }
  }
  return tally;
}
