import type { Engine } from "../engine/engine.js";
import { followUp } from "../enqueue/follow-up.js";
import type { Candidate, Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { claim, interrupt, isHeldBy, type Claim } from "../model/transitions.js";
import { commit } from "../records/commit.js";

/**
 * Takes the job if it is due, and otherwise returns nothing. A job found to have expired, or to
 * have outlived its lease, is dealt with on the way.
 */
export async function claimJob(
  engine: Engine,
  queue: Queue,
  { id, known }: Candidate,
  lease: Claim,
): Promise<Snapshot | undefined> {
  const outcome = await commit(engine, queue, {
    id,
    known,
    decide: (job, now) => claim(job, lease, now) ?? interrupt(job, queue, now),
  });
  if (isHeldBy(outcome.current?.job, lease.holder)) return outcome.current;
  if (outcome.changed) await followUp(engine, queue, outcome);
  return undefined;
}
