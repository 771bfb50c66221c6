/** The job of a tick, and the wake-up for the next. */
import { jsonPayload } from "../../base/payload.js";
import { digest, isoTime } from "../../base/text.js";
import type { Engine } from "../../engine/engine.js";
import { submit } from "../../enqueue/submit.js";
import { keyedId, ownKeys } from "../../model/ids.js";
import { hasEnded, type Job } from "../../model/job.js";
import type { Queue } from "../../model/queue.js";
import { payloadOfSchedule } from "../../model/schedule.js";
import { PlainName } from "../../model/settings.js";
import { sendWakeUp } from "../../notify/wake.js";
import { readJobs } from "../../records/rows.js";
import type { ScheduleRow } from "../../records/schedules.js";
import { scheduleInCode } from "./in-code.js";

/** The sweep comes each minute. A tick before the next one is met by a delayed message. */
const WAKE_WITHIN_MS = 65_000;

/** How many ticks a schedule remembers. Its last ended runs are looked for among their jobs. */
const KEPT_TICKS = 20;

function keyOf(name: string, tick: number): string {
  return ownKeys.tick(
    PlainName.safeParse(name).success ? name : digest(JSON.stringify(name)),
    isoTime(tick),
  );
}

export async function jobOfTick(
  engine: Engine,
  queue: Queue,
  name: string,
  tick: number | undefined,
): Promise<Job | undefined> {
  if (tick === undefined) return undefined;
  const id = keyedId(queue.name, keyOf(name, tick), {}, { own: true });
  return (await readJobs(engine, queue, [id]))[0]?.job;
}

/** The last job, if the schedule must make no other until that has ended. */
export async function jobInTheWay(
  engine: Engine,
  queue: Queue,
  row: ScheduleRow,
): Promise<Job | undefined> {
  const { skipIfUnfinished } = scheduleInCode(engine, row.name) ?? row;
  const last = skipIfUnfinished
    ? await jobOfTick(engine, queue, row.name, row.lastTick)
    : undefined;
  return last && !hasEnded(last) ? last : undefined;
}

/** Makes one job for the tick, whichever instances call this. */
export async function sendTick(
  engine: Engine,
  queue: Queue,
  { name, json }: ScheduleRow,
  tick: number,
): Promise<Job> {
  const coded = scheduleInCode(engine, name);
  const payload = coded ? payloadOfSchedule(coded) : jsonPayload(json as string);
  const headers = { "quayside-schedule": name, "quayside-tick": isoTime(tick) };
  const [{ job }] = await submit(
    engine,
    [queue],
    { payload, ownKey: keyOf(name, tick), headers },
    { keepInvalid: true, unrefusable: true },
  );
  return job;
}

/** The latest ticks that made jobs, latest first. */
export function ticksOf({ lastTick, earlierTicks = [] }: ScheduleRow): number[] {
  return lastTick === undefined ? [] : [lastTick, ...earlierTicks];
}

/** The row once it remembers that this tick made a job. */
export function withTick(row: ScheduleRow, tick: number): ScheduleRow {
  const [lastTick, ...earlier] = [...new Set([tick, ...ticksOf(row)])].sort((a, b) => b - a);
  return { ...row, lastTick, earlierTicks: earlier.slice(0, KEPT_TICKS - 1) };
}

/** Whether the schedule was made for a declared queue that has since been deleted. */
export function isOrphan({ declared }: ScheduleRow, queue: Queue | undefined): boolean {
  return !!declared && declared !== queue?.storageName;
}

/** Call this once a schedule's next tick has been stored by anything but a tick. */
export async function expectTick(engine: Engine, tick: number): Promise<void> {
  engine.ticks.nextAt = Math.min(engine.ticks.nextAt, tick);
  if (isNear(engine, tick)) await wakeAtTick(engine, tick);
}

/** A tick that is not near is left to the sweep, since Azure counts a delayed message as a backlog. */
export function isNear({ clock }: Engine, tick: number): boolean {
  return tick - clock.now() <= WAKE_WITHIN_MS;
}

/** The delay is rounded up, since a message that comes before its tick finds nothing to do. */
export async function wakeAtTick(engine: Engine, tick: number): Promise<void> {
  if (engine.ticks.wokenFor === tick) return;
  const delayMs = 1000 * Math.ceil((tick - engine.clock.now()) / 1000);
  await sendWakeUp(engine, undefined, { task: "schedules" }, delayMs);
  engine.ticks.wokenFor = tick;
}
