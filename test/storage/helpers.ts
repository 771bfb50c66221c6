import { onTestFinished, vi } from "vitest";
import { createAzureStore, type AzureStoreOptions } from "../../shared/storage/azure/index.js";
import type { Fields, Operation, Store } from "../../shared/storage/store.js";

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

export const insert = (key: string, fields: Fields = {}): Operation => ({
  type: "insert",
  key,
  fields,
});

/** Bytes that differ along their length, so that a misplaced piece shows. */
export function bytes(length: number) {
  const result = new Uint8Array(length);
  for (let at = 0; at < length; at++) result[at] = at + (at >> 8) + (at >> 16);
  return result;
}

export const sameBytes = (a: Uint8Array | undefined, b: Uint8Array) =>
  a !== undefined && Buffer.compare(a, b) === 0;

export const TIMED_OUT = { status: 500, code: "OperationTimedOut" };

export const ALL = { from: "", to: "~", limit: 1000 };

/** Writes to all three services, and returns what it reads back. */
export async function roundTrip(store: Store, queueName: string) {
  await store.table.commit("p", [insert("a", { v: "row" }), insert("b")]);
  await store.blobs.put("blob", bytes(3));
  await store.queue(queueName).send("message");
  return [
    (await store.table.get("p", "a"))?.fields.v,
    (await store.table.list("p", ALL)).items.length,
    (await store.blobs.get("blob"))?.length,
    (await store.queue(queueName).receive(1, 30))[0]?.text,
  ];
}
export const ROUND_TRIP = ["row", 2, 3, "message"];
