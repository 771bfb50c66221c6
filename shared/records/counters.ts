/**
 * Keeps each shard's counts, with no scan and no row that instances contend for:
 *
 *     queue-count|<token>    one instance's counter, written in the same transaction as the jobs
 *     queue-count|total      the sum of the counters that the sweep has folded, and any corrections
 *
 * A shard's counts are the sum of these rows. They lie just before the `queued` index, so that one
 * read gives both the counts and the first jobs.
 */
import { all } from "../base/tasks.js";
import { stateOf, token, type Engine } from "../engine/engine.js";
import { decodeRecord, encodeRecord } from "../model/format.js";
import { partitionOf, SHARDS } from "../model/ids.js";
import {
  addCounts,
  addOne,
  addCounters,
  indexOf,
  type ByIndex,
  type Counter,
} from "../model/counts.js";
import type { Queue } from "../model/queue.js";
import { prefixRange, scan } from "../storage/scan.js";
import { ConflictError, LIMITS, skipConflict, type Operation, type Row } from "../storage/store.js";
import type { Address } from "./documents.js";
import { scanShard } from "./indexes.js";
import { indexOfRow, indexRange, type Write } from "./rows.js";

const PREFIX = "queue-count|";
const TOTAL_KEY = `${PREFIX}total`;
const COUNT_ROWS = prefixRange(PREFIX);

export interface Totals extends Counter {
  /** The rows of the last fold. A read of several pages may have seen them before it. */
  folded?: string[];
  /** What a migration has found the counters to lack. */
  corrections?: ByIndex;
}

interface OwnCounter extends Counter {
  writtenAt: number;
}

export const NO_TOTALS: Totals = { entered: {}, left: {} };

export interface ShardCounts {
  shard: string;
  counts: ByIndex;
  counter: Counter;
  totals: Totals;
  /** As they were read. */
  rows: Row[];
}

export function totalsAddress(queue: Queue, shard: string): Address {
  return { partition: partitionOf(queue, shard), key: TOTAL_KEY };
}

/** What these writes do to the indexes. */
export function counterOf(writes: Write[]): Counter {
  const counter: Counter = { entered: {}, left: {} };
  for (const { before, after, operations } of writes) {
    if (before?.job.indexWriter !== after?.indexWriter) {
      if (before) addOne(counter.left, indexOf(before.job));
      if (after) addOne(counter.entered, indexOf(after));
    }
    for (const { type, key } of operations)
      if (indexOfRow(key) === "timer")
        addOne(type === "delete" ? counter.left : counter.entered, "timer");
  }
  return counter;
}

/**
 * Commits operations to a shard, together with what they change in its counts.
 *
 * If our copy of our counter is stale, the transaction conflicts, and the next try starts a new row. That
 * happens after a fold, after a write that landed with no clear reply, and when two calls overlap.
 */
export async function commitCounted(
  engine: Engine,
  queue: Queue,
  shard: string,
  operations: Operation[],
  change: Counter,
): Promise<string[]> {
  const { table } = engine.store;
  const partition = partitionOf(queue, shard);
  if (Object.keys(change.entered).length + Object.keys(change.left).length === 0)
    return table.commit(partition, operations);
  const { counters } = stateOf(engine, queue);
  const last = counters.get(partition);
  const key = last?.key ?? PREFIX + token(engine);
  const counter = last ? addCounters(last.counter, change) : change;
  const { entered, left } = counter;
  const fields = encodeRecord({
    entered,
    left,
    writtenAt: engine.clock.now(),
  } satisfies OwnCounter);
  const write: Operation = last
    ? { type: "update", key, fields, etag: last.etag }
    : { type: "insert", key, fields };
  try {
    const etags = await table.commit(partition, [...operations, write]);
    counters.set(partition, { key, counter, etag: etags.at(-1) as string });
    return etags;
  } catch (error) {
    if (error instanceof ConflictError && error.index === operations.length)
      counters.delete(partition);
    throw error;
  }
}

function countsFrom(shard: string, rows: Row[]): ShardCounts {
  const last = rows.at(-1);
  const totals = last?.key === TOTAL_KEY ? decodeRecord<Totals>(last.fields) : NO_TOTALS;
  const counter = rows
    .filter(({ key }) => !totals.folded?.includes(key))
    .reduce<Counter>(
      (sum, { fields }) => addCounters(sum, decodeRecord<Counter>(fields)),
      NO_TOTALS,
    );
  const sums = addCounts(addCounts(counter.entered, counter.left, -1), totals.corrections ?? {});
  // Until a migration has counted the jobs, more may have left than are known to have come.
  const counts = Object.fromEntries(Object.entries(sums).filter(([, count]) => count > 0));
  return { shard, counts, counter, totals, rows };
}

export async function readCounts(
  engine: Engine,
  queue: Pick<Queue, "storageName">,
  shard: string,
): Promise<ShardCounts> {
  const rows = await scan(engine.store.table, partitionOf(queue, shard), COUNT_ROWS, Infinity);
  return countsFrom(shard, rows);
}

export function readAllCounts(engine: Engine, queue: Queue): Promise<ShardCounts[]> {
  return all(SHARDS.map((shard) => readCounts(engine, queue, shard)));
}

/**
 * The jobs that count toward `maxLength`, and how many rows were read for that. A job that is
 * suspended does not count, or it could keep its own children out.
 */
export async function queueLength(
  engine: Engine,
  queue: Queue,
): Promise<{ length: number; rows: number }> {
  const shards = await readAllCounts(engine, queue);
  const length = shards.reduce(
    (sum, { counts: { queued = 0, blocked = 0, running = 0 } }) => sum + queued + blocked + running,
    0,
  );
  return { length, rows: shards.flatMap(({ rows }) => rows).length };
}

/** Whether none of the queue's jobs is running, or will without an earlier job of its order key. */
export async function hasOnlyBlocked(engine: Engine, queue: Queue): Promise<boolean> {
  const shards = await readAllCounts(engine, queue);
  return shards.every(({ counts }) => !counts.queued && !counts.running);
}

const FIRST_ROWS = 200;

/** As `readCounts`, with the first rows of the `queued` index, and whether it may have more. */
export async function readCountsAndQueued(
  engine: Engine,
  queue: Queue,
  shard: string,
): Promise<ShardCounts & { queued: Row[]; hasMore: boolean }> {
  const range = { from: PREFIX, to: indexRange("queued").to };
  for (let limit = FIRST_ROWS; ; limit *= 5) {
    const rows = await scanShard(engine, queue, shard, range, limit);
    const queued = rows.filter(({ key }) => !key.startsWith(PREFIX));
    const hasMore = rows.length === limit;
    if (queued.length > 0 || !hasMore)
      return { ...countsFrom(shard, rows.slice(0, rows.length - queued.length)), queued, hasMore };
  }
}

/** A counter is folded once it has been unused for this long, and this many others have too. */
const UNUSED_MS = 120_000;
const FOLD_ROWS = 8;

/** Adds the counters of instances that have gone to the totals, so that a read stays short. */
export async function foldCounters(
  engine: Engine,
  queue: Queue,
  { shard, totals, rows }: ShardCounts,
): Promise<void> {
  const stored = rows.find(({ key }) => key === TOTAL_KEY);
  const unused = rows
    .filter((row) => row !== stored)
    .map(({ key, etag, fields }) => ({ key, etag, counter: decodeRecord<OwnCounter>(fields) }))
    .filter(({ counter }) => engine.clock.now() - counter.writtenAt > UNUSED_MS)
    .slice(0, LIMITS.transactionOperations - 1);
  if (unused.length < FOLD_ROWS) return;
  const sum = unused.reduce<Counter>((total, { counter }) => addCounters(total, counter), totals);
  const fields = encodeRecord({ ...totals, ...sum, folded: unused.map(({ key }) => key) });
  const total: Operation = stored
    ? { type: "update", key: TOTAL_KEY, etag: stored.etag, fields }
    : { type: "insert", key: TOTAL_KEY, fields };
  await deleteRows(engine, partitionOf(queue, shard), unused, [total]);
}

/** Deletes the counts of a shard that holds no job. They go together, so they are right if its queue returns. */
export async function removeCounts(
  engine: Engine,
  queue: Pick<Queue, "storageName">,
  shard: string,
): Promise<void> {
  const { counts, rows } = await readCounts(engine, queue, shard);
  const fits = rows.length > 0 && rows.length <= LIMITS.transactionOperations;
  if (fits && Object.keys(counts).length === 0)
    await deleteRows(engine, partitionOf(queue, shard), rows);
}

/** Deletes the rows, together with the `others` operations, unless any has changed since it was read. */
async function deleteRows(
  engine: Engine,
  partition: string,
  rows: Pick<Row, "key" | "etag">[],
  others: Operation[] = [],
): Promise<void> {
  const commit = (operations: Operation[]): Promise<unknown> =>
    engine.store.table.commit(partition, operations).catch(skipConflict);
  // A delete has no ETag. So each row is first given a new one, after which its owner cannot write it.
  const seals = rows.map(({ key, etag }): Operation => {
    return { type: "update", key, etag, fields: { sealed: "yes" } };
  });
  if (await commit(seals))
    await commit([...others, ...rows.map(({ key }): Operation => ({ type: "delete", key }))]);
}
