/**
 * Up to format 2, a schedule in code had no row among the others, but a record of how far it had got.
 * Those records stay, since an old instance that found none would send its last tick again.
 */
import type { Engine } from "../engine/engine.js";
import { cronOf, isTick, nextTick } from "../model/cron.js";
import type { Schedule, Timing } from "../model/schedule.js";
import { NEVER } from "../model/waits.js";
import { listDocuments } from "../records/documents.js";
import { editSchedule } from "../records/schedules.js";

interface Progress {
  /** Every tick up to here has had its job, or has been passed over. */
  handledUntil: number;
  lastTick?: number;
  /** The timing under which it last ran, or `null` if it had left the code. Format 1 has none. */
  timing?: Timing | null;
}

/** About how long a deployment keeps an app down. */
const DEPLOYMENT_MS = 5 * 60_000;

/** Gives a row to each schedule in code that has such a record. It is safe to repeat. */
export async function upgradeSchedules(engine: Engine): Promise<void> {
  for (const { name, value } of await listDocuments<Progress>(engine, "schedule|")) {
    const schedule = engine.app.schedules.find((schedule) => schedule.name === name);
    if (!schedule) continue;
    const { timing, handledUntil, lastTick } = withTiming(value, schedule, engine.startedAt);
    const { cron, timeZone } = timing ?? schedule;
    const nextAt = (timing && nextTick(cronOf(timing), handledUntil)) ?? NEVER;
    const row = { name, inCode: true, cron, timeZone, queue: schedule.queue, nextAt, lastTick };
    await editSchedule(engine, row, (stored) => stored ?? row);
  }
}

/**
 * Format 1 has no timing, by which to tell a tick that was missed from one that an edit of the schedule
 * has made. The last tick, and a short downtime before `startedAt`, are the best evidence.
 */
function withTiming(stored: Progress, schedule: Schedule, startedAt: number): Progress {
  if (stored.timing !== undefined) return stored;
  const { lastTick, handledUntil } = stored;
  const isUnchanged = lastTick === undefined || isTick(cronOf(schedule), lastTick);
  return {
    lastTick,
    handledUntil: Math.max(handledUntil, startedAt - DEPLOYMENT_MS),
    timing: isUnchanged ? schedule : null,
  };
}
