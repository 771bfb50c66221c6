/**
 * Walks over the index rows of one group or one tenant. A tenant's jobs all lie in one shard, and
 * their index rows have a hash of its name, so no job of another tenant is read.
 */
import type { Engine } from "../engine/engine.js";
import type { JobState } from "../model/api.js";
import type { IndexName } from "../model/counts.js";
import { SHARDS } from "../model/ids.js";
import { DELAYED_LANE, laneFor, tenantHash, tenantIdOf } from "../model/lanes.js";
import { PRIORITIES } from "../model/priorities.js";
import type { Queue } from "../model/queue.js";
import type { KeyRange } from "../storage/scan.js";
import type { Row } from "../storage/store.js";
import { groupRange, indexRange, laneOf, laneRange } from "./rows.js";
import { readPage, type Position } from "./walk.js";

export interface Walk {
  ranges: KeyRange[];
  /** Set if its jobs all lie in this one. */
  shard?: number;
  chooses: (row: Row) => boolean;
}

/** In the order that jobs mostly move, so that few slip past a walk. */
const INDEXES_OF: Record<JobState, IndexName[]> = {
  queued: ["blocked", "waiting", "queued"],
  running: ["running"],
  done: ["done"],
  dead: ["dead"],
  cancelled: ["cancelled"],
};

/** Without `states`, it takes jobs in any. */
export function tenantWalk(tenant: string, states?: JobState[]): Walk & { shard: number } {
  const lanes = PRIORITIES.map((priority) => laneFor(priority, tenant) as string);
  const tenantId = tenantIdOf(lanes[0] as string);
  const indexes = states?.map((state) => INDEXES_OF[state]) ?? Object.values(INDEXES_OF);
  return {
    ranges: indexes
      .flat()
      .flatMap((index) =>
        index === "queued" ? [DELAYED_LANE, ...lanes].map(laneRange) : indexRange(index),
      ),
    shard: SHARDS.indexOf(tenantHash(tenant).charAt(0)),
    chooses: (row) => tenantIdOf(laneOf(row)) === tenantId,
  };
}

export function groupWalk(group: string): Walk {
  return { ranges: [groupRange(group)], chooses: () => true };
}

/** The walk's jobs among the next `limit` rows. `next` is missing at its end. */
export async function readWalk(
  engine: Engine,
  queue: Queue,
  { ranges, shard, chooses }: Walk,
  from: Position | undefined,
  limit: number,
): Promise<{ rows: Row[]; next?: Position }> {
  const position = { ...from, shard: shard ?? from?.shard ?? 0 };
  const { rows, next } = await readPage(engine, queue, ranges, position, limit);
  const hasEnded = shard !== undefined && next?.shard !== shard;
  return { rows: rows.filter(chooses), next: hasEnded ? undefined : next };
}
