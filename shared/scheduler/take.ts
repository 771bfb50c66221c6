/**
 * Decides which jobs start, for triggers, pull consumers and the memory queue alike:
 *
 * 1. Choose the oldest due jobs that fit in memory.
 * 2. Ask the limiter for those jobs, if the queue has limits.
 * 3. Claim them, and give back what could not be claimed.
 *
 * A queue without limits whose wake-ups carry their rows gets to the claim with no request at all.
 */
import { MAX } from "../base/limits.js";
import { all } from "../base/tasks.js";
import type { DueJob } from "../engine/due-jobs.js";
import { stateOf, token, type Engine } from "../engine/engine.js";
import { QueueState } from "../engine/queue-state.js";
import { followUp, reclaimJob } from "../enqueue/follow-up.js";
import { skipNewer } from "../model/format.js";
import { isRunnable, payloadSize, type Candidate, type Snapshot } from "../model/job.js";
import type { Reservation } from "../model/limiter-rules.js";
import { isLimited, type Queue } from "../model/queue.js";
import { interrupt, isHeldBy } from "../model/transitions.js";
import { commit, type Outcome } from "../records/commit.js";
import { findQueue } from "../records/queue-records.js";
import { readJob } from "../records/rows.js";
import { readDue } from "./due-index.js";
import { askLimiter, clearBacklog } from "./limiter.js";
import { freeMemory, holdMemory, weightOf } from "./memory.js";
import { claimApart } from "./suspects.js";

/** A job that this instance holds. The caller frees its `bytes` and releases its reservation. */
export interface Claimed {
  known: Snapshot;
  reservation: Reservation;
  bytes: number;
}

export interface Taken {
  /** One for each job chosen. It gives nothing if another instance was first. */
  claims: Promise<Claimed | undefined>[];
  /** What holds back the next job, if there is one that cannot start yet. */
  heldBy?: "limiter" | "memory" | "pause" | "index";
  /** When that may have changed, where it is known. */
  retryAt?: number;
}

export interface TakeOptions {
  max: number;
  /** The most bytes of payloads in all. The first job is taken whatever its size. */
  maxBytes?: number;
  leaseSeconds?: number;
}

const JOBS_PER_SHARD = 64;

const INDEX_RETRY_MS = 250;

type Chosen = DueJob & { known: Snapshot };

export async function take(engine: Engine, opened: Queue, options: TakeOptions): Promise<Taken> {
  const state = stateOf(engine, opened);
  const { due } = state;
  if (opened.paused) return { claims: [], heldBy: "pause" };
  const reads = due.needsRead(engine.clock.now());
  const nextAt = reads ? await readIndex(engine, opened, state) : Infinity;
  const asks = opened.kind !== "pull" && isLimited(opened);
  const listed = due.take(
    asks ? Math.min(options.max, Math.max(state.nextAsk, state.released.length + 1)) : options.max,
  );
  let chosen: Chosen[];
  let queue: Queue | undefined;
  try {
    chosen = await readRows(engine, opened, listed);
    // The reads may have taken long, and the queue been paused or limited meanwhile.
    queue = await findQueue(engine, opened.name);
  } catch (error) {
    due.putBack(listed);
    throw error;
  }
  const kept = new Set<DueJob>(chosen);
  for (const job of listed) if (!kept.has(job)) due.settle(job, false);
  if (queue?.storageName !== opened.storageName || queue.paused) {
    due.putBack(chosen);
    return { claims: [], heldBy: "pause" };
  }
  if (chosen.length === 0) {
    if (!reads || listed.length > 0) return { claims: [] };
    // The index may list only jobs that others are claiming, or that this code cannot take.
    const isStuck = due.more || (queue.kind === "pull" && due.hasTaken);
    const retryAt = isStuck ? engine.clock.now() + INDEX_RETRY_MS : nextAt;
    return { claims: [], heldBy: isStuck ? "index" : undefined, retryAt };
  }
  return claimChosen(engine, queue, state, chosen, options);
}

/** Refreshes the list of due jobs. Returns when more will fall due with no wake-up to say so. */
function readIndex(engine: Engine, queue: Queue, { due }: QueueState): Promise<number> {
  return engine.batches.share(`due ${queue.storageName}`, async () => {
    // No trigger runs for a pull queue, so its consumers take back its expired leases.
    let nextAt = queue.kind === "pull" ? await reclaimExpired(engine, queue) : Infinity;
    await due.refresh(engine.clock.now(), async () => {
      if (queue.kind !== "pull") await clearBacklog(engine, queue);
      const found = await readDue(engine, queue, "queued", JOBS_PER_SHARD);
      nextAt = Math.min(nextAt, found.nextAt);
      return found;
    });
    return nextAt;
  });
}

async function reclaimExpired(engine: Engine, queue: Queue): Promise<number> {
  const { jobs, nextAt } = await readDue(engine, queue, "running", JOBS_PER_SHARD);
  await all(jobs.map(({ id }) => reclaimJob(engine, queue, { id }).catch(skipNewer)));
  return nextAt;
}

/** For `catch`: a job of a newer format is left to the newer code. */
function skip(engine: Engine, queue: Queue, { id }: Candidate): (error: unknown) => undefined {
  return (error) => {
    skipNewer(error);
    stateOf(engine, queue).due.skip(id, engine.clock.now());
  };
}

/** Those of the jobs that can be claimed, each with its row. */
async function readRows(engine: Engine, queue: Queue, jobs: DueJob[]): Promise<Chosen[]> {
  // A copy that calls its job not due may be stale, so only a read may turn a job away.
  const isDue = ({ known }: DueJob): boolean =>
    isRunnable(known?.job) && known.job.runAt <= engine.clock.now();
  const reads = jobs
    .filter((job) => !isDue(job))
    .map(async (job) => {
      job.known = await readJob(engine, queue, job.id).catch(skip(engine, queue, job));
      if (interrupt(job.known?.job, queue, engine.clock.now()))
        await reclaimJob(engine, queue, job);
    });
  if (reads.length > 0) await all(reads);
  return jobs.filter((job): job is Chosen => isDue(job));
}

async function claimChosen(
  engine: Engine,
  queue: Queue,
  state: QueueState,
  chosen: Chosen[],
  { maxBytes = Infinity, leaseSeconds = queue.leaseSeconds }: TakeOptions,
): Promise<Taken> {
  const { due } = state;
  const weights: number[] = [];
  let total = 0;
  for (const { known } of chosen) {
    const weight = weightOf(queue, known.job);
    total += payloadSize(known.job);
    if (weights.length > 0 && total > maxBytes) break;
    state.waitsForMemory = !holdMemory(engine, state, weight);
    if (state.waitsForMemory) break;
    weights.push(weight);
  }

  // Leases that end together share an index row.
  const leaseEnd = engine.clock.now() + Math.ceil(leaseSeconds * 1000);
  const holders = weights.map(() => token(engine));
  let reservations: Reservation[] = [];
  let retryAt: number | undefined;
  try {
    if (isLimited(queue)) {
      const more = weights.length < chosen.length || !due.isEmpty;
      const grant = await askLimiter(engine, queue, { holders, more, leaseEnd });
      ({ reservations } = grant);
      retryAt = queue.kind === "pull" ? (grant.retryAt ?? grant.slotEndsAt) : grant.retryAt;
      due.more ||= grant.backlog;
      // Asking for one more than was granted shows whether a backlog remains, and reads few rows in
      // vain. If all were granted, the next request is four times as large.
      state.nextAsk =
        reservations.length < holders.length
          ? reservations.length + 1
          : Math.min(4 * holders.length, MAX.concurrency) || 1;
    } else reservations = holders.map((holder) => ({ holder, madeAt: 0 }));
  } finally {
    due.putBack(chosen.slice(reservations.length));
    for (const bytes of weights.slice(reservations.length)) freeMemory(engine, state, bytes);
  }

  const claims = reservations.map((reservation, i) =>
    claimJob(
      engine,
      queue,
      state,
      chosen[i] as Chosen,
      { reservation, bytes: weights[i] as number },
      leaseEnd,
    ),
  );
  if (reservations.length < holders.length) return { claims, heldBy: "limiter", retryAt };
  return { claims, heldBy: state.waitsForMemory ? "memory" : undefined };
}

/** A job that turns out to have expired, or to have outlived its lease, is dealt with on the way. */
async function claimJob(
  engine: Engine,
  queue: Queue,
  state: QueueState,
  chosen: Chosen,
  { reservation, bytes }: Omit<Claimed, "known">,
  leaseEnd: number,
): Promise<Claimed | undefined> {
  const { holder, holdsSlot, startAt } = reservation;
  let outcome: Outcome | undefined;
  try {
    outcome = await commit(engine, queue, {
      id: chosen.id,
      known: chosen.known,
      decide: (job, now) =>
        claimApart(engine, queue, job, { holder, leaseEnd, holdsSlot }, now) ??
        interrupt(job, queue, now),
    }).catch(skip(engine, queue, chosen));
  } catch (error) {
    state.due.putBack([{ ...chosen, known: undefined }]);
    throw error;
  } finally {
    if (!isHeldBy(outcome?.current?.job, holder)) {
      engine.interrupted.delete(holder);
      freeMemory(engine, state, bytes);
      if (holdsSlot || startAt !== undefined) state.released.push(reservation);
    }
  }
  const claimed = isHeldBy(outcome?.current?.job, holder);
  state.due.settle(chosen, claimed);
  if (claimed) return { known: outcome?.current as Snapshot, reservation, bytes };
  if (outcome?.changed) await followUp(engine, queue, outcome);
  else if (isLimited(queue)) state.due.dropCopies();
  return undefined;
}
