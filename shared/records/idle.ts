/**
 * Lets the sweep and status skip an idle queue. Each queue has two rows in the app's partition:
 *
 *     active|<storage name>    a mark, which an instance writes before it writes any job there
 *     idle|<storage name>      what a sweep found after that mark had run out
 *
 * An instance writes jobs under its mark for half a minute, and then marks the queue again. So while
 * the `idle` row names the latest mark, no job has changed since that sweep. A mark stays for as long
 * as its queue holds jobs, so the marks also show the queues that have left the code. See retired.ts.
 */
import type { Ticket } from "../base/batches.js";
import { all, chunks } from "../base/tasks.js";
import { stateOf, token, type Engine } from "../engine/engine.js";
import { encodeRecord } from "../model/format.js";
import type { Figures } from "../model/counts.js";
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

export interface Idleness {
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

function newMark(engine: Engine): Mark {
  return { token: token(engine), until: engine.clock.now() + MARK_MS };
}

/** Marks storage that may belong to no queue. */
export function markStorage(engine: Engine, storageName: string): Promise<void> {
  return putDocument(
    engine,
    { partition: APP_PARTITION, key: ACTIVE + storageName },
    newMark(engine),
  );
}

async function writeMarks(engine: Engine, tickets: Ticket<Queue, void>[]): Promise<void> {
  const queues = new Map(tickets.map(({ item }) => [item.storageName, item]));
  const unmarked = [...queues.values()].filter((queue) => !isMarked(engine, queue));
  const write = async (part: Queue[]): Promise<void> => {
    for (const tries = new WriteTries(engine); ;) {
      const now = engine.clock.now();
      const mark = newMark(engine);
      const fields = encodeRecord(mark);
      const operations = part.map(({ storageName }): Operation => {
        return { type: "upsert", key: ACTIVE + storageName, fields };
      });
      try {
        await engine.store.table.commit(APP_PARTITION, operations);
      } catch (error) {
        const isStored = async (): Promise<boolean> =>
          (await readMark(engine, part[0] as Queue))?.token === mark.token;
        if (!(await tries.after(retryable(error), isStored))) continue;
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

function idlenessOf(mark: Mark | undefined, idle: Idle | undefined): Idleness {
  return { mark, idle: idle?.mark === mark?.token ? idle : undefined };
}

export async function readIdleness(engine: Engine, queue: Queue): Promise<Idleness> {
  const [mark, idle] = await all([
    readMark(engine, queue),
    readDocument<Idle>(engine, { partition: APP_PARTITION, key: IDLE + queue.storageName }),
  ]);
  return idlenessOf(mark, idle);
}

export interface ListedIdleness extends Idleness {
  etags: { mark?: string; idle?: string };
}

/** The idleness of every storage name that has either row. */
export async function listIdleness(engine: Engine): Promise<Map<string, ListedIdleness>> {
  const list = async <T>(prefix: string): Promise<Map<string, { etag: string; value: T }>> =>
    new Map((await listDocuments<T>(engine, prefix)).map((row) => [row.name, row]));
  const [marks, idles] = await all([list<Mark>(ACTIVE), list<Idle>(IDLE)]);
  return new Map(
    [...marks.keys(), ...idles.keys()].map((name) => {
      const [mark, idle] = [marks.get(name), idles.get(name)];
      const etags = { mark: mark?.etag, idle: idle?.etag };
      return [name, { ...idlenessOf(mark?.value, idle?.value), etags }];
    }),
  );
}

export function noteIdle(engine: Engine, { storageName }: Queue, idle: Idle): Promise<void> {
  return putDocument(engine, { partition: APP_PARTITION, key: IDLE + storageName }, idle);
}

/** Deletes both rows, unless they have changed since they were listed. */
export async function forgetMarks(
  engine: Engine,
  storageName: string,
  { etags: { mark, idle } }: ListedIdleness,
): Promise<void> {
  // The `idle` row goes first. Alone, one that names no mark would be taken as current.
  if (idle) await engine.store.table.delete(APP_PARTITION, IDLE + storageName, idle);
  if (mark) await engine.store.table.delete(APP_PARTITION, ACTIVE + storageName, mark);
}
