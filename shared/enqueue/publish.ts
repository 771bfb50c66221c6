import { Refusal } from "../base/errors.js";
import { PayloadChecks } from "../base/payload.js";
import { all } from "../base/tasks.js";
import { quote } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { Queue } from "../model/queue.js";
import type { Accepted } from "../records/job-status.js";
import { outwaitClosing } from "../records/queues.js";
import { StorageError } from "../storage/store.js";
import type { JobRequest, SubmitOptions } from "./new-job.js";
import { route } from "./routing.js";
import { submit } from "./submit.js";

export interface PublishOptions extends SubmitOptions {
  /** Whether a message that matches no binding is refused. */
  mandatory: boolean;
}

/**
 * Gives each matching queue one copy. If any queue refuses, none gets it. After a storage failure
 * some may have it, and a repeat with the same key completes the rest.
 */
export async function publish(
  engine: Engine,
  topic: string,
  jobRequest: JobRequest,
  options: PublishOptions,
): Promise<Accepted[]> {
  const { routingKey = "" } = jobRequest;
  const queues = await openQueues(engine, topic, routingKey);
  if (queues.length === 0 && options.mandatory) {
    throw new Refusal("unroutable", `No binding of "${topic}" matches ${quote(routingKey)}.`);
  }
  const shared = { ...options, namesQueue: true, checks: new PayloadChecks() };
  return submit(engine, queues, { ...jobRequest, routingKey }, shared);
}

/**
 * A queue that is being deleted may yet stay, so it can be neither skipped nor allowed to refuse
 * for all the others. The publish waits to see which it is.
 */
async function openQueues(engine: Engine, topic: string, routingKey: string): Promise<Queue[]> {
  const settled = (await route(engine, topic, routingKey)).map(async (queue) => {
    const current = queue.record.closing ? await outwaitClosing(engine, queue.name) : queue;
    if (current?.storageName !== queue.storageName) return [];
    if (!current.record.closing) return [current];
    throw new StorageError(`The delete of the bound queue "${queue.name}" has yet to end.`);
  });
  return (await all(settled)).flat();
}
