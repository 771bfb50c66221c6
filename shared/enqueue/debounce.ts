/**
 * Stores debounced sends. The jobs of a debounce key run in order, as an order key's do. A send
 * merges into the last of them if that has not started, and otherwise adds a job after it.
 *
 * The merge and the claim both write under the job's ETag, so a payload is either in the job when
 * it starts, or in the next. A new job is stored only after the job that its sender saw to be last,
 * so two senders never add one each.
 */
import { Refusal } from "../base/errors.js";
import { token, type Engine } from "../engine/engine.js";
import { isRunnable, orderOf, type Debounced, type Job, type Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { canMerge, create, merge } from "../model/transitions.js";
import { commit } from "../records/commit.js";
import { readTail } from "../records/order-keys.js";
import { commitPayload } from "../records/replace-payload.js";
import { readJob } from "../records/rows.js";
import { storePayload } from "../records/values.js";
import { StorageError } from "../storage/store.js";
import { queueFull, reserveCapacity } from "./capacity.js";
import type { NewJob } from "./new-job.js";
import { absorb, findOvertaker, hasOvertaken } from "./newer-sends.js";
import { MOST_TRIES } from "../records/retry.js";

/** A job that is due this soon may have had its wake-up already. */
const WOKEN_MS = 250;

export interface StoredSend {
  current: Snapshot;
  /** Whether this very send was stored before, or is a retry that a newer send has overtaken. */
  duplicate: boolean;
  needsWakeUp: boolean;
}

interface Send extends NewJob {
  /** Whether a new job must fit within `maxLength`. */
  bounded: boolean;
}

/** Sends of one key that are made at the same time need only the last to be written. */
export function storeDebounced(
  engine: Engine,
  queue: Queue,
  send: Send,
): Promise<StoredSend | Refusal> {
  const { client, firstTriedAt } = send.origin ?? {};
  // A retry is older than the sends that it arrives with, so only its own request's items go with it.
  const request = firstTriedAt === undefined ? "" : `${client} ${firstTriedAt}`;
  const key = `debounce ${queue.storageName} ${orderOf(send.input)} ${request}`;
  return engine.batches.add<Send, StoredSend | Refusal>(key, send, async (tickets) => {
    const sends = tickets.map(({ item }) => item);
    const last = sends.at(-1) as Send;
    const stored = await store(engine, queue, {
      ...last,
      input: {
        ...last.input,
        debounce: absorb(sends.map(({ input }) => input.debounce as Debounced)),
      },
      bounded: sends.every(({ bounded }) => bounded),
    });
    for (const { resolve } of tickets) resolve(stored);
  });
}

/** Whether the queue has capacity for the send, if it needs any. It stores nothing. */
export async function fitsDebounced(engine: Engine, queue: Queue, send: NewJob): Promise<boolean> {
  if (canMerge((await readLast(engine, queue, send)).known?.job)) return true;
  if (await findOvertaker(engine, queue, send)) return true;
  const capacity = await reserveCapacity(engine, queue, 1);
  await capacity.release(0);
  return capacity.jobs > 0;
}

async function readLast(
  engine: Engine,
  queue: Queue,
  { input }: NewJob,
): Promise<{ id: string | null; known?: Snapshot }> {
  const id = (await readTail(engine, queue, input))?.last;
  return id === undefined ? { id: null } : { id, known: await readJob(engine, queue, id) };
}

function holds(job: Job | undefined, { input }: NewJob): boolean {
  return job?.debounce?.sendId === input.debounce?.sendId;
}

async function store(engine: Engine, queue: Queue, send: Send): Promise<StoredSend | Refusal> {
  for (let tries = 0; tries < MOST_TRIES; tries++) {
    const { id, known } = await readLast(engine, queue, send);
    if (known && holds(known.job, send))
      return { current: known, duplicate: tries === 0, needsWakeUp: isRunnable(known.job) };
    // This comes after the read above, since a send that lands later fails the write below.
    const overtaker = await findOvertaker(engine, queue, send);
    if (overtaker)
      return { current: overtaker, duplicate: true, needsWakeUp: isRunnable(overtaker.job) };
    const stored =
      known && canMerge(known.job)
        ? await mergeInto(engine, queue, send, known)
        : await addAfter(engine, queue, send, id);
    if (stored) return stored;
  }
  throw new StorageError("The last job of a debounce key keeps changing.");
}

/** Gives nothing if the job has started, ended or overtaken the send meanwhile. */
async function mergeInto(
  engine: Engine,
  queue: Queue,
  send: Send,
  known: Snapshot,
): Promise<StoredSend | undefined> {
  const { input, runAt } = send;
  const { current, before } = await commitPayload(
    engine,
    queue,
    known,
    input.payload,
    (job, payload, now) => {
      if (holds(job, send) || hasOvertaken(job, send.origin)) return undefined;
      const debounce = absorb([job.debounce, input.debounce] as Debounced[]);
      return merge(job, { ...input, payload, debounce }, runAt, now);
    },
  );
  if (!current || !holds(current.job, send)) return undefined;
  const isMissed =
    before.isDistant === true ||
    before.runAt <= engine.clock.now() + WOKEN_MS ||
    current.job.runAt < before.runAt;
  return { current, duplicate: false, needsWakeUp: isMissed && isRunnable(current.job) };
}

/** Gives nothing if another job has been added meanwhile. */
async function addAfter(
  engine: Engine,
  queue: Queue,
  { input, runAt, bounded }: Send,
  follows: string | null,
): Promise<StoredSend | Refusal | undefined> {
  const capacity = bounded ? await reserveCapacity(engine, queue, 1) : undefined;
  if (capacity?.jobs === 0) {
    // The job that has just filled the queue may be one that this send can merge into.
    return (await readTail(engine, queue, input))?.last === (follows ?? undefined)
      ? queueFull(queue)
      : undefined;
  }
  let unclear = 0;
  try {
    const payload = await storePayload(engine, queue, input.id, input.payload);
    const decide = (existing: Job | undefined, now: number): Job | undefined =>
      existing || now > (capacity?.until ?? Infinity)
        ? undefined
        : create({ ...input, payload }, token(engine, 32), runAt, now);
    unclear = 1;
    const { current } = await commit(engine, queue, { id: input.id, known: null, follows, decide });
    unclear = 0;
    return current && { current, duplicate: false, needsWakeUp: isRunnable(current.job) };
  } finally {
    await capacity?.release(unclear);
  }
}
