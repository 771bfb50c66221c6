/** Keeps the rows of the schedules in the app's code in step with that code. */
import { inRounds } from "../../base/tasks.js";
import type { Engine } from "../../engine/engine.js";
import { cronOf, isTick, latestTick, nextTick } from "../../model/cron.js";
import { isSameTiming, type Schedule } from "../../model/schedule.js";
import { NEVER } from "../../model/waits.js";
import {
  editSchedule,
  readSchedules,
  type ScheduleChange,
  type StoredSchedule,
} from "../../records/schedules.js";

const PARALLEL_EDITS = 32;

export function scheduleInCode({ app }: Engine, name: string): Schedule | undefined {
  return app.schedules.find((schedule) => schedule.name === name);
}

/**
 * During a deployment, instances with other code may change the rows back, so each run looks again.
 * But an instance stops the schedules that it lacks only once, since they may be newer than it is.
 */
export async function storeSchedulesInCode(engine: Engine): Promise<void> {
  const names = engine.app.schedules.map(({ name }) => name);
  if (names.length === 0 && engine.removedSchedulesNoted) return;
  const listed = await readSchedules(engine, "code", Infinity);
  const rows = new Map(listed.map((row) => [row.name, row]));
  const removed = engine.removedSchedulesNoted ? [] : rows.keys();
  await inRounds([...new Set([...names, ...removed])], PARALLEL_EDITS, async (name) => {
    const next = (row?: StoredSchedule): ScheduleChange["after"] =>
      rowFor(scheduleInCode(engine, name), row, engine.startedAt);
    if (next(rows.get(name)) !== rows.get(name))
      await editSchedule(engine, { name, inCode: true }, next);
  });
  engine.removedSchedulesNoted = true;
}

/** Gives `row` itself if it is in step. One that has left the code stays, to remember its last tick. */
export function rowFor(
  schedule: Schedule | undefined,
  row: StoredSchedule | undefined,
  startedAt: number,
): ScheduleChange["after"] {
  const live = row?.nextAt === NEVER ? undefined : row;
  if (!schedule) return live ? { ...live, nextAt: NEVER } : row;
  const { name, cron, timeZone, queue } = schedule;
  const current = row?.paused ? row : live;
  if (current?.queue === queue && isSameTiming(schedule, current)) return row;
  const from = Math.max(startedAt, row?.lastTick ?? 0, row?.resumedAt ?? 0);
  const nextAt =
    (live && missedTick(schedule, live, startedAt)) ?? nextTick(cronOf(schedule), from) ?? NEVER;
  return {
    ...row,
    name,
    inCode: true,
    cron,
    timeZone,
    queue,
    nextAt: row?.paused ? NEVER : nextAt,
  };
}

/** The last tick before this instance started, if it is still owed, and not only an edit made it one. */
function missedTick(
  schedule: Schedule,
  row: StoredSchedule,
  startedAt: number,
): number | undefined {
  const tick = latestTick(cronOf(schedule), row.nextAt - 1, startedAt);
  return tick !== undefined && isTick(cronOf(row), tick) ? tick : undefined;
}
