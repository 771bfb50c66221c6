/**
 * How many unfinished jobs a queue with `maxLength` holds. Each shard keeps its share in one row,
 * `length`, which changes under its ETag in the same transaction as the jobs.
 *
 * The row is wrong if jobs were written without it: before `maxLength` was set, or by version
 * 0.1.0. So a shard is counted from its indexes at its first use, and again by the sweep.
 */
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { decodeRecord, encodeRecord } from "../model/format.js";
import { partitionOf, SHARDS } from "../model/ids.js";
import { hasEnded, type Job } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import type { Operation } from "../storage/store.js";
import { editDocument, readDocument, type Address } from "./documents.js";
import { visitShard } from "./indexes.js";
import { idOf, indexPlace, indexRange, type Write } from "./rows.js";

interface ShardLength {
  length: number;
  /** Running totals of the jobs that became unfinished, and that ceased to be. */
  added: number;
  ended: number;
  /** Missing until `length` has been checked against the indexes. */
  countedAt?: number;
}

const UNCOUNTED: ShardLength = { length: 0, added: 0, ended: 0 };

/** A shard is counted again after a minute for each full thousand jobs in it. */
const RECOUNT_JOBS = 1000;
const RECOUNT_MS = 60_000;

/** In the order that jobs move, which is also the order of their keys. */
const UNFINISHED_INDEXES = ["blocked", "queued", "running"] as const;

function addressOf(queue: Queue, shard: string): Address {
  return { partition: partitionOf(queue, shard), key: "length" };
}

function readShard(engine: Engine, queue: Queue, shard: string): Promise<ShardLength | undefined> {
  return readDocument(engine, addressOf(queue, shard));
}

/** A job that is suspended in a wait does not count, or it could keep its own children out. */
const isUnfinished = (job: Job | undefined): job is Job =>
  job !== undefined && !hasEnded(job) && !job.waitingFor;

/**
 * A count reads the indexes in key order, so it can miss a job whose index row moves back, as at a
 * retry. Such a job is recorded as both ended and added, which tells the count that it may be short.
 */
function changeOf(before: Job | undefined, after: Job | undefined): [boolean, boolean] {
  if (!isUnfinished(before) || !isUnfinished(after)) {
    return [isUnfinished(after), isUnfinished(before)];
  }
  const back = after.indexWriter !== before.indexWriter && indexPlace(after) <= indexPlace(before);
  return [back, back];
}

/** The operation, if any, that keeps a shard's length in step with one transaction's writes. */
export async function lengthOperations(
  engine: Engine,
  queue: Queue,
  shard: string,
  writes: Write[],
): Promise<Operation[]> {
  if (queue.maxLength === undefined) return [];
  const changes = writes.map(({ before, after }) => changeOf(before?.job, after));
  const added = changes.filter(([isAdded]) => isAdded).length;
  const ended = changes.filter(([, isEnded]) => isEnded).length;
  if (added + ended === 0) return [];
  const { partition, key } = addressOf(queue, shard);
  const row = await engine.store.table.get(partition, key);
  const stored = row ? decodeRecord<ShardLength>(row.fields) : UNCOUNTED;
  const fields = encodeRecord({
    ...stored,
    length: Math.max(0, stored.length + added - ended),
    added: stored.added + added,
    ended: stored.ended + ended,
  });
  return [row ? { type: "update", key, fields, etag: row.etag } : { type: "insert", key, fields }];
}

/** Counts a shard from its indexes, and corrects its row. `before` is the row as just read. */
async function countShard(
  engine: Engine,
  queue: Queue,
  shard: string,
  before = UNCOUNTED,
): Promise<number> {
  // A job that moves on during the count is seen twice. 52 bits of an id are enough to notice that,
  // and take far less memory than its text.
  const ids = new Set<number>();
  for (const index of UNFINISHED_INDEXES) {
    await visitShard(engine, queue, shard, indexRange(index), (row) => {
      if (row.fields.state !== "dead") ids.add(parseInt(idOf(row).slice(-13), 16));
    });
  }
  const isRight = before.countedAt !== undefined && ids.size === before.length;
  if (isRight && ids.size < RECOUNT_JOBS) return ids.size;
  return editDocument<ShardLength, number>(engine, addressOf(queue, shard), (after = UNCOUNTED) => {
    // The count may or may not have seen each change that was made meanwhile.
    const least = ids.size - (after.ended - before.ended);
    const most = ids.size + (after.added - before.added);
    const length =
      after.countedAt === undefined ? most : Math.min(Math.max(after.length, least), most);
    return { value: { ...after, length, countedAt: engine.clock.now() }, result: length };
  });
}

/** The queue's unfinished jobs, at one read for each shard. */
export async function queueLength(engine: Engine, queue: Queue): Promise<number> {
  const lengths = SHARDS.map(async (shard) => {
    const row = await readShard(engine, queue, shard);
    return row?.countedAt === undefined ? countShard(engine, queue, shard, row) : row.length;
  });
  return (await all(lengths)).reduce((sum, length) => sum + length);
}

/** Corrects the shards that are due for it. */
export async function recountLength(engine: Engine, queue: Queue): Promise<void> {
  if (queue.maxLength === undefined) return;
  const recounts = SHARDS.map(async (shard) => {
    const row = await readShard(engine, queue, shard);
    if (row?.countedAt === undefined) return;
    const pauseMs = Math.floor(row.length / RECOUNT_JOBS) * RECOUNT_MS;
    // Another instance's clock may be ahead of ours.
    if (Math.abs(engine.clock.now() - row.countedAt) < pauseMs) return;
    await countShard(engine, queue, shard, row);
  });
  await all(recounts);
}

/** Has every shard counted at its next use. Call it when the rows may not have been kept up. */
export async function forgetLength(engine: Engine, queue: Queue): Promise<void> {
  const edits = SHARDS.map((shard) =>
    editDocument<ShardLength, void>(engine, addressOf(queue, shard), (row) => ({
      value: row && { ...row, countedAt: undefined },
      result: undefined,
    })),
  );
  await all(edits);
}
