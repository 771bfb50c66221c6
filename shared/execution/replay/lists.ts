/** The items that a handler gives `job.send`, `sendMany`, `run` or `runMany`, checked and made into a list to store. */
import { orRefusal, PermanentRefusal, Refusal } from "../../base/errors.js";
import { MAX } from "../../base/limits.js";
import { PayloadChecks } from "../../base/payload.js";
import { groupBy } from "../../base/tasks.js";
import { quote, toBase64 } from "../../base/text.js";
import type { Engine } from "../../engine/engine.js";
import { requestOf, type JobRequest } from "../../enqueue/new-job.js";
import { checkBatch } from "../../enqueue/submit.js";
import type { QueueTarget, SendItem } from "../../model/definition.js";
import type { Queue } from "../../model/queue.js";
import { throwPermanent, type List, type StoredItem } from "../../outbox/send-list.js";
import { requireQueue } from "../../records/queues.js";
import { nameOf } from "../../base/queue-name.js";

function storedItem({ payload: { bytes, contentType }, options }: JobRequest): StoredItem {
  return { bodyBase64: toBase64(bytes), contentType, options: options as object };
}

/** Takes the items as they are now. Each gives its request, or why it cannot be sent. */
export function parseList(
  step: string,
  target: QueueTarget<unknown>,
  items: SendItem[],
): { queue: string; requests: (JobRequest | Refusal)[] } {
  const queue = nameOf(target);
  if (typeof queue !== "string" || !Array.isArray(items)) {
    const message = `The step ${quote(step)} needs a queue, and its items in an array.`;
    throw new PermanentRefusal("invalid_request", message);
  }
  const limits = `${MAX.batchJobs} jobs and ${MAX.sendListBytes} bytes`;
  const tooLarge = (): Refusal =>
    new PermanentRefusal("too_large", `The step ${quote(step)} may send ${limits} at most.`);
  if (items.length > MAX.batchJobs) throw tooLarge();
  let bytes = 0;
  const requests = Array.from(items, (item) => {
    const request = requestOrRefusal(item);
    if ("payload" in request && (bytes += request.payload.bytes.length) > MAX.sendListBytes)
      throw tooLarge();
    return request;
  });
  return { queue, requests };
}

function requestOrRefusal(item: SendItem): JobRequest | Refusal {
  try {
    return requestOf({ ...item });
  } catch (error) {
    return error as Refusal;
  }
}

/** Returns a function, safe to repeat, that checks the items against the queue and gives the list as text. */
export function checkList(
  engine: Engine,
  step: string,
  target: QueueTarget<unknown>,
  items: SendItem[],
): () => Promise<string> {
  const { queue, requests } = parseList(step, target, items);
  throwPermanent(step, requests);
  const jobRequests = requests as JobRequest[];
  return async () => {
    throwPermanent(step, await checkBatch(engine, await requireQueue(engine, queue), jobRequests));
    const list: List = { queue, items: jobRequests.map(storedItem) };
    return JSON.stringify(list);
  };
}

/** An item with the key and payload of an earlier one is not sent, and gets that one's outcome. */
export async function childList(
  { schema }: Queue,
  requests: (JobRequest | Refusal)[],
  isOnly: boolean,
): Promise<string> {
  const items: List["items"] = requests.map((item) =>
    "payload" in item ? storedItem(item) : item.message,
  );
  const scopedKeyAt = (position: number): string | undefined => {
    const { key, orderKey, tenant } = (items[position] as Partial<StoredItem>).options ?? {};
    return typeof key === "string" ? JSON.stringify([key, orderKey, tenant]) : undefined;
  };
  const checks = new PayloadChecks();
  const fingerprintAt = (position: number): Promise<string | Refusal> =>
    orRefusal(() => checks.fingerprint((requests[position] as JobRequest).payload, schema));
  for (const [key, [first = 0, ...later]] of groupBy(items.keys(), scopedKeyAt)) {
    if (key === undefined || later.length === 0) continue;
    const fingerprint = await fingerprintAt(first);
    for (const position of later) {
      if ((await fingerprintAt(position)) !== fingerprint) continue;
      ((items[first] as StoredItem).also ??= []).push(position);
      items[position] = first;
    }
  }
  return JSON.stringify({ isOnly: isOnly || undefined, items } satisfies List);
}
