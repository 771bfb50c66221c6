/** Storage that nothing refers to any more. Each function says whether it has more to do. */
import { all, groupBy, inRounds } from "../../base/tasks.js";
import type { Engine } from "../../engine/engine.js";
import { decodeRecord } from "../../model/format.js";
import { controlPartition, isJobId, partitionOf, SHARDS } from "../../model/ids.js";
import { hasEnded, type Job } from "../../model/job.js";
import { moveOf, owesWork } from "../../model/outbox.js";
import { storageNameOf, type Queue, type QueueRecord } from "../../model/queue.js";
import { endCancelled } from "../../model/transitions.js";
import { childWaits, familyOf } from "../../model/waits.js";
import { tellParent } from "../../outbox/reports.js";
import { cancelAll } from "../../outbox/stop-children.js";
import { tenderOf } from "../../outbox/tend.js";
import {
  APP_PARTITION,
  listDocuments,
  putDocument,
  readDocument,
} from "../../records/documents.js";
import { collectFamilies, removeFamily } from "../../records/family.js";
import { readBlobNames } from "../../records/job-blobs.js";
import { DELETED_PREFIX, queueAddress, type DeletedQueue } from "../../records/queue-records.js";
import { decodeJob, JOB_ROWS, readJob } from "../../records/rows.js";
import { BLOB_PREFIX } from "../../records/values.js";
import { prefixRange, scan } from "../../storage/scan.js";
import { LIMITS, skipConflict } from "../../storage/store.js";

type QueueName = Pick<Queue, "name" | "storageName">;

const HOUR_MS = 60 * 60 * 1000;
const DAY_MS = 24 * HOUR_MS;
const PARALLEL_BLOBS = 32;

/**
 * Deletes blobs whose row was never written, a page at a time and one pass a day. Only those over
 * a day old count, since a blob is written before its row. A pass first finishes the discards
 * of parents that were cut short.
 */
export async function collectBlobs(engine: Engine): Promise<boolean> {
  const address = { partition: APP_PARTITION, key: "collector" };
  const pass = await readDocument<{ cursor?: string; nextAt?: number }>(engine, address);
  const now = engine.clock.now();
  if (now < (pass?.nextAt ?? 0)) return false;
  if (pass?.cursor === undefined) await collectFamilies(engine);
  const { items, cursor } = await engine.store.blobs.list(BLOB_PREFIX, pass?.cursor);
  const collect = async ([folder, blobs]: [string, { name: string }[]]): Promise<void> => {
    const [, storageName = "", id = ""] = folder.split("/");
    if (!isJobId(id)) return;
    const job = (await readJob(engine, { storageName }, id))?.job;
    const { names = [], isWhole = true } = job ? await readBlobNames(engine, job) : {};
    const inUse = new Set(names);
    for (const { name } of isWhole ? blobs : [])
      if (!inUse.has(name)) await engine.store.blobs.delete(name);
  };
  const old = items.filter(({ writtenAt }) => now - writtenAt > DAY_MS);
  const byJob = groupBy(old, ({ name }) => name.slice(0, name.lastIndexOf("/")));
  await inRounds([...byJob], PARALLEL_BLOBS, collect);
  await putDocument(engine, address, cursor === undefined ? { nextAt: now + DAY_MS } : { cursor });
  return cursor !== undefined;
}

/** Deletes the rows and blobs of deleted queues. */
export async function purgeDeletedQueues(engine: Engine): Promise<boolean> {
  const { table } = engine.store;
  for (const { name, etag, value } of await listDocuments<DeletedQueue>(engine, DELETED_PREFIX)) {
    const { partition, key } = queueAddress(value.queue);
    const row = await table.get(partition, key);
    const record = row && decodeRecord<QueueRecord>(row.fields);
    // The mark is written just before the delete, which may have failed.
    const alive = record && storageNameOf(value.queue, record) === name;
    if (!alive && (await purge(engine, { name: value.queue, storageName: name }))) return true;
    // The mark stays for an hour, so that a write that storage applies late is purged too.
    if (engine.clock.now() - value.deletedAt < HOUR_MS || (alive && record.closing)) continue;
    if (row && Object.keys(record ?? {}).length === 0) await table.delete(partition, key, row.etag);
    await table.delete(APP_PARTITION, DELETED_PREFIX + name, etag);
  }
  return false;
}

/** Deletes a slice of one queue's storage, and says whether there was any. */
async function purge(engine: Engine, deleted: QueueName): Promise<boolean> {
  const { storageName } = deleted;
  const { table, blobs } = engine.store;
  const partitions = [
    controlPartition(deleted),
    ...SHARDS.map((shard) => partitionOf(deleted, shard)),
  ];
  const purgeRows = async (partition: string): Promise<boolean> => {
    const rows = await scan(table, partition, prefixRange(""), LIMITS.transactionOperations);
    if (rows.length === 0) return false;
    const jobs = rows.filter(({ key }) => key.startsWith(JOB_ROWS.from));
    await all(jobs.map(({ fields }) => leaveFamily(engine, deleted, decodeJob(fields))));
    await table
      .commit(
        partition,
        rows.map(({ key }) => ({ type: "delete", key })),
      )
      .catch(skipConflict);
    return true;
  };
  if ((await all(partitions.map(purgeRows))).includes(true)) return true;
  const prefix = `${BLOB_PREFIX}${storageName}/`;
  let page = await blobs.list(prefix);
  // An empty page is not the end while it has a cursor.
  while (page.items.length === 0 && page.cursor !== undefined) {
    page = await blobs.list(prefix, page.cursor);
  }
  const { items } = page;
  await inRounds(items, PARALLEL_BLOBS, ({ name }) => blobs.delete(name));
  return items.length > 0;
}

/** A job that goes with its queue counts as cancelled, for its parent and for its children. */
async function leaveFamily(engine: Engine, queue: QueueName, job: Job): Promise<void> {
  const ended = hasEnded(job) || moveOf(job) ? job : endCancelled(job, engine.clock.now());
  if (ended !== job || owesWork(job)) {
    const tender = tenderOf(engine);
    if (job.parent) await tellParent(tender, queue, ended);
    const waits = ended.state === "cancelled" ? childWaits(job) : [];
    await all(waits.map((wait) => cancelAll(tender, familyOf(job, wait))));
  }
  if (job.hasChildren && !moveOf(job)) await removeFamily(engine, job);
}
