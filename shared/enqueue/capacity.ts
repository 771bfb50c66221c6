/**
 * Keeps a queue within its `maxLength`, across all instances. Jobs that have been let in but may not
 * be stored yet are listed as bookings, in one document of the queue's control partition. A submit:
 *
 * 1. Reads the bookings, and then the queue's length. If the queue is full, it is refused.
 * 2. Adds a booking for as many of its jobs as fit beside the length, the bookings that it read, and any
 *    that have been added since. Every other job is in one of the three.
 * 3. Stores its jobs, and drops its booking.
 *
 * A job that has just been stored is both in the length and in a booking. So a submit that only bookings
 * keep out waits for them to be dropped, and counts again.
 */
import type { Ticket } from "../base/batches.js";
import { Refusal } from "../base/errors.js";
import { token, type Engine } from "../engine/engine.js";
import { openNamespace } from "../migration/namespace.js";
import { controlPartition } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import { readDocument, updateDocument, type Address } from "../records/documents.js";
import { queueLength } from "../records/counters.js";
import { StorageError } from "../storage/store.js";

/** How long a submit waits for other bookings, and how long a booking is worth waiting for. */
const WAIT_MS = 5000;
const FIRST_PAUSE_MS = 25;
const LONGEST_PAUSE_MS = 400;
/** How long after its booking a submit may begin a write. */
const STORE_MS = 60_000;
/** When the booking of a submit that crashed ends. Its last write has landed or failed by then. */
const BOOKING_MS = 2 * STORE_MS;

interface Booking {
  id: string;
  jobs: number;
  at: number;
  /** Set when its submit has failed, and storage may yet apply the writes. */
  failed?: boolean;
}

interface Bookings {
  /** The bookings, under their stored name. */
  holds: Booking[];
  /** The running total of the jobs in all bookings that were ever added. */
  total: number;
}

const NO_BOOKINGS: Bookings = { holds: [], total: 0 };

export interface Capacity {
  /** How many of the jobs fit, from the first on. */
  jobs: number;
  /** No write of these jobs may begin after this time. */
  until: number;
  /** Call it once, with the number of jobs whose write failed and may still take effect. */
  release(unclear: number): Promise<void>;
}

type Request = Ticket<number, Capacity>;

const REFUSED: Capacity = { jobs: 0, until: 0, release: () => Promise.resolve() };

const sum = (counts: number[]): number => counts.reduce((total, count) => total + count, 0);

const unexpired = (bookings: Booking[], now: number): Booking[] =>
  bookings.filter(({ at }) => now < at + BOOKING_MS);

function addressOf(queue: Queue): Address {
  return { partition: controlPartition(queue), key: "holds" };
}

/** Emitted on `engine.changes` when this instance drops a booking. */
const dropTopic = (queue: Queue): string => `bookings ${queue.storageName}`;

export function queueFull({ name, maxLength }: Queue): Refusal {
  return new Refusal(
    "queue_full",
    `The queue "${name}" holds its maxLength of ${maxLength} unfinished jobs.`,
  );
}

/** Asks for capacity for `jobs` new jobs. Submits that ask at the same time share one booking. */
export function reserveCapacity(engine: Engine, queue: Queue, jobs: number): Promise<Capacity> {
  return engine.batches.add<number, Capacity>(`capacity ${queue.storageName}`, jobs, (requests) =>
    serve(engine, queue, requests),
  );
}

async function serve(engine: Engine, queue: Queue, requests: Request[]): Promise<void> {
  const deadline = engine.clock.now() + WAIT_MS;
  let waiting = requests;
  let dropped: boolean;
  const unlisten = engine.changes.on(dropTopic(queue), () => (dropped = true));
  try {
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      dropped = false;
      waiting = await admit(engine, queue, waiting, engine.clock.now() < deadline);
      if (waiting.length === 0) return;
      if (!dropped) await engine.changes.next(dropTopic(queue), pauseMs, () => true);
    }
  } finally {
    unlisten();
  }
}

/** Counts once and answers the requests that it can, in order. Returns those that must wait. */
async function admit(
  engine: Engine,
  queue: Queue,
  requests: Request[],
  mayWait: boolean,
): Promise<Request[]> {
  const startedAt = engine.clock.now();
  const seen = (await readDocument<Bookings>(engine, addressOf(queue))) ?? NO_BOOKINGS;
  // A count that a migration has yet to put right must refuse nothing.
  const { migration } = await openNamespace(engine);
  const length = migration?.isPartial ? 0 : await queueLength(engine, queue);
  const free = (queue.maxLength ?? Infinity) - length;
  if (free <= 0) {
    for (const { resolve } of requests) resolve(REFUSED);
    return [];
  }
  const booked = sum(unexpired(seen.holds, startedAt).map(({ jobs }) => jobs));
  const isBusy = seen.holds.some(({ at, failed }) => !failed && startedAt < at + WAIT_MS);
  const id = token(engine);
  const at = engine.clock.now();
  let shares: number[] = [];
  await updateDocument<Bookings>(
    engine,
    addressOf(queue),
    ({ holds: bookings, total } = NO_BOOKINGS) => {
      // After a lost reply, the booking may be there already.
      if (bookings.some((booking) => booking.id === id)) return undefined;
      const since = total - seen.total;
      shares = divide(free - booked - since, requests, mayWait && (isBusy || since > 0));
      const jobs = sum(shares);
      const value = { holds: [...unexpired(bookings, at), { id, jobs, at }], total: total + jobs };
      return jobs > 0 ? value : undefined;
    },
  );

  let bookers = shares.filter((jobs) => jobs > 0).length;
  let unclear = 0;
  const release = async (jobs: number): Promise<void> => {
    unclear += jobs;
    if (--bookers === 0) await dropBooking(engine, queue, id, unclear);
  };
  shares.forEach((jobs, i) => {
    requests[i]?.resolve(jobs > 0 ? { jobs, until: at + STORE_MS, release } : REFUSED);
  });
  return requests.slice(shares.length);
}

/** Each request's share of `free`. With `wait`, the list ends at the first that does not fit whole. */
function divide(free: number, requests: Request[], wait: boolean): number[] {
  const shares: number[] = [];
  let left = Math.max(0, free);
  for (const { item: wanted } of requests) {
    if (wait && wanted > left) break;
    shares.push(Math.min(wanted, left));
    left = Math.max(0, left - wanted);
  }
  return shares;
}

/** Jobs whose write is `unclear` stay booked until the booking expires. So do all, if this write fails. */
async function dropBooking(
  engine: Engine,
  queue: Queue,
  id: string,
  unclear: number,
): Promise<void> {
  const rest = (booking: Booking): Booking[] => {
    if (booking.id !== id) return [booking];
    return unclear > 0 ? [{ ...booking, jobs: unclear, failed: true }] : [];
  };
  try {
    await updateDocument<Bookings>(
      engine,
      addressOf(queue),
      (stored) => stored && { ...stored, holds: stored.holds.flatMap(rest) },
    );
  } catch (error) {
    if (!(error instanceof StorageError)) throw error;
  }
  engine.changes.emit(dropTopic(queue), { queue, before: undefined, after: undefined });
}
