/** Chooses the jobs of a batch handler's next call from the due list. model/halving.ts says which may share one. */
import { groupBy } from "../base/tasks.js";
import { stateOf, type Engine } from "../engine/engine.js";
import { spareMs } from "../engine/invocation.js";
import { isDue, type ChosenJob, type DueJob } from "../engine/lane-list.js";
import { companyOf, mayMerge } from "../model/halving.js";
import type { Job } from "../model/job.js";
import type { BatchQueue } from "../model/queue.js";
import { canExpire } from "../model/transitions.js";
import { queueBytes, weightOf } from "./memory.js";

/** The wake-ups of a backlog come late, but close together. So a job waits up to this long from its own. */
const WAKE_UPS_MS = 2000;

/** A job stops waiting this long before it would expire, which leaves time to claim it. */
const BEFORE_EXPIRY_MS = 2000;

const MERGED = "merged";

export interface NextCall {
  jobs: ChosenJob[];
  isMerged: boolean;
  /** When it stops waiting for more jobs. A call that is full does not wait. */
  readyAt: number;
}

/** The jobs whose rows must be read before the next call can be chosen. */
export function lackingRows(engine: Engine, queue: BatchQueue): DueJob[] {
  const now = engine.clock.now();
  const listed = stateOf(engine, queue).due.inOrder();
  const first = listed.findIndex((job) => !isDue(job, now));
  if (first < 0) return [];
  const before = nextCall(engine, queue, listed.slice(0, first));
  if (before?.readyAt === -Infinity) return [];
  return listed.filter((job) => !isDue(job, now)).slice(0, queue.batch.size);
}

/** The first call that is ready, or else the one that will be soonest. Jobs whose rows are not at hand are left out. */
export function nextCall(
  engine: Engine,
  queue: BatchQueue,
  listed = stateOf(engine, queue).due.inOrder(),
): NextCall | undefined {
  const now = engine.clock.now();
  const mergedSize = 2 * stateOf(engine, queue).halves.recovered;
  const companyNow = (job: Job): ReturnType<typeof companyOf> => {
    const own = companyOf(job);
    return mayMerge(job) && mergedSize > own.most ? { name: MERGED, most: mergedSize } : own;
  };
  const due = listed.filter((job) => isDue(job, now));
  let soonest: NextCall | undefined;
  for (const [name, company] of groupBy(due, ({ known }) => companyNow(known.job).name)) {
    const { most } = companyNow((company[0] as ChosenJob).known.job);
    const call = callOf(engine, queue, company, most, name === MERGED);
    if (call.readyAt <= now) return call;
    if (!soonest || call.readyAt < soonest.readyAt) soonest = call;
  }
  return soonest;
}

function callOf(
  engine: Engine,
  queue: BatchQueue,
  company: ChosenJob[],
  most: number,
  isMerged: boolean,
): NextCall {
  const size = Math.min(most, queue.batch.size);
  let bytesLeft = queueBytes(engine);
  const jobs = company
    .slice(0, size)
    .filter(({ known }, i) => (bytesLeft -= weightOf(queue, known.job)) >= 0 || i === 0);
  const { failedCall } = (company[0] as ChosenJob).known.job;
  if (failedCall && stateOf(engine, queue).halves.running.has(failedCall.holder))
    return { jobs, isMerged, readyAt: Infinity };
  const isSecondHalf = !isMerged && failedCall?.size === 2 * jobs.length + 1;
  if (jobs.length === size || bytesLeft < 0 || isSecondHalf)
    return { jobs, isMerged, readyAt: -Infinity };

  const waitMs = 1000 * queue.batch.seconds;
  const wakeUpsMs = Math.min(waitMs, WAKE_UPS_MS, spareMs(engine, queue) / 4);
  // The jobs of a failed call have waited once, and fall due together.
  const ends = jobs.map(({ known: { job }, wokenAt = -Infinity }) => {
    const end = Math.max(job.runAt + (failedCall ? 0 : waitMs), wokenAt + wakeUpsMs);
    return canExpire(job) ? Math.min(end, job.expiresAt - BEFORE_EXPIRY_MS) : end;
  });
  return { jobs, isMerged, readyAt: Math.ceil(Math.min(...ends)) };
}
