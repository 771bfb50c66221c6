/**
 * Decides which jobs start, for triggers, pull consumers and the memory queue alike:
 *
 * 1. Read the index, if the list of due jobs calls for that.
 * 2. Choose due jobs that fit in memory: by priority, then tenants in turn, then oldest first.
 * 3. Ask the limiters for those jobs, if the queue has limits.
 * 4. Claim them, and give back what could not be claimed.
 *
 * A queue without limits whose wake-ups carry their rows gets to the claim with no request at all.
 */
import { MAX } from "../base/limits.js";
import { all } from "../base/tasks.js";
import { stateOf, token, type Engine } from "../engine/engine.js";
import type { DueJob } from "../engine/lane-list.js";
import { QueueState } from "../engine/queue-state.js";
import { isRunnable, payloadSize, type Snapshot } from "../model/job.js";
import { PLAIN_LANE, rankOf, tenantIdOf } from "../model/lanes.js";
import type { Grant } from "../model/limiter-rules.js";
import type { Reservation } from "../model/limiter.js";
import { hasLimits, type Queue } from "../model/queue.js";
import { interrupt, isHeldBy } from "../model/transitions.js";
import { afterChange, tend } from "../outbox/tend.js";
import { commit, type Outcome } from "../records/commit.js";
import { findQueue } from "../records/queue-records.js";
import { readJob } from "../records/rows.js";
import { askLimiter } from "./limiter.js";
import { freeMemory, reserveMemory, weightOf } from "./memory.js";
import { arrivalsAt, INDEX_RETRY_MS, readIfDue } from "./refresh.js";
import { stopOf, type Stop } from "./stop.js";
import { claimApart } from "./suspects.js";

/** A job that this instance holds. The caller frees its `bytes` and releases its reservation. */
export interface Claimed {
  known: Snapshot;
  reservation: Reservation;
  bytes: number;
}

export interface Taken extends Stop {
  /** One for each job chosen. It gives nothing if another instance was first. */
  claims: Promise<Claimed | undefined>[];
}

export interface TakeOptions {
  max: number;
  /** The most bytes of payloads in all. The first job is taken whatever its size. */
  maxBytes?: number;
  leaseSeconds?: number;
  /** Nothing is taken unless the next job has this id. The caller is no loop, so it never leads. */
  only?: string;
}

/** A leader reads this many rows at a time, so that a slot that comes free seldom waits for one. */
const READ_AHEAD = 8;

type Chosen = DueJob & { known: Snapshot };

export async function take(engine: Engine, opened: Queue, options: TakeOptions): Promise<Taken> {
  const { clock } = engine;
  const state = stateOf(engine, opened);
  const { due } = state;
  if (opened.paused) return { claims: [], stoppedBy: "pause" };
  const isPull = opened.kind === "pull";
  due.unparkDue(clock.now());
  const { nextAt, ...stop } = options.only ? {} : await readIfDue(engine, opened, options.max);
  if (stop.stoppedBy) return { claims: [], ...stop };
  due.unpark(state.released.map(({ tenantId }) => tenantId));
  const ask =
    !isPull && hasLimits(opened) ? Math.max(state.nextAsk, state.released.length + 1) : Infinity;
  const listed = due.take(Math.min(options.max, ask), mostOfOneTenant(opened));
  if (options.only && listed[0]?.id !== options.only) return (due.putBack(listed), { claims: [] });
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
  for (const job of listed) if (!kept.has(job)) due.settle(job, false, clock.now());
  if (queue?.storageName !== opened.storageName || queue.paused) {
    due.putBack(chosen);
    return { claims: [], stoppedBy: "pause" };
  }
  if (chosen.length > 0) return claimChosen(engine, queue, state, chosen, options);
  if (listed.length > 0 || due.nextRank !== undefined || due.isExpired) return { claims: [] };

  if (due.more && due.usesIndex)
    return { claims: [], stoppedBy: "index", retryAt: arrivalsAt(due) };
  if (due.size > 0 && due.parked.size > 0) {
    const retryAt = [...due.parked.values()].reduce((a, b) => Math.min(a, b), nextAt ?? Infinity);
    return { claims: [], stoppedBy: "tenants", retryAt };
  }
  // The index may list only jobs that other consumers are claiming.
  if (isPull && due.hasTaken)
    return { claims: [], stoppedBy: "index", retryAt: clock.now() + INDEX_RETRY_MS };
  return { claims: [], retryAt: nextAt };
}

/** One more than a tenant's limits can grant at once, so that a tenant with more is seen to be parked. */
function mostOfOneTenant({ perTenant: { concurrency = Infinity, rate } = {} }: Queue): number {
  return 1 + Math.min(concurrency, rate ? Math.ceil(rate.limit / rate.perSeconds) : Infinity);
}

/** Those of the jobs that can be claimed, each with its row. */
async function readRows(engine: Engine, queue: Queue, jobs: DueJob[]): Promise<Chosen[]> {
  // A copy that calls its job not due may be stale, so only a read may turn a job away.
  const isDue = ({ known }: DueJob): boolean =>
    isRunnable(known?.job) && known.job.runAt <= engine.clock.now();
  const { due, leads } = stateOf(engine, queue);
  const unread = jobs.filter((job) => !isDue(job));
  const ahead = leads && unread.length > 0 ? due.upcoming(READ_AHEAD).jobs : [];
  const reads = [...unread, ...ahead.filter(({ known }) => !known)].map(async (job) => {
    job.known = await readJob(engine, queue, job.id);
    if (job.known?.job.state === "running") await tend(engine, queue, job.known);
  });
  await all(reads);
  const chosen = jobs.filter((job): job is Chosen => isDue(job));
  // A hint may not have named its lane, and a job must count against its own tenant.
  for (const job of chosen) job.lane = job.known.job.lane ?? PLAIN_LANE;
  return chosen;
}

/** Reserves memory for as many of the first jobs as fit, and returns how much for each. */
function reserveMemoryFor(
  engine: Engine,
  queue: Queue,
  chosen: Chosen[],
  maxBytes = Infinity,
): number[] {
  const state = stateOf(engine, queue);
  const weights: number[] = [];
  let total = 0;
  for (const { known } of chosen) {
    const weight = weightOf(queue, known.job);
    total += payloadSize(known.job);
    if (weights.length > 0 && total > maxBytes) break;
    state.waitsForMemory = !reserveMemory(engine, state, weight);
    if (state.waitsForMemory) break;
    weights.push(weight);
  }
  return weights;
}

async function claimChosen(
  engine: Engine,
  queue: Queue,
  state: QueueState,
  chosen: Chosen[],
  { maxBytes, only, leaseSeconds = queue.leaseSeconds }: TakeOptions,
): Promise<Taken> {
  const { due } = state;
  const weights = reserveMemoryFor(engine, queue, chosen, maxBytes);
  const jobs = weights.map((_, i) => ({ holder: token(engine), lane: (chosen[i] as Chosen).lane }));
  // Leases that end together share an index row.
  const leaseEnd = engine.clock.now() + Math.ceil(leaseSeconds * 1000);
  let reservations: Grant["reservations"] = [];
  let grant: Grant | undefined;
  try {
    if (hasLimits(queue)) {
      const lanes = new Set([...due.list.lanes.keys(), ...jobs.map(({ lane }) => lane)]);
      const next = chosen[jobs.length];
      grant = await askLimiter(engine, queue, {
        jobs,
        leaseEnd,
        nextRank: next && rankOf(next.lane),
        hasTurns: lanes.size > 1,
        isListed: chosen[0]?.isListed,
        isAside: only !== undefined,
      });
      ({ reservations } = grant);
      // Asking for one more than was granted shows whether a backlog remains, and reads few rows in
      // vain. If all were granted, the next request is four times as large.
      state.nextAsk =
        reservations.length < jobs.length || grant.stop
          ? reservations.length + 1
          : Math.min(4 * jobs.length, MAX.concurrency) || 1;
    } else {
      reservations = jobs.map(({ holder, lane }) => ({
        holder,
        tenantId: tenantIdOf(lane),
        madeAt: 0,
      }));
    }
  } finally {
    due.putBack(chosen.filter((_, i) => !reservations[i]));
    weights.forEach((bytes, i) => reservations[i] ?? freeMemory(engine, state, bytes));
  }

  const claims = reservations.flatMap((reservation, i) => {
    if (!reservation) return [];
    const job = chosen[i] as Chosen;
    due.list.hadTurn(job.lane);
    state.startedAt = engine.clock.now();
    return claimJob(
      engine,
      queue,
      state,
      job,
      { reservation, bytes: weights[i] as number },
      leaseEnd,
    );
  });
  const stop = grant && stopOf(grant);
  if (stop?.stoppedBy) return { claims, ...stop };
  return { claims, stoppedBy: state.waitsForMemory ? "memory" : undefined };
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
  const { holder, slotsIn, startAt } = reservation;
  let outcome: Outcome | undefined;
  try {
    outcome = await commit(engine, queue, {
      id: chosen.id,
      known: chosen.known,
      decide: (job, now) =>
        claimApart(engine, queue, job, { holder, leaseEnd, slotsIn }, now) ??
        interrupt(job, queue, now),
    });
  } catch (error) {
    state.due.putBack([{ ...chosen, known: undefined }]);
    throw error;
  } finally {
    if (!isHeldBy(outcome?.current?.job, holder)) {
      engine.interrupted.delete(holder);
      freeMemory(engine, state, bytes);
      if (slotsIn || startAt !== undefined) state.released.push(reservation);
    }
  }
  const claimed = isHeldBy(outcome.current?.job, holder);
  state.due.settle(chosen, claimed, engine.clock.now());
  if (claimed) return { known: outcome.current as Snapshot, reservation, bytes };
  if (outcome.changed) await afterChange(engine, queue, outcome);
  else if (hasLimits(queue)) state.due.dropCopies(chosen.lane);
  return undefined;
}
