/**
 * Shuts out 0.1.0 and 0.2.0, which know of no row for the namespace. They read a queue's record before
 * they accept or start a job, and stop if it has a newer format. A job that they hold may still finish.
 */
import { chunks } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { encodeRecord, FORMAT, formatOf } from "../model/format.js";
import type { Namespace } from "../model/namespace.js";
import { APP_PARTITION } from "../records/documents.js";
import { retryable, WriteTries } from "../records/retry.js";
import { prefixRange, scan } from "../storage/scan.js";
import { LIMITS, type Operation } from "../storage/store.js";

/** Where those releases look for a queue's record. */
const RECORDS = prefixRange("queue|");

/** They act on a record for 1.5 s after they have read it. */
export const FENCE_SEEN_MS = 2000;

/** Gives today's format to every queue's record, and a record to each queue in code that has none. */
export async function fenceQueues(engine: Engine): Promise<void> {
  const { table } = engine.store;
  for (const tries = new WriteTries(engine); ;) {
    const rows = await scan(table, APP_PARTITION, RECORDS, Infinity);
    const updates = rows
      .filter(({ fields }) => formatOf(fields) < FORMAT)
      .map(({ key, etag }): Operation => {
        return { type: "update", key, etag, fields: { format: String(FORMAT) } };
      });
    const inserts = [...engine.app.queues.keys()]
      .map((name) => RECORDS.from + name)
      .filter((key) => !rows.some((row) => row.key === key))
      .map((key): Operation => ({ type: "insert", key, fields: encodeRecord({}, FORMAT) }));
    try {
      for (const operations of chunks([...updates, ...inserts], LIMITS.transactionOperations))
        await table.commit(APP_PARTITION, operations);
      return;
    } catch (error) {
      await tries.after(retryable(error));
    }
  }
}

/** Whether 0.2.0 has run here, which only it shows by a row named `inventory`. Version 0.1.0 keeps no counters. */
export async function keepsCounters(engine: Engine): Promise<boolean> {
  return (await engine.store.table.get(APP_PARTITION, "inventory")) !== undefined;
}

/** How long old instances are taken to last. Azure gives each an hour to go, and may replace them in turns. */
export const OLD_INSTANCES_MS = 2 * 60 * 60_000;

/**
 * Those releases answer a source's message at the fence by throwing, and after a few tries the host
 * moves it to the poison queue. This says whether one that arrived there at that time may be such.
 */
export function mayBeFenced({ begunAt = Infinity }: Namespace, poisonedAt: number): boolean {
  return poisonedAt > begunAt && poisonedAt < begunAt + OLD_INSTANCES_MS;
}
