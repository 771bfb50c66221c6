/**
 * Removes ended jobs without reading them. Most have no other rows than those under their group and key, and
 * their index row says so. Each transaction also deletes the exact index rows that were read, so it
 * fails if any of their jobs has changed since.
 */
import type { Engine } from "../engine/engine.js";
import { partitionOf } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import { scan } from "../storage/scan.js";
import { LIMITS, skipConflict, type Operation, type Row } from "../storage/store.js";
import { commitCounted } from "./counters.js";
import { scanShard } from "./indexes.js";
import { idOf, rangeUntil, rowsToRemove } from "./rows.js";
import { entriesOf } from "./shared-index-rows.js";

const PAGE_ROWS = 200;

/** Works through a page of the jobs that ended by `cutoff`. `left` are those that must be read first. */
export async function removeUnread(
  engine: Engine,
  queue: Queue,
  shard: string,
  state: "done" | "cancelled",
  cutoff: number,
): Promise<{ removed: number; left: Row[]; hasMore: boolean }> {
  const rows = await scan(
    engine.store.table,
    partitionOf(queue, shard),
    rangeUntil(state, cutoff),
    PAGE_ROWS,
  );
  const owes = rows.length > 0 ? await readOwing(engine, queue, shard, cutoff) : () => false;
  const transactions: { operations: Operation[]; jobs: number }[] = [];
  const left: Row[] = [];
  for (const row of rows) {
    const entries = entriesOf(row);
    const keys = entries.map((entry) => (owes(idOf(entry)) ? undefined : rowsToRemove(entry)));
    if (!keys.every((own) => own !== undefined)) {
      left.push(...entries);
      continue;
    }
    const deletes = [row.key, ...keys.flat()].map((key): Operation => ({ type: "delete", key }));
    const last = transactions.at(-1);
    // One operation is kept for the shard's counts.
    if (last && last.operations.length + deletes.length < LIMITS.transactionOperations) {
      last.operations.push(...deletes);
      last.jobs += entries.length;
    } else transactions.push({ operations: deletes, jobs: entries.length });
  }
  let removed = 0;
  for (const { operations, jobs } of transactions) {
    const commit = (): Promise<unknown> =>
      commitCounted(engine, queue, shard, operations, {
        entered: {},
        left: { [state]: jobs },
      }).catch(skipConflict);
    // A first conflict may be with our own counter. A second means that another sweep has been here.
    if ((await commit()) ?? (await commit())) removed += jobs;
  }
  return { removed, left, hasMore: rows.length === PAGE_ROWS };
}

/** Says which jobs may still owe their parent a report. Their timer rows are no later than their end. */
async function readOwing(
  engine: Engine,
  queue: Queue,
  shard: string,
  cutoff: number,
): Promise<(id: string) => boolean> {
  const timers = await scanShard(
    engine,
    queue,
    shard,
    rangeUntil("timer", cutoff),
    LIMITS.pageRows,
  );
  const ids = new Set(timers.map(idOf));
  return (id) => ids.has(id) || timers.length === LIMITS.pageRows;
}
