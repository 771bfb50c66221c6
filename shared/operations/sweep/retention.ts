/**
 * Removes the done and cancelled jobs whose retention has ended.
 *
 * Most are removed unread, since a job's index row says what else it has.
 */
import { all } from "../../base/tasks.js";
import type { Job, Snapshot } from "../../model/job.js";
import { moveOf, owesWork } from "../../model/outbox.js";
import { removeOriginal } from "../../outbox/move.js";
import { changeJob, tenderOf } from "../../outbox/tend.js";
import { REMOVE } from "../../records/commit.js";
import { markRemoval, removeFamily } from "../../records/family.js";
import { removeUnread } from "../../records/removal.js";
import { idOf, readJobs } from "../../records/rows.js";
import { combine, type Pass, type Progress } from "./pass.js";

const ENDED = ["done", "cancelled"] as const;

/** The most jobs of a shard that one round reads. */
const READ_JOBS = 100;

/** How long after a parent has ended a write to its family may still land. */
const LATE_WRITE_MS = 120_000;

export async function removePastRetention(pass: Pass): Promise<Progress> {
  const shards = ENDED.flatMap((state) =>
    pass.shardsWith(state).map((shard) => removeFrom(pass, state, shard)),
  );
  return combine(await all(shards));
}

async function removeFrom(
  { engine, queue }: Pass,
  state: (typeof ENDED)[number],
  shard: string,
): Promise<Progress> {
  const now = engine.clock.now();
  const retentionMs = queue.retentionSeconds * 1000;
  const cutoff = now - retentionMs;
  const { removed, left, hasMore } = await removeUnread(engine, queue, shard, state, cutoff);
  const decide = (job: Job | undefined): typeof REMOVE | undefined =>
    job?.state === state &&
    (job.finishedAt ?? 0) <= cutoff &&
    !job.leaseEnd &&
    !owesWork(job) &&
    !moveOf(job)
      ? REMOVE
      : undefined;
  const remove = async (known: Snapshot): Promise<boolean> => {
    const { job } = known;
    // This goes first, since nothing would find these rows once the job has gone.
    if (job.hasChildren && decide(job)) {
      if (engine.clock.now() < (job.finishedAt ?? 0) + LATE_WRITE_MS)
        await markRemoval(engine, job);
      await removeFamily(engine, job);
    }
    if (job.movedFrom) await removeOriginal(tenderOf(engine), queue, job);
    return (await changeJob(engine, queue, { id: job.id, known, decide })).changed;
  };
  const jobs = await readJobs(engine, queue, left.slice(0, READ_JOBS).map(idOf));
  const changes = await all(jobs.map(remove));
  const count = removed + changes.filter(Boolean).length;
  const more = count > 0 && (hasMore || left.length > READ_JOBS);
  // By then all that stay can go in one round. A sweep for each would cost more than the job did.
  return { count, more, nextAt: now + retentionMs };
}
