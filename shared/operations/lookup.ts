/** Finding one job, waiting for it, and paging through a state. */
import { Refusal } from "../base/errors.js";
import { stringifyJson } from "../base/json.js";
import { MAX } from "../base/limits.js";
import { all, chunks } from "../base/tasks.js";
import { quote, toBytes } from "../base/text.js";
import { jobTopic, type Engine } from "../engine/engine.js";
import { changeJob } from "../enqueue/follow-up.js";
import type { JobDetail, JobPage, JobState } from "../model/api.js";
import { isJobId, keyedId, type Placement } from "../model/ids.js";
import { hasEnded, type Job, type Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { expire } from "../model/transitions.js";
import { mergeShards, rangeAfter, scanShards } from "../records/indexes.js";
import { rowStatus, withDetail } from "../records/job-status.js";
import { blockerOf } from "../records/order-keys.js";
import { idOf, indexRange, queuedRanges, readJob, readJobs } from "../records/rows.js";
import type { Row } from "../storage/store.js";

export function unknownJob(queue: Queue, id: string): Refusal {
  const detail = `The queue "${queue.name}" has no job ${quote(id)}. Its retention may have ended.`;
  return new Refusal("unknown_job", detail);
}

/** A job that has expired since the last sweep is cancelled here, rather than shown as queued. */
export async function requireJob(engine: Engine, queue: Queue, id: string): Promise<Snapshot> {
  let known = isJobId(id) ? await readJob(engine, queue, id) : undefined;
  if (expire(known?.job, engine.clock.now())) {
    known = (await changeJob(engine, queue, { id, known, decide: expire })).current;
  }
  if (!known) throw unknownJob(queue, id);
  return known;
}

/** The job with a caller's key, or else the one to which Quayside gave that key. */
export async function findByKey(
  engine: Engine,
  queue: Queue,
  key: string,
  labels: Placement,
): Promise<Job | undefined> {
  const ids = [false, true].map((own) => keyedId(queue.name, key, labels, { own }));
  const rows = await all([...new Set(ids)].map((id) => readJob(engine, queue, id)));
  return rows.find((known) => known)?.job;
}

/** The job once it has ended, or as it stands after `seconds`. */
export async function waitForEnd(
  engine: Engine,
  queue: Queue,
  start: Job,
  seconds: number,
): Promise<Job> {
  const deadline = engine.clock.now() + seconds * 1000;
  let job = start;
  for (let pauseMs = 100; !hasEnded(job); pauseMs = Math.min(1.5 * pauseMs, 1000)) {
    const left = deadline - engine.clock.now();
    if (left <= 0) break;
    await engine.changes.next(jobTopic(queue, job.id), Math.min(pauseMs, left), ({ after }) => {
      if (after) job = after;
      return hasEnded(job);
    });
    if (!hasEnded(job)) job = (await readJob(engine, queue, job.id))?.job ?? job;
  }
  return job;
}

/** A row may have 1 MiB, so a page's rows are never all in memory at once. */
const ROWS_AT_ONCE = 50;

/**
 * Queued jobs come by priority and tenant, soonest first in each, then those behind an order key. Ended jobs come newest first. A
 * page of large jobs ends early, with a cursor, unless `limit` is `Infinity`.
 */
export async function listJobs(
  engine: Engine,
  queue: Queue,
  { state, limit, cursor }: { state: JobState; limit: number; cursor?: string },
): Promise<JobPage> {
  const ranges =
    state === "queued" ? [...queuedRanges(queue), indexRange("blocked")] : [indexRange(state)];
  const after = cursor?.replaceAll("_", "|");
  const start =
    after === undefined ? 0 : ranges.findIndex(({ from, to }) => from <= after && after < to);
  if (start < 0 || (cursor !== undefined && !/^\w{1,200}$/.test(cursor))) {
    throw new Refusal("invalid_request", `cursor: does not come from a list of ${state} jobs.`);
  }
  const rows: Row[] = [];
  for (const whole of ranges.slice(start)) {
    if (rows.length > limit) break;
    const range = whole === ranges[start] ? rangeAfter(whole, after) : whole;
    rows.push(...mergeShards(await scanShards(engine, queue, range, limit + 1 - rows.length)));
  }
  const jobs: JobDetail[] = [];
  let room = limit === Infinity ? Infinity : MAX.pageBytes;
  let taken = 0;
  for (const round of chunks(rows.slice(0, limit), ROWS_AT_ONCE)) {
    if (room <= 0) break;
    for (const job of await all(round.map((row) => listed(engine, queue, idOf(row), state)))) {
      if (room <= 0) break;
      taken++;
      if (!job) continue;
      jobs.push(job);
      room -= toBytes(stringifyJson(job)).length;
    }
  }
  return {
    jobs,
    cursor: taken < rows.length ? rows[taken - 1]?.key.replaceAll("|", "_") : undefined,
  };
}

/** Gives nothing for a job that has left the state since its index row was read. */
async function listed(
  engine: Engine,
  queue: Queue,
  id: string,
  state: JobState,
): Promise<JobDetail | undefined> {
  const job = (await readJobs(engine, queue, [id]))[0]?.job;
  if (job?.state !== state) return undefined;
  const blockedBy = await blockerOf(engine, queue, job);
  return withDetail({ ...rowStatus(queue, job), blockedBy }, job);
}
