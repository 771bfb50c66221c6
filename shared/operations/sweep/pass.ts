/** What the tasks of one queue's sweep share. */
import type { Engine } from "../../engine/engine.js";
import type { IndexName } from "../../model/counts.js";
import type { Queue } from "../../model/queue.js";

/** The first due job of a range in one shard, as the last sweep saw it. */
export interface Head {
  key: string;
  wakes: number;
  nextWakeAt: number;
}

/** What one sweep of a queue leaves for the next. The tasks change it in place. */
export interface SweepMemory {
  /** By shard and range. */
  heads: Partial<Record<string, Head>>;
  /** By shard and range: the key up to which distant jobs have their wake-ups. */
  woken: Partial<Record<string, string>>;
  /** The latest mark, and when a sweep first saw it. */
  mark?: { token: string; seenAt: number };
  /** The settings for which parked jobs have been woken. */
  revision?: string;
}

export interface Pass {
  engine: Engine;
  queue: Queue;
  memory: SweepMemory;
  /** The shards that may have rows in an index. */
  shardsWith: (index: IndexName) => string[];
}

export interface Progress {
  count: number;
  /** Whether another round would find more. */
  more: boolean;
  /** When the task next has work, if no job is written meanwhile. */
  nextAt: number;
}

export const NOTHING: Progress = { count: 0, more: false, nextAt: Infinity };

export function combine(parts: Progress[]): Progress {
  return {
    count: parts.reduce((sum, { count }) => sum + count, 0),
    more: parts.some(({ more }) => more),
    nextAt: Math.min(...parts.map(({ nextAt }) => nextAt)),
  };
}
