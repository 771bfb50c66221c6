/** What the app's own code can do with a queue's definition, with no HTTP and no key. */
import { z } from "zod";
import { checked, orRefusal, Refusal } from "../base/errors.js";
import { createScope } from "../base/scope.js";
import type { Engine } from "../engine/engine.js";
import { sendEvent } from "../enqueue/events.js";
import { Label, requestOf } from "../enqueue/new-job.js";
import { putSchedule, removeSchedule } from "../features/schedules/manage.js";
import type { JobStatus } from "../model/api.js";
import type { JobRef, QueueDefinition } from "../model/definition.js";
import { JOB_STATES } from "../model/job-states.js";
import { hasEnded, type Job, type Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { Seconds } from "../model/settings.js";
import { eachJob, waitForEnd } from "../operations/lookup.js";
import { cancelJob } from "../operations/manage.js";
import { submitAndRun } from "../operations/run.js";
import { jobStatus } from "../records/job-status.js";
import { requireQueue } from "../records/queues.js";
import { toJson } from "../records/values.js";
import { requireJobRef } from "./job-ref.js";
import { send, sendMany } from "./send.js";

export type QueueCalls = Omit<QueueDefinition, "name" | "options" | "~types" | "~events">;

const EventOptions = z.strictObject({ key: Label.optional() });
const Selection = z.strictObject({
  state: z.enum(JOB_STATES),
  group: Label.optional(),
  tenant: Label.optional(),
});

export function queueCalls(engine: Engine, name: string): QueueCalls {
  const open = (): Promise<Queue> => requireQueue(engine, name);
  /** A job that `run` starts sees nothing of its caller's context, which may be another job's. */
  const scope = createScope();

  async function find(job: JobRef): Promise<[Queue, Snapshot]> {
    const queue = await open();
    return [queue, await requireJobRef(engine, queue, job)];
  }

  function endedStatus(queue: Queue, job: Job, seconds: number): Promise<JobStatus> {
    if (hasEnded(job)) return jobStatus(engine, queue, job);
    const message = `The job ${job.id} is still ${job.state} after ${seconds} s.`;
    throw new DOMException(message, "TimeoutError");
  }

  return {
    send: (data, options) => send(engine, name, data, options),
    sendMany: (items) => sendMany(engine, name, items),
    async sendEvent(job, event, data, options = {}) {
      const { key } = checked(EventOptions, options);
      const { text, fault } = toJson(data, "data");
      if (fault) throw new Refusal("invalid_json", `The event's data cannot be JSON: ${fault}`);
      return sendEvent(engine, ...(await find(job)), event, text, key);
    },
    async get(job) {
      const found = await orRefusal(() => find(job));
      if (!(found instanceof Refusal)) return jobStatus(engine, found[0], found[1].job);
      if (found.code === "unknown_job") return undefined;
      throw found;
    },
    async wait(job, { timeoutSeconds } = {}) {
      const seconds = checked(Seconds.optional(), timeoutSeconds) ?? Infinity;
      const [queue, known] = await find(job);
      return endedStatus(queue, await waitForEnd(engine, queue, known.job, seconds), seconds);
    },
    async run(data, { timeoutSeconds, ...options } = {}) {
      const seconds = checked(Seconds.optional(), timeoutSeconds) ?? Infinity;
      const request = requestOf({ ...options, data });
      const queue = await open();
      const { follow } = await submitAndRun(
        { engine, log: console, scope },
        queue,
        request,
        seconds,
      );
      return endedStatus(queue, await follow(), seconds);
    },
    async cancel(job) {
      const [queue, known] = await find(job);
      return jobStatus(engine, queue, await cancelJob(engine, queue, known.job.id));
    },
    async *list(selection) {
      const queue = await open();
      for await (const job of eachJob(engine, queue, checked(Selection, selection)))
        yield await jobStatus(engine, queue, job);
    },
    schedule: async (schedule, options) =>
      (await putSchedule(engine, await open(), schedule, options)).status,
    unschedule: async (schedule) => void (await removeSchedule(engine, schedule, await open())),
  };
}
