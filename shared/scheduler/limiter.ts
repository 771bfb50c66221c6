/** A queue's limiter in storage: one row, changed under its ETag. */
import { sleepUntil } from "../base/clock.js";
import { stateOf, type Engine } from "../engine/engine.js";
import { controlPartition } from "../model/ids.js";
import {
  pacing,
  reserve,
  reserveAgain,
  type Grant,
  type Limiter,
  type LimiterRequest,
  type Reservation,
} from "../model/limiter-rules.js";
import type { Queue } from "../model/queue.js";
import { editDocument, readDocument, type Address, type Edit } from "../records/documents.js";
import { STALL_MS } from "../storage/store.js";

function addressOf(queue: Queue): Address {
  return { partition: controlPartition(queue), key: "gate" };
}

function editLimiter<Result>(
  engine: Engine,
  queue: Queue,
  edit: (limiter: Limiter, now: number) => ReturnType<Edit<Limiter, Result>>,
): Promise<Result> {
  return editDocument<Limiter, Result>(engine, addressOf(queue), (limiter = { slots: {} }) =>
    edit(limiter, engine.clock.now()),
  );
}

/** Gives back the reservations that have ended on this instance, and asks for new ones. */
export async function askLimiter(
  engine: Engine,
  queue: Queue,
  asked: Pick<LimiterRequest, "holders" | "more" | "leaseEnd">,
): Promise<Grant> {
  const state = stateOf(engine, queue);
  const { id, takesOver, leadMs } = state;
  const scheduler = queue.kind === "pull" ? undefined : { id, takesOver };
  const request = {
    ...asked,
    released: state.released.splice(0),
    held: [...state.heldSlots],
    leadMs,
    scheduler,
  };
  if (asked.holders.length > 0) state.takesOver = false;
  return editLimiter(engine, queue, (before, now) => {
    const { limiter, grant } = reserve(before, queue, request, now);
    state.waitsForRate = limiter.waiter?.by === id;
    return { value: limiter, result: grant };
  }).catch((error: unknown) => {
    // Giving a reservation back twice is safe, and never giving it back blocks a slot for a lease.
    state.released.push(...request.released);
    throw error;
  });
}

/** Gives back what has ended on this instance, and says whether jobs wait. `more` marks that they do. */
export async function releaseReservations(
  engine: Engine,
  queue: Queue,
  more = false,
): Promise<boolean> {
  return (await askLimiter(engine, queue, { holders: [], more, leaseEnd: 0 })).backlog;
}

/** Says whether the holder still has a slot. One that has expired is taken again if it is free. */
export function renewSlot(
  engine: Engine,
  queue: Queue,
  holder: string,
  end: number,
): Promise<boolean> {
  return editLimiter(engine, queue, (limiter, now) => {
    const inUse = Object.values(limiter.slots).filter((other) => other > now).length;
    if (!(holder in limiter.slots) && inUse >= (queue.concurrency ?? Infinity))
      return { result: false };
    return { value: { ...limiter, slots: { ...limiter.slots, [holder]: end } }, result: true };
  });
}

export async function hasBacklog(engine: Engine, queue: Queue): Promise<boolean> {
  return (await readDocument<Limiter>(engine, addressOf(queue)))?.backlog === true;
}

/** The caller must then read the index: any job that was left waiting before this is there to see. */
export function clearBacklog(engine: Engine, queue: Queue): Promise<void> {
  return editLimiter(engine, queue, (limiter) => ({
    value: limiter.backlog ? { ...limiter, backlog: undefined } : undefined,
    result: undefined,
  }));
}

/** Whether jobs with these reservations may start at this very moment. */
export function isOnTime({ rate }: Queue, reservations: Reservation[], now: number): boolean {
  const lateMs = rate ? pacing(rate).lateMs : Infinity;
  return reservations.every(({ startAt = now }) => startAt <= now && now <= startAt + lateMs);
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
  const { rate } = queue;
  let reservations: Reservation[] | undefined = first;
  while (rate && reservations && !signal?.aborted) {
    const tookMs = clock.now() - (reservations[0]?.madeAt ?? 0);
    const state = stateOf(engine, queue);
    state.leadMs = Math.max(tookMs, 0.9 * state.leadMs);
    await sleepUntil(clock, Math.ceil(reservations.at(-1)?.startAt ?? 0));
    if (isOnTime(queue, reservations, clock.now())) break;
    const missed: Reservation[] = reservations;
    reservations = await editLimiter(engine, queue, (before, now) => {
      const again = reserveAgain(before, rate, missed, Math.min(tookMs, STALL_MS), now);
      return { value: again.limiter, result: again.reservations };
    });
  }
  return signal?.aborted ? undefined : reservations;
}
