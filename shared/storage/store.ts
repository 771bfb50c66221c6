import { brand } from "../base/brand.js";

/**
 * All that Quayside asks of storage. A store serves one namespace: one table, one blob container
 * and any number of queues, each created on first use.
 *
 * Every call has a deadline. Any call may throw `StorageError`, and a write that does so may have
 * taken effect, or may still take effect later.
 */
export interface Store {
  table: Table;
  blobs: Blobs;
  /** A queue by its full name. `connection` names the app setting of another account. */
  queue(name: string, connection?: string): MessageQueue;
}

/** A call fails once storage has been silent for this long. */
export const STALL_MS = 4000;

/** The app setting that names the store's own account. */
export const DEFAULT_CONNECTION = "AzureWebJobsStorage";

/** Free text belongs in bytes: Azurite mishandles U+2028 in a transaction's strings. */
export type Fields = Record<string, string | Uint8Array>;

export interface Row {
  key: string;
  etag: string;
  fields: Fields;
}

export type Operation =
  /** Conflicts when the row exists. */
  | { type: "insert"; key: string; fields: Fields }
  /** Merges into the row. Conflicts when the row is missing or has another ETag. */
  | { type: "update"; key: string; fields: Fields; etag: string }
  /** Creates or replaces the row. Never conflicts. */
  | { type: "upsert"; key: string; fields: Fields }
  /** Conflicts when the row is missing. The SDK drops a delete's ETag, so there is none. */
  | { type: "delete"; key: string };

/** Rows with `from <= key < to`, in key order. */
export interface Range {
  from: string;
  to: string;
  /** The most rows in the page, from 1 to `LIMITS.pageRows`. */
  limit: number;
  cursor?: string | undefined;
  /**
   * Azure may take 30 s over a page, and the store waits so long as the service is up. An urgent
   * read gives up after a few seconds, for a write that others, such as a lease's, wait behind.
   */
  urgent?: boolean | undefined;
}

/** A page may be short or empty and still have a cursor. */
export interface Page<T> {
  items: T[];
  cursor?: string | undefined;
}

export interface Table {
  get(partition: string, key: string): Promise<Row | undefined>;
  list(partition: string, range: Range): Promise<Page<Row>>;
  /** The first partition that holds a row, among those with `after < name < before`. */
  nextPartition(after: string, before: string): Promise<string | undefined>;
  /**
   * Applies all operations or none, and returns the new ETags by position ("" for a delete).
   * It is repeated only after throttling. A `ConflictError` means that this call changed nothing.
   */
  commit(partition: string, operations: Operation[]): Promise<string[]>;
  /** Deletes one row if it still has this ETag, and says whether it did. */
  delete(partition: string, key: string, etag: string): Promise<boolean>;
}

export interface BlobInfo {
  name: string;
  /** Milliseconds since the epoch. */
  writtenAt: number;
}

export interface Blobs {
  put(name: string, bytes: Uint8Array): Promise<void>;
  get(name: string): Promise<Uint8Array | undefined>;
  /** Deleting a missing blob succeeds. */
  delete(name: string): Promise<void>;
  list(prefix: string, cursor?: string): Promise<Page<BlobInfo>>;
}

export interface Message {
  id: string;
  receipt: string;
  text: string;
  /** Milliseconds since the epoch. */
  insertedAt: number;
  dequeueCount: number;
}

export interface MessageQueue {
  /** Sends one line of text as it is, with no expiry. It may arrive more than once. */
  send(text: string, delaySeconds?: number): Promise<void>;
  /** A queue that does not exist is empty, and is not created. */
  receive(max: number, hideSeconds: number): Promise<Message[]>;
  /** A superseded receipt or a missing message is ignored. */
  delete(message: Message): Promise<void>;
  /** At least as many as the queue holds, hidden ones included. */
  count(): Promise<number>;
}

/** Azure's limits. Azurite ignores some; the memory store enforces them all. */
export const LIMITS = {
  transactionOperations: 100,
  transactionBytes: 4 * 1024 * 1024,
  rowBytes: 1024 * 1024,
  rowFields: 252,
  fieldBytes: 64 * 1024,
  keyCharacters: 512,
  pageRows: 1000,
  messageBytes: 64 * 1024,
  messagesPerReceive: 32,
  messageDelaySeconds: 7 * 24 * 60 * 60,
} as const;

/** Storage did not answer, or refused. The message names the cause and holds no secret. */
export class StorageError extends Error {
  override name = "StorageError";
}

brand(StorageError, "StorageError");

/** Storage kept throttling a request for as long as it was repeated. It did not take effect. */
export class ThrottledError extends StorageError {}

/** A write timed out, and the condition of its repeat did not hold. It may have met its own change. */
export class UnclearConflictError extends StorageError {}

/** A transaction changed nothing, because the condition of one operation did not hold. */
export class ConflictError extends Error {
  override name = "ConflictError";

  /** @param index The position of the first operation that failed. */
  constructor(readonly index: number) {
    super(`Operation ${index} of the transaction conflicts with the stored row.`);
  }
}

/** For `catch`, where a conflict means that the work has been done, by another or by an earlier try. */
export function skipConflict(error: unknown): undefined {
  if (error instanceof ConflictError || error instanceof UnclearConflictError) return undefined;
  throw error;
}
