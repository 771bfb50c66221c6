/** Finds queues, and keeps their stored settings in a short-lived cache. */
import { sharedCall } from "../base/batches.js";
import { Refusal } from "../base/errors.js";
import { all, chunks } from "../base/tasks.js";
import { quote } from "../base/text.js";
import { perEngine, type Engine } from "../engine/engine.js";
import { resolveQueue, type Queue, type QueueRecord } from "../model/queue.js";
import { QueueName } from "../model/settings.js";
import type { Fields } from "../storage/store.js";
import { APP_PARTITION, editDocument, listDocuments, readDocument, type Address, type Edit } from "./documents.js";
import { findRetired } from "./retired.js";

/** How long an instance may act on settings, counted from the start of their read. */
export const SETTINGS_CACHE_MS = 1500;

export const QUEUE_PREFIX = "queue|";

/** Marks the storage of a deleted queue, until all of it is gone. */
export interface Remains {
  queue: string;
  deletedAt: number;
}

export const REMAINS_PREFIX = "remains|";

export function queueAddress(name: string): Address {
  return { partition: APP_PARTITION, key: QUEUE_PREFIX + name };
}

const cache = perEngine(() => new Map<string, { queue: Queue; readAt: number }>());

const readShared = sharedCall(async (engine: Engine, name: string) => {
  const readAt = engine.clock.now();
  const queue = resolveQueue(engine, name, await readDocument(engine, queueAddress(name)));
  // Absence is not cached: a queue declared on one instance is at once usable on all.
  if (queue && !queue.record.closing) cache(engine).set(name, { queue, readAt });
  else cache(engine).delete(name);
  return queue;
});

/** The queue by settings that were read after this call. */
export async function readQueue(engine: Engine, name: string): Promise<Queue | undefined> {
  return QueueName.safeParse(name).success ? readShared(engine, name, name) : undefined;
}

export async function findQueue(engine: Engine, name: string): Promise<Queue | undefined> {
  const cached = cache(engine).get(name);
  const age = cached ? engine.clock.now() - cached.readAt : Infinity;
  return age >= 0 && age < SETTINGS_CACHE_MS ? cached?.queue : readQueue(engine, name);
}

export function unknownQueue(name: string): Refusal {
  return new Refusal("unknown_queue", `There is no queue named ${quote(name)}.`);
}

export function retiredQueue(name: string): Refusal {
  const detail = `The queue "${name}" is retired: it is no longer in the app's code, and takes no jobs.`;
  return new Refusal("unknown_queue", detail);
}

/** `find` is `findQueue`, or `readQueue` for settings that are not cached. */
export async function requireQueue(engine: Engine, name: string, find = findQueue): Promise<Queue> {
  const queue =
    (await find(engine, name)) ?? (await findRetired(engine).then(() => find(engine, name)));
  if (!queue) throw unknownQueue(name);
  return queue;
}

export interface QueueList {
  /** By name. */
  queues: Queue[];
  /** The stored fields of each queue whose record has a newer format. */
  newer: Map<string, Fields>;
}

const listShared = sharedCall(async (engine: Engine): Promise<QueueList> => {
  const newer = new Map<string, Fields>();
  const stored = await listDocuments<QueueRecord>(engine, QUEUE_PREFIX, (name, fields) =>
    newer.set(name, fields),
  );
  const records = new Map(stored.map(({ name, value }) => [name, value]));
  const names = [...new Set([...engine.app.queues.keys(), ...records.keys()])].filter(
    (name) => !newer.has(name),
  );
  const queues = names
    .sort()
    .flatMap((name) => resolveQueue(engine, name, records.get(name)) ?? []);
  return { queues, newer };
});

/** Every queue, as read after this call. */
export function listQueues(engine: Engine): Promise<QueueList> {
  return listShared(engine, "", undefined);
}

const PARALLEL_QUEUES = 4;

/** Works through every queue, a few at a time, since each may take a hundred reads. */
export async function forEachQueue<T>(
  engine: Engine,
  work: (queue: Queue) => Promise<T>,
): Promise<T[]> {
  const results: T[] = [];
  await findRetired(engine);
  for (const round of chunks((await listQueues(engine)).queues, PARALLEL_QUEUES)) {
    results.push(...(await all(round.map(work))));
  }
  return results;
}

/** Changes a queue's record. This instance sees the change at once. */
export async function editQueue<Result>(
  engine: Engine,
  name: string,
  edit: Edit<QueueRecord, Result>,
): Promise<Result> {
  if (!QueueName.safeParse(name).success) throw unknownQueue(name);
  const result = await editDocument(engine, queueAddress(name), edit);
  await readQueue(engine, name);
  return result;
}

/** As `editQueue`, for a queue that must exist. Returns the queue as changed. */
export async function changeQueue(
  engine: Engine,
  name: string,
  change: (queue: Queue) => QueueRecord,
): Promise<Queue> {
  await requireQueue(engine, name);
  return editQueue(engine, name, (record) => {
    const queue = resolveQueue(engine, name, record);
    if (!queue) throw unknownQueue(name);
    const value = change(queue);
    return { value, result: resolveQueue(engine, name, value) ?? queue };
  });
}
