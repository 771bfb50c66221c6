/** How schedules stand. A schedule stores only the times of its last ticks, and their jobs say the rest. */
import { all, chunks, inRounds } from "../../base/tasks.js";
import { isoTime } from "../../base/text.js";
import type { Engine } from "../../engine/engine.js";
import type { SchedulePage, ScheduleRun, ScheduleStatus } from "../../model/api.js";
import { cronOf, nextTick } from "../../model/cron.js";
import { hasEnded, type Job } from "../../model/job.js";
import type { Queue } from "../../model/queue.js";
import type { Schedule } from "../../model/schedule.js";
import { NEVER } from "../../model/waits.js";
import { findQueue, readQueue } from "../../records/queue-records.js";
import {
  nameKey,
  readSchedule,
  readSchedules,
  writeSchedules,
  type ScheduleRow,
  type StoredSchedule,
} from "../../records/schedules.js";
import { skipConflict } from "../../storage/store.js";
import { scheduleInCode } from "./in-code.js";
import { isOrphan, jobOfTick, ticksOf } from "./ticks.js";

const PAGE_SCHEDULES = 200;
const PARALLEL_READS = 32;
const SHOWN_RUNS = 5;

/**
 * The jobs of the latest ticks, latest first, until enough have ended. They stop at one that is no
 * longer kept: dead letters outlast done jobs, so those before it would give a false picture.
 */
async function lastJobs(engine: Engine, queue: Queue, row: ScheduleRow): Promise<Job[]> {
  const jobs: Job[] = [];
  for (const ticks of chunks(ticksOf(row), SHOWN_RUNS)) {
    for (const job of await all(ticks.map((tick) => jobOfTick(engine, queue, row.name, tick)))) {
      if (job) jobs.push(job);
      if (!job || jobs.filter(hasEnded).length === SHOWN_RUNS) return jobs;
    }
  }
  return jobs;
}

function runOf({ id, state, errors, finishedAt }: Job): ScheduleRun {
  const error = state === "done" ? undefined : errors.at(-1)?.message;
  return { id, state, error, finishedAt: isoTime(finishedAt) };
}

/** The latest run that has succeeded or failed decides. One that has only begun, or was cancelled, says nothing. */
function isFailing(jobs: Job[]): boolean {
  const hasFailed = (job: Job): boolean =>
    job.state === "dead" || (!hasEnded(job) && job.failures > 0);
  const telling = jobs.find((job) => job.state === "done" || hasFailed(job));
  return !!telling && hasFailed(telling);
}

export async function statusOf(
  engine: Engine,
  row: ScheduleRow,
  queue: Queue | undefined,
): Promise<ScheduleStatus> {
  const { name, cron, timeZone = "UTC", inCode = false, skipIfUnfinished, paused = false } = row;
  const jobs = queue ? await lastJobs(engine, queue, row) : [];
  const retired = !queue || queue.kind === "retired";
  return {
    ...{ name, cron, timeZone, queue: row.queue, inCode, skipIfUnfinished, paused, retired },
    failing: isFailing(jobs),
    lastJob: jobs[0] && runOf(jobs[0]),
    endedRuns: jobs.filter(hasEnded).map(runOf),
    lastTickAt: isoTime(row.lastTick),
    nextTickAt: row.nextAt === NEVER || retired ? undefined : isoTime(row.nextAt),
  };
}

/** The code says when the next tick is, since its row may be missing or out of step until the next sweep. */
async function statusInCode(engine: Engine, schedule: Schedule): Promise<ScheduleStatus> {
  const inCode = { ...schedule, inCode: true };
  const { lastTick, earlierTicks, paused } = (await readSchedule(engine, inCode)) ?? {};
  const nextAt = paused ? NEVER : (nextTick(cronOf(schedule), engine.clock.now()) ?? NEVER);
  const row = { ...inCode, nextAt, lastTick, earlierTicks, paused };
  return statusOf(engine, row, await findQueue(engine, schedule.queue));
}

/** A deleted queue's schedule goes at its next tick. A paused one has none, so it goes when it is read. */
async function storedStatus(
  engine: Engine,
  row: StoredSchedule,
): Promise<ScheduleStatus | undefined> {
  const cached = await findQueue(engine, row.queue);
  const queue = isOrphan(row, cached) ? await readQueue(engine, row.queue) : cached;
  if (!isOrphan(row, queue)) return statusOf(engine, row, queue);
  await writeSchedules(engine, [{ before: row }]).catch(skipConflict);
  return undefined;
}

export async function findSchedule(
  engine: Engine,
  name: string,
): Promise<ScheduleStatus | undefined> {
  const inCode = scheduleInCode(engine, name);
  if (inCode) return statusInCode(engine, inCode);
  const stored = await readSchedule(engine, { name });
  return stored && storedStatus(engine, stored);
}

/** The first page begins with all the schedules in code. */
export async function listSchedules(engine: Engine, cursor?: string): Promise<SchedulePage> {
  const page = await readSchedules(engine, "name", PAGE_SCHEDULES + 1, cursor && `name|${cursor}`);
  const next =
    page.length > PAGE_SCHEDULES
      ? nameKey(page.at(-2) as StoredSchedule).slice("name|".length)
      : undefined;
  const stored = page.slice(0, PAGE_SCHEDULES).sort((a, b) => (a.name < b.name ? -1 : 1));
  const inCode = cursor ? [] : engine.app.schedules;
  const schedules = [
    ...(await inRounds(inCode, PARALLEL_READS, (schedule) => statusInCode(engine, schedule))),
    ...(await inRounds(stored, PARALLEL_READS, (row) => storedStatus(engine, row))),
  ];
  return { schedules: schedules.filter((status) => status !== undefined), cursor: next };
}
