import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { SHARDS } from "../model/ids.js";
import { TAKE } from "../model/messages.js";
import type { Queue } from "../model/queue.js";
import { sendWakeUp, wake } from "../notify/wake.js";
import { rangeAfter, scanShard } from "../records/indexes.js";
import { dueRanges, idOf, laneOf } from "../records/rows.js";
import { clearBacklog } from "./limiter.js";

const JOBS_PER_MESSAGE = 4000;

/** Wakes every due job of a queue whose jobs are no longer parked, and continues by message. */
export async function wakeParked(
  engine: Engine,
  queue: Queue,
  start: { shard?: number; after?: string },
): Promise<void> {
  if (start.shard === undefined) await clearBacklog(engine, queue);
  const ranges = dueRanges(queue, engine.clock.now());
  let { shard = 0, after } = start;
  for (let left = JOBS_PER_MESSAGE; shard < SHARDS.length; shard++, after = undefined) {
    for (const range of ranges.map((due) => rangeAfter(due, after))) {
      if (range.from >= range.to) continue;
      const rows = await scanShard(engine, queue, SHARDS[shard] as string, range, left);
      await all(rows.map((row) => wake(engine, queue, { id: idOf(row), lane: laneOf(row) })));
      left -= rows.length;
      if (left > 0) continue;
      return sendWakeUp(engine, queue, {
        task: TAKE,
        queue: queue.name,
        shard,
        after: rows.at(-1)?.key,
      });
    }
  }
}
