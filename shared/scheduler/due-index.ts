/** Reads the jobs that an index files first: due jobs in `queued`, expired leases in `running`. */
import type { DueRead } from "../engine/due-jobs.js";
import type { Engine } from "../engine/engine.js";
import type { Queue } from "../model/queue.js";
import { mergeShards, scanShards } from "../records/indexes.js";
import { idOf, indexRange, timeOf } from "../records/rows.js";
import type { Row } from "../storage/store.js";

export async function readDue(
  engine: Engine,
  queue: Queue,
  index: "queued" | "running",
  perShard: number,
): Promise<DueRead & { nextAt: number }> {
  const now = engine.clock.now();
  const shards = await scanShards(engine, queue, indexRange(index), perShard);
  // A shard that filled its page may have more jobs, as old as its last one or newer.
  const ends = shards.flatMap((rows) => (rows.length < perShard ? [] : timeOf(rows.at(-1) as Row)));
  const completeUntil = Math.min(now, ...ends);
  const jobs = mergeShards(shards).map((row) => ({ id: idOf(row), runAt: timeOf(row) }));
  return {
    jobs: jobs.filter(({ runAt }) => runAt <= completeUntil),
    completeUntil,
    more: ends.some((end) => end <= now),
    nextAt: jobs.find(({ runAt }) => runAt > now)?.runAt ?? Infinity,
  };
}
