/** Making, removing and listing schedules while the app runs. */
import { z } from "zod";
import { checked, Refusal } from "../../base/errors.js";
import { MAX } from "../../base/limits.js";
import { JSON_TYPE, PayloadChecks, strictText } from "../../base/payload.js";
import { all, chunks } from "../../base/tasks.js";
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
import { retryable, WriteTries } from "../../records/retry.js";
import {
  nameKey,
  readSchedule,
  readSchedules,
  writeSchedules,
  type ScheduleChange,
  type StoredSchedule,
} from "../../records/schedules.js";
import { LIMITS } from "../../storage/store.js";
import { lastTickInCode } from "./in-code.js";
import { jobOfTick, wakeAtTick } from "./ticks.js";

const PAGE_SCHEDULES = 200;
const PARALLEL_READS = 32;

const Named = z.object({ name: Label });

function checkNotInCode(engine: Engine, name: string): void {
  if (engine.app.schedules.some((schedule) => schedule.name === name))
    throw new Refusal(
      "schedule_conflict",
      `The schedule ${quote(name)} is defined in the app's code.`,
    );
}

/** Changes a schedule of `queue`, or of any queue if none is given. Returns the change that was made. */
async function edit(
  engine: Engine,
  name: string,
  queue: Queue | undefined,
  next: (before: StoredSchedule | undefined) => ScheduleChange["after"],
): Promise<ScheduleChange> {
  const tries = new WriteTries(engine);
  for (;;) {
    const before = await readSchedule(engine, name);
    if (queue && before && before.queue !== queue.name)
      throw new Refusal(
        "schedule_conflict",
        `The schedule ${quote(name)} belongs to the queue "${before.queue}". To give it to another, delete it first.`,
      );
    const change = { before, after: next(before) };
    try {
      await writeSchedules(engine, [change]);
      return change;
    } catch (error) {
      await tries.after(retryable(error));
    }
  }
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
  const { before, after } = await edit(engine, name, queue, (before) => {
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
  const { ticks } = engine;
  ticks.nextAt = Math.min(ticks.nextAt, stored.nextAt);
  const isInReach = stored.nextAt - engine.clock.now() <= 1000 * LIMITS.messageDelaySeconds;
  const isWoken = ticks.wokenFor === stored.nextAt || before?.nextAt === stored.nextAt;
  if (isInReach && !isWoken) await wakeAtTick(engine, stored.nextAt);
  return { created: !before, status: await statusOf(engine, stored, stored) };
}

/** Says whether there was such a schedule. */
export async function removeSchedule(
  engine: Engine,
  name: string,
  queue?: Queue,
): Promise<boolean> {
  checked(Named, { name });
  let existed = false;
  // After a lost reply, the next try finds the schedule gone.
  await edit(engine, name, queue, (before) => void (existed ||= !!before));
  // A later deployment may have given a schedule in code the name of one that was stored.
  if (!existed) checkNotInCode(engine, name);
  return existed;
}

async function statusOf(
  engine: Engine,
  schedule: Schedule,
  stored?: StoredSchedule,
): Promise<ScheduleStatus> {
  const { name, cron, timeZone = "UTC", skipIfUnfinished } = schedule;
  const lastTick = stored ? stored.lastTick : await lastTickInCode(engine, schedule);
  const nextAt = stored?.nextAt ?? nextTick(cronOf(schedule), engine.clock.now());
  const queue = await findQueue(engine, schedule.queue);
  const job = queue && (await jobOfTick(engine, queue, name, lastTick));
  return {
    ...{ name, cron, timeZone, queue: schedule.queue, inCode: !stored, skipIfUnfinished },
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
  const inCode = engine.app.schedules.find((schedule) => schedule.name === name);
  if (inCode) return statusOf(engine, inCode);
  const stored = await readSchedule(engine, name);
  return stored && statusOf(engine, stored, stored);
}

/** The first page begins with all the schedules in code. */
export async function listSchedules(
  engine: Engine,
  cursor?: string,
): Promise<{ schedules: ScheduleStatus[]; cursor?: string }> {
  const page = await readSchedules(engine, "name", PAGE_SCHEDULES + 1, cursor && `name|${cursor}`);
  const next =
    page.length > PAGE_SCHEDULES
      ? nameKey((page.at(-2) as StoredSchedule).name).slice("name|".length)
      : undefined;
  const stored = page.slice(0, PAGE_SCHEDULES).sort((a, b) => (a.name < b.name ? -1 : 1));
  const reads = [
    ...(cursor ? [] : engine.app.schedules).map((schedule) => () => statusOf(engine, schedule)),
    ...stored.map((schedule) => () => statusOf(engine, schedule, schedule)),
  ];
  const schedules: ScheduleStatus[] = [];
  for (const round of chunks(reads, PARALLEL_READS))
    schedules.push(...(await all(round.map((read) => read()))));
  return { schedules, cursor: next };
}
