/**
 * The host gives a Storage queue 24 invocations at a time, and each lasts until its jobs have ended.
 * So the jobs of all wake-ups start under one invocation, the runner, and the others return. A
 * runner starts jobs for a minute at most. With a backlog it sends for a successor well before
 * then, since a message can take 30 s to find an instance. A successor that arrives on another
 * instance takes over the lead. For the next jobs of order keys, it stands by until this one leaves them.
 *
 * All webhook queues share one Storage queue, so without a runner hanging jobs could use all of its
 * invocations. A runner's time is short because the host never tells a worker that it is draining.
 */
import type { Engine, Invocation } from "../engine/engine.js";
import { spareMs, windowMs } from "../engine/invocation.js";
import type { Queue } from "../model/queue.js";
import { wakeQueueOf } from "../notify/wake.js";

/** A successor is sent for three times in a runner's window. */
export const CALLS_PER_WINDOW = 3;

/** The share of its window after which a runner gives way to a wake-up, and to a successor. */
export const WAKE_UP_SHARE = 5 / 6;
export const SUCCESSOR_SHARE = 0.9 / CALLS_PER_WINDOW;

/** The invocation under which the queue's jobs start now, if any may. */
export function runnerOf(engine: Engine, queue: Queue): Invocation | undefined {
  const runner = engine.runners.get(wakeQueueOf(engine, queue));
  return runner && windowMs(runner, queue) > 0 ? runner : undefined;
}

/** Makes the invocation the runner, unless the present one has used less than `share` of its window. */
export function offerToRun(invocation: Invocation, queue: Queue, share: number): boolean {
  const { engine } = invocation;
  const runner = runnerOf(engine, queue);
  const leftMs = runner ? windowMs(runner, queue) : 0;
  if (leftMs > (1 - share) * spareMs(engine, queue) || windowMs(invocation, queue) <= leftMs)
    return false;
  engine.runners.set(wakeQueueOf(engine, queue), invocation);
  return true;
}
