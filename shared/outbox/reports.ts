/**
 * How a parent learns the states of its children. records/family.ts stores the reports.
 *
 * The reports lie in a partition of their own, which outlasts both the parent's move and a child's
 * removal. Only the report that completes a wait's tally writes to the parent.
 */
import { inRounds } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { isComplete, type Report, type Tally } from "../model/tally.js";
import { hasEnded, type Family, type Job, type ParentLink } from "../model/job.js";
import type { Effect } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import {
  changeWait,
  familyOf,
  leave,
  lookAgain,
  reconsider,
  waitForFamily,
} from "../model/waits.js";
import type { Change } from "../records/commit.js";
import {
  addReports,
  familyKey,
  findParent,
  isChildIn,
  readParent,
  readReports,
} from "../records/family.js";
import { rowStatus } from "../records/job-status.js";
import { addKnownReports } from "../records/known-family.js";
import { findAnyQueue } from "../records/queue-records.js";
import { prepareRedrive } from "../records/redrive.js";
import { readJob } from "../records/rows.js";
import type { Done, Tender } from "./tender.js";

export const PARALLEL_CHANGES = 250;

/** How long a parent that is running here is given to store the end of its wait. */
const STORING_MS = 1000;

/** Where a job is in its parent's list. */
export type ListPlace = Pick<ParentLink, "position" | "also" | "isOnly" | "round">;

function isLone({ orderKey, hasChildren }: Job): boolean {
  return orderKey === undefined && !hasChildren;
}

/** What a parent is told of a job, for each place that the job has in its list. */
export function reportsOf(
  queue: Pick<Queue, "name">,
  job: Job,
  { position, also = [], isOnly, round = 0 }: ListPlace,
): Report[] {
  const report = { ...stateOf(queue, job, isOnly), round, queue: queue.name, id: job.id };
  return [position, ...also].map((position) => ({ ...report, position }));
}

function stateOf(
  queue: Pick<Queue, "name">,
  job: Job,
  isOnly?: boolean,
): Omit<Report, "position" | "round" | "queue"> {
  const { state, result, resultOmitted, reason } = job;
  if (state === "queued" || state === "running") return { state: "unfinished" };
  if (state === "done") return { state, result, resultOmitted };
  const cancelled = reason === "expired" ? "It expired before it started." : "It was cancelled.";
  return {
    state,
    error: state === "dead" ? job.errors.at(-1)?.message : cancelled,
    isLone: (state === "dead" && isLone(job)) || undefined,
    job: isOnly ? { ...rowStatus(queue, job), progress: undefined } : undefined,
  };
}

export async function tellParent(
  tender: Tender,
  queue: Pick<Queue, "name">,
  job: Job,
): Promise<Done> {
  const parent = job.parent as ParentLink;
  await report(tender, parent, reportsOf(queue, job, parent));
  // This is read after the report is stored. A parent that leaves later finds the child by that.
  const mayHoldUp = job.state === "dead" && !isLone(job);
  return mayHoldUp && (await findParent(tender.engine, parent)).hasLeft ? { edit: leave } : {};
}

/** Reports that are made at the same time share their writes. The one that completes the tally resumes the parent. */
export async function report(
  { engine, changeJob }: Tender,
  family: Family,
  reports: Report[],
): Promise<void> {
  const decide: Change["decide"] = (job, now) => {
    const wait = job && waitForFamily(job, family);
    if (!wait || (hasEnded(job) && job.state !== "dead")) return undefined;
    return reconsider(changeWait(job, wait, lookAgain(wait, now)), now);
  };
  const { resuming } = await engine.batches.add<Report[], { resuming?: Promise<unknown> }>(
    `report ${familyKey(family)}`,
    reports,
    async (tickets) => {
      const made = tickets.flatMap(({ item }) => item);
      const tally =
        (await addKnownReports(engine, family, made)) ?? (await addReports(engine, family, made));
      const mustResume = tally && isComplete(tally) && !(await endsWaitHere(engine, family, tally));
      const parent = mustResume ? await readParent(engine, family, tally) : undefined;
      // The batch does not wait for this, since a parent that owes a cancel may have a child report again.
      const resuming =
        parent && changeJob(parent.queue, { id: parent.known.job.id, known: parent.known, decide });
      for (const { resolve } of tickets) resolve({ resuming });
    },
  );
  await resuming;
}

/** Whether a run of the parent here stores the end of its wait. It may have lost its lease, so only that write proves it. */
async function endsWaitHere(engine: Engine, family: Family, tally: Tally): Promise<boolean> {
  if (!engine.families.has(familyKey(family))) return false;
  engine.news.emit(familyKey(family));
  let isStored = false;
  await engine.changes.next(tally.parent.queue, STORING_MS, ({ after }) => {
    return (isStored = after?.incarnation === family.incarnation && !waitForFamily(after, family));
  });
  return isStored;
}

/** Redrives the children that are dead, and brings the tally up to their states. */
export async function redriveChildren(
  tender: Tender,
  parent: Job,
  effect: Effect<"redrive">,
): Promise<Done> {
  const { engine } = tender;
  const family = familyOf(parent, effect);
  const redriveOne = async (last: Report): Promise<void> => {
    const { id = "", position, round } = last;
    const queue = await findAnyQueue(engine, last.queue);
    const found = await readJob(engine, queue, id);
    const place = { position, isOnly: !!last.job };
    let reports: Report[] = [];
    if (found && isChildIn(found.job, family)) {
      const known = (await tender.tend(queue, found)).current;
      const decide = known && (await prepareRedrive(engine, queue, known.job, {}, Infinity));
      const job = decide && (await tender.changeJob(queue, { id, known, decide })).current?.job;
      if (job) reports = reportsOf(queue, job, { ...place, round: job.parent?.round });
    } else if (found?.job.state === "done") {
      // A job that the item only shares is not this parent's to redrive, but may have been mended.
      reports = reportsOf(queue, found.job, { ...place, round: round + 1 });
    }
    if (reports.length > 0) await report(tender, family, reports);
  };
  const dead = (await readReports(engine, family)).filter(({ state }) => state === "dead");
  await inRounds(dead, PARALLEL_CHANGES, redriveOne);
  return {};
}
