/** Finding one job, waiting for it, and paging through a state. */
import { Refusal } from "../base/errors.js";
import { stringifyJson } from "../base/json.js";
import { MAX } from "../base/limits.js";
import type { Payload } from "../base/payload.js";
import { all, chunks } from "../base/tasks.js";
import { quote, utf8Length } from "../base/text.js";
import { jobTopic, type Engine } from "../engine/engine.js";
import { changeJob } from "../outbox/tend.js";
import type { JobDetail, JobPage, JobState } from "../model/api.js";
import { isJobId, keyedId, type Placement } from "../model/ids.js";
import { hasEnded, type Job, type Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { expire } from "../model/transitions.js";
import { mergeShards, rangeAfter, scanShards } from "../records/indexes.js";
import { listedDetail } from "../records/job-status.js";
import { idOf, indexRange, queuedRanges, readJob, readJobs } from "../records/rows.js";
import { groupWalk, readWalk, tenantWalk, type Walk } from "../records/selections.js";
import { loadPayload, MissingBlobError } from "../records/values.js";
import type { Position } from "../records/walk.js";
import type { KeyRange } from "../storage/scan.js";
import type { Row } from "../storage/store.js";

export function unknownJob(queue: Queue, id: string): Refusal {
  const why = isJobId(id)
    ? "It may have been discarded or moved, or its retention may have ended."
    : "A job's id has 32 hex digits.";
  const detail = `The queue "${queue.name}" has no job ${quote(id)}. ${why}`;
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

/** A payload's blob is gone if the job has been removed since its row was read. */
export function requirePayload(engine: Engine, job: Job): Promise<Payload> {
  return loadPayload(engine, job).catch((error: unknown) => {
    throw error instanceof MissingBlobError ? new Refusal("unknown_job", error.message) : error;
  });
}

/** The job with a caller's key, or else the one to which Quayside gave that key. */
export async function findByKey(
  engine: Engine,
  queue: Queue,
  key: string,
  labels: Placement,
): Promise<Snapshot | undefined> {
  const ids = [false, true].map((own) => keyedId(queue.name, key, labels, { own }));
  const rows = await all([...new Set(ids)].map((id) => readJob(engine, queue, id)));
  return rows.find((known) => known);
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
    if (hasEnded(job)) break;
    const known = await readJob(engine, queue, job.id);
    // Without a deadline, a wait for a job that has been moved or removed would never end.
    if (!known && seconds === Infinity) throw unknownJob(queue, job.id);
    job = known?.job ?? job;
  }
  return job;
}

function rangesOf(queue: Queue, state: JobState): KeyRange[] {
  if (state !== "queued") return [indexRange(state)];
  return [...queuedRanges(queue), indexRange("blocked"), indexRange("waiting")];
}

/** A row may have 1 MiB, so no more jobs than this are read at once. */
export const ROWS_AT_ONCE = 50;

/**
 * Queued jobs come by priority and tenant, soonest first in each, then those behind an order key,
 * and then those that are suspended. Ended jobs come newest first. A page of large jobs ends
 * early, with a cursor, unless `limit` is `Infinity`.
 */
export async function listJobs(
  engine: Engine,
  queue: Queue,
  { state, limit, cursor }: { state: JobState; limit: number; cursor?: string },
): Promise<JobPage> {
  const ranges = rangesOf(queue, state);
  const after = cursor?.replaceAll("_", "|");
  const start =
    after === undefined ? 0 : ranges.findIndex(({ from, to }) => from <= after && after < to);
  if (start < 0 || (cursor !== undefined && !/^[\w-]{1,200}$/.test(cursor))) {
    throw new Refusal("invalid_request", `cursor: does not come from a list of ${state} jobs.`);
  }
  const rows: Row[] = [];
  for (const whole of ranges.slice(start)) {
    if (rows.length > limit) break;
    const range = whole === ranges[start] ? rangeAfter(whole, after) : whole;
    rows.push(...mergeShards(await scanShards(engine, queue, range, limit + 1 - rows.length)));
  }
  const entries = rows.map((row) => ({
    queue,
    id: idOf(row),
    cursor: row.key.replaceAll("|", "_"),
  }));
  return pageOf(engine, entries, { state, limit });
}

/** A job that a page may list, with the cursor that goes on after it. */
export interface Listed {
  queue: Queue;
  id: string;
  cursor: string;
}

/** Reads the first `limit` of these jobs. If it leaves any, the page has the cursor of the last that it read. */
export async function pageOf(
  engine: Engine,
  entries: Listed[],
  { state, limit }: { state?: JobState; limit: number },
): Promise<JobPage> {
  const jobs: JobDetail[] = [];
  let room = limit === Infinity ? Infinity : MAX.pageBytes;
  let taken = 0;
  for (const round of chunks(entries.slice(0, limit), ROWS_AT_ONCE)) {
    if (room <= 0) break;
    for (const job of await all(round.map(({ queue, id }) => listed(engine, queue, id, state)))) {
      if (room <= 0) break;
      taken++;
      if (!job) continue;
      jobs.push(job);
      room -= utf8Length(stringifyJson(job));
    }
  }
  return { jobs, cursor: taken < entries.length ? entries[taken - 1]?.cursor : undefined };
}

/** Every job in a state, or those of one group or tenant, in no order. It holds a page at a time. */
export async function* eachJob(
  engine: Engine,
  queue: Queue,
  { state, group, tenant }: { state: JobState; group?: string; tenant?: string },
): AsyncGenerator<Job> {
  let walk: Walk = { ranges: rangesOf(queue, state), chooses: () => true };
  if (group !== undefined) walk = groupWalk(group);
  else if (tenant !== undefined) walk = tenantWalk(tenant, [state]);
  for (let position: Position | undefined = { shard: 0 }; position;) {
    const { rows, next } = await readWalk(engine, queue, walk, position, ROWS_AT_ONCE);
    const ids = rows.filter(({ fields }) => (fields.state ?? state) === state).map(idOf);
    for (const { job } of await readJobs(engine, queue, ids))
      if (job.state === state && job.tenant === (tenant ?? job.tenant)) yield job;
    position = next;
  }
}

/** Gives nothing for a job that has left the state since its index row was read. */
async function listed(
  engine: Engine,
  queue: Queue,
  id: string,
  state: JobState | undefined,
): Promise<JobDetail | undefined> {
  const job = (await readJobs(engine, queue, [id]))[0]?.job;
  if (!job || job.state !== (state ?? job.state)) return undefined;
  return listedDetail(engine, queue, job);
}
