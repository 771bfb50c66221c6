/**
 * Deletes all that is stored of a job that has an `erase` in its outbox. The job's own row goes last,
 * since only that leads to the rest. So after a crash, the sweep or a repeat of the request goes on.
 */
import type { Job } from "../model/job.js";
import { effectOf, type Effect } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { REMOVE } from "../records/commit.js";
import { eraseReports } from "../records/erase-reports.js";
import { markRemoval, removeFamily } from "../records/family.js";
import { emptyFolder } from "../records/job-blobs.js";
import { anyQueue } from "../records/queue-records.js";
import { removeOriginal } from "./move.js";
import type { Done, Tender } from "./tender.js";

export async function finishErase(
  tender: Tender,
  queue: Queue,
  job: Job,
  effect: Effect<"erase">,
): Promise<Done> {
  const { engine } = tender;
  const { id, incarnation, parent, movedFrom } = job;
  if (parent) await eraseReports(engine, parent);
  if (job.hasChildren) {
    await markRemoval(engine, job);
    await removeFamily(engine, job);
  }
  if (movedFrom) {
    await removeOriginal(tender, queue, job);
    await emptyFolder(engine, await anyQueue(engine, movedFrom.queue), movedFrom.id, job);
  }
  await emptyFolder(engine, queue, id, job);
  await tender.changeJob(queue, {
    id,
    decide: (found) =>
      found?.incarnation === incarnation && effectOf(found, "erase") ? REMOVE : undefined,
  });
  // The effect has gone with the row, so nothing is left to store.
  return { rest: effect };
}
