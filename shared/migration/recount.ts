/** Counts a shard from its indexes, and corrects its totals for the jobs that were written with no counter. */
import type { Engine } from "../engine/engine.js";
import {
  addCounts,
  addOne,
  addCounters,
  INDEXES,
  type ByIndex,
  type Counter,
} from "../model/counts.js";
import type { Queue } from "../model/queue.js";
import { updateDocument } from "../records/documents.js";
import { NO_TOTALS, readCounts, totalsAddress, type Totals } from "../records/counters.js";
import { visitShard } from "../records/indexes.js";
import { indexOfRow, indexRange } from "../records/rows.js";

/** A shard's totals also hold how far its migration has got. 0.2.0 may have left `recount` and `keysAfter`. */
export interface ShardProgress extends Totals {
  /** A count that is under way: the counter at its start, what it has seen, and where it goes on. */
  recount?: { start: Counter; seen: ByIndex; from: string; isFinal?: boolean };
  /** The last count. It is final if old code had stopped before it and it found no error, and exact if no job changed during it. */
  counted?: { round: string; isFinal: boolean; isExact: boolean };
  wasWrong?: boolean;
  /** Set while the jobs after this key may lack a row under their own. */
  keysAfter?: string;
  /** The dead letters up to this key have their causes in their index rows. */
  deadAfter?: string;
  /** The id of the pass that has finished with it. */
  migratedBy?: string;
}

/** A slice that was taken for dead may still write, and must not undo a shard that is migrated. */
export function saveProgress(
  engine: Engine,
  queue: Queue,
  shard: string,
  change: Partial<ShardProgress>,
): Promise<ShardProgress> {
  return updateDocument<ShardProgress>(engine, totalsAddress(queue, shard), (stored = NO_TOTALS) =>
    stored.migratedBy && !("migratedBy" in change) ? stored : { ...stored, ...change },
  );
}

/** All the indexes lie in these two ranges, in the order in which 0.2.0 counted them. */
const RANGES = [
  { from: indexRange("queued").from, to: indexRange("waiting").to },
  { from: indexRange("blocked").from, to: indexRange("done").to },
];

/** The most pages of a range that one call reads. A larger shard takes several calls. */
const MOST_PAGES = 10;

/** Begins a count, or goes on with the one under way. */
export async function recount(
  engine: Engine,
  queue: Queue,
  shard: string,
  { round, isFinal }: { round: string; isFinal: boolean },
): Promise<ShardProgress> {
  const before = await readCounts(engine, queue, shard);
  const totals: ShardProgress = before.totals;
  const count = totals.recount ?? { start: before.counter, seen: {}, from: "", isFinal };
  const { start, seen } = count;
  const first = RANGES.findIndex(({ from, to }) => from <= count.from && count.from < to);
  for (const [i, range] of RANGES.entries()) {
    if (i < first) continue;
    const rest = i === first ? { ...range, from: count.from } : range;
    const next = await visitShard(engine, queue, shard, rest, MOST_PAGES, (row) => {
      const index = indexOfRow(row.key);
      // A dead job that is also blocked is counted as dead.
      if (index && row.fields.state !== "dead") addOne(seen, index);
    });
    if (next !== undefined)
      return saveProgress(engine, queue, shard, { recount: { ...count, from: next } });
  }

  const found = addCounts(seen, addCounts(start.entered, start.left, -1), -1);
  const corrections = { ...totals.corrections };
  const errors = addCounts(found, corrections, -1);
  // The count may or may not have seen each row that entered or left meanwhile.
  const { entered, left } = addCounters(
    (await readCounts(engine, queue, shard)).counter,
    start,
    -1,
  );
  const wrong = INDEXES.filter((index) => {
    const error = errors[index] ?? 0;
    return error > (entered[index] ?? 0) || -error > (left[index] ?? 0);
  });
  for (const index of wrong) corrections[index] = found[index];
  const isExact = Object.keys({ ...entered, ...left }).length === 0;
  return saveProgress(engine, queue, shard, {
    corrections,
    recount: undefined,
    counted: { round, isFinal: !!count.isFinal && wrong.length === 0, isExact },
    ...(wrong.length > 0 && { wasWrong: true, keysAfter: "" }),
  });
}
