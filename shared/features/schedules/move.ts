/** Gives the schedules that were made at run time for one queue to another. */
import { inRounds } from "../../base/tasks.js";
import type { Engine } from "../../engine/engine.js";
import type { Queue } from "../../model/queue.js";
import { editSchedule, nameKey, readSchedules, type ScheduleRow } from "../../records/schedules.js";
import { placeIn } from "./manage.js";
import { expectTick, isOrphan } from "./ticks.js";

const PAGE_SCHEDULES = 200;
const PARALLEL_EDITS = 32;

/** Nothing finds schedules by their queue, so this reads them all. */
export async function hasSchedules(engine: Engine, queue: string): Promise<boolean> {
  const schedules = await readSchedules(engine, "name", Infinity);
  return schedules.some((row) => row.queue === queue && !row.declared);
}

/**
 * Works through a page of all the schedules. `last` is the `after` of the next page, if there may be one.
 * Each keeps its next tick, so one that was missed meanwhile is made up, as after downtime.
 */
export async function moveSchedules(
  engine: Engine,
  source: Queue,
  target: Queue,
  after?: string,
): Promise<{ count: number; last?: string }> {
  const page = await readSchedules(engine, "name", PAGE_SCHEDULES, after);
  const isOurs = (row: ScheduleRow): boolean => row.queue === source.name && !isOrphan(row, source);
  const ours = page.filter(isOurs);
  await inRounds(ours, PARALLEL_EDITS, (id) =>
    editSchedule(engine, id, (row) => (row && isOurs(row) ? { ...row, ...placeIn(target) } : row)),
  );
  await expectTick(engine, Math.min(...ours.map(({ nextAt }) => nextAt)));
  const last = page[PAGE_SCHEDULES - 1];
  return { count: ours.length, last: last && nameKey(last) };
}
