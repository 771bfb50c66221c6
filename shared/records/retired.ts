/**
 * A queue that leaves the code with jobs in it is retired. It may never have had a record, so it is
 * found by an inventory of the table's partitions, which then marks it as retired.
 */
import { all, chunks } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { resolveQueue } from "../engine/resolve-queue.js";
import { openNamespace } from "../migration/namespace.js";
import { etagOf } from "../model/etags.js";
import { controlPartition, partitionOf, SHARDS } from "../model/ids.js";
import { storageNameOf, type Queue, type QueueRecord } from "../model/queue.js";
import { QueueName } from "../model/settings.js";
import { prefixRange, scan } from "../storage/scan.js";
import { forgetActivity, FULL_SWEEP_MS, SWEPT_KEY } from "./activity.js";
import { APP_PARTITION, listDocuments, putDocument, readDocument } from "./documents.js";
import { removeCounts } from "./index-counts.js";
import { DELETED_PREFIX, QUEUE_PREFIX, updateQueue } from "./queue-records.js";
import { JOB_ROWS } from "./rows.js";

const MINUTE_MS = 60_000;
const PARALLEL_EDITS = 16;

/** The latest inventory. It is stored, since Azure may start a new instance for each sweep. */
interface Inventory {
  /** Stands for the queues in the code that took it. */
  code: string;
  /** When that code took its first. */
  since: number;
  takenAt: number;
}

const INVENTORY = { partition: APP_PARTITION, key: "inventory" };

async function takeIfNeeded(engine: Engine, isDue: (last: Inventory) => boolean): Promise<void> {
  await openNamespace(engine);
  const code = etagOf(
    [...engine.app.queues.keys()].map((name) => [name, withLastSettings(engine, name, {})]),
  );
  const stored = await readDocument<Inventory>(engine, INVENTORY);
  const last = stored?.code === code ? stored : undefined;
  if (last && !isDue(last)) return;
  const takenAt = engine.clock.now();
  await takeInventory(engine);
  await putDocument(engine, INVENTORY, { code, since: last?.since ?? takenAt, takenAt });
}

/** Takes the inventory, unless this code has done so before. */
export function findRetired(engine: Engine): Promise<void> {
  return (engine.inventory ??= takeIfNeeded(engine, () => false).catch((error: unknown) => {
    engine.inventory = undefined;
    throw error;
  }));
}

/**
 * Takes the inventory again, ever more rarely, down to once an hour. The early repeats find what
 * the old code wrote during a deployment.
 */
export async function repeatInventory(engine: Engine, isForced: boolean): Promise<void> {
  await takeIfNeeded(engine, ({ since, takenAt }) => {
    const pauseMs = Math.min(Math.max(3 * (takenAt - since), MINUTE_MS), FULL_SWEEP_MS);
    return isForced || Math.abs(engine.clock.now() - takenAt) >= pauseMs;
  });
  engine.inventory ??= Promise.resolve();
}

/** The storage names that have rows in one shard, at one request for each. */
async function storageNamesIn(engine: Engine, shard: string): Promise<string[]> {
  const { from, to } = prefixRange(partitionOf({ storageName: "" }, shard));
  const names: string[] = [];
  for (
    let last: string | undefined = from;
    (last = await engine.store.table.nextPartition(last, to));
  ) {
    names.push(last.slice(from.length));
  }
  return names;
}

async function takeInventory(engine: Engine): Promise<void> {
  // In this order, a queue that is deleted meanwhile is seen either as it was, or as deleted.
  const holding = new Set((await all(SHARDS.map((shard) => storageNamesIn(engine, shard)))).flat());
  const stored = await listDocuments<QueueRecord>(engine, QUEUE_PREFIX);
  const records = new Map(stored.map(({ name, value }) => [name, value]));
  const storageOf = (name: string): string => storageNameOf(name, records.get(name) ?? {});
  const names = new Set([...engine.app.queues.keys(), ...records.keys()]);
  // A queue keeps its counts in each shard after its last job has gone.
  const defined = [...names].filter(
    (name) => engine.app.queues.has(name) || records.get(name)?.declaration,
  );
  const inUse = new Set(defined.map(storageOf));
  for (const storageName of holding) {
    if (!inUse.has(storageName) && !(await holdsJobs(engine, storageName)))
      holding.delete(storageName);
  }
  for (const storageName of holding) {
    if (QueueName.safeParse(storageName).success) names.add(storageName);
  }

  const edits = new Map<string, (record: QueueRecord) => QueueRecord>();
  for (const name of names) {
    edits.set(name, (record) => {
      // These jobs were listed under another name. Their own is free again, so they go back to it.
      if (record.storage && storageOf(record.storage) === record.storage) return {};
      if (engine.app.queues.has(name)) return withLastSettings(engine, name, record);
      const isRetired = !record.declaration && holding.has(storageNameOf(name, record));
      return isRetired ? { ...record, retired: true } : record;
    });
  }

  // A declaration may have taken the name of a queue that held jobs, or was still given some.
  const owned = new Set([...names].map(storageOf));
  const hidden = [...names].filter((name) => holding.has(name) && !owned.has(name));
  const deleted = hidden.length > 0 ? await listDocuments(engine, DELETED_PREFIX) : [];
  for (const storage of hidden.filter((name) => !deleted.some((gone) => gone.name === name))) {
    const name = `${storage.slice(0, 32).replace(/-$/, "")}-retired`;
    if (resolveQueue(engine, name, records.get(name)) || holding.has(name)) continue;
    edits.set(name, (record) => (record.declaration ? record : { retired: true, storage }));
  }

  const changes = [...edits].filter(([name, edit]) => {
    const record = records.get(name) ?? {};
    return JSON.stringify(edit(record)) !== JSON.stringify(record);
  });
  for (const round of chunks(changes, PARALLEL_EDITS)) {
    await all(
      round.map(([name, edit]) => updateQueue(engine, name, (record = {}) => edit(record))),
    );
  }
  await forgetActivity(engine, new Set([...inUse, ...holding]), (name) => removeRows(engine, name));
}

/** Deletes what is left of a queue that is gone and holds no job, such as its counts. */
async function removeRows(engine: Engine, storageName: string): Promise<void> {
  const { table } = engine.store;
  const control = controlPartition({ storageName });
  const swept = await table.get(control, SWEPT_KEY);
  if (swept) await table.delete(control, SWEPT_KEY, swept.etag);
  await all(SHARDS.map((shard) => removeCounts(engine, { storageName }, shard)));
}

function withLastSettings(engine: Engine, name: string, record: QueueRecord): QueueRecord {
  const { retentionSeconds, interruptions, deadLetterQueue } = resolveQueue(
    engine,
    name,
    record,
  ) as Queue;
  return {
    ...record,
    retired: undefined,
    lastSettings: { retentionSeconds, interruptions, deadLetterQueue },
  };
}

/** Whether any job is stored under this name, in any state. */
export async function holdsJobs(engine: Engine, storageName: string): Promise<boolean> {
  const firsts = SHARDS.map((shard) =>
    scan(engine.store.table, partitionOf({ storageName }, shard), JOB_ROWS, 1),
  );
  return (await all(firsts)).flat().length > 0;
}

/** Takes a retired queue off the list once it is empty, and says whether it did. */
export async function forgetIfEmpty(engine: Engine, queue: Queue): Promise<boolean> {
  if (await holdsJobs(engine, queue.storageName)) return false;
  await updateQueue(
    engine,
    queue.name,
    (record) => record && { ...record, retired: undefined, storage: undefined },
  );
  return true;
}
