/**
 * A backlog is taken oldest first from the `queued` index, whose keys in the plain lane hold only a
 * job's `runAt`. So that a batch keeps its order there, at most one pack of new jobs gets the same millisecond.
 */
import { PACK_JOBS } from "../base/limits.js";
import { stateOf, type Engine } from "../engine/engine.js";
import { isLimited, type Queue } from "../model/queue.js";

/** A last `runAt` that is further ahead than this means that the clock was set back. */
const MOST_AHEAD_MS = 10_000;

/**
 * A `runAt` for each of `count` jobs that are due now, in order. The times start far enough in the
 * past that these jobs, and the `following` ones of their batch, are all due at once. Other queues
 * get none: they build no backlog, and their jobs share index rows by having the same time.
 */
export function runTimes(engine: Engine, queue: Queue, count: number, following: number): number[] {
  if (count === 0 || (queue.kind !== "pull" && !isLimited(queue))) return [];
  const last = stateOf(engine, queue).lastRunAt;
  const now = engine.clock.now();
  const start = now - Math.floor((count + following - 1) / PACK_JOBS);
  if (start > last.at || last.at > now + MOST_AHEAD_MS) Object.assign(last, { at: start, jobs: 0 });
  return Array.from({ length: count }, () => {
    if (last.jobs === PACK_JOBS) Object.assign(last, { at: last.at + 1, jobs: 0 });
    last.jobs++;
    return last.at;
  });
}

/** The keys of the other lanes have four more digits, which keep the jobs of one millisecond in order. */
export function placeIn(engine: Engine, queue: Queue, now: number): number {
  const last = stateOf(engine, queue).lastPlace;
  Object.assign(last, { at: now, place: last.at === now ? Math.min(last.place + 1, 9999) : 0 });
  return last.place;
}
