/** Making, removing and listing schedules while the app runs. */
import { z } from "zod";
import { checked, Refusal } from "../../base/errors.js";
import { MAX } from "../../base/limits.js";
import { JSON_TYPE, PayloadChecks, strictText } from "../../base/payload.js";
import { inRounds } from "../../base/tasks.js";
import { isoTime, quote } from "../../base/text.js";
import type { Engine } from "../../engine/engine.js";
import { Label } from "../../enqueue/new-job.js";
import type { ScheduleStatus } from "../../model/api.js";
import { checkTiming, cronOf, nextTick } from "../../model/cron.js";
import type { Queue } from "../../model/queue.js";
import {
  isSameTiming,
  payloadOfSchedule,
  ScheduleOptions,
  type Schedule,
} from "../../model/schedule.js";
import { NEVER } from "../../model/waits.js";
import { findQueue } from "../../records/queue-records.js";
import { retiredQueue } from "../../records/queues.js";
import {
  editSchedule,
  nameKey,
  readSchedule,
  readSchedules,
  type StoredSchedule,
} from "../../records/schedules.js";
import { scheduleInCode } from "./in-code.js";
import { isNear, jobOfTick, wakeAtTick } from "./ticks.js";

const PAGE_SCHEDULES = 200;
const PARALLEL_READS = 32;

const Named = z.object({ name: Label });

function checkNotInCode(engine: Engine, name: string): void {
  if (scheduleInCode(engine, name))
    throw new Refusal(
      "schedule_conflict",
      `The schedule ${quote(name)} is defined in the app's code.`,
    );
}

function checkOwner(stored: StoredSchedule | undefined, queue: Queue): void {
  if (stored && stored.queue !== queue.name)
    throw new Refusal(
      "schedule_conflict",
      `The schedule ${quote(stored.name)} belongs to the queue "${stored.queue}". To give it to another, delete it first.`,
    );
}

/** Creates or replaces a schedule. One whose timing stays the same keeps a tick that is due. */
export async function putSchedule(
  engine: Engine,
  queue: Queue,
  name: string,
  given: unknown,
): Promise<{ created: boolean; status: ScheduleStatus }> {
  checked(Named, { name });
  checkNotInCode(engine, name);
  if (queue.kind === "retired") throw retiredQueue(queue.name);
  const { data, ...options } = checked(ScheduleOptions, given);
  try {
    checkTiming(options);
  } catch (error) {
    throw new Refusal(
      "invalid_request",
      `The schedule ${quote(name)} is wrongly defined. ${(error as Error).message}`,
    );
  }
  const payload = payloadOfSchedule({ data });
  if (payload.contentType !== JSON_TYPE)
    throw new Refusal("invalid_request", "data: must be JSON.");
  if (payload.bytes.length > MAX.scheduleDataBytes)
    throw new Refusal(
      "too_large",
      `A schedule's data may have ${MAX.scheduleDataBytes} bytes at most.`,
    );
  await new PayloadChecks().check(payload, { schema: queue.schema });

  const declared = queue.kind === "code" ? undefined : queue.storageName;
  const { before, after } = await editSchedule(engine, { name }, (before) => {
    checkOwner(before, queue);
    const keptAt = isSameTiming(options, before) ? before?.nextAt : undefined;
    const nextAt = keptAt ?? nextTick(cronOf(options), engine.clock.now()) ?? NEVER;
    return {
      ...options,
      name,
      queue: queue.name,
      declared,
      json: strictText(payload),
      nextAt,
      lastTick: before?.lastTick,
    };
  });
  const stored = after as StoredSchedule;
  const { nextAt } = stored;
  engine.ticks.nextAt = Math.min(engine.ticks.nextAt, nextAt);
  if (nextAt !== before?.nextAt && isNear(engine, nextAt)) await wakeAtTick(engine, nextAt);
  return { created: !before, status: await statusOf(engine, stored) };
}

/** Removes a schedule of `queue`, or of any queue if none is given. Says whether there was one. */
export async function removeSchedule(
  engine: Engine,
  name: string,
  queue?: Queue,
): Promise<boolean> {
  checked(Named, { name });
  let existed = false;
  // After a lost reply, the next try finds the schedule gone.
  await editSchedule(engine, { name }, (before) => {
    if (queue) checkOwner(before, queue);
    existed ||= !!before;
    return undefined;
  });
  // A later deployment may have given a schedule in code the name of one that was stored.
  if (!existed) checkNotInCode(engine, name);
  return existed;
}

/** The code says when the next tick is, since its row may be missing or out of step until the next sweep. */
async function statusInCode(engine: Engine, schedule: Schedule): Promise<ScheduleStatus> {
  const inCode = { ...schedule, inCode: true };
  const nextAt = nextTick(cronOf(schedule), engine.clock.now()) ?? NEVER;
  const stored = await readSchedule(engine, inCode);
  return statusOf(engine, { ...inCode, nextAt, lastTick: stored?.lastTick });
}

async function statusOf(
  engine: Engine,
  schedule: Omit<StoredSchedule, "writer">,
): Promise<ScheduleStatus> {
  const { name, cron, timeZone = "UTC", inCode = false, skipIfUnfinished } = schedule;
  const { lastTick, nextAt } = schedule;
  const queue = await findQueue(engine, schedule.queue);
  const job = queue && (await jobOfTick(engine, queue, name, lastTick));
  return {
    ...{ name, cron, timeZone, queue: schedule.queue, inCode, skipIfUnfinished },
    lastJob: job && {
      id: job.id,
      state: job.state,
      error: job.state === "done" ? undefined : job.errors.at(-1)?.message,
      finishedAt: isoTime(job.finishedAt),
    },
    lastTickAt: isoTime(lastTick),
    nextTickAt:
      nextAt === NEVER || !queue || queue.kind === "retired" ? undefined : isoTime(nextAt),
  };
}

export async function findSchedule(
  engine: Engine,
  name: string,
): Promise<ScheduleStatus | undefined> {
  const inCode = scheduleInCode(engine, name);
  if (inCode) return statusInCode(engine, inCode);
  const stored = await readSchedule(engine, { name });
  return stored && statusOf(engine, stored);
}

/** The first page begins with all the schedules in code. */
export async function listSchedules(
  engine: Engine,
  cursor?: string,
): Promise<{ schedules: ScheduleStatus[]; cursor?: string }> {
  const page = await readSchedules(engine, "name", PAGE_SCHEDULES + 1, cursor && `name|${cursor}`);
  const next =
    page.length > PAGE_SCHEDULES
      ? nameKey(page.at(-2) as StoredSchedule).slice("name|".length)
      : undefined;
  const stored = page.slice(0, PAGE_SCHEDULES).sort((a, b) => (a.name < b.name ? -1 : 1));
  const inCode = cursor ? [] : engine.app.schedules;
  const schedules = [
    ...(await inRounds(inCode, PARALLEL_READS, (schedule) => statusInCode(engine, schedule))),
    ...(await inRounds(stored, PARALLEL_READS, (schedule) => statusOf(engine, schedule))),
  ];
  return { schedules, cursor: next };
}
