import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { TAKE } from "../model/messages.js";
import type { Queue } from "../model/queue.js";
import { sendWakeUp, wake } from "../notify/wake.js";
import { dueRanges, idOf, laneOf } from "../records/rows.js";
import { readPage, type Position } from "../records/walk.js";
import { clearBacklog } from "./limiter.js";

const JOBS_PER_MESSAGE = 4000;

/** Wakes every due job of a queue whose jobs are no longer parked, and continues by message. */
export async function wakeParked(
  engine: Engine,
  queue: Queue,
  { shard, after }: Partial<Position>,
): Promise<void> {
  if (shard === undefined) await clearBacklog(engine, queue);
  const ranges = dueRanges(queue, engine.clock.now());
  let position: Position | undefined = { shard: shard ?? 0, after };
  for (let left = JOBS_PER_MESSAGE; position && left > 0;) {
    const { rows, next } = await readPage(engine, queue, ranges, position, left);
    await all(rows.map((row) => wake(engine, queue, { id: idOf(row), lane: laneOf(row) })));
    left -= rows.length;
    position = next;
  }
  if (position) await sendWakeUp(engine, queue, { task: TAKE, queue: queue.name, ...position });
}
