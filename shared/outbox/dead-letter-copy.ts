import { orRefusal } from "../base/errors.js";
import { BYTES_TYPE } from "../base/payload.js";
import { submit } from "../enqueue/submit.js";
import { ownKeys } from "../model/ids.js";
import type { Job } from "../model/job.js";
import { priorityOf } from "../model/lanes.js";
import type { Effect } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { findQueue } from "../records/queue-records.js";
import { skipMissing } from "../records/journal.js";
import { loadPayload } from "../records/values.js";
import type { Done, Tender } from "./tender.js";

/** Gives `deadLetterQueue` its copy of a dead job, once for each death. */
export async function copyDeadLetter(
  { engine }: Tender,
  queue: Queue,
  job: Job,
  effect: Effect<"copy">,
): Promise<Done> {
  const { id, incarnation } = job;
  // A retired queue may no longer know its settings.
  const name = queue.deadLetterQueue ?? effect.queue;
  const target = name && (await findQueue(engine, name));
  // If the target has gone, no copy is made. The dead letter stays in this queue either way.
  if (!target || target.kind === "retired") return {};
  const payload = await loadPayload(engine, job).catch(skipMissing);
  // The job may be a copy itself, with another job's key in that header.
  const { "quayside-key": _, ...headers } = job.headers ?? {};
  const jobRequest = {
    payload: payload ?? { bytes: new Uint8Array(), contentType: BYTES_TYPE },
    options: { priority: priorityOf(job), tenant: job.tenant },
    ownKey: ownKeys.death(queue.name, incarnation, job.runs, effect.at),
    routingKey: job.routingKey,
    traceparent: job.traceparent,
    headers: {
      ...headers,
      ...(job.key !== undefined && { "quayside-key": job.key }),
      "quayside-queue": queue.name,
      "quayside-job": id,
      "quayside-reason": effect.reason,
      "quayside-error": job.errors.at(-1)?.message ?? "",
    },
  };
  const options = { keepInvalid: true, unrefusable: true };
  const result = await orRefusal(() => submit(engine, [target], jobRequest, options));
  // Only a target that is being deleted refuses. The sweep tries again later.
  return result instanceof Error ? { rest: effect } : {};
}
