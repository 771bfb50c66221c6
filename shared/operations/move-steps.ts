/**
 * How jobs get from one queue to another. No transaction spans two queues, so it takes three writes:
 *
 * 1. Mark the job `movingTo`. From then on nothing claims, cancels or redrives it.
 * 2. Insert its copy. The copy has the job's `incarnation`, by which a repeat knows it.
 * 3. Remove the job, or its mark if another job has the copy's key.
 *
 * After a crash, the sweep or a repeat of the request goes on from the mark.
 */
import { all, groupBy } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { changeJob, followUp } from "../enqueue/follow-up.js";
import { withNote } from "../model/history.js";
import { keyedId } from "../model/ids.js";
import { owesWork, type Destination, type Job, type Snapshot } from "../model/job.js";
import { isForChildren } from "../model/journal.js";
import type { Queue } from "../model/queue.js";
import { changeWaits, lookAgain, reconsider } from "../model/waits.js";
import { commit, REMOVE } from "../records/commit.js";
import { moveFamily } from "../records/family.js";
import { withCopiedBlobs } from "../records/job-blobs.js";
import { isInOrder } from "../records/order-keys.js";
import { anyQueue, noteLanes } from "../records/queue-records.js";
import { readJob } from "../records/rows.js";
import { StorageError } from "../storage/store.js";

/** How long a mover has before the sweep takes over. */
const MOVE_MS = 60_000;

function isMovable(job: Job): boolean {
  return (job.state === "queued" || job.state === "dead") && !owesWork(job);
}

/** A key gives a job another id in each queue. A job without one keeps its id. */
function idIn(target: Queue, source: Queue, job: Job): string {
  const { id, key } = job;
  if (key === undefined) return id;
  const own = id !== keyedId(source.record.storage ?? source.name, key, job);
  return keyedId(target.name, key, job, { own });
}

/** Whether the job can go: it is not running, and no other job has its key in the target. */
export async function canMove(
  engine: Engine,
  source: Queue,
  target: Queue,
  job: Job,
): Promise<boolean> {
  if (job.movingTo) return true;
  if (!isMovable(job)) return false;
  await removeOriginal(engine, source, job);
  return !(await readJob(engine, target, idIn(target, source, job)));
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
        job?.incarnation === known.job.incarnation && isMovable(job) && !job.movingTo
          ? { ...job, movingTo: { queue, storageName, finishAt: now + MOVE_MS } }
          : undefined,
    }),
  );
  return (await all(marks)).flatMap(({ current }) => (current?.job.movingTo ? current : []));
}

/** The queue that a mark names, or none if it has been deleted. */
async function targetOf(
  engine: Engine,
  { queue: name, storageName }: Destination,
): Promise<Queue | undefined> {
  const target = await anyQueue(engine, name);
  if (target.storageName !== storageName) return undefined;
  if (target.record.closing) throw new StorageError(`The queue "${name}" is being deleted.`);
  return target;
}

/** Moves marked jobs, in their order, and returns how many went. */
export async function finishMoves(
  engine: Engine,
  source: Queue,
  marked: Snapshot[],
): Promise<number> {
  let count = 0;
  for (const jobs of groupBy(marked, ({ job }) => job.movingTo?.storageName).values()) {
    const destination = jobs[0]?.job.movingTo as Destination;
    const target = await targetOf(engine, destination);
    const arrived = target ? await insertCopies(engine, source, target, jobs) : [];
    // A delete waits for cached settings to expire. If the target is open now, it will see the copies.
    const isOpen = target && (await targetOf(engine, destination));
    const leaves = jobs.map((known, i) => ({ known, gone: isOpen && arrived[i] }));
    // The head of an order key goes last, so that no marked job is promoted on the way.
    const changes = leaves.reverse().map(({ known, gone }) =>
      changeJob(engine, source, {
        id: known.job.id,
        known,
        decide(job) {
          const isOurs =
            job?.incarnation === known.job.incarnation &&
            job.movingTo?.finishAt === known.job.movingTo?.finishAt;
          if (!isOurs) return undefined;
          return gone ? REMOVE : reconsider({ ...job, movingTo: undefined }, engine.clock.now());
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
  engine: Engine,
  source: Queue,
  target: Queue,
  jobs: Snapshot[],
): Promise<boolean[]> {
  const copies: Job[] = [];
  // One at a time, since each blob may have 32 MiB.
  for (const { job } of jobs) {
    const now = engine.clock.now();
    // Children may end during the move, so a parent looks at them again. A child tells its parent where it is.
    const copy = {
      ...changeWaits(job, (wait) => isForChildren(wait) && lookAgain(wait, now)),
      ...(job.parent && { round: (job.round ?? 0) + 1, owedSince: now }),
      id: idIn(target, source, job),
      movingTo: undefined,
      holdsSlot: undefined,
    };
    // The insert decides whether an ordered job is blocked. Assume so, since that row is the larger.
    const blocked = isInOrder(job) || undefined;
    const movedFrom = { queue: source.name, id: job.id };
    // A dead letter is new to the target, so a discard of those seen there earlier must spare it.
    const finishedAt = job.finishedAt && now;
    copies.push(
      await withCopiedBlobs(engine, target, {
        ...withNote(reconsider(copy, now), { type: "moved", at: now, queue: source.name }),
        blocked,
        finishedAt,
        movedFrom,
      }),
    );
  }
  if (copies.some(({ lane }) => lane)) await noteLanes(engine, target);
  const inserts = copies.map(async (copy) => {
    const decide = (existing: Job | undefined): Job | undefined => (existing ? undefined : copy);
    const outcome = await commit(engine, target, { id: copy.id, known: null, decide });
    const found = outcome.current?.job;
    if (found?.incarnation !== copy.incarnation) return false;
    if (found.hasChildren) await moveFamily(engine, target, found);
    await followUp(engine, target, outcome);
    return true;
  });
  return all(inserts);
}

/**
 * Call this before a job is removed from `queue`. If it is the copy of a move that was cut short,
 * its original would otherwise be moved again, and run a second time.
 */
export async function removeOriginal(
  engine: Engine,
  queue: Queue,
  { movedFrom, incarnation }: Job,
): Promise<void> {
  if (!movedFrom) return;
  await changeJob(engine, await anyQueue(engine, movedFrom.queue), {
    id: movedFrom.id,
    decide: (job) =>
      job?.incarnation === incarnation && job.movingTo?.storageName === queue.storageName
        ? REMOVE
        : undefined,
  });
}
