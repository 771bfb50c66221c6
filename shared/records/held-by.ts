/** Why a queued job has not started, and how many wait for a job. */
import type { Engine } from "../engine/engine.js";
import type { JobDetail } from "../model/api.js";
import { orderOf, type Job } from "../model/job.js";
import { slotsInUse } from "../model/limiter.js";
import { moveOf } from "../model/outbox.js";
import { hasLimits, type Queue } from "../model/queue.js";
import { isComplete } from "../model/tally.js";
import { readTallies } from "./family.js";
import { visitShard } from "./indexes.js";
import { readQueueLimiter } from "./limiters.js";
import { isHead, readHead } from "./order-keys.js";
import { blockedRange } from "./rows.js";

/** Tenants' and shared limits are not read, so a queue that has one is taken to be at it. */
async function isAtLimit(engine: Engine, queue: Queue): Promise<boolean> {
  const { concurrency = Infinity, rate, perTenant, sharedLimit, storageName } = queue;
  if (perTenant ?? sharedLimit) return true;
  if (!hasLimits(queue)) return false;
  const limiter = await engine.batches.share(`limiter ${storageName}`, () =>
    readQueueLimiter(engine, queue),
  );
  if (!limiter) return false;
  const now = engine.clock.now();
  const isRateUsed = !!rate && now < (limiter.lastStart ?? 0) + 1000 * rate.perSeconds;
  return isRateUsed || slotsInUse(limiter, now) >= concurrency;
}

/** The head of the order key in which a queued job is blocked. The jobs of a list share its read. */
async function headBefore(engine: Engine, queue: Queue, job: Job): Promise<Job | undefined> {
  if (job.state !== "queued" || !job.blocked) return undefined;
  const head = await engine.batches.share(`head ${queue.storageName} ${orderOf(job)}`, () =>
    readHead(engine, queue, job),
  );
  return head?.job;
}

const idIfDead = (head: Job | undefined): string | undefined =>
  head?.state === "dead" ? head.id : undefined;

/** The id of the dead job at the head of this job's order key, if there is one. */
export async function blockedBy(
  engine: Engine,
  queue: Queue,
  job: Job,
): Promise<string | undefined> {
  return idIfDead(await headBefore(engine, queue, job));
}

/** For operators: `blockedBy` and `heldBy`, from one read of the head. */
export async function holdUps(
  engine: Engine,
  queue: Queue,
  job: Job,
): Promise<Pick<JobDetail, "blockedBy" | "heldBy">> {
  const head = await headBefore(engine, queue, job);
  return { blockedBy: idIfDead(head), heldBy: await heldBy(engine, queue, job, head) };
}

/** Whether the last run of a job that is being undone gave way to children that have yet to end. */
async function waitsToUndo(engine: Engine, job: Job): Promise<boolean> {
  if (!job.undo || !job.hasChildren || job.lastResult !== "released") return false;
  return !(await readTallies(engine, job)).every(isComplete);
}

/** The first thing that must change before the job can start. */
async function heldBy(
  engine: Engine,
  queue: Queue,
  job: Job,
  head: Job | undefined,
): Promise<JobDetail["heldBy"]> {
  if (job.state !== "queued") return undefined;
  const move = moveOf(job);
  if (move) return { reason: "move", queue: move.queue };
  if (queue.kind === "retired") return { reason: "retired" };
  if (job.blocked) return { reason: "order", job: head && { id: head.id, state: head.state } };
  if (job.isSuspended) return { reason: "wait" };
  if (queue.paused) return { reason: "pause" };
  if (await waitsToUndo(engine, job)) return { reason: "children" };
  if (job.runAt > engine.clock.now()) return { reason: "time" };
  if (await isAtLimit(engine, queue)) return { reason: "limit" };
  return { reason: queue.kind === "pull" ? "consumer" : "worker" };
}

/** The jobs behind a head are counted for this many pages at most. */
const MOST_PAGES = 10;

export async function jobsBehind(
  engine: Engine,
  queue: Queue,
  job: Job,
): Promise<number | undefined> {
  if (!isHead(job)) return undefined;
  let count = 0;
  await visitShard(engine, queue, job.id, blockedRange(job), MOST_PAGES, () => count++);
  return count || undefined;
}
