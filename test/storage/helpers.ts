import { expect, onTestFinished, vi } from "vitest";
import { createAzureStore, type AzureStoreOptions } from "../../shared/storage/azure/index.js";
import type { Fields, Store } from "../../shared/storage/store.js";

let namespaces = 0;
export const newNamespace = () => `test${++namespaces}`;

/** A store in a namespace of its own, in which nothing exists yet. */
export const azureStore = (connectionString: string, options: Partial<AzureStoreOptions> = {}) =>
  createAzureStore({
    namespace: newNamespace(),
    settings: { AzureWebJobsStorage: connectionString },
    ...options,
  });

/** Stops the timer that counts the store's deadlines, and returns a function that moves it on. */
export function holdDeadlines() {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  return (ms: number) => vi.advanceTimersByTime(ms);
}

export const many = <T>(length: number, make: (index: number) => T) =>
  Array.from({ length }, (_, index) => make(index));

export const insert = (key: string, fields: Fields = {}) =>
  ({ type: "insert", key, fields }) as const;

/** An insert of an empty row for each key. */
export const inserts = (keys: Iterable<string>) => [...keys].map((key) => insert(key));

/** Bytes that differ along their length, so that a misplaced piece shows. */
export function bytes(length: number) {
  const result = new Uint8Array(length);
  for (let at = 0; at < length; at++) result[at] = at + (at >> 8) + (at >> 16);
  return result;
}

export const sameBytes = (a: Uint8Array | undefined, b: Uint8Array) =>
  a !== undefined && Buffer.compare(a, b) === 0;

export const TIMED_OUT = { status: 500, code: "OperationTimedOut" };
export const SOME_ETAG = `W/"datetime'2030-01-01T00%3A00%3A00.0000000Z'"`;
export const ALL = { from: "", to: "~", limit: 1000 };

/** Writes to all three services, and reads each back. */
export async function expectRoundTrip({ table, blobs, queue }: Store, queueName = newNamespace()) {
  await table.commit("p", [insert("a", { v: "row" }), insert("b")]);
  await blobs.put("blob", bytes(3));
  await queue(queueName).send("message");
  expect((await table.get("p", "a"))?.fields.v).toBe("row");
  expect((await table.list("p", ALL)).items).toHaveLength(2);
  expect(await blobs.get("blob")).toEqual(bytes(3));
  expect(await queue(queueName).receive(1, 30)).toMatchObject([{ text: "message" }]);
}
