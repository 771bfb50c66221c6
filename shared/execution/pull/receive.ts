/** Handing the jobs of a pull queue to consumers. */
import { Base64 } from "js-base64";
import { MAX, PACK_JOBS } from "../../base/limits.js";
import { all } from "../../base/tasks.js";
import { traced } from "../../base/tracing.js";
import { perEngine, token, type Engine } from "../../engine/engine.js";
import { changeJob } from "../../enqueue/follow-up.js";
import type { PeekedJob, ReceivedJob } from "../../model/api.js";
import { skipNewer } from "../../model/format.js";
import { isRunnable, payloadSize, type Job, type Snapshot } from "../../model/job.js";
import type { Queue } from "../../model/queue.js";
import { expire, interrupt, type Claim } from "../../model/transitions.js";
import { readNotice } from "../../notify/pull-notices.js";
import { mergeShards, scanShards } from "../../records/indexes.js";
import { findQueue, unknownQueue } from "../../records/queue-records.js";
import { idOf, indexRange, rangeUntil, readJobs, timeOf } from "../../records/rows.js";
import { loadPayload, MissingBlobError } from "../../records/values.js";
import { claimJob } from "../../scheduler/claim.js";
import { askGate } from "../../scheduler/limiter.js";
import { StorageError } from "../../storage/store.js";
import { freeSlot, receiptOf, settleJob } from "./settle.js";

const BELL_EVERY_MS = 250;

/** A freed slot rings the bell. A long poll asks the gate this often too, in case a ring is lost. */
const GATE_EVERY_MS = 5000;

/** How long the due jobs that one look found are handed out before the next look. */
const LOOK_FRESH_MS = 1000;

/** The due jobs that this process has seen and not yet handed out. */
const shelves = perEngine(() => ({ ids: [] as string[], lookedAt: -Infinity }));

/** Takes back expired leases and stocks the shelf. Returns when more will fall due unannounced. */
const restock = async (engine: Engine, queue: Queue): Promise<number> => {
  const first = async (index: "running" | "queued"): Promise<[string[], number]> => {
    const rows = mergeShards(await scanShards(engine, queue, indexRange(index), PACK_JOBS));
    const now = engine.clock.now();
    const next = rows.find((row) => timeOf(row) > now);
    return [rows.filter((row) => timeOf(row) <= now).map(idOf), next ? timeOf(next) : Infinity];
  };
  const [expired, nextExpiry] = await first("running");
  const decide = (job: Job | undefined, now: number): Job | undefined => interrupt(job, queue, now);
  await all(expired.map((id) => changeJob(engine, queue, { id, decide }).catch(skipNewer)));
  const [ids, nextRun] = await first("queued");
  Object.assign(shelves(engine, queue.storageName), { ids, lookedAt: engine.clock.now() });
  return Math.min(nextExpiry, nextRun);
};

export interface ReceiveOptions {
  max: number;
  leaseSeconds?: number;
  waitSeconds: number;
}

/** Leases due jobs. With none, waits for some until `waitSeconds` have passed. */
export function receive(
  engine: Engine,
  queue: Queue,
  options: ReceiveOptions,
): Promise<ReceivedJob[]> {
  return traced(
    "receive",
    queue.name,
    [],
    () => poll(engine, queue, options),
    (jobs) => ({ jobs }),
  );
}

async function poll(
  engine: Engine,
  opened: Queue,
  options: ReceiveOptions,
): Promise<ReceivedJob[]> {
  const { clock } = engine;
  const deadline = clock.now() + options.waitSeconds * 1000;
  let bell: string | undefined;
  let { revision } = opened.record;
  let retryAt = 0;
  for (;;) {
    const queue = await findQueue(engine, opened.name);
    if (queue?.storageName !== opened.storageName) throw unknownQueue(opened.name);
    // The bell is read before the look, so a job that the look misses rings it afterwards.
    const rung = options.waitSeconds > 0 ? await readNotice(engine, queue) : undefined;
    if (queue.paused) retryAt = 0;
    else if (rung !== bell || queue.record.revision !== revision || clock.now() >= retryAt) {
      const taken = await take(engine, queue, options);
      if (taken.jobs.length > 0) return taken.jobs;
      ({ retryAt } = taken);
    }
    bell = rung;
    ({ revision } = queue.record);
    const now = clock.now();
    if (now >= deadline || engine.stopping) return [];
    const pauseMs = Math.min(
      BELL_EVERY_MS,
      deadline - now,
      queue.paused ? Infinity : retryAt - now,
    );
    await engine.changes.next(queue.name, Math.max(1, pauseMs), ({ after }) => {
      const news = isRunnable(after) || after?.holdsSlot === true;
      if (news) retryAt = 0;
      return news;
    });
  }
}

/** Claims what is due. With nothing to give, says when to try again if the bell stays silent. */
async function take(
  engine: Engine,
  queue: Queue,
  { max, leaseSeconds = queue.leaseSeconds }: ReceiveOptions,
  lost?: string,
): Promise<{ jobs: ReceivedJob[]; retryAt: number }> {
  const shelf = shelves(engine, queue.storageName);
  if (shelf.ids.length < max || engine.clock.now() - shelf.lookedAt > LOOK_FRESH_MS) {
    const nextAt = await engine.batches.share(`due ${queue.storageName}`, () =>
      restock(engine, queue),
    );
    if (shelf.ids.length === 0) return { jobs: [], retryAt: nextAt };
  }
  // The same jobs again are ones that this code cannot claim, such as those of a newer format.
  const offered = shelf.ids.join();
  if (offered === lost) return { jobs: [], retryAt: engine.clock.now() + LOOK_FRESH_MS };
  const jobs: ReceivedJob[] = [];
  const retryAt = await fillHand(engine, queue, jobs, max, leaseSeconds).catch((error: unknown) => {
    // Jobs already leased must reach the consumer, or they would sit out their leases.
    if (jobs.length === 0 || !(error instanceof StorageError)) throw error;
    return 0;
  });
  // Another consumer may have won every job that we knew of, so an empty hand looks again.
  const lostAll = jobs.length === 0 && retryAt === 0;
  return lostAll
    ? take(engine, queue, { max, leaseSeconds, waitSeconds: 0 }, offered)
    : { jobs, retryAt };
}

/** Claims from the shelf into `hand`. Returns when to try again if a limit stopped it, or else 0. */
async function fillHand(
  engine: Engine,
  opened: Queue,
  hand: ReceivedJob[],
  max: number,
  leaseSeconds: number,
): Promise<number> {
  const shelf = shelves(engine, opened.storageName);
  const room = { bytes: MAX.bytes, used: false };
  while (hand.length < max && shelf.ids.length > 0) {
    const due = await readDue(engine, opened, shelf.ids.splice(0, max - hand.length));
    // The reads so far may have taken long, and the queue been paused or limited meanwhile.
    const queue = await findQueue(engine, opened.name);
    if (queue?.storageName !== opened.storageName || queue.paused) {
      shelf.ids = [];
      return engine.clock.now() + BELL_EVERY_MS;
    }
    const fitting = due.filter(({ job }) => fits(room, job));
    const leaseEnd = engine.clock.now() + Math.ceil(leaseSeconds * 1000);
    const { permits, retryAt = Infinity } = await permitsFor(
      engine,
      queue,
      fitting.length,
      leaseEnd,
    );
    const claims = permits.map((permit, i) =>
      handOut(engine, queue, fitting[i] as Snapshot, permit, leaseSeconds),
    );
    const admitted = new Set(fitting.slice(0, claims.length));
    shelf.ids.unshift(...due.filter((known) => !admitted.has(known)).map(({ job }) => job.id));
    for (const claim of await Promise.allSettled(claims)) {
      if (claim.status === "fulfilled") hand.push(...claim.value);
    }
    await Promise.all(claims);
    if (admitted.size < due.length) return Math.min(retryAt, engine.clock.now() + GATE_EVERY_MS);
  }
  return 0;
}

async function readDue(engine: Engine, queue: Queue, ids: string[]): Promise<Snapshot[]> {
  const rows = await readJobs(engine, queue, ids);
  const now = engine.clock.now();
  return rows.filter(({ job }) => isRunnable(job) && job.runAt <= now);
}

/** One reply carries 32 MiB of payloads at most, and always at least one. */
function fits(room: { bytes: number; used: boolean }, job: Job): boolean {
  if (room.used && payloadSize(job) > room.bytes) return false;
  room.used = true;
  room.bytes -= payloadSize(job);
  return true;
}

async function permitsFor(
  engine: Engine,
  queue: Queue,
  count: number,
  leaseEnd: number,
): Promise<{ permits: Claim[]; retryAt?: number }> {
  const holders = Array.from({ length: count }, () => token(engine));
  const gated = count > 0 && (queue.concurrency !== undefined || queue.rate !== undefined);
  const admission = gated ? await askGate(engine, queue, { holders, leaseEnd }) : undefined;
  const holdsSlot = queue.concurrency !== undefined || undefined;
  const permits = (admission?.granted ?? holders).map((holder) => ({
    holder,
    leaseEnd,
    holdsSlot,
  }));
  return { permits, retryAt: admission?.retryAt ?? admission?.slotEndsAt };
}

async function handOut(
  engine: Engine,
  queue: Queue,
  known: Snapshot,
  permit: Claim,
  leaseSeconds: number,
): Promise<ReceivedJob[]> {
  const claimed = await claimJob(engine, queue, { id: known.job.id, known }, permit);
  if (!claimed) {
    if (permit.holdsSlot) await freeSlot(engine, queue, permit.holder);
    return [];
  }
  const receipt = receiptOf(claimed.job, leaseSeconds);
  try {
    return [
      {
        ...(await describe(engine, claimed.job)),
        receipt,
        leaseSeconds,
        traceparent: claimed.job.traceparent,
      },
    ];
  } catch (error) {
    if (!(error instanceof MissingBlobError)) {
      await settleJob(engine, queue, receipt, { type: "released", seconds: 1 });
      throw error;
    }
    await settleJob(engine, queue, receipt, {
      type: "dead",
      reason: "permanent",
      error: { message: error.message },
    });
    return [];
  }
}

async function describe(engine: Engine, job: Job): Promise<PeekedJob> {
  const { id, attempt, contentType, key, routingKey, headers } = job;
  const bodyBase64 = Base64.fromUint8Array((await loadPayload(engine, job)).bytes);
  return { id, attempt, contentType, bodyBase64, key, routingKey, headers };
}

/** The jobs that `receive` would give next, with the attempt that each would be on. */
export async function peek(engine: Engine, queue: Queue, max: number): Promise<PeekedJob[]> {
  const now = engine.clock.now();
  const rows = mergeShards(await scanShards(engine, queue, rangeUntil("queued", now), max));
  const due = await readDue(engine, queue, rows.slice(0, max).map(idOf));
  const room = { bytes: MAX.bytes, used: false };
  const shown = due.filter(({ job }) => !expire(job, now) && fits(room, job));
  return all(shown.map(({ job }) => describe(engine, { ...job, attempt: job.attempt + 1 })));
}
