/**
 * The first job of an order key is its head, and the others are blocked. Only the head is in the
 * `queued` index, so blocked jobs delay no other job. While a key has jobs, it has two rows:
 *
 *     order|<order key>|head                   the head's id, inserted with the key's first job
 *     order|<order key>|tail|<next>|<token>    the next place in the order, replaced by every append
 *
 * Adding a job and ending the last job both delete the tail row that they read. So if the two race,
 * one of them fails and is decided again.
 *
 * A debounce key works as an order key that a dead job leaves, and joins again at the end if it is
 * redriven. Its tail row also names the last job, which later sends merge into.
 */
import { digest } from "../base/text.js";
import { token, type Engine } from "../engine/engine.js";
import { partitionOf, type Placement } from "../model/ids.js";
import { orderOf, type Job, type Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { promote } from "../model/transitions.js";
import { prefixRange, scan } from "../storage/scan.js";
import { StorageError, type Fields, type Operation, type Row } from "../storage/store.js";
import { isBeingCancelled } from "./group-cancels.js";
import { blockedKey, blockedRange, idOf, readJob, sortable } from "./rows.js";
import { MOST_TRIES } from "./retry.js";

/** The most operations that a change to an order key adds to a transaction. */
export const ORDER_OPERATIONS = 5;

/**
 * Whether the job has a place in an order. A dead job of an order key keeps its place until it is
 * redriven or discarded, or its parent goes on without it. A cancelled job keeps it until it stops.
 */
export function isInOrder(job: Job | undefined): job is Job {
  if (!job || orderOf(job) === undefined) return false;
  if (job.state === "cancelled") return job.leaseEnd !== undefined;
  return job.state === "dead" ? !job.debounce && !job.parent?.hasLeft : job.state !== "done";
}

export function isHead(job: Job | undefined): boolean {
  return isInOrder(job) && !job.blocked;
}

export function orderRole(
  before: Job | undefined,
  after: Job | undefined,
): "append" | "advance" | "stay" {
  if (!isInOrder(before) && isInOrder(after)) return "append";
  return isHead(before) && !isHead(after) ? "advance" : "stay";
}

const headKey = (job: Placement): string => `order|${digest(orderOf(job) ?? "")}|head`;
const tailPrefix = (job: Placement): string => `order|${digest(orderOf(job) ?? "")}|tail|`;

export interface Tail {
  key: string;
  next: number;
  /** The id of the job that was added last, for a debounce key. */
  last?: string;
}

export async function readTail(
  engine: Engine,
  queue: Queue,
  job: Placement & { id: string },
): Promise<Tail | undefined> {
  const range = { ...prefixRange(tailPrefix(job)), urgent: true };
  const [row] = await scan(engine.store.table, partitionOf(queue, job.id), range, 1);
  const last = row?.fields.last as string | undefined;
  return row && { key: row.key, next: Number(row.key.split("|")[3]), last };
}

/** Gives new jobs of one order key their places, after the jobs that its tail row counts. */
export function append(
  engine: Engine,
  jobs: Job[],
  tail: Tail | undefined,
): { placed: Job[]; operations: Operation[] } {
  const first = jobs[0] as Job;
  const start = tail?.next ?? 0;
  const placed = jobs.map((job, i) => {
    return { ...job, sequence: start + i, blocked: start + i > 0 || undefined };
  });
  const tailKey = `${tailPrefix(first)}${sortable(start + jobs.length)}|${token(engine)}`;
  const guard: Operation = tail
    ? { type: "delete", key: tail.key }
    : { type: "insert", key: headKey(first), fields: { id: first.id } };
  const fields: Fields = first.debounce ? { last: (jobs.at(-1) as Job).id } : {};
  return { placed, operations: [guard, { type: "insert", key: tailKey, fields }] };
}

export interface Advance {
  operations: Operation[];
  promotion?: { before: Snapshot; after: Job };
}

/** Makes the next job the head in place of `head`. If there is none, deletes the key's rows. */
export async function advance(engine: Engine, queue: Queue, head: Job): Promise<Advance> {
  const { id, sequence = 0 } = head;
  for (let tries = 0; tries < MOST_TRIES; tries++) {
    // The tail is read first. If a job is added after our search for blocked jobs, the tail row has
    // been replaced, and our delete of it fails.
    const tail = await readTail(engine, queue, head);
    // If the key has no rows, our copy of `head` is stale, and its write will fail the transaction.
    if (!tail) return { operations: [] };
    const [row] =
      tail.next === sequence + 1
        ? []
        : await scan(
            engine.store.table,
            partitionOf(queue, id),
            { ...blockedRange(head), urgent: true },
            1,
          );
    if (!row) {
      return { operations: [headKey(head), tail.key].map((key) => ({ type: "delete", key })) };
    }
    // Our copy is also stale if the job has since been added again, as a blocked job.
    if (idOf(row) === id) return { operations: [] };
    const before = await readJob(engine, queue, idOf(row));
    // The next job may have ended, and even been added again, since its index row was read.
    if (!before || !before.job.blocked || row.key !== blockedKey(before.job)) continue;
    // This is read after the next job, so we see any group cancel that took a job before it.
    const cancelled = await isBeingCancelled(engine, queue, before.job);
    return {
      operations: [{ type: "upsert", key: headKey(head), fields: { id: before.job.id } }],
      promotion: { before, after: promote(before.job, cancelled || undefined) },
    };
  }
  throw new StorageError("The next job of an order key keeps changing.");
}

/** The head of this job's order key. */
export async function readHead(
  engine: Engine,
  queue: Queue,
  job: Placement & { id: string },
): Promise<Snapshot | undefined> {
  const row = await engine.store.table.get(partitionOf(queue, job.id), headKey(job));
  return row && readJob(engine, queue, row.fields.id as string);
}

/** The range of every order key's rows in a shard. */
export const ORDER_ROWS = prefixRange("order|");

/** The id in a head row, or none for a tail row. */
export function headIdOf({ fields }: Row): string | undefined {
  return fields.id as string | undefined;
}
