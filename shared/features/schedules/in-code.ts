/** The schedules in the app's code. Each has a record of how far it has got. */
import { all } from "../../base/tasks.js";
import type { Engine } from "../../engine/engine.js";
import { upgradeProgress } from "../../migration/upgrade.js";
import { cronOf, isTick, latestTick, nextTick } from "../../model/cron.js";
import {
  isSameTiming,
  payloadOfSchedule,
  type Schedule,
  type ScheduleProgress,
} from "../../model/schedule.js";
import {
  APP_PARTITION,
  listDocuments,
  readDocument,
  updateDocument,
  type Address,
} from "../../records/documents.js";
import { requireQueue } from "../../records/queues.js";
import { sendTick } from "./ticks.js";

const PREFIX = "schedule|";

function addressOf({ name }: { name: string }): Address {
  return { partition: APP_PARTITION, key: PREFIX + name };
}

/**
 * Whether a tick from before this instance started was missed while the app was down. It was not
 * if only an edit of the schedule made that time a tick.
 */
function wasMissed({ timing }: ScheduleProgress, tick: number): boolean {
  return timing !== null && isTick(cronOf(timing), tick);
}

/** Makes the jobs that are due, and returns the time of the next tick. */
export async function runSchedulesInCode(engine: Engine): Promise<number> {
  const { schedules } = engine.app;
  if (schedules.length === 0 && engine.removedSchedulesNoted) return Infinity;
  const listed = await listDocuments<ScheduleProgress>(engine, PREFIX);
  const stored = new Map(listed.map(({ name, value }) => [name, value]));
  const runs = schedules.map((schedule) => {
    const progress = stored.get(schedule.name);
    return runSchedule(
      engine,
      schedule,
      progress && upgradeProgress(progress, schedule, engine.startedAt),
    );
  });
  const [, ...times] = await all([noteRemoved(engine, stored), ...runs]);
  return times.reduce<number>((first, time) => Math.min(first, time ?? Infinity), Infinity);
}

/** Marks the schedules that have left the code, so that none makes up a tick if it returns. */
async function noteRemoved(engine: Engine, stored: Map<string, ScheduleProgress>): Promise<void> {
  if (engine.removedSchedulesNoted) return;
  const kept = new Set(engine.app.schedules.map(({ name }) => name));
  for (const [name, value] of stored) {
    if (value.timing === null || kept.has(name)) continue;
    await updateDocument<ScheduleProgress>(engine, addressOf({ name }), (current = value) => ({
      ...current,
      timing: null,
    }));
  }
  engine.removedSchedulesNoted = true;
}

async function runSchedule(
  engine: Engine,
  schedule: Schedule,
  stored: ScheduleProgress | undefined,
): Promise<number | undefined> {
  if (isSameTiming(schedule, stored?.timing) && engine.clock.now() < (stored?.nextAt ?? 0))
    return stored?.nextAt;
  const cron = cronOf(schedule);
  // A new schedule counts from the start of the first instance that has it.
  const since = stored?.handledUntil ?? engine.startedAt;
  const now = Math.max(since, engine.clock.now());
  const latest = latestTick(cron, since, now);
  const isPast = stored && latest !== undefined && latest < engine.startedAt;
  const tick = isPast && !wasMissed(stored, latest) ? undefined : latest;
  let lastTick = stored?.lastTick;
  if (tick !== undefined) {
    const queue = await requireQueue(engine, schedule.queue);
    lastTick = await sendTick(engine, queue, schedule, payloadOfSchedule(schedule), {
      tick,
      lastTick,
    });
  }

  const nextAt = nextTick(cron, now);
  await updateDocument<ScheduleProgress>(engine, addressOf(schedule), (current) => {
    const handledUntil = latest ?? since;
    const timing = { cron: schedule.cron, timeZone: schedule.timeZone };
    const value = {
      handledUntil,
      lastTick: Math.max(lastTick ?? 0, current?.lastTick ?? 0) || undefined,
      nextAt,
      timing,
    };
    return current && current.handledUntil > handledUntil ? undefined : value;
  });
  return nextAt;
}

export async function lastTickInCode(
  engine: Engine,
  schedule: Schedule,
): Promise<number | undefined> {
  return (await readDocument<ScheduleProgress>(engine, addressOf(schedule)))?.lastTick;
}
