/** Small records other than jobs: settings, limits in use, and the sweep's memory. */
import type { Flush, Ticket } from "../base/batches.js";
import { all, chunks, groupBy } from "../base/tasks.js";
import { token, type Engine } from "../engine/engine.js";
import { decodeRecord, encodeRecord } from "../model/format.js";
import { prefixRange, scan } from "../storage/scan.js";
import { LIMITS, type Row } from "../storage/store.js";
import { retryable, WriteTries } from "./retry.js";

export interface Address {
  partition: string;
  key: string;
  /** See `encodeRecord`. */
  format?: number;
  /** Set if many other rows may lie around it, so that it is never read as part of a range. */
  isApart?: boolean;
}

/** The partition of the records that belong to the whole app. */
export const APP_PARTITION = "app";

export async function readDocument<T>(engine: Engine, at: Address): Promise<T | undefined> {
  const row = await engine.store.table.get(at.partition, at.key);
  return row && decodeRecord<T>(row.fields);
}

/** The app's documents whose keys start with `prefix`, each named by the rest of its key. */
export async function listDocuments<T>(
  engine: Engine,
  prefix: string,
): Promise<{ name: string; etag: string; value: T }[]> {
  const rows = await scan(engine.store.table, APP_PARTITION, prefixRange(prefix), Infinity);
  return rows.map(({ key, etag, fields }) => {
    return { name: key.slice(prefix.length), etag, value: decodeRecord<T>(fields) };
  });
}

/** Writes a document whatever it held before. */
export async function putDocument(engine: Engine, at: Address, value: object): Promise<void> {
  const fields = encodeRecord(value, at.format);
  await engine.store.table.commit(at.partition, [{ type: "upsert", key: at.key, fields }]);
}

/** Gives the next value, or none to leave the document alone, and a result for the caller. */
export type Edit<T, Result> = (current: T | undefined) => { value?: T; result: Result };

/** The same for several documents, by position. It may change the values that it is given. */
type Edits<T, Result> = (current: (T | undefined)[]) => {
  values: (T | undefined)[];
  result: Result;
};

interface Request<T> {
  addresses: Address[];
  edit: Edits<T, unknown>;
  copies?: Copies;
}

/** Rows that this instance has just read or written. While no other writes them, an edit needs no read. */
export interface Copies {
  rows: Engine["limiterRows"];
  /** Whether this edit may begin from them. One that then changes nothing is tried again on a read. */
  areUsed: boolean;
}

const COPY_MS = 500;

interface Document<T> extends Address {
  row: Row | undefined;
  /** When `row` was last known to be the stored one. */
  seenAt: number;
  /** The JSON of the value as it is stored. */
  stored?: string;
  value?: T;
}

const nameOf = ({ partition, key }: Address): string => `${partition} ${key}`;

/** Applies the edits in order, and writes their outcome once. */
async function applyEdits<T extends object>(
  engine: Engine,
  tickets: Ticket<Request<T>, unknown>[],
): Promise<void> {
  const addresses = tickets.flatMap(({ item }) => item.addresses);
  const documents = new Map<string, Document<T>>(
    addresses.map((at) => [nameOf(at), { ...at, row: undefined, seenAt: 0 }]),
  );
  const listed = [...documents.values()];
  const writer = token(engine);
  const tries = new WriteTries(engine);
  const copies = tickets[0]?.item.copies?.rows;
  for (const [name, { seenAt }] of copies ?? [])
    if (engine.clock.now() - seenAt > COPY_MS) copies?.delete(name);
  const usesCopies =
    tickets.every(({ item }) => item.copies?.areUsed) &&
    listed.every((at) => copies?.has(nameOf(at)));
  if (usesCopies) for (const at of listed) Object.assign(at, copies?.get(nameOf(at)));
  else await readRows(engine, listed);
  for (let round = 0; ; round++) {
    for (const document of listed) {
      document.value = document.row && decodeRecord<T>(document.row.fields);
      document.stored = JSON.stringify(document.value);
    }
    const replies = tickets.map(({ item, resolve, reject }) => {
      const own = item.addresses.map((at) => documents.get(nameOf(at)) as Document<T>);
      try {
        const { values, result } = item.edit(own.map(({ value }) => value));
        own.forEach((document, i) => (document.value = values[i] ?? document.value));
        return () => resolve(result);
      } catch (error) {
        return () => reject(error);
      }
    });
    const changed = listed.filter(({ value, stored }) => JSON.stringify(value) !== stored);
    if (usesCopies && round === 0 && changed.length === 0) await readRows(engine, listed);
    else if (await writeChanges(engine, listed, changed, `${writer}-${round}`, tries)) {
      for (const { row, seenAt, ...at } of listed) copies?.set(nameOf(at), { row, seenAt });
      return replies.forEach((reply) => reply());
    }
  }
}

/** From this many rows of one partition, a read of their whole range takes the place of one for each. */
const RANGE_ROWS = 5;

async function readRows(engine: Engine, documents: Document<unknown>[]): Promise<void> {
  const { table } = engine.store;
  for (const document of documents) document.seenAt = engine.clock.now();
  const reads = [...groupBy(documents, (at) => (at.isApart ? at : at.partition)).values()].map(
    async (part) => {
      const { partition } = part[0] as Address;
      const keys = part.map(({ key }) => key).sort();
      const range = { from: keys[0] as string, to: prefixRange(keys.at(-1) as string).to };
      const rows =
        keys.length < RANGE_ROWS
          ? await all(keys.map((key) => table.get(partition, key)))
          : await scan(table, partition, { ...range, urgent: true }, Infinity);
      for (const document of part) document.row = rows.find((row) => row?.key === document.key);
    },
  );
  await all(reads);
}

/** Writes each partition's changes side by side. If one fails, it reads all the rows again and returns false. */
async function writeChanges(
  engine: Engine,
  documents: Document<object>[],
  changed: Document<object>[],
  writer: string,
  tries: WriteTries,
): Promise<boolean> {
  const partitions = [...groupBy(changed, ({ partition }) => partition).values()];
  const parts = partitions.flatMap((rows) => chunks(rows, LIMITS.transactionOperations));
  try {
    await all(parts.map((part) => writePart(engine, part, writer)));
    return true;
  } catch (error) {
    return tries.after(retryable(error), async () => {
      await readRows(engine, documents);
      return parts.every((part) => part.some(({ row }) => row?.fields.writer === writer));
    });
  }
}

async function writePart(engine: Engine, part: Document<object>[], writer: string): Promise<void> {
  const operations = part.map(({ key, format, row, value }) => {
    const fields = { ...encodeRecord(value as object, format), writer };
    return row
      ? ({ type: "update", key, fields, etag: row.etag } as const)
      : ({ type: "insert", key, fields } as const);
  });
  const seenAt = engine.clock.now();
  const etags = await engine.store.table.commit((part[0] as Address).partition, operations);
  operations.forEach(({ key, fields }, i) =>
    Object.assign(part[i] as object, { row: { key, fields, etag: etags[i] }, seenAt }),
  );
}

/**
 * Changes documents under their ETags. Those of one partition change together, up to a transaction's worth. After a lost reply
 * `edit` may meet values that already hold its own change, so applying it twice must be safe. Edits
 * that have the same first address share their reads and writes.
 */
export function editDocuments<T extends object, Result>(
  engine: Engine,
  addresses: Address[],
  edit: Edits<T, Result>,
  copies?: Copies,
): Promise<Result> {
  const flush: Flush<Request<T>, unknown> = (tickets) => applyEdits(engine, tickets);
  const key = `edit ${nameOf(addresses[0] as Address)}`;
  return engine.batches.add(key, { addresses, edit, copies }, flush) as Promise<Result>;
}

export function editDocument<T extends object, Result>(
  engine: Engine,
  at: Address,
  edit: Edit<T, Result>,
): Promise<Result> {
  return editDocuments<T, Result>(engine, [at], ([current]) => {
    const { value, result } = edit(current);
    return { values: [value], result };
  });
}

/** Gives the next value, or nothing to leave the document alone. */
export type Update<T> = (current: T | undefined) => T | undefined;

/** An edit whose result is what `update` gave. */
export function updateDocument<T extends object>(
  engine: Engine,
  at: Address,
  update: (current: T | undefined) => T,
): Promise<T>;
export function updateDocument<T extends object>(
  engine: Engine,
  at: Address,
  update: Update<T>,
): Promise<T | undefined>;
export function updateDocument<T extends object>(
  engine: Engine,
  at: Address,
  update: Update<T>,
): Promise<T | undefined> {
  return editDocument<T, T | undefined>(engine, at, (current) => {
    const value = update(current);
    return { value, result: value };
  });
}
