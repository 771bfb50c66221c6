/** Version 0.1.0 wrote jobs with no mark, so only the table's partitions show all the queues that hold some. */
import { all, inRounds } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { partitionOf, SHARDS } from "../model/ids.js";
import { listIdleness, markStorage } from "../records/idle.js";
import { prefixRange } from "../storage/scan.js";
import { openNamespace } from "./namespace.js";

const PARALLEL_MARKS = 16;

/** The storage names that have rows in one shard, at one request for each. */
async function storageNamesIn(engine: Engine, shard: string): Promise<string[]> {
  const { from, to } = prefixRange(partitionOf({ storageName: "" }, shard));
  const names: string[] = [];
  for (
    let last: string | undefined = from;
    (last = await engine.store.table.nextPartition(last, to));
  )
    names.push(last.slice(from.length));
  return names;
}

export async function markUnmarked(engine: Engine): Promise<void> {
  const stored = new Set((await all(SHARDS.map((shard) => storageNamesIn(engine, shard)))).flat());
  const idleness = await listIdleness(engine);
  const unmarked = [...stored].filter((name) => !idleness.get(name)?.mark);
  await inRounds(unmarked, PARALLEL_MARKS, (name) => markStorage(engine, name));
}

/** Each round of the pass marks what it finds. This stands in until the first has, so that a retired queue shows at once. */
export async function ensureMarks(engine: Engine): Promise<void> {
  const { migration } = await openNamespace(engine);
  if (migration?.mustWake && migration.round?.after === undefined) await markUnmarked(engine);
}
