/**
 * Lets the sweep and status skip an idle queue. Each queue has two rows in the app's partition:
 *
 *     active|<storage name>    a mark, which an instance writes before it writes any job there
 *     idle|<storage name>      what a sweep found after that mark had run out
 *
 * An instance writes jobs under its mark for half a minute, and then marks the queue again. So while
 * the `idle` row names the latest mark, no job has changed since that sweep.
 */
import type { Ticket } from "../base/batches.js";
import { all, chunks } from "../base/tasks.js";
import { stateOf, token, type Engine } from "../engine/engine.js";
import { encodeRecord } from "../model/format.js";
import type { Figures } from "../model/index-counts.js";
import type { Queue } from "../model/queue.js";
import { LIMITS, type Operation } from "../storage/store.js";
import { APP_PARTITION, listDocuments, putDocument, readDocument } from "./documents.js";
import { retryable, WriteTries } from "./retry.js";

const ACTIVE = "active|";
const IDLE = "idle|";

/** The document in a queue's control partition that one sweep leaves for the next. */
export const SWEPT_KEY = "swept";

const MARK_MS = 30_000;

/** Azure gives up on a table request after this long, so no write lands later. */
const LATEST_WRITE_MS = 30_000;

/** The longest that a queue goes without a full look. Two more sweeps still fit in the hour. */
export const FULL_SWEEP_MS = 55 * 60_000;

interface Mark {
  token: string;
  /** By its writer's clock. */
  until: number;
}

export interface Idle {
  /** The token of the mark that had run out, or nothing if there was none. */
  mark?: string;
  /** Stands for the settings on which `nextAt` depends. */
  settings: string;
  /** When the sweep next has work here. */
  nextAt: number;
  figures: Figures;
}

export interface Activity {
  mark?: Mark;
  /** Missing if a job may have changed since it was written. */
  idle?: Idle;
}

/** Whether this instance may write the queue's jobs with no new mark. */
export function isMarked(engine: Engine, queue: Queue): boolean {
  const age = engine.clock.now() - stateOf(engine, queue).markedAt;
  return age >= 0 && age < MARK_MS;
}

export async function markActive(engine: Engine, queue: Queue): Promise<void> {
  // The process may have been frozen for so long that the new mark has run out too.
  while (!isMarked(engine, queue))
    await engine.batches.add<Queue, void>("mark", queue, (tickets) => writeMarks(engine, tickets));
}

async function writeMarks(engine: Engine, tickets: Ticket<Queue, void>[]): Promise<void> {
  const queues = new Map(tickets.map(({ item }) => [item.storageName, item]));
  const unmarked = [...queues.values()].filter((queue) => !isMarked(engine, queue));
  const write = async (part: Queue[]): Promise<void> => {
    for (const tries = new WriteTries(engine); ;) {
      const now = engine.clock.now();
      const mark: Mark = { token: token(engine), until: now + MARK_MS };
      const fields = encodeRecord(mark);
      const operations = part.map(({ storageName }): Operation => {
        return { type: "upsert", key: ACTIVE + storageName, fields };
      });
      try {
        await engine.store.table.commit(APP_PARTITION, operations);
      } catch (error) {
        const failure = retryable(error);
        if ((await readMark(engine, part[0] as Queue))?.token !== mark.token) {
          await tries.after(failure);
          continue;
        }
      }
      return part.forEach((queue) => (stateOf(engine, queue).markedAt = now));
    }
  };
  await all(chunks(unmarked, LIMITS.transactionOperations).map(write));
  for (const { resolve } of tickets) resolve();
}

function readMark(engine: Engine, { storageName }: Queue): Promise<Mark | undefined> {
  return readDocument(engine, { partition: APP_PARTITION, key: ACTIVE + storageName });
}

/** The most by which the clocks of two sweeps are taken to differ. */
const SWEEPS_APART_MS = 30_000;

/**
 * Whether every write under the mark has landed, even if its writer's clock is a lease behind ours.
 * Under a long lease, `seenAt` shows that sooner: it is when a sweep first saw this mark.
 */
export function hasRunOut(engine: Engine, queue: Queue, { until }: Mark, seenAt: number): boolean {
  const endsAt = Math.min(until + queue.leaseSeconds * 1000, seenAt + MARK_MS + SWEEPS_APART_MS);
  return engine.clock.now() >= endsAt + LATEST_WRITE_MS;
}

function activityOf(mark: Mark | undefined, idle: Idle | undefined): Activity {
  return { mark, idle: idle?.mark === mark?.token ? idle : undefined };
}

export async function readActivity(engine: Engine, queue: Queue): Promise<Activity> {
  const [mark, idle] = await all([
    readMark(engine, queue),
    readDocument<Idle>(engine, { partition: APP_PARTITION, key: IDLE + queue.storageName }),
  ]);
  return activityOf(mark, idle);
}

/** Reads every queue's activity at once, and returns a function that looks one up. */
export async function listActivity(engine: Engine): Promise<(queue: Queue) => Activity> {
  const list = async <T>(prefix: string): Promise<Map<string, T>> =>
    new Map((await listDocuments<T>(engine, prefix)).map(({ name, value }) => [name, value]));
  const [marks, idles] = await all([list<Mark>(ACTIVE), list<Idle>(IDLE)]);
  return ({ storageName }) => activityOf(marks.get(storageName), idles.get(storageName));
}

export function noteIdle(engine: Engine, { storageName }: Queue, idle: Idle): Promise<void> {
  return putDocument(engine, { partition: APP_PARTITION, key: IDLE + storageName }, idle);
}

/** Deletes the rows of the queues that are not among `kept`, unless they may still be written to. `forget` goes first. */
export async function forgetActivity(
  engine: Engine,
  kept: Set<string>,
  forget: (storageName: string) => Promise<void>,
): Promise<void> {
  const [marks, idles] = await all([
    listDocuments<Mark>(engine, ACTIVE),
    listDocuments(engine, IDLE),
  ]);
  for (const name of new Set([...marks, ...idles].map((row) => row.name))) {
    if (kept.has(name)) continue;
    const [mark, idle] = [
      marks.find((row) => row.name === name),
      idles.find((row) => row.name === name),
    ];
    if (mark && engine.clock.now() - mark.value.until < FULL_SWEEP_MS) continue;
    await forget(name);
    // The `idle` row goes first. Alone, one that names no mark would be taken as current.
    if (idle) await engine.store.table.delete(APP_PARTITION, IDLE + name, idle.etag);
    if (mark) await engine.store.table.delete(APP_PARTITION, ACTIVE + name, mark.etag);
  }
}
