/** One process's share of a run. */
import { createRequire } from "node:module";
import { planOf, upgrades } from "./plan.js";
import { simulate } from "./simulate.js";

const MOST_FAILURES = 10;

export interface Tally {
  passed: number;
  /** Those that need the engine of 0.1.0, where it cannot be had. */
  skipped: number;
  /** How often each fault and each outcome occurred. */
  seen: Record<string, number>;
  failures: string[];
}

/** `bundle` is the file of the engine of 0.1.0. */
export async function runShare(first: number, end: number, step: number, bundle?: string) {
  const firstRelease = bundle && createRequire(bundle)(bundle);
  const tally: Tally = { passed: 0, skipped: 0, seen: {}, failures: [] };
  for (let seed = first; seed < end && tally.failures.length < MOST_FAILURES; seed += step) {
    const plan = planOf(seed);
    if (upgrades(plan) && !firstRelease) {
      tally.skipped++;
      continue;
    }
    try {
      const seen = await simulate(plan, firstRelease);
      for (const event in seen) tally.seen[event] = (tally.seen[event] ?? 0) + seen[event];
      tally.passed++;
    } catch (error) {
      tally.failures.push(`${error.message}\n  To see it: npm run simulate -- --replay ${seed}`);
    }
  }
  return tally;
}
