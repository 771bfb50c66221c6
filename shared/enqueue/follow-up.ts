/** The work that follows a commit, such as a wake-up. After a crash, the sweep does it instead. */
import { orRefusal } from "../base/errors.js";
import { BYTES_TYPE } from "../base/payload.js";
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { ownKeys } from "../model/ids.js";
import { isRunnable, type Candidate, type Snapshot } from "../model/job.js";
import { priorityOf } from "../model/lanes.js";
import type { Queue } from "../model/queue.js";
import { interrupt } from "../model/transitions.js";
import { sendSweep, wake } from "../notify/wake.js";
import { commit, type Change, type Outcome } from "../records/commit.js";
import { findQueue } from "../records/queue-records.js";
import { deleteBlobs, loadPayload, MissingBlobError } from "../records/values.js";
import { submit } from "./submit.js";

export async function followUp(engine: Engine, queue: Queue, outcome: Outcome): Promise<void> {
  const { current, promoted, removed } = outcome;
  const work: Promise<unknown>[] = [];
  if (current && isRunnable(current.job)) {
    // A retry gets a wake-up of its own, in case this job crashed the worker that ran its pack.
    const alone = current.job.failures + current.job.interruptions > 0;
    work.push(wake(engine, queue, { id: current.job.id, known: current }, { alone }));
  }
  if (current?.job.handover) work.push(handOver(engine, queue, current));
  if (current?.job.keyBusyUntil) {
    // A sweep frees the order key if the cancelled handler never stops.
    work.push(sendSweep(engine, queue.name, current.job.keyBusyUntil - engine.clock.now()));
  }
  if (promoted) work.push(wake(engine, queue, promoted));
  if (removed) work.push(deleteBlobs(engine, removed));
  if (work.length > 0) await all(work);
}

/** Commits a change, and follows it up if it took effect. */
export async function changeJob(engine: Engine, queue: Queue, change: Change): Promise<Outcome> {
  const outcome = await commit(engine, queue, change);
  if (outcome.changed) await followUp(engine, queue, outcome);
  return outcome;
}

/** Takes a job back if its lease has ended. */
export function reclaimJob(engine: Engine, queue: Queue, job: Candidate): Promise<Outcome> {
  return changeJob(engine, queue, { ...job, decide: (held, now) => interrupt(held, queue, now) });
}

/** Gives `deadLetterQueue` its copy of a dead job, once for each death. */
export async function handOver(
  engine: Engine,
  queue: Queue,
  known: Snapshot,
): Promise<Snapshot | undefined> {
  const { job } = known;
  const { id, incarnation, handover } = job;
  if (!handover) return known;
  // A retired queue may no longer know its settings.
  const name = queue.deadLetterQueue ?? handover.to;
  const target = name && (await findQueue(engine, name));
  // If the target has gone, no copy is made. The dead letter stays in this queue either way.
  if (target && target.kind !== "retired") {
    const payload = await loadPayload(engine, job).catch((error: unknown) => {
      if (error instanceof MissingBlobError) return undefined;
      throw error;
    });
    const jobRequest = {
      payload: payload ?? { bytes: new Uint8Array(), contentType: BYTES_TYPE },
      options: { priority: priorityOf(job), tenant: job.tenant },
      ownKey: ownKeys.death(queue.name, incarnation, job.runs, handover.at),
      routingKey: job.routingKey,
      traceparent: job.traceparent,
      headers: {
        ...job.headers,
        "quayside-queue": queue.name,
        "quayside-job": id,
        "quayside-reason": handover.reason,
        "quayside-error": job.errors.at(-1)?.message ?? "",
      },
    };
    const options = { keepInvalid: true, unrefusable: true };
    const result = await orRefusal(() => submit(engine, [target], jobRequest, options));
    // Only a target that is being deleted refuses. The sweep tries again later.
    if (result instanceof Error) return known;
  }
  const { current } = await commit(engine, queue, {
    id,
    known,
    decide: (latest) =>
      latest?.incarnation === incarnation && latest.handover?.at === handover.at
        ? { ...latest, handover: undefined }
        : undefined,
  });
  return current;
}
