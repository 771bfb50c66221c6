/** Small records other than jobs: settings, limits in use, and the sweep's memory. */
import type { Flush, Ticket } from "../base/batches.js";
import { token, type Engine } from "../engine/engine.js";
import { decodeRecord, encodeRecord, isNewer } from "../model/format.js";
import { prefixRange, scan } from "../storage/scan.js";
import type { Fields, Operation } from "../storage/store.js";
import { retryable, WriteTries } from "./retry.js";

export interface Address {
  partition: string;
  key: string;
}

/** The partition of the records that belong to the whole app. */
export const APP_PARTITION = "app";

export async function readDocument<T>(engine: Engine, at: Address): Promise<T | undefined> {
  const row = await engine.store.table.get(at.partition, at.key);
  return row && decodeRecord<T>(row.fields);
}

/**
 * The app's documents whose keys start with `prefix`, each named by the rest of its key. Those of
 * a newer format are left out, and passed to `onNewer`.
 */
export async function listDocuments<T>(
  engine: Engine,
  prefix: string,
  onNewer: (name: string, fields: Fields) => void = () => {},
): Promise<{ name: string; etag: string; value: T }[]> {
  const rows = await scan(engine.store.table, APP_PARTITION, prefixRange(prefix), Infinity);
  return rows.flatMap(({ key, etag, fields }) => {
    const name = key.slice(prefix.length);
    if (!isNewer(fields)) return { name, etag, value: decodeRecord<T>(fields) };
    onNewer(name, fields);
    return [];
  });
}

/** Writes a document whatever it held before. */
export async function putDocument(engine: Engine, at: Address, value: object): Promise<void> {
  const fields = encodeRecord(value);
  await engine.store.table.commit(at.partition, [{ type: "upsert", key: at.key, fields }]);
}

/** Gives the next value, or none to leave the document alone, and a result for the caller. */
export type Edit<T, Result> = (current: T | undefined) => { value?: T; result: Result };

/** Applies the edits in order, and writes their outcome once. */
async function applyEdits<T extends object>(
  engine: Engine,
  { partition, key }: Address,
  tickets: Ticket<Edit<T, unknown>, unknown>[],
): Promise<void> {
  const writer = token(engine);
  const tries = new WriteTries(engine);
  let row = await engine.store.table.get(partition, key);
  for (let round = 0; ; round++) {
    const stored = row && decodeRecord<T>(row.fields);
    let value = stored;
    const replies = tickets.map(({ item, resolve, reject }) => {
      try {
        const edited = item(value);
        value = edited.value ?? value;
        return () => resolve(edited.result);
      } catch (error) {
        return () => reject(error);
      }
    });
    if (value && JSON.stringify(value) !== JSON.stringify(stored)) {
      const fields = { ...encodeRecord(value), writer: `${writer}-${round}` };
      const operation: Operation = row
        ? { type: "update", key, fields, etag: row.etag }
        : { type: "insert", key, fields };
      try {
        await engine.store.table.commit(partition, [operation]);
      } catch (error) {
        const failure = retryable(error);
        row = await engine.store.table.get(partition, key);
        if (row?.fields.writer !== fields.writer) {
          await tries.after(failure);
          continue;
        }
      }
    }
    return replies.forEach((reply) => reply());
  }
}

/**
 * Changes a document under its ETag. After a lost reply `edit` may meet a value that already holds
 * its own change, so applying it twice must be safe.
 */
export function editDocument<T extends object, Result>(
  engine: Engine,
  at: Address,
  edit: Edit<T, Result>,
): Promise<Result> {
  const flush: Flush<Edit<T, unknown>, unknown> = (tickets) => applyEdits(engine, at, tickets);
  return engine.batches.add(`edit ${at.partition} ${at.key}`, edit, flush) as Promise<Result>;
}
