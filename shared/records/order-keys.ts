/**
 * The jobs of one order key form a line. Only its head is in the `queued` index, so followers
 * starve no other job. While a line has jobs, it has two rows:
 *
 *     order|<order key>|head                   the head's id; inserting it opens the line
 *     order|<order key>|tail|<next>|<token>    moved by every append
 *
 * Appending and closing both delete the tail row that they read, so only one of them can win.
 */
import { token, type Engine } from "../engine/engine.js";
import { skipNewer } from "../model/format.js";
import { labelHash, partitionOf } from "../model/ids.js";
import type { Job, Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { promote } from "../model/transitions.js";
import { prefixRange, scan } from "../storage/scan.js";
import { StorageError, type Operation, type Row } from "../storage/store.js";
import { isBeingCancelled } from "./group-cancels.js";
import { blockedKey, blockedRange, idOf, readJob, sortable } from "./rows.js";

/** The most operations that a change to a line adds to a transaction. */
export const ORDER_OPERATIONS = 4;

/** A dead head keeps its place until it is redriven or discarded, a cancelled one until it stops. */
export function isHead(job: Job | undefined): boolean {
  if (job?.orderKey === undefined) return false;
  if (job.keyBusyUntil !== undefined) return true;
  return !job.blocked && job.state !== "done" && job.state !== "cancelled";
}

export function orderRole(
  before: Job | undefined,
  after: Job | undefined,
): "append" | "advance" | "stay" {
  if (!before) return "append";
  return isHead(before) && !isHead(after) ? "advance" : "stay";
}

const headKey = (orderKey: string): string => `order|${labelHash(orderKey)}|head`;
const tailPrefix = (orderKey: string): string => `order|${labelHash(orderKey)}|tail|`;

async function readTail(
  engine: Engine,
  queue: Queue,
  { id, orderKey = "" }: Job,
): Promise<{ key: string; next: number } | undefined> {
  const range = prefixRange(tailPrefix(orderKey));
  const [row] = await scan(engine.store.table, partitionOf(queue, id), range, 1);
  return row && { key: row.key, next: Number(row.key.split("|")[3]) };
}

/** Gives new jobs of one order key their places, at the end of its line. */
export async function append(
  engine: Engine,
  queue: Queue,
  jobs: Job[],
): Promise<{ placed: Job[]; operations: Operation[] }> {
  const first = jobs[0] as Job;
  const { orderKey = "" } = first;
  const tail = await readTail(engine, queue, first);
  const start = tail?.next ?? 0;
  const placed = jobs.map((job, i) => {
    return { ...job, sequence: start + i, blocked: start + i > 0 || undefined };
  });
  const tailKey = `${tailPrefix(orderKey)}${sortable(start + jobs.length)}|${token(engine)}`;
  const guard: Operation = tail
    ? { type: "delete", key: tail.key }
    : { type: "insert", key: headKey(orderKey), fields: { id: first.id } };
  return { placed, operations: [guard, { type: "insert", key: tailKey, fields: {} }] };
}

export interface Advance {
  operations: Operation[];
  promotion?: { before: Snapshot; after: Job };
}

/** Passes the line on from a head that is leaving it, or closes it. */
export async function advance(engine: Engine, queue: Queue, head: Job): Promise<Advance> {
  const { id, orderKey = "", sequence = 0 } = head;
  for (let tries = 0; tries < 20; tries++) {
    // The tail is read first: an append that the search for followers misses has then moved it.
    const tail = await readTail(engine, queue, head);
    // With no line, `head` is a stale copy, and its own guard will fail the transaction.
    if (!tail) return { operations: [] };
    const [row] =
      tail.next === sequence + 1
        ? []
        : await scan(engine.store.table, partitionOf(queue, id), blockedRange(orderKey), 1);
    if (!row) {
      return { operations: [headKey(orderKey), tail.key].map((key) => ({ type: "delete", key })) };
    }
    if (idOf(row) === id) return { operations: [] }; // Likewise: it has since rejoined the line.
    const before = await readJob(engine, queue, idOf(row));
    // The follower may have left, and even come back at the end, since its index row was read.
    if (!before || !before.job.blocked || row.key !== blockedKey(before.job)) continue;
    // This is read after the follower, so a cancel that took an earlier job cannot be missed.
    const cancelled = await isBeingCancelled(engine, queue, before.job);
    return {
      operations: [{ type: "upsert", key: headKey(orderKey), fields: { id: before.job.id } }],
      promotion: { before, after: promote(before.job, cancelled || undefined) },
    };
  }
  throw new StorageError("The next job of an order key keeps changing.");
}

/** The id of the dead job at the head of this job's line, if there is one. */
export async function blockerOf(
  engine: Engine,
  queue: Queue,
  job: Job,
): Promise<string | undefined> {
  if (job.state !== "queued" || !job.blocked) return undefined;
  const head = await readHead(engine, queue, job).catch(skipNewer);
  return head?.job.state === "dead" ? head.job.id : undefined;
}

/** The head of this job's line. */
export async function readHead(
  engine: Engine,
  queue: Queue,
  job: Job,
): Promise<Snapshot | undefined> {
  const row = await engine.store.table.get(partitionOf(queue, job.id), headKey(job.orderKey ?? ""));
  return row && readJob(engine, queue, row.fields.id as string);
}

/** The range of every line's rows in a shard. */
export const ORDER_ROWS = prefixRange("order|");

/** The id in a head row, or none for a tail row. */
export function headIdOf({ fields }: Row): string | undefined {
  return fields.id as string | undefined;
}
