/** What passes between a parent and its children when one of them changes. */
import { all, chunks } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { isComplete, type Report } from "../model/family.js";
import { hasEnded, type Job } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { cancel } from "../model/transitions.js";
import { markEnded, reconsider, waitOf } from "../model/waits.js";
import { sendSweep } from "../notify/wake.js";
import type { Change, Outcome } from "../records/commit.js";
import {
  addReports,
  editTally,
  readParent,
  readReports,
  readTally,
  type Family,
} from "../records/family.js";
import { rowStatus } from "../records/job-status.js";
import { findAnyQueue } from "../records/queue-records.js";

/** `changeJob`. It is passed in, since it calls these functions in turn. */
type ChangeJob = (engine: Engine, queue: Queue, change: Change) => Promise<Outcome>;

/** The most children of one wait that one call cancels. A sweep goes on from there. */
const CANCEL_JOBS = 1000;
const PARALLEL_CANCELS = 250;

/** A parent that was cancelled while it sent its children may store some for this long afterwards. */
const SENDING_MS = 120_000;

export function reportOf(queue: Pick<Queue, "name">, job: Job): Report {
  const { id, state, parent, round = 0, result, resultOmitted, reason } = job;
  const at = { position: parent?.position ?? 0, round, queue: queue.name, id };
  if (state === "queued" || state === "running") return { ...at, state: "unfinished" };
  if (state === "done") return { ...at, state, result, resultOmitted };
  const cancelled = reason === "expired" ? "It expired before it started." : "It was cancelled.";
  const error = state === "dead" ? job.errors.at(-1)?.message : cancelled;
  return {
    ...at,
    state,
    error,
    job: parent?.isOnly ? { ...rowStatus(queue, job), progress: undefined } : undefined,
  };
}

export async function tellParent(
  engine: Engine,
  queue: Pick<Queue, "name">,
  job: Job,
  changeJob: ChangeJob,
): Promise<void> {
  if (job.parent) await report(engine, job.parent, [reportOf(queue, job)], changeJob);
}

/** Reports that are made at the same time share their writes. The one that completes the tally resumes the parent. */
export function report(
  engine: Engine,
  family: Family,
  reports: Report[],
  changeJob: ChangeJob,
): Promise<void> {
  const key = `report ${family.incarnation} ${family.wait}`;
  return engine.batches.add<Report[], void>(key, reports, async (tickets) => {
    const tally = await addReports(
      engine,
      family,
      tickets.flatMap(({ item }) => item),
    );
    const parent = tally && isComplete(tally) ? await readParent(engine, family, tally) : undefined;
    if (parent) {
      const { queue, known } = parent;
      const decide: Change["decide"] = (job, now) =>
        job?.incarnation === family.incarnation &&
        waitOf(job, family.wait) &&
        (!hasEnded(job) || job.state === "dead")
          ? reconsider(markEnded(job, family.wait, now), now)
          : undefined;
      await changeJob(engine, queue, { id: known.job.id, known, decide });
    }
    for (const { resolve } of tickets) resolve();
  });
}

/** Cancels the unfinished children of a cancelled job, and says whether all have been reached. */
export async function cancelChildren(
  engine: Engine,
  queue: Pick<Queue, "name">,
  job: Job,
  changeJob: ChangeJob,
): Promise<boolean> {
  if (job.state !== "cancelled") return true;
  const isOver = await cancelBelow(engine, job, changeJob);
  const quietAt = job.waits?.some(({ unsent }) => unsent) ? (job.finishedAt ?? 0) + SENDING_MS : 0;
  const leftMs = isOver ? quietAt - engine.clock.now() : 0;
  if (isOver && leftMs <= 0) return true;
  await sendSweep(engine, queue.name, leftMs);
  return false;
}

async function cancelBelow(
  engine: Engine,
  { incarnation, waits = [] }: Job,
  changeJob: ChangeJob,
): Promise<boolean> {
  const families = waits.flatMap(({ name, type }) =>
    type === "jobs" ? { incarnation, wait: name } : [],
  );
  return !(await all(families.map((family) => cancelSome(engine, family, changeJob)))).includes(
    false,
  );
}

async function cancelSome(engine: Engine, family: Family, changeJob: ChangeJob): Promise<boolean> {
  const from = (await readTally(engine, family))?.cancelledUpTo ?? 0;
  const open = (await readReports(engine, family))
    .slice(from)
    .filter(({ state }) => state === "unfinished" || state === "dead");
  const decide: Change["decide"] = (child, now) =>
    child?.parent?.incarnation === family.incarnation ? cancel(child, now) : undefined;
  const cancelOne = async ({ queue: name, id = "" }: Report): Promise<boolean> => {
    const child = (await changeJob(engine, await findAnyQueue(engine, name), { id, decide }))
      .current?.job;
    // A dead child stays as it is, but may have left children of its own running.
    const isDead = child?.state === "dead" && child.parent?.incarnation === family.incarnation;
    return !isDead || cancelBelow(engine, child, changeJob);
  };
  for (const round of chunks(open.slice(0, CANCEL_JOBS), PARALLEL_CANCELS)) {
    if ((await all(round.map(cancelOne))).includes(false)) return false;
  }
  const cancelledUpTo = open[CANCEL_JOBS]?.position;
  await editTally(engine, family, (tally) => tally && { ...tally, cancelledUpTo });
  return cancelledUpTo === undefined;
}
