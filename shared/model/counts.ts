/** How many jobs each index of a shard holds. records/counters.ts says how that is stored. */
import type { Job } from "./job.js";

/** A job is counted in exactly one of these, apart from `timer`, which counts rows. */
export const INDEXES = [
  "queued",
  "blocked",
  "waiting",
  "running",
  "done",
  "dead",
  "cancelled",
  "timer",
] as const;

export type IndexName = (typeof INDEXES)[number];

/** An index that is left out has none. */
export type ByIndex = Partial<Record<IndexName, number>>;

/** Running totals of the rows that have entered and left each index. A row that gets a new key does both. */
export interface Counter {
  entered: ByIndex;
  left: ByIndex;
}

export function indexOf({ state, blocked, isSuspended }: Job): IndexName {
  if (state === "queued" && blocked) return "blocked";
  return isSuspended ? "waiting" : state;
}

export function addOne(counts: ByIndex, index: IndexName): void {
  counts[index] = (counts[index] ?? 0) + 1;
}

/** `a` plus `b`, or with a `sign` of -1, `a` less `b`. */
export function addCounts(a: ByIndex, b: ByIndex, sign = 1): ByIndex {
  const sums: ByIndex = {};
  for (const index of INDEXES) {
    const sum = (a[index] ?? 0) + sign * (b[index] ?? 0);
    if (sum !== 0) sums[index] = sum;
  }
  return sums;
}

export function addCounters(a: Counter, b: Counter, sign = 1): Counter {
  return { entered: addCounts(a.entered, b.entered, sign), left: addCounts(a.left, b.left, sign) };
}

/** What a queue's status says of its jobs. */
export interface Figures {
  counts: ByIndex;
  /** The earliest `runAt` of a queued job. It may be in the future. */
  firstRunAt?: number;
}
