import { asRefusal } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { dataOf, type Payload } from "../base/payload.js";
import { idempotencyKeyOf, type Job } from "../model/job.js";
import { priorityOf } from "../model/lanes.js";
import type { JobFacts } from "../model/middleware.js";
import type { Queue } from "../model/queue.js";
import type { AttemptResult } from "../model/transitions.js";
import { toJson } from "../records/values.js";
import type { Lease } from "./lease.js";

/** A job's payload, and what its handler sees as `job.data`. */
export interface Input {
  payload: Payload;
  data: unknown;
}

/** Gives the attempt's result instead, if the payload cannot be read or fails the queue's schema. */
export async function inputOf({ schema }: Queue, payload: Payload): Promise<Input | AttemptResult> {
  try {
    return { payload, data: await dataOf(payload, schema) };
  } catch (error) {
    // During a deployment, the code that accepted the job may have a wider schema than this.
    const type = schema ? "failed" : "dead";
    return { type, reason: "invalid", error: { message: asRefusal(error).message } };
  }
}

export function factsOf(queue: Queue, job: Job, { payload, data }: Input): JobFacts {
  return {
    id: job.id,
    queue: queue.name,
    key: job.key,
    orderKey: job.orderKey,
    group: job.group,
    priority: priorityOf(job),
    tenant: job.tenant,
    attempt: job.attempt,
    version: job.version ?? 1,
    idempotencyKey: idempotencyKeyOf(job),
    headers: { ...job.headers },
    routingKey: job.routingKey,
    data,
    bytes: payload.bytes,
    contentType: payload.contentType,
  };
}

/** Progress is only a display, so a value that cannot be stored must not fail the job. */
export function showProgress(lease: Lease, value: unknown): void {
  const { text = "null", fault } = toJson(value, "progress", MAX.progressBytes);
  lease.progress(fault ? JSON.stringify(`The progress was left out: ${fault}`) : text);
}
