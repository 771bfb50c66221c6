/**
 * A queue that leaves the code with jobs or bindings is retired. It may never have had a record, but
 * it has a mark, as all storage with jobs does. So whoever lists the queues compares the marks with them:
 *
 *     a mark of no queue ── it holds jobs ──▶ retired, until the sweep finds it empty
 *              └─────────── it holds none ──▶ gone, and the sweep deletes its last rows
 */
import { all, inRounds } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { resolveQueue } from "../engine/resolve-queue.js";
import { ensureMarks } from "../migration/unmarked.js";
import { controlPartition, partitionOf, SHARDS } from "../model/ids.js";
import { storageNameOf, type Queue, type QueueRecord } from "../model/queue.js";
import { scan } from "../storage/scan.js";
import {
  forgetMarks,
  FULL_SWEEP_MS,
  listIdleness,
  SWEPT_KEY,
  type ListedIdleness,
} from "./idle.js";
import { APP_PARTITION, readDocument } from "./documents.js";
import { removeCounts } from "./counters.js";
import { DELETED_PREFIX, listQueues, listRecords, queuesOf, updateQueue } from "./queue-records.js";
import { JOB_ROWS } from "./rows.js";

const PARALLEL_EDITS = 16;

export interface Inventory {
  queues: Queue[];
  /** By storage name. */
  idleness: Map<string, ListedIdleness>;
  /** Those of them that belong to no queue, and have no jobs to show. */
  gone: Map<string, ListedIdleness>;
}

/** Lists every queue. It retires those that have left the code, and stores the settings of those in it. */
export async function takeInventory(engine: Engine): Promise<Inventory> {
  await ensureMarks(engine);
  // In this order, a queue that is declared meanwhile is not taken for one that has gone.
  const idleness = await listIdleness(engine);
  const records = await listRecords(engine);
  const queues = queuesOf(engine, records);
  const edits = new Map<string, (record: QueueRecord) => QueueRecord>();
  const storageOf = (name: string): string => storageNameOf(name, records.get(name) ?? {});
  const gone = new Map(idleness);
  for (const { name, kind, record, storageName } of queues) {
    // These jobs were listed under another name. Their own is free again, so they go back to it.
    if (record.storage && storageOf(record.storage) === record.storage)
      edits.set(name, (current) => (current.storage ? {} : current));
    else {
      gone.delete(storageName);
      if (kind === "code") edits.set(name, (current) => withLastSettings(engine, name, current));
    }
  }

  for (const [name, record] of records) {
    if (!record.bindings?.length || resolveQueue(engine, name, record)) continue;
    gone.delete(storageOf(name));
    edits.set(name, (current) => (current.declaration ? current : { ...current, retired: true }));
  }

  for (const [storage, { mark }] of gone) {
    const [name = ""] = storage.split(".");
    const isOwn = storageOf(name) === storage;
    // Storage of any other generation is a deleted queue's.
    if (!mark || !(isOwn || name === storage) || !(await holdsJobs(engine, storage))) continue;
    gone.delete(storage);
    if (isOwn) {
      edits.set(name, (record) =>
        record.declaration || storageNameOf(name, record) !== storage
          ? record
          : { ...record, retired: true },
      );
      continue;
    }
    if (await readDocument(engine, { partition: APP_PARTITION, key: DELETED_PREFIX + storage }))
      continue;
    // A declaration has taken the name of a queue that held jobs, or was still given some.
    const alias = `${storage.slice(0, 32).replace(/-$/, "")}-retired`;
    if (resolveQueue(engine, alias, records.get(alias)) || (await holdsJobs(engine, alias)))
      continue;
    edits.set(alias, (record) => (record.declaration ? record : { retired: true, storage }));
  }

  const changes = [...edits].filter(([name, edit]) => {
    const record = records.get(name) ?? {};
    return JSON.stringify(edit(record)) !== JSON.stringify(record);
  });
  await inRounds(changes, PARALLEL_EDITS, ([name, edit]) =>
    updateQueue(engine, name, (record = {}) => edit(record)),
  );
  return { queues: changes.length > 0 ? await listQueues(engine) : queues, idleness, gone };
}

/** Takes the inventory for a request that names an unknown queue, once in an instance's life. */
export function findRetired(engine: Engine): Promise<void> {
  return (engine.inventory ??= takeInventory(engine).then(
    () => {},
    (error: unknown) => {
      engine.inventory = undefined;
      throw error;
    },
  ));
}

/** Deletes what is left of the queues that are gone, such as their counts, once no write can be under way. */
export async function forgetGone(engine: Engine, { gone }: Inventory): Promise<void> {
  const { table } = engine.store;
  for (const [storageName, idleness] of gone) {
    if (idleness.mark && engine.clock.now() - idleness.mark.until < FULL_SWEEP_MS) continue;
    const control = controlPartition({ storageName });
    const swept = await table.get(control, SWEPT_KEY);
    if (swept) await table.delete(control, SWEPT_KEY, swept.etag);
    await all(SHARDS.map((shard) => removeCounts(engine, { storageName }, shard)));
    await forgetMarks(engine, storageName, idleness);
  }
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

/** Takes a retired queue off the list once it has no jobs or bindings, and says whether it did. */
export async function forgetIfEmpty(engine: Engine, queue: Queue): Promise<boolean> {
  if (queue.record.bindings?.length || (await holdsJobs(engine, queue.storageName))) return false;
  await updateQueue(
    engine,
    queue.name,
    (record) => record && { ...record, retired: undefined, storage: undefined },
  );
  return true;
}
