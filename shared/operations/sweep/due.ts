/** The sweep's work on leases and timers whose time has come. Each clears the rows that it handles. */
import { all } from "../../base/tasks.js";
import { changeJob, followUp, reclaimJob, settleDebts } from "../../enqueue/follow-up.js";
import { checkWaits } from "../../execution/resume.js";
import { owesWork, type Snapshot } from "../../model/job.js";
import { expire, freeKey } from "../../model/transitions.js";
import type { Change } from "../../records/commit.js";
import { scanShard } from "../../records/indexes.js";
import { idOf, indexRange, readJobs, timeOf } from "../../records/rows.js";
import { resumeMove } from "../move.js";
import { combine, type Pass, type Progress } from "./pass.js";

const ROWS_PER_SHARD = 100;

/** `handle` says whether it changed the job. */
async function forDueJobs(
  { engine, queue, shardsWith }: Pass,
  index: "running" | "timer",
  handle: (id: string, known: Snapshot) => Promise<boolean>,
): Promise<Progress> {
  const shards = shardsWith(index).map(async (shard): Promise<Progress> => {
    const rows = await scanShard(engine, queue, shard, indexRange(index), ROWS_PER_SHARD);
    const due = rows.filter((row) => timeOf(row) <= engine.clock.now());
    // Reading first lets the changes to one shard share transactions.
    const jobs = await readJobs(engine, queue, due.map(idOf));
    const changes = jobs.map((known) => handle(known.job.id, known));
    const count = (await all(changes)).filter(Boolean).length;
    const more = count > 0 && due.length === ROWS_PER_SHARD;
    return { count, more, nextAt: rows[0] ? timeOf(rows[0]) : Infinity };
  });
  return combine(await all(shards));
}

export function reclaimLeases(pass: Pass): Promise<Progress> {
  return forDueJobs(pass, "running", async (id, known) => {
    return (await reclaimJob(pass.engine, pass.queue, { id, known })).changed;
  });
}

/** Cancels the jobs that have expired, frees order keys, ends waits, and finishes owed work and moves. */
export function fireTimers(pass: Pass): Promise<Progress> {
  const { engine, queue } = pass;
  const decide: Change["decide"] = (job, now) => expire(job, now) ?? freeKey(job, now);
  return forDueJobs(pass, "timer", async (id, known) => {
    if (known.job.movingTo) return resumeMove(engine, queue, known);
    if (owesWork(known.job)) {
      const settled = await settleDebts(engine, queue, known);
      if (settled !== known) return true;
    }
    if (known.job.isSuspended) {
      const outcome = await checkWaits(engine, queue, known);
      if (outcome.changed) await followUp(engine, queue, outcome);
      return outcome.changed;
    }
    return (await changeJob(engine, queue, { id, known, decide })).changed;
  });
}
