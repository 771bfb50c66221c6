/** The one row that says whose a namespace is. See migration/namespace.ts. */
export interface Namespace {
  /** When the fence began to go up, and when it stood. Both are missing if the namespace began in this format. */
  begunAt?: number;
  fencedAt?: number;
  /** Set until the pass has ended. */
  migration?: Migration;
}

/** How far the pass has got. See migration/pass.ts. */
export interface Migration {
  /** A token, by which a shard says which pass has finished with it. */
  id: string;
  /** Whether jobs may have been written with no counter, so that only an exact count will do. */
  isUncounted?: boolean;
  /** Whether counts may be wrong, and a search by key may miss a job. */
  isPartial?: boolean;
  /** Whether the jobs that were due at the fence have yet to be woken. */
  mustWake?: boolean;
  /** No instance begins a slice of work before this time. */
  nextAt: number;
  /** The token of the slice that last began. */
  slice?: string;
  round?: Round;
}

/** The round that is under way. */
export interface Round {
  /** The token of its first slice. */
  id: string;
  startedAt: number;
  /** The last queue that it has finished, or "" before the first. Missing until the round is prepared. */
  after?: string;
  /** The worst that it has found. */
  state: ShardState;
}

/** From the worst to the best. One that is `usable` is looked at again. */
export const SHARD_STATES = ["partial", "usable", "migrated"] as const;
export type ShardState = (typeof SHARD_STATES)[number];
