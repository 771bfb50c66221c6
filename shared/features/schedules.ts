/** Schedules: one job for each tick, whichever instances see it. */
import type { Cron } from "croner";
import { sleep } from "../base/clock.js";
import { all } from "../base/tasks.js";
import { isoTime } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { submit } from "../enqueue/submit.js";
import type { ScheduleStatus } from "../model/api.js";
import { skipNewer } from "../model/format.js";
import { ownKeys } from "../model/ids.js";
import {
  cronOf,
  isTick,
  latestTick,
  nextTick,
  payloadOfSchedule,
  type Schedule,
  type Timing,
} from "../model/schedule.js";
import { sendWakeUp } from "../notify/wake.js";
import {
  APP_PARTITION,
  editDocument,
  listDocuments,
  readDocument,
  type Address,
} from "../records/documents.js";
import { requireQueue } from "../records/queues.js";

interface Progress {
  /** Every tick up to here has had its job, or has been passed over. */
  handledUntil: number;
  lastTick?: number;
  /** The tick for which a wake-up has been sent. */
  armedFor?: number;
  /** The timing under which it last ran, or `null` once the schedule has left the code. */
  timing?: Timing | null;
}

const PREFIX = "schedule|";

/** About how long a deployment keeps an app down. */
const DEPLOYMENT_MS = 5 * 60_000;

/** The sweep comes each minute. A tick before the next one is met by a delayed message. */
const ARM_WITHIN_MS = 65_000;
const EARLY_MS = 500;

function addressOf({ name }: { name: string }): Address {
  return { partition: APP_PARTITION, key: PREFIX + name };
}

export async function runSchedules(engine: Engine): Promise<void> {
  const runs = engine.app.schedules.map((schedule) => runSchedule(engine, schedule));
  await all([...runs, noteRemoved(engine)].map((work) => work.catch(skipNewer)));
}

/** Marks the schedules that have left the code, so that none makes up a tick if it returns. */
async function noteRemoved(engine: Engine): Promise<void> {
  if (engine.removedSchedulesNoted) return;
  for (const { name, value } of await listDocuments<Progress>(engine, PREFIX)) {
    if (value.timing === null || engine.app.schedules.some((kept) => kept.name === name)) continue;
    await editDocument<Progress, void>(engine, addressOf({ name }), (current = value) => {
      return { value: { ...current, timing: null }, result: undefined };
    });
  }
  engine.removedSchedulesNoted = true;
}

/**
 * Whether a tick from before this instance started was missed while the app was down. It was not
 * if only an edit of the schedule made that time a tick.
 */
function wasMissed(
  engine: Engine,
  cron: Cron,
  { timing, lastTick }: Progress,
  tick: number,
): boolean {
  if (timing !== undefined) return timing !== null && isTick(cronOf(timing), tick);
  // Version 0.1.0 stored no timing. Its last tick, and a short downtime, are the best evidence.
  return (
    (lastTick === undefined || isTick(cron, lastTick)) && engine.startedAt - tick < DEPLOYMENT_MS
  );
}

async function runSchedule(engine: Engine, schedule: Schedule): Promise<void> {
  const cron = cronOf(schedule);
  const stored = await readDocument<Progress>(engine, addressOf(schedule));
  // A wake-up comes early when its sender's clock is ahead, and no second one is sent.
  const earlyMs = (stored?.armedFor ?? 0) - engine.clock.now();
  if (earlyMs > 0 && earlyMs < EARLY_MS) await sleep(engine.clock, earlyMs + 1);
  // A new schedule counts from the start of the first instance that has it.
  const since = stored?.handledUntil ?? engine.startedAt;
  const now = Math.max(since, engine.clock.now());
  const latest = latestTick(cron, since, now);
  const isPast = stored && latest !== undefined && latest < engine.startedAt;
  const tick = isPast && !wasMissed(engine, cron, stored, latest) ? undefined : latest;
  if (tick !== undefined) {
    const jobRequest = {
      payload: payloadOfSchedule(schedule),
      ownKey: ownKeys.tick(schedule.name, isoTime(tick)),
      headers: { "quayside-schedule": schedule.name, "quayside-tick": isoTime(tick) },
    };
    const options = { keepInvalid: true, unrefusable: true };
    await submit(engine, [await requireQueue(engine, schedule.queue)], jobRequest, options);
  }

  const next = nextTick(cron, now);
  const armedFor = next !== undefined && next - now <= ARM_WITHIN_MS ? next : undefined;
  const arms = await editDocument<Progress, boolean>(engine, addressOf(schedule), (current) => {
    const handledUntil = latest ?? since;
    if (current && current.handledUntil > handledUntil) return { result: false };
    const timing = { cron: schedule.cron, timeZone: schedule.timeZone };
    const value = { handledUntil, lastTick: tick ?? current?.lastTick, armedFor, timing };
    return { value, result: current?.armedFor !== armedFor };
  });
  if (arms && armedFor !== undefined) {
    // Rounded up, since a message that comes before its tick finds nothing to do.
    await sendWakeUp(engine, undefined, { task: "schedules" }, armedFor - engine.clock.now() + 999);
  }
}

export function listSchedules(engine: Engine): Promise<ScheduleStatus[]> {
  const statuses = engine.app.schedules.map(async (schedule) => {
    const { name, cron, timeZone = "UTC", queue } = schedule;
    const progress = await readDocument<Progress>(engine, addressOf(schedule)).catch(skipNewer);
    const nextTickAt = isoTime(nextTick(cronOf(schedule), engine.clock.now()));
    return { name, cron, timeZone, queue, lastTickAt: isoTime(progress?.lastTick), nextTickAt };
  });
  return all(statuses);
}
