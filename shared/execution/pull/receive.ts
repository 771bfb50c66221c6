/** Hands the jobs of a pull queue to consumers. */
import { sleep } from "../../base/clock.js";
import { MAX } from "../../base/limits.js";
import { all } from "../../base/tasks.js";
import { toBase64 } from "../../base/text.js";
import { traced } from "../../base/tracing.js";
import { DueJobs } from "../../engine/due-jobs.js";
import { stateOf, type Engine } from "../../engine/engine.js";
import type { PeekedJob, ReceivedJob } from "../../model/api.js";
import { isRunnable, payloadSize, type Job } from "../../model/job.js";
import { priorityOf } from "../../model/lanes.js";
import type { Reservation } from "../../model/limiter.js";
import type { Queue } from "../../model/queue.js";
import { claim } from "../../model/transitions.js";
import { readNotice } from "../../notify/pull-notices.js";
import { findQueue, unknownQueue } from "../../records/queue-records.js";
import { readJobs } from "../../records/rows.js";
import { loadPayload, MissingBlobError } from "../../records/values.js";
import { callQueues } from "../../scheduler/call-queues.js";
import { readDue } from "../../scheduler/due-index.js";
import { waitForStart } from "../../scheduler/limiter.js";
import { freeMemory } from "../../scheduler/memory.js";
import { take, type Taken } from "../../scheduler/take.js";
import { StorageError } from "../../storage/store.js";
import { freeSlots, receiptOf, settleJob } from "./settle.js";

const NOTICE_EVERY_MS = 250;

/** A freed slot makes a notice. A long poll also asks the limiter this often, in case one is lost. */
const LIMITER_EVERY_MS = 5000;

/** A pull queue gets no hints, so its list of due jobs is used for this long at most. */
const LIST_FRESH_MS = 1000;

/** Memory is mostly held by other replies, and not for long. An empty reply would suggest an empty queue. */
const MEMORY_WAIT_MS = 5000;

export interface ReceiveOptions {
  max: number;
  leaseSeconds?: number;
  waitSeconds: number;
}

/** Leases due jobs. With none, waits for some until `waitSeconds` have passed. */
export function receive(
  engine: Engine,
  queue: Queue,
  options: ReceiveOptions,
): Promise<ReceivedJob[]> {
  return traced(
    "receive",
    queue.name,
    [],
    () => poll(engine, queue, options),
    (jobs) => ({ jobs }),
  );
}

async function poll(
  engine: Engine,
  opened: Queue,
  options: ReceiveOptions,
): Promise<ReceivedJob[]> {
  const { clock } = engine;
  const deadline = clock.now() + options.waitSeconds * 1000;
  let seen: string | undefined;
  let retryAt = 0;
  while (!engine.stopping) {
    const queue = await findQueue(engine, opened.name);
    if (queue?.storageName !== opened.storageName) throw unknownQueue(opened.name);
    // The notice is read before the index, so a job that the index lacks changes it afterwards.
    const notice = options.waitSeconds > 0 ? await readNotice(engine, queue) : undefined;
    const news = `${notice} ${queue.record.revision}`;
    if (news !== seen || clock.now() >= retryAt) {
      const taken = await takeJobs(engine, queue, options);
      if (taken.jobs.length > 0) return taken.jobs;
      ({ retryAt } = taken);
    }
    seen = news;
    const now = clock.now();
    if (now >= deadline) break;
    const pauseMs = Math.min(NOTICE_EVERY_MS, deadline - now, retryAt - now);
    await engine.changes.next(queue.name, Math.max(1, pauseMs), ({ after }) => {
      const isNews = isRunnable(after) || !!after?.slotsIn;
      if (isNews) retryAt = 0;
      return isNews;
    });
  }
  return [];
}

/** Leases what is due. With nothing to give, says when to try again if no notice comes. */
async function takeJobs(
  engine: Engine,
  queue: Queue,
  { max, leaseSeconds = queue.leaseSeconds }: ReceiveOptions,
): Promise<{ jobs: ReceivedJob[]; retryAt: number }> {
  const state = stateOf(engine, queue);
  const { due } = state;
  const patientUntil = engine.clock.now() + MEMORY_WAIT_MS;
  for (let isFirst = true; ; isFirst = false) {
    // With several lanes, `take` itself decides when the list is too old.
    const isOld = !queue.record.hasLanes && engine.clock.now() - due.read.at > LIST_FRESH_MS;
    // A later round goes on past the tenants that were just found to be at their limits.
    const goesOn = !isFirst && due.parked.size > 0 && !due.isEmpty;
    if (!goesOn && (isOld || due.upcoming(max).jobs.length < max)) due.expire();
    const { claims, stoppedBy, retryAt } = await take(engine, queue, {
      max,
      leaseSeconds,
      maxBytes: MAX.bytes,
    });
    const jobs = await handOut(engine, queue, claims, leaseSeconds);
    const now = engine.clock.now();
    if (stoppedBy === "memory" && jobs.length === 0 && now < patientUntil) {
      await sleep(engine.clock, NOTICE_EVERY_MS);
      continue;
    }
    if (stoppedBy === "limiter" || stoppedBy === "tenants")
      return { jobs, retryAt: Math.min(retryAt ?? Infinity, now + LIMITER_EVERY_MS) };
    if (stoppedBy || jobs.length > 0) return { jobs, retryAt: retryAt ?? now + NOTICE_EVERY_MS };
    // With no `retryAt`, others claimed every job that was chosen, so the loop tries again at once.
    if (retryAt !== undefined) return { jobs, retryAt };
  }
}

/** Waits for the claims, and returns their jobs as the consumer gets them. */
async function handOut(
  engine: Engine,
  queue: Queue,
  claims: Taken["claims"],
  leaseSeconds: number,
): Promise<ReceivedJob[]> {
  const state = stateOf(engine, queue);
  const reservations: Reservation[] = [];
  const describing = claims.map(async (claim) => {
    const claimed = await claim;
    if (!claimed) return [];
    const job = await describeClaimed(engine, queue, claimed.jobs[0].job, leaseSeconds).finally(
      () => freeMemory(engine, state, claimed.bytes),
    );
    if (job) reservations.push(claimed.reservation);
    return job ?? [];
  });
  const outcomes = await Promise.allSettled(describing);
  const jobs = outcomes.flatMap((outcome) => (outcome.status === "fulfilled" ? outcome.value : []));
  try {
    if (state.released.length > 0) await freeSlots(engine, queue);
    await callQueues(engine, queue);
    await Promise.all(describing);
  } catch (error) {
    // Jobs already leased must reach the consumer, or they would sit out their leases.
    if (jobs.length === 0 || !(error instanceof StorageError)) throw error;
  }
  reservations.sort((a, b) => (a.startAt ?? 0) - (b.startAt ?? 0));
  if (jobs.length === 0 || (await waitForStart(engine, queue, reservations))) return jobs;
  await all(
    jobs.map(({ receipt }) => settleJob(engine, queue, receipt, { type: "released", seconds: 0 })),
  );
  return [];
}

/** A job whose payload cannot be read goes back to the queue, or dies if that is gone for good. */
async function describeClaimed(
  engine: Engine,
  queue: Queue,
  job: Job,
  leaseSeconds: number,
): Promise<ReceivedJob | undefined> {
  const receipt = receiptOf(job, leaseSeconds);
  try {
    return {
      ...(await describe(engine, job)),
      receipt,
      leaseSeconds,
      traceparent: job.traceparent,
    };
  } catch (error) {
    if (!(error instanceof MissingBlobError)) {
      await settleJob(engine, queue, receipt, { type: "released", seconds: 1 });
      throw error;
    }
    const { message } = error;
    await settleJob(engine, queue, receipt, {
      type: "dead",
      reason: "permanent",
      error: { message },
    });
    return undefined;
  }
}

async function describe(engine: Engine, job: Job): Promise<PeekedJob> {
  const { id, attempt, contentType, key, tenant, routingKey, headers } = job;
  const bodyBase64 = toBase64((await loadPayload(engine, job)).bytes);
  return {
    id,
    attempt,
    contentType,
    bodyBase64,
    key,
    priority: priorityOf(job),
    tenant,
    routingKey,
    headers,
  };
}

/** The jobs that `receive` would give next, with the attempt that each would be on. */
export async function peek(engine: Engine, queue: Queue, max: number): Promise<PeekedJob[]> {
  const found = await readDue(engine, queue, Math.max(2, max));
  const now = engine.clock.now();
  const due = new DueJobs("");
  due.list.turns = stateOf(engine, queue).due.list.turns;
  due.list.insert(found.jobs);
  due.add(
    (await readJobs(engine, queue, found.fallenDue)).map((known) => ({ id: known.job.id, known })),
    now,
  );
  const rows = await readJobs(
    engine,
    queue,
    due.upcoming(max).jobs.map(({ id }) => id),
  );
  let bytes = 0;
  const jobs = rows
    .map(({ job }) => job)
    .filter((job) => claim(job, { holder: "", leaseEnd: 0 }, now)?.state === "running")
    .filter((job, i) => (bytes += payloadSize(job)) <= MAX.bytes || i === 0);
  return all(jobs.map((job) => describe(engine, { ...job, attempt: job.attempt + 1 })));
}
