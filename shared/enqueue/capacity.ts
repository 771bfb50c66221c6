/**
 * Keeps a queue within its `maxLength`, across all instances. One document of the queue's control
 * partition lists the bookings: the places that instances have taken for jobs that may not be stored yet.
 *
 *     count    Read the bookings, and then the queue's length. Every job is in that length, in one of
 *              those bookings, or in one that is added later.
 *     book     Add a booking for the jobs that fit beside all three.
 *     spend    Store the jobs.
 *     drop     Remove the booking, and give back its unspent places.
 *
 * Far from full, an instance books spare places too, and spends this block on the submits of the
 * next two seconds with no request. A count reads a row for each instance and shard, so where those are
 * many, one instance counts for all and stores what it found.
 *
 * Nearly full, there are no spare places, and only a count that began after a submit can refuse it. A
 * booked place may be unspent, or in the length too. So a submit that only bookings keep out waits for
 * them to be dropped, and for another count. model/bookings.ts has these rules.
 */
import type { Ticket } from "../base/batches.js";
import { Refusal } from "../base/errors.js";
import { all } from "../base/tasks.js";
import { stateOf, token, type Engine } from "../engine/engine.js";
import { openNamespace } from "../migration/namespace.js";
import { book, countOf, divide, drop, NO_BOOKINGS, STORE_MS } from "../model/bookings.js";
import type { Answer, Ask, Block, Bookings, Count } from "../model/bookings.js";
import { controlPartition } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import { queueLength } from "../records/counters.js";
import { editDocument, updateDocument, type Address } from "../records/documents.js";
import { StorageError } from "../storage/store.js";

const FIRST_PAUSE_MS = 25;
const LONGEST_PAUSE_MS = 400;
/** How long a block is spent for. The next submit then drops it and books another, in one write. */
const SPEND_MS = 2000;
/** When a block is dropped if no such submit comes. It is well within the time that others wait for it. */
const DROP_MS = 3000;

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
  const askedAt = engine.clock.now();
  const { block } = stateOf(engine, queue);
  const isSpendable =
    block?.close && block.maxLength === queue.maxLength && askedAt < block.at + SPEND_MS;
  let waiting = isSpendable ? spend(engine, queue, block, requests) : requests;
  let dropped: boolean;
  const unlisten = engine.changes.on(dropTopic(queue), () => (dropped = true));
  try {
    for (let ms = FIRST_PAUSE_MS; waiting.length > 0; ms = Math.min(2 * ms, LONGEST_PAUSE_MS)) {
      dropped = false;
      waiting = await admit(engine, queue, waiting, askedAt);
      if (waiting.length > 0 && !dropped)
        await engine.changes.next(dropTopic(queue), ms * (0.5 + engine.random()));
    }
  } finally {
    unlisten();
  }
}

/** Books a block in the place of the last, and answers the requests that it can. Returns those that must wait. */
async function admit(
  engine: Engine,
  queue: Queue,
  requests: Request[],
  askedAt: number,
): Promise<Request[]> {
  const state = stateOf(engine, queue);
  const { maxLength = Infinity } = queue;
  const id = token(engine);
  const at = engine.clock.now();
  const wanted = requests.map(({ item }) => item);
  const ask: Ask = { id, maxLength, wanted, askedAt, allowsSpare: !engine.stopping };
  const tryToBook = (counted?: Count): Promise<Answer> =>
    editDocument<Bookings, Answer>(engine, addressOf(queue), (stored = NO_BOOKINGS) =>
      book(stored, { ...ask, counted }, engine.clock.now()),
    );
  const [, first] = await all([state.block?.close?.() ?? Promise.resolve(), tryToBook()]);
  const { places, isFinal } = first.countAfter
    ? await tryToBook(await count(engine, queue, first.countAfter))
    : first;

  const block: Block = { id, at, maxLength, left: places, users: 0, unclear: 0 };
  const waiting = spend(engine, queue, block, requests, isFinal);
  state.block = block;
  if (block.left > 0) keepOpen(engine, queue, block);
  return waiting;
}

async function count(engine: Engine, queue: Queue, before: Bookings): Promise<Count> {
  const at = engine.clock.now();
  // A count that a migration has yet to put right must refuse nothing.
  const { migration } = await openNamespace(engine);
  const found = migration?.isPartial ? { length: 0, rows: 0 } : await queueLength(engine, queue);
  return countOf(before, found, at);
}

/** Gives the block's places to the requests, in order. Returns those that have had no answer. */
function spend(
  engine: Engine,
  queue: Queue,
  block: Block,
  requests: Request[],
  isFinal = false,
): Request[] {
  const release = (unclear: number): Promise<void> => {
    block.unclear += unclear;
    block.users--;
    return dropIfUnused(engine, queue, block);
  };
  const wanted = requests.map(({ item }) => item);
  const shares = divide(block.left, wanted, isFinal);
  shares.forEach((jobs, i) => {
    block.left -= jobs;
    if (jobs > 0) block.users++;
    requests[i]?.resolve(jobs > 0 ? { jobs, until: block.at + STORE_MS, release } : REFUSED);
  });
  return requests.slice(shares.length);
}

function keepOpen(engine: Engine, queue: Queue, block: Block): void {
  const cancel = engine.clock.after(DROP_MS, () => void block.close?.());
  block.close = () => {
    cancel();
    block.close = undefined;
    return dropIfUnused(engine, queue, block);
  };
}

/** If this write fails, the block's places stay booked until the booking expires. */
async function dropIfUnused(engine: Engine, queue: Queue, block: Block): Promise<void> {
  if (block.users > 0 || block.close) return;
  try {
    await updateDocument<Bookings>(engine, addressOf(queue), (from) => from && drop(from, block));
  } catch (error) {
    if (!(error instanceof StorageError)) throw error;
  }
  engine.changes.emit(dropTopic(queue), { queue, before: undefined, after: undefined });
}
