/** Events for jobs that wait. */
import { z } from "zod";
import { checked, Refusal } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { jsonPayload, PayloadChecks } from "../base/payload.js";
import type { Engine } from "../engine/engine.js";
import type { EventReply } from "../model/api.js";
import { isRunnable, type Job, type Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { EventName } from "../model/settings.js";
import { addEvent, eventOf, refuseEvent } from "../model/waits.js";
import { wake } from "../notify/wake.js";
import { commit } from "../records/commit.js";
import { storeJson } from "../records/values.js";
import { StorageError } from "../storage/store.js";

/** Larger data goes to a blob, so that a job's events always fit in its row. */
const INLINE_EVENT_BYTES = 256;

/** Stores an event with a job. `json` is its data. */
export async function sendEvent(
  engine: Engine,
  queue: Queue,
  known: Snapshot,
  name: string,
  json = "null",
): Promise<EventReply> {
  checked(z.object({ name: EventName }), { name });
  if (queue.kind === "pull" || queue.kind === "webhook")
    throw new Refusal(
      "invalid_request",
      `The jobs of a ${queue.kind} queue cannot wait for events.`,
    );
  const payload = jsonPayload(json);
  if (payload.bytes.length > MAX.eventBytes)
    throw new Refusal("too_large", `An event's data may have ${MAX.eventBytes} bytes at most.`);
  const checks = new PayloadChecks();
  await checks.check(payload, { hasKey: true });
  const event = { name, at: 0, data: json, fingerprint: await checks.fingerprint(payload) };
  const { id, incarnation } = known.job;
  const refuse = (job: Job): void => {
    const refusal = refuseEvent(job, event, engine.clock.now());
    if (refusal) throw refusal;
  };
  refuse(known.job);
  const duplicate = eventOf(known.job, name) !== undefined;

  let current: Snapshot | undefined = known;
  if (!duplicate) {
    const data = (await storeJson(engine, queue, id, json, INLINE_EVENT_BYTES)) ?? json;
    const decide = (job: Job | undefined, now: number): Job | undefined =>
      job?.incarnation === incarnation ? addEvent(job, { ...event, data }, now) : undefined;
    ({ current } = await commit(engine, queue, { id, known, decide }));
  }
  if (current?.job.incarnation !== incarnation)
    throw new Refusal("unknown_job", `The job ${id} has just been moved or removed.`);
  refuse(current.job);
  if (!eventOf(current.job, name)) throw new StorageError(`The event "${name}" was not stored.`);
  // A repeat may follow a send that failed before its wake-up.
  const { job } = current;
  const isNewlyArmed = job.isArmed && (duplicate || !known.job.isArmed);
  if (isNewlyArmed || (isRunnable(job) && (duplicate || job.lastResult === "waiting")))
    await wake(engine, queue, { id, known: current });
  return { duplicate };
}
