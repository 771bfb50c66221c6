/** Making, pausing, running and removing schedules while the app runs. */
import { z } from "zod";
import { checked, Refusal } from "../../base/errors.js";
import { MAX } from "../../base/limits.js";
import { JSON_TYPE, PayloadChecks, strictText } from "../../base/payload.js";
import { quote } from "../../base/text.js";
import type { Engine } from "../../engine/engine.js";
import { Label } from "../../enqueue/new-job.js";
import type { JobStatus, ScheduleStatus } from "../../model/api.js";
import { checkTiming, cronOf, nextTick } from "../../model/cron.js";
import type { Queue } from "../../model/queue.js";
import { isSameTiming, payloadOfSchedule, ScheduleOptions } from "../../model/schedule.js";
import { NEVER } from "../../model/waits.js";
import { rowStatus } from "../../records/job-status.js";
import { readQueue } from "../../records/queue-records.js";
import { retiredQueue } from "../../records/queues.js";
import { editSchedule, type ScheduleRow, type StoredSchedule } from "../../records/schedules.js";
import { rowFor, scheduleInCode } from "./in-code.js";
import { findSchedule, statusOf } from "./status.js";
import { expectTick, isOrphan, jobInTheWay, sendTick, withTick } from "./ticks.js";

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

/** Creates or replaces a schedule. One whose timing stays the same keeps a tick that is due, and a pause lasts. */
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

  const { before, after } = await editSchedule(engine, { name }, (before) => {
    checkOwner(before, queue);
    const kept = before && !isOrphan(before, queue) ? before : undefined;
    const { lastTick, earlierTicks, paused } = kept ?? {};
    const keptAt = isSameTiming(options, kept) ? kept?.nextAt : undefined;
    const nextAt = keptAt ?? nextTick(cronOf(options), engine.clock.now()) ?? NEVER;
    return {
      ...options,
      ...placeIn(queue),
      ...{ name, json: strictText(payload), lastTick, earlierTicks, paused },
      nextAt: paused ? NEVER : nextAt,
    };
  });
  const row = after as ScheduleRow;
  if (row.nextAt !== before?.nextAt) await expectTick(engine, row.nextAt);
  return { created: !before, status: await statusOf(engine, row, queue) };
}

/** The fields that tie a schedule to its queue. */
export function placeIn(queue: Queue): Pick<ScheduleRow, "queue" | "declared"> {
  return { queue: queue.name, declared: queue.kind === "code" ? undefined : queue.storageName };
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

export function unknownSchedule(name: string): Refusal {
  return new Refusal("unknown_schedule", `There is no schedule named ${quote(name)}.`);
}

/** Changes a schedule of either kind. One in code gets its row now, if no sweep has made it. */
async function changeSchedule(
  engine: Engine,
  name: string,
  change: (row: ScheduleRow) => ScheduleRow,
): Promise<ScheduleRow> {
  const coded = scheduleInCode(engine, name);
  const { after } = await editSchedule(engine, { name, inCode: !!coded }, (stored) => {
    const row = coded ? rowFor(coded, stored, engine.startedAt) : stored;
    if (!row) throw unknownSchedule(name);
    return change(row);
  });
  return after as ScheduleRow;
}

/** A resumed schedule goes on with its next tick, and makes up none that it missed. */
export async function pauseSchedule(
  engine: Engine,
  name: string,
  paused: boolean,
): Promise<ScheduleStatus> {
  const after = await changeSchedule(engine, name, (row) => {
    if (paused === !!row.paused) return row;
    if (paused) return { ...row, paused, nextAt: NEVER };
    const now = engine.clock.now();
    const nextAt = nextTick(cronOf(row), now) ?? NEVER;
    return { ...row, paused: undefined, resumedAt: now, nextAt };
  });
  await expectTick(engine, after.nextAt);
  const status = await findSchedule(engine, name);
  if (!status) throw unknownSchedule(name);
  return status;
}

/** Makes a job now, even if the schedule is paused. Its next tick stays as it is. */
export async function runSchedule(engine: Engine, name: string): Promise<JobStatus> {
  const row = await changeSchedule(engine, name, (row) => row);
  const queue = await readQueue(engine, row.queue);
  if (isOrphan(row, queue)) throw unknownSchedule(name);
  if (!queue) throw retiredQueue(row.queue);
  const last = await jobInTheWay(engine, queue, row);
  if (last)
    throw new Refusal(
      "schedule_conflict",
      `The schedule ${quote(name)} has skipIfUnfinished, and its job ${last.id} has not ended. Wait for that job, or cancel it.`,
    );
  // The time is in the job's key, so it must be no other run's. A cron ticks on whole seconds.
  const unused = Math.max(Math.floor(engine.clock.now()), (row.lastTick ?? 0) + 1);
  const time = unused % 1000 === 0 ? unused + 1 : unused;
  const job = await sendTick(engine, queue, row, time);
  await changeSchedule(engine, name, (current) => withTick(current, time));
  return rowStatus(queue, job);
}
