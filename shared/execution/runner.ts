/** Runs the jobs of a wake-up on this instance: it adds them to the queue's due list, and wakes its loop. */
import { stateOf, type Invocation } from "../engine/engine.js";
import { spareMs, windowMs } from "../engine/invocation.js";
import type { Candidate } from "../model/job.js";
import { parksJobs, type Queue } from "../model/queue.js";
import { CALLS_PER_WINDOW, offerToRun, SUCCESSOR_SHARE, WAKE_UP_SHARE } from "./choose-runner.js";
import { sendBack, takeOver, wakeScheduler } from "./loop.js";

/** How long a pack waits for slow handlers before the rest of it is offered to other instances. */
const PATIENCE_MS = 1000;

/** The share of a window for which a successor stands by, which is a little past the next call. */
const STANDBY_SHARE = 1.25 / CALLS_PER_WINDOW;

/** Starts the jobs of a wake-up, or leaves them waiting. */
export async function runJobs(
  invocation: Invocation,
  queue: Queue,
  hints: Candidate[],
): Promise<void> {
  const { engine } = invocation;
  const state = stateOf(engine, queue);
  const { due } = state;
  const since = engine.clock.now();
  due.add(hints, since, { wokenAt: since });
  offerToRun(invocation, queue, WAKE_UP_SHARE);
  wakeScheduler(invocation, queue, state);
  // A call may need more wake-ups than the host delivers at once, so the runner keeps the jobs for
  // one call without their messages. If the worker dies, the sweep wakes them again.
  const excess = (): number => (queue.batch && state.loop ? due.size - queue.batch.size : Infinity);
  if (parksJobs(queue) || excess() <= 0) return;

  // The message stays undeleted until its jobs are claimed, or are in other messages.
  const waiting = new Set(hints.map(({ id }) => id));
  try {
    for (const id of waiting) due.awaited.add(id);
    while (engine.queues.get(queue.storageName) === state) {
      await engine.news.next(state.id, PATIENCE_MS / 4);
      const isSlow = state.attempts > queue.workers / 2 || state.waitsForMemory;
      const isLate = engine.clock.now() - since >= PATIENCE_MS;
      for (const id of waiting) {
        if (!due.has(id) && waiting.delete(id)) due.awaited.delete(id);
        // Until it may give up, one job that still waits is all that it needs to know of.
        else if (!isLate) break;
      }
      if (waiting.size === 0 || excess() <= 0) return;
      const givesUp = isSlow && isLate && waiting.size > 1;
      if (givesUp || windowMs(invocation, queue) <= 0) break;
      if (offerToRun(invocation, queue, WAKE_UP_SHARE) || !state.loop)
        wakeScheduler(invocation, queue, state);
    }
  } finally {
    for (const id of waiting) due.awaited.delete(id);
  }
  let most = excess();
  const left = due.remove((id) => waiting.has(id) && most-- > 0);
  // An invocation that has failed throws to the host, which then delivers its message again.
  if (!invocation.tasks.failed) await sendBack(engine, queue, left);
}

/** Looks at a queue. `successorOf` is set by a scheduler that runs jobs of order keys. */
export function runParked(invocation: Invocation, queue: Queue, successorOf?: string): void {
  const { engine } = invocation;
  const state = stateOf(engine, queue);
  if (successorOf !== undefined && successorOf !== state.id)
    state.standbyUntil = engine.clock.now() + STANDBY_SHARE * spareMs(engine, queue);
  if (parksJobs(queue)) return takeOver(invocation, queue, SUCCESSOR_SHARE);
  offerToRun(invocation, queue, SUCCESSOR_SHARE);
  wakeScheduler(invocation, queue, state);
}
