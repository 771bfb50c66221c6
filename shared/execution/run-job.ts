import { sleep } from "../base/clock.js";
import { all, groupBy } from "../base/tasks.js";
import { tell, type Invocation } from "../engine/engine.js";
import { QueueState } from "../engine/queue-state.js";
import { orderOf, type Candidate } from "../model/job.js";
import { callSize, isBatchQueue, type Queue } from "../model/queue.js";
import { canMerge, type AttemptResult } from "../model/transitions.js";
import { wake } from "../notify/wake.js";
import { endReservation } from "../scheduler/limiter.js";
import { freeMemory } from "../scheduler/memory.js";
import type { Claimed } from "../scheduler/take.js";
import { runAttempt } from "./attempt.js";
import { runCall } from "./batch/run-call.js";

/** A wait shorter than this is spent here, since a message's delay is whole seconds. */
export const SHORT_WAIT_MS = 1500;

/** Runs one job, or the call of a batch handler, and then gives back its worker, its memory and its slot. */
export async function runJob(
  invocation: Invocation,
  queue: Queue,
  state: QueueState,
  claim: Promise<Claimed | undefined>,
  wakeScheduler: () => void,
): Promise<void> {
  const { engine } = invocation;
  state.activeJobs++;
  state.busyWorkers++;
  let claimed: Claimed | undefined;
  let hasWorker = true;
  /** A handler that has ended frees its slot before its outcome is stored. One at a wait has not ended until then. */
  const free = (attemptResult?: AttemptResult): void => {
    const wasFull = state.busyWorkers >= queue.workers || state.waitsForMemory;
    if (hasWorker) {
      hasWorker = false;
      state.busyWorkers--;
      if (claimed) state.attempts--;
      if (claimed) state.halves.end(claimed.reservation.holder);
      freeMemory(engine, state, claimed?.bytes ?? 0);
    }
    const ended = attemptResult?.type === "waiting" ? undefined : claimed?.reservation;
    const isHandedOn = ended && endReservation(engine, queue, ended);
    // The slot has gone to another queue, so this one has news only if it lacked a worker or memory.
    if (isHandedOn && !wasFull) return;
    if (state.released.length > 0 || !state.due.isEmpty) wakeScheduler();
  };
  let ordered = 0;
  let next: Candidate[] = [];
  try {
    claimed = await claim;
    engine.news.emit(state.id);
    // The scheduler lets the claims end before it reads on in a lane.
    const readsIndex = queue.record.hasLanes ?? state.due.usesIndex;
    if (readsIndex && !state.due.hasTaken && state.due.upcoming(callSize(queue)).unread)
      tell(engine, state);
    if (!claimed) return;
    state.attempts++;
    state.orderedJobs += ordered = claimed.jobs.filter(({ job }) => orderOf(job)).length;
    if (claimed.reservation.slotsIn) state.heldSlots.add(claimed.reservation.holder);
    if (ordered && !state.loop) wakeScheduler();
    if (isBatchQueue(queue) && !claimed.jobs[0].job.undo)
      next = await runCall(invocation, queue, claimed, free);
    else next = [(await runAttempt(invocation, queue, claimed, free)).next ?? []].flat();
  } finally {
    if (hasWorker || state.heldSlots.has(claimed?.reservation.holder ?? "")) free();
    const now = engine.clock.now();
    for (const [at, jobs] of groupBy(next, ({ known }) => Math.max(known?.job.runAt ?? 0, now)))
      invocation.tasks.add(followOn(invocation, queue, state, jobs, at, wakeScheduler));
    state.activeJobs--;
    state.orderedJobs -= ordered;
    if (ordered || (state.loop && state.activeJobs === 0)) wakeScheduler();
  }
}

/** The next job of an order key, or those of a halved call, join the due list here rather than wait for the host to poll. */
async function followOn(
  { engine }: Invocation,
  queue: Queue,
  state: QueueState,
  jobs: Candidate[],
  dueAt: number,
  wakeScheduler: () => void,
): Promise<void> {
  const waitMs = dueAt - engine.clock.now();
  // Only a wake-up follows a debounced job when a later send puts it off.
  if (waitMs > SHORT_WAIT_MS || jobs.some(({ known }) => canMerge(known?.job)))
    return void (await all(jobs.map((job) => wake(engine, queue, job))));
  if (waitMs > 0) await sleep(engine.clock, waitMs);
  state.due.add(jobs, engine.clock.now());
  wakeScheduler();
}
