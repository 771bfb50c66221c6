/** Why a queued job has not started, and how many wait for a job. Only operators see this. */
import type { Engine } from "../engine/engine.js";
import { skipNewer } from "../model/format.js";
import type { JobDetail } from "../model/api.js";
import type { Job } from "../model/job.js";
import { slotsInUse } from "../model/limiter.js";
import { hasLimits, type Queue } from "../model/queue.js";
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

/** The first thing that must change before the job can start. */
export async function heldBy(engine: Engine, queue: Queue, job: Job): Promise<JobDetail["heldBy"]> {
  if (job.state !== "queued") return undefined;
  if (job.movingTo) return { reason: "move", queue: job.movingTo.queue };
  if (queue.kind === "retired") return { reason: "retired" };
  if (job.blocked) {
    const head = (await readHead(engine, queue, job).catch(skipNewer))?.job;
    return { reason: "order", job: head && { id: head.id, state: head.state } };
  }
  if (job.waitingFor) return { reason: "wait" };
  if (queue.paused) return { reason: "pause" };
  if (job.runAt > engine.clock.now()) return { reason: "time" };
  if (await isAtLimit(engine, queue)) return { reason: "limit" };
  return { reason: queue.kind === "pull" ? "consumer" : "worker" };
}

/** A longer line is counted only this far. */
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
