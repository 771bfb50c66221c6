import { orRefusal, Refusal } from "../base/errors.js";
import type { Engine } from "../engine/engine.js";
import type { Job, Snapshot } from "../model/job.js";
import type { Wait } from "../model/journal.js";
import type { Queue } from "../model/queue.js";
import {
  awaitedWaits,
  changeWait,
  familyNameOf,
  reconsider,
  resume,
  waitForFamily,
} from "../model/waits.js";
import { commit, type Outcome } from "../records/commit.js";
import { cancelIfUnwanted, sendChildren } from "./children.js";

/**
 * What a wake-up or the sweep does for a suspended job whose time is near or has come. It sends the
 * children that found their queue full, and resumes the job if a wait has ended. The caller follows up.
 */
export async function checkWaits(engine: Engine, queue: Queue, known: Snapshot): Promise<Outcome> {
  const { id, incarnation } = known.job;
  const sent = new Map<Wait, Partial<Wait> | Refusal>();
  for (const wait of known.job.movingTo ? [] : awaitedWaits(known.job)) {
    const { unsent, until = 0 } = wait;
    if (unsent && until <= engine.clock.now())
      sent.set(wait, await orRefusal(() => sendChildren(engine, queue, known.job, wait, unsent)));
  }
  const decide = (found: Job | undefined, now: number): Job | undefined => {
    if (found?.incarnation !== incarnation || !found.isSuspended || found.movingTo)
      return undefined;
    let job = found;
    for (const [wait, change] of sent) {
      // The children's queue has gone. The handler may name another, or else fails with the reason.
      if (change instanceof Refusal) return resume(job, now);
      if (waitForFamily(job, familyNameOf(wait))?.unsent) job = changeWait(job, wait, change);
    }
    job = reconsider(job, now);
    return job === found ? undefined : job;
  };
  const outcome = await commit(engine, queue, { id, known, decide });
  if (sent.size > 0 && outcome.current?.job.state === "cancelled")
    await cancelIfUnwanted(engine, queue, id);
  return outcome;
}
