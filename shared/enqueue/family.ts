/** What passes between a parent and its children when one of them changes. */
import { all, chunks } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { isComplete, type Report } from "../model/family.js";
import { hasEnded, type Job, type ParentLink } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { cancel } from "../model/transitions.js";
import {
  changeWait,
  childWaits,
  familyNameOf,
  leave,
  lookAgain,
  reconsider,
  waitForFamily,
} from "../model/waits.js";
import { sendSweep } from "../notify/wake.js";
import type { Change, Outcome } from "../records/commit.js";
import {
  addReports,
  editTally,
  familyKey,
  isChildIn,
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
export const PARALLEL_CHANGES = 250;

/** A parent that was cancelled while it sent its children may store some for this long afterwards. */
const SENDING_MS = 120_000;

export function isLone({ orderKey, hasChildren }: Job): boolean {
  return orderKey === undefined && !hasChildren;
}

/** What a parent is told of a job, for each place that the job has in its list. */
export function reportsOf(
  queue: Pick<Queue, "name">,
  job: Job,
  { position, also = [], isOnly }: Pick<ParentLink, "position" | "also" | "isOnly">,
): Report[] {
  const report = reportOf(queue, job, isOnly);
  return [position, ...also].map((position) => ({ ...report, position }));
}

function reportOf(
  queue: Pick<Queue, "name">,
  job: Job,
  isOnly?: boolean,
): Omit<Report, "position"> {
  const { id, state, round = 0, result, resultOmitted, reason } = job;
  const at = { round, queue: queue.name, id };
  if (state === "queued" || state === "running") return { ...at, state: "unfinished" };
  if (state === "done") return { ...at, state, result, resultOmitted };
  const cancelled = reason === "expired" ? "It expired before it started." : "It was cancelled.";
  const error = state === "dead" ? job.errors.at(-1)?.message : cancelled;
  return {
    ...at,
    state,
    error,
    isLone: (state === "dead" && isLone(job)) || undefined,
    job: isOnly ? { ...rowStatus(queue, job), progress: undefined } : undefined,
  };
}

export async function tellParent(
  engine: Engine,
  queue: Pick<Queue, "name">,
  job: Job,
  changeJob: ChangeJob,
): Promise<void> {
  if (job.parent) await report(engine, job.parent, reportsOf(queue, job, job.parent), changeJob);
}

/** Reports that are made at the same time share their writes. The one that completes the tally resumes the parent. */
export function report(
  engine: Engine,
  family: Family,
  reports: Report[],
  changeJob: ChangeJob,
): Promise<void> {
  const key = `report ${familyKey(family)}`;
  return engine.batches.add<Report[], void>(key, reports, async (tickets) => {
    const tally = await addReports(
      engine,
      family,
      tickets.flatMap(({ item }) => item),
    );
    const parent = tally && isComplete(tally) ? await readParent(engine, family, tally) : undefined;
    if (parent) {
      const { queue, known } = parent;
      const decide: Change["decide"] = (job, now) => {
        const wait = job?.incarnation === family.incarnation && waitForFamily(job, family);
        if (!wait || (hasEnded(job) && job.state !== "dead")) return undefined;
        return reconsider(changeWait(job, wait, lookAgain(wait, now)), now);
      };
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
  const quietAt = childWaits(job).some(({ unsent }) => unsent)
    ? (job.finishedAt ?? 0) + SENDING_MS
    : 0;
  const leftMs = isOver ? quietAt - engine.clock.now() : 0;
  if (isOver && leftMs <= 0) return true;
  await sendSweep(engine, queue.name, leftMs);
  return false;
}

async function cancelBelow(engine: Engine, job: Job, changeJob: ChangeJob): Promise<boolean> {
  const { incarnation } = job;
  const families = childWaits(job).map((wait) => ({ incarnation, ...familyNameOf(wait) }));
  const cancels = families.map((family) => cancelSome(engine, family, changeJob));
  return !(await all(cancels)).includes(false);
}

/** Tells the children that the job has gone on without, and says whether all have been reached. */
export async function leaveChildren(
  engine: Engine,
  queue: Pick<Queue, "name">,
  { incarnation, leaving = [] }: Job,
  changeJob: ChangeJob,
): Promise<boolean> {
  for (const { cancels, ...name } of leaving) {
    const family = { incarnation, ...name };
    if (!cancels) {
      const reports = await readReports(engine, family);
      const holding = reports.filter(({ state, isLone }) => state === "dead" && !isLone);
      await changeChildren(engine, family, holding, leave, changeJob);
    } else if (!(await cancelSome(engine, family, changeJob))) {
      await sendSweep(engine, queue.name, 0);
      return false;
    }
  }
  return true;
}

/** Changes the children that these reports are of, and returns them as they then are. */
async function changeChildren(
  engine: Engine,
  family: Family,
  reports: Report[],
  change: (child: Job, now: number) => Job | undefined,
  changeJob: ChangeJob,
): Promise<Job[]> {
  const decide: Change["decide"] = (child, now) =>
    isChildIn(child, family) ? change(child, now) : undefined;
  const changeOne = async ({ queue, id = "" }: Report): Promise<Job | undefined> =>
    (await changeJob(engine, await findAnyQueue(engine, queue), { id, decide })).current?.job;
  const children: Job[] = [];
  for (const round of chunks(reports, PARALLEL_CHANGES))
    children.push(...(await all(round.map(changeOne))).filter((job) => isChildIn(job, family)));
  return children;
}

/** Cancels the next of a family's unfinished children, and says whether all have been reached. */
export async function cancelSome(
  engine: Engine,
  family: Family,
  changeJob: ChangeJob,
): Promise<boolean> {
  const from = (await readTally(engine, family))?.cancelledUpTo ?? 0;
  const open = (await readReports(engine, family))
    .slice(from)
    .filter(({ state }) => state === "unfinished" || state === "dead");
  const stop = (child: Job, now: number): Job | undefined =>
    cancel(child, now) ?? leave(child, now);
  const next = open.slice(0, CANCEL_JOBS);
  // A dead child stays so, but may have left children of its own running.
  for (const child of await changeChildren(engine, family, next, stop, changeJob))
    if (child.state === "dead" && !(await cancelBelow(engine, child, changeJob))) return false;
  const cancelledUpTo = open[CANCEL_JOBS]?.position;
  await editTally(engine, family, (tally) => tally && { ...tally, cancelledUpTo });
  return cancelledUpTo === undefined;
}
