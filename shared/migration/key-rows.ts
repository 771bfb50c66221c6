/** Version 0.1.0 wrote no rows under keys. In a shard where a count has found its jobs, each is read once and given its row. */
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { partitionOf } from "../model/ids.js";
import type { Job } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { commit } from "../records/commit.js";
import { rangeAfter } from "../records/indexes.js";
import { decodeJob, JOB_ROWS, needsKeyRow } from "../records/rows.js";
import { scan } from "../storage/scan.js";
import { saveProgress, type ShardProgress } from "./recount.js";

/** A row may have 1 MiB, though few do. */
const PAGE_JOBS = 100;

/** Any write gives a job its row. */
function decide(job: Job | undefined): Job | undefined {
  return job && needsKeyRow(job) && job.stale?.lacksKeyRow ? job : undefined;
}

/** Does the page of jobs that follows the key `after`. */
export async function addKeyRows(
  engine: Engine,
  queue: Queue,
  shard: string,
  after: string,
): Promise<ShardProgress> {
  const range = rangeAfter(JOB_ROWS, after);
  const rows = await scan(engine.store.table, partitionOf(queue, shard), range, PAGE_JOBS);
  const writes = rows
    .map(({ fields, etag }) => ({ job: decodeJob(fields), etag }))
    .filter(({ job }) => decide(job))
    .map((known) => commit(engine, queue, { id: known.job.id, known, decide }));
  await all(writes);
  const keysAfter = rows.length === PAGE_JOBS ? rows.at(-1)?.key : undefined;
  return saveProgress(engine, queue, shard, { keysAfter });
}
