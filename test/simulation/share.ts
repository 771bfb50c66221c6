/** One process's share of a run. */
import { planOf } from "./plan.js";
import { simulate } from "./simulate.js";

const MOST_FAILURES = 10;

export interface Tally {
  passed: number;
  /** How often each fault and each outcome occurred. */
  seen: Record<string, number>;
  failures: string[];
}

export async function runShare(first: number, end: number, step: number) {
  const tally: Tally = { passed: 0, seen: {}, failures: [] };
  for (let seed = first; seed < end && tally.failures.length < MOST_FAILURES; seed += step) {
    try {
      const seen = await simulate(planOf(seed));
      for (const event in seen) tally.seen[event] = (tally.seen[event] ?? 0) + seen[event];
      tally.passed++;
    } catch (error) {
      tally.failures.push(`${error.message}\n  To see it: npm run simulate -- --replay ${seed}`);
    }
  }
  return tally;
}
