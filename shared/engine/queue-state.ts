import { PACK_JOBS } from "../base/limits.js";
import { SHARDS } from "../model/ids.js";

/** How long the state of a queue that this instance does not use is kept. */
const UNUSED_MS = 60 * 60_000;

/** What one instance keeps in memory about one queue. Storage holds the truth: this saves requests. */
export class QueueState {
  usedAt = 0;
  /** Rises with each job that has no key, and chooses its shard. */
  keylessCount: number;
  /** The `runAt` that this instance last gave a new job, and how many jobs have had it. */
  readonly lastRunAt = { at: 0, jobs: 0 };
  /** The ids left in the shared index rows that this instance wrote, by each row's prefix. */
  readonly sharedRows = new Map<string, string[]>();

  /** `chance`, in [0, 1), has instances begin on different shards. */
  constructor(
    readonly name: string,
    chance: number,
  ) {
    this.keylessCount = PACK_JOBS * Math.floor(chance * SHARDS.length);
  }

  isStale(now: number): boolean {
    return now - this.usedAt > UNUSED_MS;
  }
}
