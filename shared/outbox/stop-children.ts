/** What becomes of the children that their parent no longer waits for. */
import { all, inRounds } from "../base/tasks.js";
import { isComplete, type Report } from "../model/tally.js";
import { hasEnded, type Family, type Job } from "../model/job.js";
import type { Effect } from "../model/outbox.js";
import { cancel } from "../model/transitions.js";
import { childWaits, familyOf, leave } from "../model/waits.js";
import type { Change } from "../records/commit.js";
import { editTally, isChildIn, readReports, readTallies, readTally } from "../records/family.js";
import { findAnyQueue } from "../records/queue-records.js";
import { PARALLEL_CHANGES } from "./reports.js";
import type { Done, Tender } from "./tender.js";

/** The most children of one wait that one call cancels. */
const CANCEL_JOBS = 1000;

export async function cancelChildren(
  tender: Tender,
  parent: Job,
  effect: Effect<"cancel">,
): Promise<Done> {
  const startedAt = tender.engine.clock.now();
  const isOver = await cancelSome(tender, familyOf(parent, effect));
  const { at, repeatAt = 0 } = effect;
  // A new time makes a new look, which goes on from here.
  if (!isOver) return { rest: { ...effect, at: startedAt === at ? at + 1 : startedAt } };
  return repeatAt > startedAt ? { rest: { ...effect, at: repeatAt } } : {};
}

export async function leaveChildren(
  tender: Tender,
  parent: Job,
  effect: Effect<"leave">,
): Promise<Done> {
  const family = familyOf(parent, effect);
  const reports = await readReports(tender.engine, family);
  const holding = reports.filter(({ state, isLone }) => state === "dead" && !isLone);
  await changeChildren(tender, family, holding, leave);
  return {};
}

/** Changes the children that these reports are of, and returns them as they then are. */
async function changeChildren(
  { engine, changeJob }: Tender,
  family: Family,
  reports: Report[],
  change: (child: Job, now: number) => Job | undefined,
): Promise<Job[]> {
  const decide: Change["decide"] = (child, now) =>
    child && isChildIn(child, family) ? change(child, now) : undefined;
  const jobs = await inRounds(reports, PARALLEL_CHANGES, async ({ queue, id = "" }) => {
    const { current } = await changeJob(await findAnyQueue(engine, queue), { id, decide });
    return current && isChildIn(current.job, family) ? [current.job] : [];
  });
  return jobs.flat();
}

/** Cancels the next of a family's unfinished children, and says whether all have been reached. */
async function cancelSome(tender: Tender, family: Family): Promise<boolean> {
  const { engine } = tender;
  const from = (await readTally(engine, family))?.cancelledUpTo ?? 0;
  const open = (await readReports(engine, family))
    .slice(from)
    .filter(({ state }) => state === "unfinished" || state === "dead");
  const stop = (child: Job, now: number): Job | undefined =>
    cancel(child, now) ?? leave(child, now);
  const next = open.slice(0, CANCEL_JOBS);
  // A dead child stays so, but may have left children of its own running.
  for (const child of await changeChildren(tender, family, next, stop)) {
    const below = child.state === "dead" ? childWaits(child) : [];
    const cancels = below.map((wait) => cancelSome(tender, familyOf(child, wait)));
    if ((await all(cancels)).includes(false)) return false;
  }
  const cancelledUpTo = open[CANCEL_JOBS]?.position;
  await editTally(engine, family, (tally) => tally && { ...tally, cancelledUpTo });
  return cancelledUpTo === undefined;
}

/** Cancels all the unfinished children of a wait, for a caller that cannot leave that to the outbox. */
export async function cancelAll(tender: Tender, family: Family): Promise<void> {
  while (!(await cancelSome(tender, family)));
}

/** Cancels all the unfinished children of a job, and says whether they have ended. Some may first be undone. */
export async function endChildren(tender: Tender, parent: Job): Promise<boolean> {
  const { engine } = tender;
  let haveEnded = true;
  for (const tally of await readTallies(engine, parent)) {
    if (isComplete(tally)) continue;
    const family = familyOf(parent, tally);
    const open = (await readReports(engine, family)).filter(({ state }) => state === "unfinished");
    if (!(await changeChildren(tender, family, open, cancel)).every(hasEnded)) haveEnded = false;
  }
  return haveEnded;
}
