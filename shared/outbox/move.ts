/**
 * How jobs get from one queue to another. No transaction spans two queues, so it takes three writes:
 *
 * 1. Mark the job, with a `move` in its outbox. From then on nothing claims, cancels or redrives it.
 * 2. Insert its copy. The copy has the job's `incarnation`, by which a repeat knows it.
 * 3. Remove the job, or its mark if another job has the copy's key.
 *
 * After a crash, the sweep or a repeat of the request goes on from the mark.
 */
import { PACK_JOBS } from "../base/limits.js";
import { all, groupBy } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { withNote } from "../model/history.js";
import { keyedId } from "../model/ids.js";
import type { Job, Snapshot } from "../model/job.js";
import { isForChildren } from "../model/journal.js";
import { moveOf, owesWork, withEffects, withoutEffects, type Effect } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { changeWaits, lookAgain, reconsider, withReport } from "../model/waits.js";
import { commit, REMOVE } from "../records/commit.js";
import { moveFamily } from "../records/family.js";
import { scanShard } from "../records/indexes.js";
import { withCopiedBlobs } from "../records/job-blobs.js";
import { isHead, isInOrder, readHead } from "../records/order-keys.js";
import { anyQueue, noteLabels } from "../records/queue-records.js";
import { blockedRange, idOf, readJob, readJobs } from "../records/rows.js";
import { StorageError } from "../storage/store.js";
import type { Done, Tender } from "./tender.js";

/** How long a mover has before the sweep takes over. */
const MOVE_MS = 60_000;

function isMovable(job: Job): boolean {
  // A cancelled job has a lease until its handler has stopped.
  const isHeld = job.state === "running" || (job.state === "cancelled" && !!job.leaseEnd);
  return !isHeld && !owesWork(job);
}

function unmarked(job: Job): Job {
  return withoutEffects(job, ({ type }) => type === "move");
}

/** Whether the job may yet run: it is unfinished or dead. The others are moved for their keys and results. */
export function mayRun({ state }: Job): boolean {
  return state !== "done" && state !== "cancelled";
}

/** A key gives a job another id in each queue. A job without one keeps its id. */
function idIn(target: Queue, source: Queue, job: Job): string {
  const { id, key } = job;
  if (key === undefined) return id;
  const own = id !== keyedId(source.record.storage ?? source.name, key, job);
  return keyedId(target.name, key, job, { own });
}

/** Whether the job can go: it is not running, the target can run its undos, and no other job has its key there. */
export async function canMove(
  tender: Tender,
  source: Queue,
  target: Queue,
  job: Job,
): Promise<boolean> {
  if (moveOf(job)) return true;
  const runsSteps = target.kind === "code" && !target.batch;
  if (!isMovable(job) || (mayRun(job) && job.journal?.hasUndos && !runsSteps)) return false;
  await removeOriginal(tender, source, job);
  return !(await readJob(tender.engine, target, idIn(target, source, job)));
}

/** Returns those of the jobs that now have a mark, in their order. */
export async function markJobs(
  engine: Engine,
  source: Queue,
  target: Queue,
  jobs: Snapshot[],
): Promise<Snapshot[]> {
  const { name: queue, storageName } = target;
  const marks = jobs.map((known) =>
    commit(engine, source, {
      id: known.job.id,
      known,
      decide: (job, now) =>
        job?.incarnation === known.job.incarnation && isMovable(job) && !moveOf(job)
          ? withEffects(job, [{ type: "move", at: now + MOVE_MS, queue, storageName }])
          : undefined,
    }),
  );
  return (await all(marks)).flatMap(({ current }) =>
    current && moveOf(current.job) ? current : [],
  );
}

/** The queue that a mark names, or none if it has been deleted. */
async function targetOf(
  engine: Engine,
  { queue: name, storageName }: Effect<"move">,
): Promise<Queue | undefined> {
  const target = await anyQueue(engine, name);
  if (target.storageName !== storageName) return undefined;
  if (target.record.closing) throw new StorageError(`The queue "${name}" is being deleted.`);
  return target;
}

/** Moves marked jobs, in their order, and returns how many went. */
export async function finishMoves(
  tender: Tender,
  source: Queue,
  marked: Snapshot[],
): Promise<number> {
  const { engine } = tender;
  let count = 0;
  for (const jobs of groupBy(marked, ({ job }) => moveOf(job)?.storageName).values()) {
    const destination = moveOf((jobs[0] as Snapshot).job) as Effect<"move">;
    const target = await targetOf(engine, destination);
    const arrived = target ? await insertCopies(tender, source, target, jobs) : [];
    // A delete waits for cached settings to expire. If the target is open now, it will see the copies.
    const isOpen = target && (await targetOf(engine, destination));
    const leaves = jobs.map((known, i) => ({ known, gone: isOpen && arrived[i] }));
    // The head of an order key goes last, so that no marked job is promoted on the way.
    const changes = leaves.reverse().map(({ known, gone }) =>
      tender.changeJob(source, {
        id: known.job.id,
        known,
        decide(job) {
          const isOurs =
            job?.incarnation === known.job.incarnation && moveOf(job)?.at === moveOf(known.job)?.at;
          if (!isOurs) return undefined;
          return gone ? REMOVE : reconsider(unmarked(job), engine.clock.now());
        },
      }),
    );
    await all(changes);
    count += leaves.filter(({ gone }) => gone).length;
  }
  return count;
}

/** Says of each job whether its copy is in the target. */
async function insertCopies(
  { engine, afterChange }: Tender,
  source: Queue,
  target: Queue,
  jobs: Snapshot[],
): Promise<boolean[]> {
  const copies: Job[] = [];
  // One at a time, since each blob may have 32 MiB.
  for (const { job } of jobs) {
    const now = engine.clock.now();
    // Children may end during the move, so a parent looks at them again. A child tells its parent where it is.
    const looking = changeWaits(
      unmarked(job),
      (wait) => isForChildren(wait) && lookAgain(wait, now),
    );
    const copy = {
      ...withReport(looking, now, true),
      id: idIn(target, source, job),
      slotsIn: undefined,
    };
    // The insert decides whether an ordered job is blocked. Assume so, since that row is the larger.
    const blocked = isInOrder(job) || undefined;
    const movedFrom = { queue: source.name, id: job.id };
    // A dead letter is new to the target, so a discard of those seen there earlier must spare it.
    // Other ended jobs keep their time, from which their retention counts.
    const finishedAt = job.state === "dead" ? now : job.finishedAt;
    copies.push(
      await withCopiedBlobs(engine, target, {
        ...withNote(reconsider(copy, now), { type: "moved", at: now, queue: source.name }),
        blocked,
        finishedAt,
        movedFrom,
      }),
    );
  }
  await noteLabels(engine, target, copies);
  const inserts = copies.map(async (copy) => {
    const decide = (existing: Job | undefined): Job | undefined => (existing ? undefined : copy);
    const outcome = await commit(engine, target, { id: copy.id, known: null, decide });
    const found = outcome.current?.job;
    if (found?.incarnation !== copy.incarnation) return false;
    if (found.hasChildren) await moveFamily(engine, target, found);
    await afterChange(target, outcome);
    return true;
  });
  return all(inserts);
}

/**
 * Call this before a job is removed from `queue`. If it is the copy of a move that was cut short,
 * its original would otherwise be moved again, and run a second time.
 */
export async function removeOriginal(
  { engine, changeJob }: Tender,
  queue: Queue,
  { movedFrom, incarnation }: Job,
): Promise<void> {
  if (!movedFrom) return;
  await changeJob(await anyQueue(engine, movedFrom.queue), {
    id: movedFrom.id,
    decide: (job) =>
      job?.incarnation === incarnation && moveOf(job)?.storageName === queue.storageName
        ? REMOVE
        : undefined,
  });
}

/** The first jobs of a job's order key, in order. The head is read last, so that no job is missed. */
export async function readOrderKey(engine: Engine, queue: Queue, job: Job): Promise<Snapshot[]> {
  const rows = await scanShard(engine, queue, job.id, blockedRange(job), PACK_JOBS);
  const head = await readHead(engine, queue, job);
  const blocked = await readJobs(
    engine,
    queue,
    rows.map(idOf).filter((id) => id !== head?.job.id),
  );
  return [
    ...(head && isHead(head.job) ? [head] : []),
    ...blocked.filter((known) => mayRun(known.job)),
  ].sort((a, b) => (a.job.sequence ?? 0) - (b.job.sequence ?? 0));
}

/** Finishes the move of a job whose mover stopped. That removes the job or its mark, so nothing is left to store. */
export async function resumeMove(
  tender: Tender,
  source: Queue,
  job: Job,
  effect: Effect<"move">,
): Promise<Done> {
  const { engine } = tender;
  const { id } = job;
  const jobs = await (isInOrder(job)
    ? readOrderKey(engine, source, job)
    : readJobs(engine, source, [id]));
  const marked = jobs.filter((known) => moveOf(known.job));
  // The marked jobs of an order key go together, with the first of them.
  if (marked[0]?.job.id === id) await finishMoves(tender, source, marked);
  return { rest: effect };
}
