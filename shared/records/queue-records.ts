/** Reads and edits what is stored about queues, and keeps their settings in a short-lived cache. */
import { Refusal } from "../base/errors.js";
import { quote } from "../base/text.js";
import { forgetQueue, stateOf, type Engine } from "../engine/engine.js";
import { resolveQueue } from "../engine/resolve-queue.js";
import { openNamespace } from "../migration/namespace.js";
import { FORMAT } from "../model/format.js";
import type { JobInput } from "../model/job.js";
import type { Queue, QueueRecord } from "../model/queue.js";
import { QueueName } from "../model/settings.js";
import {
  APP_PARTITION,
  editDocument,
  listDocuments,
  readDocument,
  type Address,
  type Edit,
  type Update,
} from "./documents.js";
import { needsKeyRow } from "./rows.js";

/** How long an instance may act on settings, counted from the start of their read. */
export const SETTINGS_CACHE_MS = 1500;

export const QUEUE_PREFIX = "queue|";

/** Marks the storage of a deleted queue, until all of it is gone. */
export interface DeletedQueue {
  queue: string;
  deletedAt: number;
}

export const DELETED_PREFIX = "remains|";

/** Its format is the fence that keeps older code from the queue. */
export function queueAddress(name: string): Address {
  return { partition: APP_PARTITION, key: QUEUE_PREFIX + name, format: FORMAT };
}

/** The queue, with its settings read from storage and not from the cache. */
export async function readQueue(engine: Engine, name: string): Promise<Queue | undefined> {
  if (!QueueName.safeParse(name).success) return undefined;
  return engine.batches.share(`queue ${name}`, async () => {
    await openNamespace(engine);
    const readAt = engine.clock.now();
    const queue = resolveQueue(engine, name, await readDocument(engine, queueAddress(name)));
    for (const [storageName, state] of engine.queues) {
      if (state.name === name && storageName !== queue?.storageName)
        forgetQueue(engine, storageName);
    }
    if (queue) stateOf(engine, queue);
    // Absence is not cached: a queue declared on one instance is at once usable on all.
    if (queue && !queue.record.closing) engine.settings.set(name, { queue, readAt });
    else engine.settings.delete(name);
    return queue;
  });
}

export async function findQueue(engine: Engine, name: string): Promise<Queue | undefined> {
  const cached = engine.settings.get(name);
  const age = cached ? engine.clock.now() - cached.readAt : Infinity;
  return age >= 0 && age < SETTINGS_CACHE_MS ? cached?.queue : readQueue(engine, name);
}

export function unknownQueue(name: string): Refusal {
  return new Refusal("unknown_queue", `There is no queue named ${quote(name)}.`);
}

/** Every record, by its queue's name, as read after this call. */
export function listRecords(engine: Engine): Promise<Map<string, QueueRecord>> {
  return engine.batches.share("queues", async () => {
    const stored = await listDocuments<QueueRecord>(engine, QUEUE_PREFIX);
    return new Map(stored.map(({ name, value }) => [name, value]));
  });
}

/** The queues of the code and of these records, in the order of their names. */
export function queuesOf(engine: Engine, records: Map<string, QueueRecord>): Queue[] {
  const names = [...new Set([...engine.app.queues.keys(), ...records.keys()])];
  return names.sort().flatMap((name) => resolveQueue(engine, name, records.get(name)) ?? []);
}

export async function listQueues(engine: Engine): Promise<Queue[]> {
  return queuesOf(engine, await listRecords(engine));
}

/** Changes a queue's record. This instance sees the change at once. */
export async function editQueue<Result>(
  engine: Engine,
  name: string,
  edit: Edit<QueueRecord, Result>,
): Promise<Result> {
  if (!QueueName.safeParse(name).success) throw unknownQueue(name);
  await openNamespace(engine);
  const result = await editDocument(engine, queueAddress(name), edit);
  await readQueue(engine, name);
  return result;
}

export function updateQueue(
  engine: Engine,
  name: string,
  update: Update<QueueRecord>,
): Promise<void> {
  return editQueue(engine, name, (current) => ({ value: update(current), result: undefined }));
}

type Flag = "hasLanes" | "hasKeyRows";

async function setFlags(engine: Engine, { name, record }: Queue, flags: Flag[]): Promise<void> {
  if (flags.every((flag) => record[flag])) return;
  const set = Object.fromEntries(flags.map((flag) => [flag, true]));
  await updateQueue(engine, name, (current) => ({ ...current, ...set }));
}

/** Call this before a job that goes ahead of others in its lane is woken. */
export function noteLanes(engine: Engine, queue: Queue): Promise<void> {
  return setFlags(engine, queue, ["hasLanes"]);
}

/** Call this before these jobs are stored in the queue. */
export function noteLabels(engine: Engine, queue: Queue, jobs: JobInput[]): Promise<void> {
  const flags: Flag[] = [];
  if (jobs.some(({ lane }) => lane)) flags.push("hasLanes");
  if (jobs.some(needsKeyRow)) flags.push("hasKeyRows");
  return setFlags(engine, queue, flags);
}

/** The queue of that name, as a retired one if need be. During a deployment it may be in other instances' code only. */
export async function anyQueue(engine: Engine, name: string): Promise<Queue> {
  const record = await readDocument<QueueRecord>(engine, queueAddress(name));
  return resolveQueue(engine, name, { ...record, retired: true }) as Queue;
}

/** As `anyQueue`, from the cache where that has it. */
export async function findAnyQueue(engine: Engine, name: string): Promise<Queue> {
  return (await findQueue(engine, name)) ?? anyQueue(engine, name);
}
