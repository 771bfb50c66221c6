/** The sweep's work on index rows whose time has come. Each clears the rows that it handles. */
import { all } from "../../base/tasks.js";
import type { Engine } from "../../engine/engine.js";
import { changeJob, followUp, reclaimJob, settleDebts } from "../../enqueue/follow-up.js";
import { checkWaits } from "../../execution/resume.js";
import { skipNewer } from "../../model/format.js";
import { owesWork, type Job, type Snapshot } from "../../model/job.js";
import type { Queue } from "../../model/queue.js";
import { expire, freeKey } from "../../model/transitions.js";
import { REMOVE, type Change } from "../../records/commit.js";
import { removeFamily } from "../../records/family.js";
import { scanShards } from "../../records/indexes.js";
import { idOf, rangeUntil, readJobs } from "../../records/rows.js";
import type { KeyRange } from "../../storage/scan.js";
import { removeOriginal } from "../move-steps.js";
import { resumeMove } from "../move.js";

const ROWS_PER_SHARD = 100;

export interface Progress {
  count: number;
  /** Whether another round would find more. */
  more: boolean;
}

/** `handle` says whether it changed the job. */
async function forDueJobs(
  engine: Engine,
  queue: Queue,
  range: KeyRange,
  handle: (id: string, known: Snapshot) => Promise<boolean>,
): Promise<Progress> {
  const shards = await scanShards(engine, queue, range, ROWS_PER_SHARD);
  const counts = shards.map(async (rows) => {
    // Reading first lets the changes to one shard share transactions.
    const jobs = await readJobs(engine, queue, rows.map(idOf));
    const changes = jobs.map((known) => handle(known.job.id, known).catch(skipNewer));
    return (await all(changes)).filter(Boolean).length;
  });
  const count = (await all(counts)).reduce((sum, next) => sum + next);
  return { count, more: count > 0 && shards.some((rows) => rows.length === ROWS_PER_SHARD) };
}

export function reclaimLeases(engine: Engine, queue: Queue): Promise<Progress> {
  return forDueJobs(engine, queue, rangeUntil("running", engine.clock.now()), async (id, known) => {
    return (await reclaimJob(engine, queue, { id, known })).changed;
  });
}

/** Cancels the jobs that have expired, frees order keys, ends waits, and finishes owed work and moves. */
export function fireTimers(engine: Engine, queue: Queue): Promise<Progress> {
  const decide: Change["decide"] = (job, now) => expire(job, now) ?? freeKey(job, now);
  return forDueJobs(engine, queue, rangeUntil("timer", engine.clock.now()), async (id, known) => {
    if (known.job.movingTo) return resumeMove(engine, queue, known);
    if (owesWork(known.job)) {
      const settled = await settleDebts(engine, queue, known);
      if (settled !== known) return true;
    }
    if (known.job.waitingFor) {
      const outcome = await checkWaits(engine, queue, known);
      if (outcome.changed) await followUp(engine, queue, outcome);
      return outcome.changed;
    }
    return (await changeJob(engine, queue, { id, known, decide })).changed;
  });
}

export function removePastRetention(
  engine: Engine,
  queue: Queue,
  state: "done" | "cancelled",
): Promise<Progress> {
  const cutoff = engine.clock.now() - queue.retentionSeconds * 1000;
  const decide = (job: Job | undefined): typeof REMOVE | undefined =>
    job?.state === state && (job.finishedAt ?? 0) <= cutoff && !job.keyBusyUntil && !owesWork(job)
      ? REMOVE
      : undefined;
  return forDueJobs(engine, queue, rangeUntil(state, cutoff), async (id, known) => {
    // This goes first, since nothing would find these rows once the job has gone.
    if (known.job.hasChildren && decide(known.job)) await removeFamily(engine, known.job);
    if (known.job.movedFrom) await removeOriginal(engine, queue, known.job);
    return (await changeJob(engine, queue, { id, known, decide })).changed;
  });
}
