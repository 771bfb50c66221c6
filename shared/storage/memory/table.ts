import { checkEtag, checkKey, checkRange, checkRow, checkTransaction } from "../limits.js";
import { ConflictError, type Fields, type Operation, type Row, type Table } from "../store.js";
import { resumeAt, SortedMap, type Random } from "./pages.js";

export interface RowChange {
  key: string;
  before: Row | undefined;
  after: Row | undefined;
}

type ChangeListener = (partition: string, changes: RowChange[]) => void;

/** Inspection is synchronous and hands out the stored rows, which must not be changed. */
export interface MemoryTable extends Table {
  /** The partitions that hold a row. */
  partitions(): string[];
  /** A partition's rows, in key order. */
  rows(partition: string): Row[];
  peek(partition: string, key: string): Row | undefined;
  /** Calls back after each committed change, and returns a function that stops the calls. */
  onChange(listener: ChangeListener): () => void;
}

export function createMemoryTable(random?: Random): MemoryTable {
  const partitions = new Map<string, SortedMap<Row>>();
  const listeners = new Set<ChangeListener>();
  let writes = 0;

  const peek = (partition: string, key: string): Row | undefined =>
    partitions.get(partition)?.get(key);

  /** As long as Azure's and with the same quotes, so that whatever carries one is sized right. */
  const nextEtag = (): string => `W/"datetime'${String(++writes).padStart(32, "0")}'"`;

  function plan(partition: string, operation: Operation, index: number): RowChange {
    const { key } = operation;
    const before = peek(partition, key);
    if (conflicts(operation, before)) throw new ConflictError(index);
    if (operation.type === "delete") return { key, before, after: undefined };
    let fields = copyFields(operation.fields);
    if (operation.type === "update") {
      fields = { ...before?.fields, ...fields };
      checkRow(partition, key, fields);
    }
    return { key, before, after: { key, etag: nextEtag(), fields } };
  }

  function apply(partition: string, changes: RowChange[]): void {
    const rows = partitions.get(partition) ?? new SortedMap<Row>();
    for (const { key, after } of changes) {
      if (after) rows.set(key, after);
      else rows.delete(key);
    }
    if (rows.size > 0) partitions.set(partition, rows);
    else partitions.delete(partition);
    for (const listener of listeners) listener(partition, changes);
  }

  return {
    async get(partition, key) {
      checkKey(partition);
      checkKey(key);
      const row = peek(partition, key);
      return row && copyRow(row);
    },
    async list(partition, range) {
      checkRange(partition, range);
      const from = resumeAt(range.from, range.cursor);
      const page = partitions.get(partition)?.page(from, range.to, range.limit, random);
      return { ...page, items: page?.items.map(copyRow) ?? [] };
    },
    async nextPartition(after, before) {
      return [...partitions.keys()].filter((name) => name > after && name < before).sort()[0];
    },
    async commit(partition, operations) {
      checkTransaction(partition, operations);
      const changes = operations.map((operation, index) => plan(partition, operation, index));
      apply(partition, changes);
      return changes.map(({ after }) => after?.etag ?? "");
    },
    async delete(partition, key, etag) {
      checkKey(partition);
      checkKey(key);
      checkEtag(etag);
      const before = peek(partition, key);
      if (before?.etag !== etag) return false;
      apply(partition, [{ key, before, after: undefined }]);
      return true;
    },
    partitions: () => [...partitions.keys()],
    rows: (partition) => partitions.get(partition)?.values() ?? [],
    peek,
    onChange(listener) {
      listeners.add(listener);
      return () => void listeners.delete(listener);
    },
  };
}

function conflicts(operation: Operation, stored: Row | undefined): boolean {
  switch (operation.type) {
    case "insert":
      return stored !== undefined;
    case "update":
      return stored?.etag !== operation.etag;
    case "upsert":
      return false;
    case "delete":
      return stored === undefined;
  }
}

function copyFields(fields: Fields): Fields {
  const copy: Fields = {};
  for (const [name, value] of Object.entries(fields)) {
    copy[name] = typeof value === "string" ? value : new Uint8Array(value);
  }
  return copy;
}

const copyRow = (row: Row): Row => ({ ...row, fields: copyFields(row.fields) });
