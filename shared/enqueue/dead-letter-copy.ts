import { orRefusal } from "../base/errors.js";
import { BYTES_TYPE } from "../base/payload.js";
import type { Engine } from "../engine/engine.js";
import { ownKeys } from "../model/ids.js";
import type { Job } from "../model/job.js";
import { priorityOf } from "../model/lanes.js";
import type { Queue } from "../model/queue.js";
import { findQueue } from "../records/queue-records.js";
import { loadPayload, MissingBlobError } from "../records/values.js";
import { submit } from "./submit.js";

/** Gives `deadLetterQueue` its copy of a dead job, once for each death. Says whether that is settled. */
export async function copyDeadLetter(engine: Engine, queue: Queue, job: Job): Promise<boolean> {
  const { id, incarnation, handover } = job;
  if (!handover) return true;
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
    if (result instanceof Error) return false;
  }
  return true;
}
