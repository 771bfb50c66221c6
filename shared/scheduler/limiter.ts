/** Asks a queue's limiters for reservations, and keeps and returns those that were given. */
import { sleepUntil } from "../base/clock.js";
import { stateOf, tell, type Engine } from "../engine/engine.js";
import type { Job } from "../model/job.js";
import { PLAIN_LANE, tenantIdOf } from "../model/lanes.js";
import { lookAtAfter, type Scheduler } from "../model/lead.js";
import {
  askAt,
  renew,
  reserve,
  reserveAgain,
  type Grant,
  type LimiterRequest,
} from "../model/limiter-rules.js";
import { nextFreeTime, type QueueLimiter, type Reservation } from "../model/limiter.js";
import type { Queue } from "../model/queue.js";
import { sendTake } from "../notify/wake.js";
import { editLimiters, readPacedTenants } from "../records/limiters.js";
import { STALL_MS } from "../storage/store.js";

/** A request that needs more tries than this has met a crowd, which is better off with a leader. */
const UNCONTENDED_TRIES = 2;

/** An instance that has started a job this recently keeps to its own round of the tenants. */
const OWN_TURNS_MS = 1000;

type Asked = Partial<Pick<LimiterRequest, "jobs" | "nextRank" | "hasTurns" | "leaseEnd">> &
  Partial<Pick<Scheduler, "intent" | "isListed" | "lookAt">> & {
    /** The request is not the loop's, so it counts as another instance's, and one that will not lead. */
    isAside?: boolean;
    /** The due jobs wait to fill a call, and so need no turn yet. */
    isFilling?: boolean;
  };

type Answer = Grant & Pick<QueueLimiter, "turns" | "backlog">;

/** Gives back the reservations that have ended on this instance, asks for any new ones, and notes the answer. */
export async function askLimiter(
  engine: Engine,
  queue: Queue,
  { jobs = [], leaseEnd = 0, intent = "starts", isListed, lookAt, ...asked }: Asked = {},
): Promise<Answer> {
  const state = stateOf(engine, queue);
  const { due, id, leadMs } = state;
  const released = state.released.splice(0);
  const { nextRank = asked.isFilling ? undefined : due.nextRank, hasTurns } = asked;
  const request = { jobs, nextRank, hasTurns, leaseEnd, released, leadMs };
  const own: Scheduler = asked.isAside
    ? { id: "", intent: "leaves" }
    : { id, intent, isListed, lookAt, hasJobs: !due.isEmpty };
  if (own.intent === "rests") own.lookAt = Math.min(lookAt ?? Infinity, lookAtAfter(due.read));
  own.takesOver = state.takesOver && own.intent !== "leaves";
  if (!asked.isAside) state.takesOver = false;
  const held = [...state.heldSlots];
  const tenantIds = [
    ...jobs.map(({ lane }) => tenantIdOf(lane)),
    ...released.map(({ tenantId }) => tenantId),
  ];
  // A leader is mostly the only writer. But what it has been told of may have changed any row.
  const usesCopies = state.leads && intent === "starts";
  if (intent === "reads" && queue.perTenant) engine.limiterRows.clear();
  let tries = 0;
  const grant = await editLimiters(
    engine,
    queue,
    tenantIds,
    (limiters, now) => {
      const isContended = ++tries > UNCONTENDED_TRIES;
      const scheduler = queue.kind === "pull" ? undefined : { ...own, isContended };
      const tried = reserve(limiters, queue, { ...request, held, scheduler }, now);
      // A try that seems to fail may yet be stored, and the next would then not report these again.
      for (const name of tried.calls) state.calls.set(name, "call");
      return { ...tried, turns: limiters.queue.turns, backlog: limiters.queue.backlog };
    },
    { usesCopies },
  ).catch((error: unknown) => {
    // Giving a reservation back twice is safe, and never giving it back blocks a slot for a lease.
    state.released.push(...released);
    throw error;
  });

  if (!asked.isAside) noteAnswer(engine, queue, { ...request, scheduler: own }, grant);
  if (grant.lookAt !== undefined) await sendTake(engine, queue, grant.lookAt - engine.clock.now());
  return grant;
}

/** Brings this instance's scheduler up to what the limiters have told it. */
function noteAnswer(
  engine: Engine,
  queue: Queue,
  request: Pick<LimiterRequest, "nextRank" | "released"> & { scheduler: Scheduler },
  grant: Answer,
): void {
  const state = stateOf(engine, queue);
  const { due } = state;
  const { nextRank, released } = request;
  const { intent, isListed } = request.scheduler;
  const now = engine.clock.now();
  const leads = grant.role === "leader";
  // The wake-ups at hand are only a part of a new backlog.
  const isNewBacklog = !state.leads && (grant.stop ?? nextRank) !== undefined;
  if (leads && (grant.backlog || (isNewBacklog && !isListed && intent !== "reads")))
    due.more = true;
  if (grant.mustRead) due.expire();
  if (intent === "reads" && grant.turns && now - state.startedAt > OWN_TURNS_MS)
    due.list.turns = [...grant.turns];
  state.leads = leads;
  state.askedAt = now;
  for (const [tenantId, until] of grant.parked) due.parked.set(tenantId, until);
  const freed = released.map(({ tenantId }) => tenantId);
  due.unpark(freed.filter((tenantId) => !grant.parked.has(tenantId)));
  if (queue.sharedLimit) engine.turns.set(queue.sharedLimit.name, grant.turn?.queue);
  const { queue: first = queue.name, hasRoom } = grant.turn ?? {};
  if (
    first !== queue.name &&
    hasRoom &&
    released.some(({ slotsIn }) => slotsIn) &&
    !state.calls.has(first)
  )
    state.calls.set(first, "nudge");
}

/**
 * Has the slots of a job whose handler has ended go back with the next request. If it had only a shared
 * one, and the queue whose turn it is runs here, that queue's request takes it over, and this says so.
 */
export function endReservation(engine: Engine, queue: Queue, reservation: Reservation): boolean {
  const own = stateOf(engine, queue);
  if (!own.heldSlots.delete(reservation.holder)) return false;
  const { sharedLimit, concurrency, perTenant } = queue;
  const isOnlyShared =
    sharedLimit && !concurrency && !perTenant && reservation.slotsIn?.length === 1;
  const turn = isOnlyShared && engine.turns.get(sharedLimit.name);
  const next = [...engine.queues.values()].find(({ name, leads }) => leads && name === turn) ?? own;
  next.released.push({ ...reservation, startAt: undefined });
  if (next !== own) tell(engine, next);
  return next !== own;
}

/** The reservation of a running job, which names its slots if it has any. */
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

/** Parks the tenants that wait for a slow rate, which saves asking for each of them. */
export async function parkPacedTenants(engine: Engine, queue: Queue): Promise<void> {
  const { due, leadMs } = stateOf(engine, queue);
  for (const [id, limiter] of Object.entries(await readPacedTenants(engine, queue))) {
    const until = askAt(nextFreeTime({ limits: queue.perTenant ?? {}, limiter }), leadMs);
    if (until > engine.clock.now()) due.parked.set(id, until);
  }
}

/** For a queue that has no limits. The caller must then read the index, where any job that was left waiting is. */
export function clearBacklog(engine: Engine, queue: Queue): Promise<boolean> {
  return editLimiters(engine, queue, [], ({ queue: own }) => {
    const { backlog = false } = own;
    own.backlog = own.lead = own.lookAt = undefined;
    return backlog;
  });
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
