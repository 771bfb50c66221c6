/** Removes the done and cancelled jobs whose retention has ended. */
import { all } from "../../base/tasks.js";
import type { Job, Snapshot } from "../../model/job.js";
import { owesWork } from "../../model/outbox.js";
import { removeOriginal } from "../../outbox/move.js";
import { changeJob, tenderOf } from "../../outbox/tend.js";
import { FULL_SWEEP_MS } from "../../records/activity.js";
import { REMOVE } from "../../records/commit.js";
import { removeFamily } from "../../records/family.js";
import { scanShard } from "../../records/indexes.js";
import { removeUnread } from "../../records/removal.js";
import { idOf, rangeUntil, readJobs, timeOf } from "../../records/rows.js";
import { combine, NOTHING, type Pass, type Progress } from "./pass.js";

type Ended = "done" | "cancelled";

const MINUTE_MS = 60_000;

/** The most jobs of a shard that one round reads. */
const READ_JOBS = 100;

export async function removePastRetention(pass: Pass, state: Ended): Promise<Progress> {
  const { engine, queue, isIdle } = pass;
  const retentionMs = queue.retentionSeconds * 1000;
  const cutoff = engine.clock.now() - retentionMs;
  const holding = pass.shardsWith(state);
  // Most idle queues have no job to remove before the next full sweep, which one read of each shard shows.
  const soon = isIdle ? await endedBy(pass, state, holding, cutoff + FULL_SWEEP_MS) : undefined;
  const shards = soon?.shards ?? holding;
  if (shards.length === 0) return NOTHING;
  const progress = combine(
    await all(shards.map((shard) => removeFrom(pass, state, shard, cutoff))),
  );
  if (!soon || progress.more) return progress;
  // Jobs that ended one by one go in rounds, since a sweep for each would cost more than they did.
  if (progress.count > 0) return { ...progress, nextAt: engine.clock.now() + retentionMs };
  return { ...progress, nextAt: (await findOldest(pass, state, soon, cutoff)) + retentionMs };
}

async function removeFrom(
  { engine, queue }: Pass,
  state: Ended,
  shard: string,
  cutoff: number,
): Promise<Progress> {
  const { removed, left, hasMore } = await removeUnread(engine, queue, shard, state, cutoff);
  const decide = (job: Job | undefined): typeof REMOVE | undefined =>
    job?.state === state && (job.finishedAt ?? 0) <= cutoff && !job.leaseEnd && !owesWork(job)
      ? REMOVE
      : undefined;
  const remove = async (known: Snapshot): Promise<boolean> => {
    const { job } = known;
    // This goes first, since nothing would find these rows once the job has gone.
    if (job.hasChildren && decide(job)) await removeFamily(engine, job);
    if (job.movedFrom) await removeOriginal(tenderOf(engine), queue, job);
    return (await changeJob(engine, queue, { id: job.id, known, decide })).changed;
  };
  const jobs = await readJobs(engine, queue, left.slice(0, READ_JOBS).map(idOf));
  const changes = await all(jobs.map(remove));
  const count = removed + changes.filter(Boolean).length;
  return { count, more: count > 0 && (hasMore || left.length > READ_JOBS), nextAt: 0 };
}

/** The shards that have a job that ended by some time, and the end of one such job. */
interface Found {
  shards: string[];
  at: number;
}

async function endedBy(
  { engine, queue }: Pass,
  state: Ended,
  shards: string[],
  time: number,
): Promise<Found> {
  const firsts = await all(
    shards.map((shard) => scanShard(engine, queue, shard, rangeUntil(state, time), 1)),
  );
  return {
    shards: shards.filter((_, i) => firsts[i]?.length),
    at: Math.min(...firsts.flat().map(timeOf)),
  };
}

/**
 * The end of the oldest job, or a time at most a minute before it. The index lies newest first, and
 * Azure cannot read backwards, so this halves the span in which that time must be.
 */
async function findOldest(pass: Pass, state: Ended, found: Found, cutoff: number): Promise<number> {
  let { shards, at: latest } = found;
  let earliest = cutoff;
  while (latest - earliest > MINUTE_MS) {
    const middle = (earliest + latest) / 2;
    const older = await endedBy(pass, state, shards, middle);
    if (older.shards.length === 0) earliest = middle;
    else ({ shards, at: latest } = older);
  }
  return Math.min(earliest, latest);
}
