/** `queue.send` and `queue.sendMany`: submits from the app's own code. */
import { orRefusal } from "../base/errors.js";
import type { Engine } from "../engine/engine.js";
import { requestOf } from "../enqueue/new-job.js";
import { submit, submitBatch } from "../enqueue/submit.js";
import type { BatchReply, SubmitReply } from "../model/api.js";
import type { SendItem, SendOptions } from "../model/definition.js";
import { submitReply } from "../records/job-status.js";
import { requireQueue } from "../records/queues.js";

export async function send(
  engine: Engine,
  name: string,
  data: unknown,
  options?: SendOptions,
): Promise<SubmitReply> {
  const request = requestOf({ ...options, data });
  const [accepted] = await submit(engine, [await requireQueue(engine, name)], request);
  return submitReply(engine, accepted);
}

export async function sendMany(
  engine: Engine,
  name: string,
  items: SendItem[],
): Promise<BatchReply> {
  const requests = await Promise.all(items.map((item) => orRefusal(() => requestOf(item))));
  return submitBatch(engine, await requireQueue(engine, name), requests);
}
