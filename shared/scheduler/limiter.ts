/** Asks a queue's limiters for reservations, and keeps and returns those that were given. */
import { sleepUntil } from "../base/clock.js";
import { stateOf, type Engine } from "../engine/engine.js";
import type { QueueState } from "../engine/queue-state.js";
import type { Job } from "../model/job.js";
import { PLAIN_LANE, tenantIdOf } from "../model/lanes.js";
import {
  renew,
  reserve,
  reserveAgain,
  parkedTenants,
  type Asker,
  type Grant,
  type LimiterRequest,
} from "../model/limiter-rules.js";
import { type Reservation } from "../model/limiter.js";
import type { Queue } from "../model/queue.js";
import { editLimiters, readQueueLimiter, readTenantLimiters } from "../records/limiters.js";
import { STALL_MS } from "../storage/store.js";

function askerOf(queue: Queue, { id, takesOver, leadMs }: QueueState): Asker {
  return { leadMs, scheduler: queue.kind === "pull" ? undefined : { id, takesOver } };
}

/** Gives back the reservations that have ended on this instance, and asks for new ones. */
export async function askLimiter(
  engine: Engine,
  queue: Queue,
  asked: Pick<LimiterRequest, "jobs" | "more" | "hasTurns" | "withdraws" | "leaseEnd">,
): Promise<Grant> {
  const state = stateOf(engine, queue);
  const released = state.released.splice(0);
  const request = { ...asked, ...askerOf(queue, state), released, held: [...state.heldSlots] };
  if (asked.jobs.length > 0) state.takesOver = false;
  const freed = released.map(({ tenantId }) => tenantId);
  const tenantIds = [...asked.jobs.map(({ lane }) => tenantIdOf(lane)), ...freed];
  const marked = new Set<string>();
  const grant = await editLimiters(engine, queue, tenantIds, (limiters, now) => {
    const tried = reserve(limiters, queue, request, now);
    // A try that seems to fail may yet be stored, and the next would then not report these again.
    for (const name of tried.calls) state.calls.add(name);
    for (const tenantId of tried.marked) marked.add(tenantId);
    return tried;
  }).catch((error: unknown) => {
    // Giving a reservation back twice is safe, and never giving it back blocks a slot for a lease.
    state.released.push(...released);
    throw error;
  });
  state.isAwaited = grant.isAwaited;
  state.due.parked.lift(freed);
  return { ...grant, marked: [...marked] };
}

/** Gives back what has ended on this instance. `more` marks that jobs wait. */
export function releaseReservations(
  engine: Engine,
  queue: Queue,
  { more = false, withdraws = false } = {},
): Promise<Grant> {
  return askLimiter(engine, queue, { jobs: [], more, withdraws, leaseEnd: 0 });
}

/** The slots of a running job that has some. */
export function slotsOf({ holder = "", lane = PLAIN_LANE, slotsIn }: Job): Reservation {
  return { holder, tenantId: tenantIdOf(lane), slotsIn, madeAt: 0 };
}

/** Says whether the job still has its slots. */
export function renewSlots(engine: Engine, queue: Queue, job: Job, end: number): Promise<boolean> {
  const slots = slotsOf(job);
  return editLimiters(engine, queue, [slots.tenantId], (limiters, now) =>
    renew(limiters, queue, slots, end, now),
  );
}

export async function hasBacklog(engine: Engine, queue: Queue): Promise<boolean> {
  return (await readQueueLimiter(engine, queue))?.backlog === true;
}

/**
 * Returns whose turns were last. The caller must then read the index: any job that was left waiting
 * before this is there to see.
 */
export function clearBacklog(engine: Engine, queue: Queue): Promise<string[] | undefined> {
  return editLimiters(engine, queue, [], ({ queue: own }) => {
    delete own.backlog;
    return own.turns;
  });
}

/** The tenants that are at their limits, each with the time to ask again. */
export async function readParked(engine: Engine, queue: Queue): Promise<Map<string, number>> {
  if (!queue.perTenant) return new Map();
  const tenants = await readTenantLimiters(engine, queue);
  return parkedTenants(tenants, queue, askerOf(queue, stateOf(engine, queue)), engine.clock.now());
}

/** Whether jobs with these reservations may start at this very moment. */
export function isOnTime(reservations: Reservation[], now: number): boolean {
  return reservations.every(
    ({ startAt = now, lateMs = 0 }) => startAt <= now && now <= startAt + lateMs,
  );
}

/**
 * Waits until the jobs are on time, and returns their reservations, which are new ones if a time
 * was missed. Returns nothing if they should go back to the queue instead.
 */
export async function waitForStart(
  engine: Engine,
  queue: Queue,
  first: Reservation[],
  signal?: AbortSignal,
): Promise<Reservation[] | undefined> {
  const { clock } = engine;
  let reservations: Reservation[] | undefined = first;
  while (reservations?.[0]?.startAt !== undefined && !signal?.aborted) {
    const tookMs: number = clock.now() - reservations[0].madeAt;
    const state = stateOf(engine, queue);
    state.leadMs = Math.max(tookMs, 0.9 * state.leadMs);
    await sleepUntil(clock, Math.ceil(Math.max(...reservations.map(({ startAt = 0 }) => startAt))));
    if (isOnTime(reservations, clock.now())) break;
    const missed: Reservation[] = reservations;
    const tenantIds = missed.map(({ tenantId }) => tenantId);
    reservations = await editLimiters(engine, queue, tenantIds, (limiters, now) =>
      reserveAgain(limiters, queue, missed, Math.min(tookMs, STALL_MS), now),
    );
  }
  return signal?.aborted ? undefined : reservations;
}
