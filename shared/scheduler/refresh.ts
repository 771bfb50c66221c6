/** Brings an instance's list of due jobs up to date from storage. */
import { MAX } from "../base/limits.js";
import { all } from "../base/tasks.js";
import { EVERY_RANK } from "../engine/due-jobs.js";
import { stateOf, type Engine } from "../engine/engine.js";
import { isLimited, parksJobs, type Queue } from "../model/queue.js";
import { joinLane } from "../model/transitions.js";
import { tend } from "../outbox/tend.js";
import { commit } from "../records/commit.js";
import { scanShards } from "../records/indexes.js";
import { idOf, indexRange, readJobs, timeOf } from "../records/rows.js";
import { PAGE_JOBS, readDue, type IndexRead } from "./due-index.js";
import { clearBacklog, readParked } from "./limiter.js";

/** An instance that has started a job this recently keeps to its own round of the tenants. */
const OWN_TURNS_MS = 1000;

/** The longest that one refresh spends on delayed jobs that have fallen due. */
const FILING_MS = 1500;

/** Reads the lanes below a rank. Returns when more will fall due with no wake-up to say so. */
export function refreshDue(engine: Engine, queue: Queue, ranks: number): Promise<number> {
  return engine.batches.share(`due ${queue.storageName}`, async () => {
    const { due } = stateOf(engine, queue);
    // No trigger runs for a pull queue, so its consumers take back its expired leases.
    let nextAt = queue.kind === "pull" ? await reclaimExpired(engine, queue) : Infinity;
    due.lacksWakeUps ||= queue.kind === "pull" || parksJobs(queue);
    const hasWakeUps = !due.lacksWakeUps;
    await due.refresh(engine.clock.now(), { ranks, hasWakeUps }, async () => {
      if (ranks === EVERY_RANK && !hasWakeUps) await readLimiters(engine, queue);
      const found = await readLanes(engine, queue, ranks);
      nextAt = Math.min(nextAt, found.nextAt);
      return found;
    });
    return nextAt;
  });
}

async function readLimiters(engine: Engine, queue: Queue): Promise<void> {
  const { due, startedAt } = stateOf(engine, queue);
  // No backlog is marked for a pull queue, so it needs its limiters only for turns and parked tenants.
  const hasTurns = isLimited(queue) && (due.hasLanes || queue.perTenant !== undefined);
  if (queue.kind === "pull" && !hasTurns) return;
  const [turns, parked] = await all([clearBacklog(engine, queue), readParked(engine, queue)]);
  if (turns && engine.clock.now() - startedAt > OWN_TURNS_MS) due.list.turns = [...turns];
  due.parked.replace(parked);
}

/** A delayed job is filed by its time alone. Once due, it is moved to its lane to wait its turn. */
async function readLanes(engine: Engine, queue: Queue, ranks: number): Promise<IndexRead> {
  const until = engine.clock.now() + FILING_MS;
  // One receive may take more than a page of a single lane.
  const pageJobs = queue.kind === "pull" && queue.record.hasLanes ? MAX.receiveJobs : PAGE_JOBS;
  for (;;) {
    const found = await readDue(engine, queue, { ranks, pageJobs });
    const moves = (await readJobs(engine, queue, found.fallenDue)).map((known) =>
      commit(engine, queue, { id: known.job.id, known, decide: joinLane }),
    );
    const moved = (await all(moves)).flatMap((outcome) => outcome.current ?? []);
    if (found.hasMoreFallenDue && moved.length > 0 && engine.clock.now() < until) continue;
    for (const known of moved) {
      const { id, lane, runAt, state } = known.job;
      if (state === "queued" && lane) found.jobs.push({ id, lane, runAt, known });
    }
    stateOf(engine, queue).due.more ||= found.hasMoreFallenDue;
    return found;
  }
}

/** Returns when the next lease ends. */
async function reclaimExpired(engine: Engine, queue: Queue): Promise<number> {
  const rows = (await scanShards(engine, queue, indexRange("running"), PAGE_JOBS)).flat();
  const now = engine.clock.now();
  const expired = rows.filter((row) => timeOf(row) <= now);
  const jobs = await readJobs(engine, queue, expired.map(idOf));
  await all(jobs.map((known) => tend(engine, queue, known)));
  return Math.min(...rows.map(timeOf).filter((end) => end > now));
}
