/**
 * Decides which jobs start, for triggers, pull consumers and the memory queue alike:
 *
 * 1. Read the index, if the list of due jobs calls for that.
 * 2. Choose due jobs that fit in memory: by priority, then tenants in turn, then oldest first.
 * 3. Ask the limiters for those jobs, if the queue has limits.
 * 4. Claim them, and give back what could not be claimed.
 *
 * Under a batch handler, the jobs of one call are chosen together, and share a reservation and a holder.
 * A queue without limits whose wake-ups carry their rows gets to the claim with no request at all.
 */
import { MAX } from "../base/limits.js";
import { all } from "../base/tasks.js";
import { stateOf, token, type Engine } from "../engine/engine.js";
import { isDue, type ChosenJob, type DueJob } from "../engine/lane-list.js";
import { companyOf } from "../model/halving.js";
import { payloadSize, type Job, type Snapshot } from "../model/job.js";
import { PLAIN_LANE, rankOf, tenantIdOf } from "../model/lanes.js";
import type { Grant } from "../model/limiter-rules.js";
import type { Reservation } from "../model/limiter.js";
import { hasLimits, isBatchQueue, type BatchQueue, type Queue } from "../model/queue.js";
import { interrupt, isHeldBy, type Claim } from "../model/transitions.js";
import { afterChange, tend } from "../outbox/tend.js";
import { commit, type Outcome } from "../records/commit.js";
import { findQueue } from "../records/queue-records.js";
import { readJob } from "../records/rows.js";
import { askLimiter } from "./limiter.js";
import { freeMemory, reserveMemory, weightOf } from "./memory.js";
import { lackingRows, nextCall } from "./next-call.js";
import { arrivalsAt, INDEX_RETRY_MS, readFirstLane, readIfDue } from "./refresh.js";
import { stopOf, type Stop } from "./stop.js";
import { claimApart } from "./suspects.js";

/** The jobs of one call, which this instance holds. The caller frees their `bytes` and releases their reservation. */
export interface Claimed {
  /** Only a batch handler's call has several. */
  jobs: [Snapshot, ...Snapshot[]];
  reservation: Reservation;
  bytes: number;
}

export interface Taken extends Stop {
  /** One for each call. It gives nothing if another instance was first. */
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

interface Call {
  jobs: ChosenJob[];
  isMerged?: boolean;
}

export async function take(engine: Engine, opened: Queue, options: TakeOptions): Promise<Taken> {
  const { clock } = engine;
  const state = stateOf(engine, opened);
  const { due } = state;
  if (opened.paused) return { claims: [], stoppedBy: "pause" };
  const isPull = opened.kind === "pull";
  due.unparkDue(clock.now());
  const { nextAt, ...stop } = options.only ? {} : await readIfDue(engine, opened, options.max);
  if (stop.stoppedBy) return { claims: [], ...stop };
  // A read of many lanes lends a few jobs of each, and a call needs more of the first.
  if (opened.batch && !due.usesIndex) await readFirstLane(engine, opened);
  due.unpark(state.released.map(({ tenantId }) => tenantId));
  const ask =
    !isPull && hasLimits(opened) ? Math.max(state.nextAsk, state.released.length + 1) : Infinity;
  const listed = due.take(
    isBatchQueue(opened)
      ? lackingRows(engine, opened)
      : due.upcoming(Math.min(options.max, ask), mostOfOneTenant(opened)).jobs,
  );
  if (options.only && listed[0]?.id !== options.only) return (due.putBack(listed), { claims: [] });
  let chosen: ChosenJob[];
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
  if (isBatchQueue(queue)) {
    due.putBack(chosen);
    const taken = await takeCall(engine, queue, options);
    if (taken) return taken;
  } else if (chosen.length > 0) {
    const calls = chosen.map((job) => ({ jobs: [job] }));
    return claimCalls(engine, queue, calls, options);
  }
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

/** Claims a batch handler's next call, or says when that will be ready. Gives nothing if no job's row is at hand. */
async function takeCall(
  engine: Engine,
  queue: BatchQueue,
  options: TakeOptions,
): Promise<Taken | undefined> {
  const { due } = stateOf(engine, queue);
  const call = nextCall(engine, queue);
  if (!call) return undefined;
  if (call.readyAt <= engine.clock.now())
    return claimCalls(engine, queue, [{ ...call, jobs: due.take(call.jobs) }], options);
  if (lackingRows(engine, queue).length > 0) return { claims: [] };
  const readAt = due.more && due.usesIndex ? arrivalsAt(due) : Infinity;
  return { claims: [], stoppedBy: "call", retryAt: Math.min(call.readyAt, readAt) };
}

/** One more than a tenant's limits can grant at once, so that a tenant with more is seen to be parked. */
function mostOfOneTenant({ perTenant: { concurrency = Infinity, rate } = {} }: Queue): number {
  return 1 + Math.min(concurrency, rate ? Math.ceil(rate.limit / rate.perSeconds) : Infinity);
}

/** Those of the jobs that can be claimed, each with its row. */
async function readRows(engine: Engine, queue: Queue, jobs: DueJob[]): Promise<ChosenJob[]> {
  const { due, leads } = stateOf(engine, queue);
  const unread = jobs.filter((job) => !isDue(job, engine.clock.now()));
  const ahead = leads && unread.length > 0 ? due.upcoming(READ_AHEAD).jobs : [];
  const reads = [...unread, ...ahead.filter(({ known }) => !known)].map(async (job) => {
    job.known = await readJob(engine, queue, job.id);
    if (job.known?.job.state === "running") await tend(engine, queue, job.known);
  });
  await all(reads);
  const chosen = jobs.filter((job) => isDue(job, engine.clock.now()));
  // A hint may not have named its lane, and a job must count against its own tenant.
  for (const job of chosen) job.lane = job.known.job.lane ?? PLAIN_LANE;
  return chosen;
}

/** Reserves memory for as many of the first calls as fit, and returns how much for each. */
function reserveMemoryFor(
  engine: Engine,
  queue: Queue,
  calls: Call[],
  maxBytes = Infinity,
): number[] {
  const state = stateOf(engine, queue);
  const weights: number[] = [];
  let total = 0;
  for (const { jobs } of calls) {
    let weight = 0;
    for (const { known } of jobs) {
      weight += weightOf(queue, known.job);
      total += payloadSize(known.job);
    }
    if (weights.length > 0 && total > maxBytes) break;
    state.waitsForMemory = !reserveMemory(engine, state, weight);
    if (state.waitsForMemory) break;
    weights.push(weight);
  }
  return weights;
}

async function claimCalls(
  engine: Engine,
  queue: Queue,
  calls: Call[],
  { maxBytes, only, leaseSeconds = queue.leaseSeconds }: TakeOptions,
): Promise<Taken> {
  const state = stateOf(engine, queue);
  const { due } = state;
  const weights = reserveMemoryFor(engine, queue, calls, maxBytes);
  // To the limiters, a call is its first job.
  const chosen = calls.map(({ jobs }) => jobs[0] as ChosenJob);
  const jobs = chosen.slice(0, weights.length).map(({ lane }) => ({ holder: token(engine), lane }));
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
    due.putBack(calls.flatMap(({ jobs }, i) => (reservations[i] ? [] : jobs)));
    weights.forEach((bytes, i) => reservations[i] ?? freeMemory(engine, state, bytes));
  }

  const claims = reservations.flatMap((reservation, i) => {
    if (!reservation) return [];
    const call = calls[i] as Call;
    for (const { lane } of call.jobs) due.list.hadTurn(lane);
    state.startedAt = engine.clock.now();
    return claimCall(engine, queue, call, { reservation, bytes: weights[i] as number }, leaseEnd);
  });
  const stop = grant && stopOf(grant);
  if (stop?.stoppedBy) return { claims, ...stop };
  return { claims, stoppedBy: state.waitsForMemory ? "memory" : undefined };
}

/** A call goes ahead with those of its jobs that could be claimed. */
async function claimCall(
  engine: Engine,
  queue: Queue,
  { jobs, isMerged }: Call,
  { reservation, bytes }: Omit<Claimed, "jobs">,
  leaseEnd: number,
): Promise<Claimed | undefined> {
  const state = stateOf(engine, queue);
  const { holder, slotsIn, startAt } = reservation;
  const call = queue.batch && { size: jobs.length, isMerged: isMerged || undefined };
  const { failedCall } = (jobs[0] as ChosenJob).known.job;
  if (call && failedCall?.isLost) state.halves.running.set(failedCall.holder, holder);
  const lease = { holder, leaseEnd, slotsIn, call };
  const claims = await Promise.allSettled(jobs.map((job) => claimJob(engine, queue, job, lease)));
  const [first, ...others] = claims.flatMap((claim) =>
    claim.status === "fulfilled" ? (claim.value ?? []) : [],
  );
  if (first) return { jobs: [first, ...others], reservation, bytes };
  engine.interrupted.delete(holder);
  state.halves.end(holder);
  freeMemory(engine, state, bytes);
  if (slotsIn || startAt !== undefined) state.released.push(reservation);
  for (const claim of claims) if (claim.status === "rejected") throw claim.reason;
  return undefined;
}

/** A job that turns out to have expired, or to have outlived its lease, is dealt with on the way. */
async function claimJob(
  engine: Engine,
  queue: Queue,
  chosen: ChosenJob,
  lease: Claim,
): Promise<Snapshot | undefined> {
  const { due } = stateOf(engine, queue);
  // It may have been in a failed call since the copy by which it was chosen for this one.
  const isMisplaced = (job: Job | undefined): boolean =>
    !!lease.call && !!job && companyOf(job).name !== companyOf(chosen.known.job).name;
  let outcome: Outcome;
  try {
    outcome = await commit(engine, queue, {
      id: chosen.id,
      known: chosen.known,
      decide: (job, now) =>
        (isMisplaced(job) ? undefined : claimApart(engine, queue, job, lease, now)) ??
        interrupt(job, queue, now),
    });
  } catch (error) {
    due.putBack([{ ...chosen, known: undefined }]);
    throw error;
  }
  const { changed, current } = outcome;
  const now = engine.clock.now();
  const found = { ...chosen, known: current };
  if (!changed && isMisplaced(current?.job) && isDue(found, now)) return void due.putBack([found]);
  const claimed = isHeldBy(current?.job, lease.holder);
  due.settle(chosen, claimed, now);
  if (claimed) return current;
  if (changed) await afterChange(engine, queue, outcome);
  else if (hasLimits(queue)) due.dropCopies(chosen.lane);
  return undefined;
}
