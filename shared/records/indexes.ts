/** Range reads over the 16 shards of a queue. Each stops once it has the jobs asked for. */
import { PACK_JOBS } from "../base/limits.js";
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { partitionOf, SHARDS } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import type { KeyRange } from "../storage/scan.js";
import { LIMITS, type Row } from "../storage/store.js";
import { entriesOf, storedFrom } from "./shared-index-rows.js";

/** Reads a range of one shard by pages, giving each job once and as a row of its own. */
class ShardReader {
  ended = false;
  storedRows = 0;
  #cursor: string | undefined;
  #last = "";

  constructor(
    private readonly engine: Engine,
    private readonly partition: string,
    private readonly range: KeyRange,
  ) {}

  /** The jobs of up to `rows` more stored rows. */
  async next(rows: number): Promise<Row[]> {
    const { from, to } = this.range;
    const page = await this.engine.store.table.list(this.partition, {
      from: storedFrom(from),
      to,
      limit: Math.min(rows, LIMITS.pageRows),
      cursor: this.#cursor,
    });
    this.#cursor = page.cursor;
    this.storedRows += page.items.length;
    this.ended = page.cursor === undefined;
    // A shared row that is replaced between two pages is read twice.
    const entries = page.items
      .flatMap(entriesOf)
      .filter(({ key }) => key >= from && key > this.#last);
    this.#last = entries.at(-1)?.key ?? this.#last;
    return entries;
  }
}

/** The first `limit` jobs of a range in one shard. */
export async function scanShard(
  engine: Engine,
  queue: Queue,
  shard: string,
  range: KeyRange,
  limit: number,
): Promise<Row[]> {
  const reader = new ShardReader(engine, partitionOf(queue, shard), range);
  // A range that starts within a shared row may have none of that row's jobs.
  const spare = storedFrom(range.from) === range.from ? 0 : 1;
  let entries: Row[] = [];
  while (!reader.ended && entries.length < limit) {
    entries = entries.concat(await reader.next(limit - entries.length + spare));
  }
  return entries.slice(0, limit);
}

/** Visits a range in one shard, holding a page at a time. If `mostPages` are not enough, it returns where the rest begins. */
export async function visitShard(
  engine: Engine,
  queue: Queue,
  shard: string,
  range: KeyRange,
  mostPages: number,
  visit: (row: Row) => void,
): Promise<string | undefined> {
  const reader = new ShardReader(engine, partitionOf(queue, shard), range);
  let last: Row | undefined;
  for (;;) {
    const rows = await reader.next(LIMITS.pageRows);
    rows.forEach(visit);
    last = rows.at(-1) ?? last;
    if (reader.ended) return undefined;
    if (reader.storedRows >= mostPages * LIMITS.pageRows) return rangeAfter(range, last?.key).from;
  }
}

export function scanShards(
  engine: Engine,
  queue: Queue,
  range: KeyRange,
  limit: number,
): Promise<Row[][]> {
  return all(SHARDS.map((shard) => scanShard(engine, queue, shard, range, limit)));
}

export function mergeShards(shards: Row[][]): Row[] {
  return shards.flat().sort((a, b) => (a.key < b.key ? -1 : 1));
}

/** The rest of a range, past `key`. No key holds a space, so none sorts between the two. */
export function rangeAfter(range: KeyRange, key: string | undefined): KeyRange {
  return key !== undefined && key >= range.from ? { from: `${key} `, to: range.to } : range;
}

/**
 * Visits a range in every shard, a page at a time, until it ends or more than `cap` jobs have been
 * seen. Returns how many were seen.
 */
export async function visitRows(
  engine: Engine,
  queue: Queue,
  range: KeyRange,
  cap: number,
  visit: (row: Row) => void = () => {},
): Promise<number> {
  // Evenly filled shards pass the cap in the first round if their rows are shared, or else in the
  // second, without reading many times the cap.
  const share = Math.ceil(cap / SHARDS.length);
  let rows = Math.ceil(share / PACK_JOBS) + 2;
  let open = SHARDS.map((shard) => new ShardReader(engine, partitionOf(queue, shard), range));
  let seen = 0;
  while (open.length > 0 && seen <= cap) {
    const entries = (await all(open.map((reader) => reader.next(rows)))).flat();
    entries.forEach(visit);
    seen += entries.length;
    open = open.filter(({ ended }) => !ended);
    rows = Math.max(64, share);
  }
  return seen;
}
