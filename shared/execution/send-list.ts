/** The jobs of one `job.send` or `job.sendMany`: checked as a whole, kept as text, and then sent. */
import { orRefusal, PermanentRefusal, Refusal } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { fromBase64, quote, toBase64 } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { requestOf, type JobRequest } from "../enqueue/new-job.js";
import { checkBatch, outcomesOf, submitBatch } from "../enqueue/submit.js";
import type { QueueTarget, SendItem } from "../model/definition.js";
import { keyedId, ownKeys } from "../model/ids.js";
import type { Job } from "../model/job.js";
import type { Begun } from "../model/journal.js";
import type { Queue } from "../model/queue.js";
import { requireQueue } from "../records/queues.js";
import { readJobs } from "../records/rows.js";

/** An item as it is kept until it has been sent. */
export interface StoredItem {
  bodyBase64: string;
  contentType: string;
  /** For a child, the later positions that repeat its key and payload. */
  also?: number[];
  options: { key?: string; orderKey?: string; tenant?: string };
}

/** The call that sends a list. */
type Sender = Pick<Begun, "name" | "serial">;

interface List {
  queue: string;
  items: StoredItem[];
}

export function storedItem({ payload: { bytes, contentType }, options }: JobRequest): StoredItem {
  return { bodyBase64: toBase64(bytes), contentType, options: options as object };
}

/** An item without a key gets one from its sender's step, so that a repeat makes no second job. */
export function requestFrom(
  item: StoredItem,
  sender: Job,
  { name, serial }: Sender,
  position: number,
): JobRequest {
  const { bodyBase64, contentType, options } = item;
  return {
    payload: { bytes: fromBase64(bodyBase64), contentType },
    options,
    ownKey:
      options.key === undefined
        ? ownKeys.step(sender.incarnation, name, serial, position)
        : undefined,
  };
}

/** The id that an item's job has in a queue. */
export function idIn(
  queue: string,
  { options }: StoredItem,
  sender: Job,
  { name, serial }: Sender,
  position: number,
): string {
  const own = options.key === undefined;
  const key = options.key ?? ownKeys.step(sender.incarnation, name, serial, position);
  return keyedId(queue, key, options, { own });
}

/** The queue was full, and took none of the list. */
export class UnsentList extends Refusal {}

export function nameOf(target: QueueTarget<unknown> | undefined): string | undefined {
  return typeof target === "string" ? target : target?.name;
}

function failure(step: string, position: number, { message }: Refusal): string {
  return `The step ${quote(step)} could not send item ${position}. ${message}`;
}

/** Throws for the first refusal among `results`. Only a full queue can pass with time. */
function throwPermanent(step: string, results: unknown[]): void {
  const position = results.findIndex(
    (item) => item instanceof Refusal && item.code !== "queue_full",
  );
  const refusal = results[position] as Refusal | undefined;
  if (refusal) throw new PermanentRefusal(refusal.code, failure(step, position, refusal));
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

/**
 * Where a list that was stored for the queue `stored` goes. After a rename that is the queue that the
 * handler names now, and `sent` has the ids that the old queue holds already, by position.
 */
export async function destinationOf(
  engine: Engine,
  stored: string,
  named: string | undefined,
  idsIn: (queue: string) => string[],
): Promise<{ destination: Queue; sent: Map<number, string> }> {
  const old = await orRefusal(() => requireQueue(engine, stored));
  const isGone = old instanceof Refusal || old.kind === "retired";
  const destination = isGone ? await requireQueue(engine, named || stored) : old;
  if (old instanceof Refusal || destination.name === stored)
    return { destination, sent: new Map() };
  const ids = idsIn(stored);
  const held = new Set((await readJobs(engine, old, ids)).map(({ job }) => job.id));
  return { destination, sent: new Map([...ids.entries()].filter(([, id]) => held.has(id))) };
}

/** Returns the ids of the list's jobs. Every item has a key, so a repeat makes no second job. */
export async function sendList(
  engine: Engine,
  parent: Job,
  sender: Sender,
  text: string,
  target: QueueTarget<unknown>,
): Promise<string[]> {
  const step = sender.name;
  const { queue, items } = JSON.parse(text) as List;
  const jobRequests = items.map((item, i) => requestFrom(item, parent, sender, i));
  const idsIn = (name: string): string[] =>
    items.map((item, i) => idIn(name, item, parent, sender, i));
  const { destination, sent } = await destinationOf(engine, queue, nameOf(target), idsIn);
  const positions = [...items.keys()].filter((i) => !sent.has(i));
  const rest = positions.map((i) => jobRequests[i] as JobRequest);
  const stored = await submitBatch(engine, destination, rest, { checked: true });
  const results: (string | Refusal)[] = items.map((_, i) => sent.get(i) ?? "");
  outcomesOf(stored).forEach((result, i) => (results[positions[i] as number] = result));
  throwPermanent(step, results);
  const position = results.findIndex((result) => result instanceof Refusal);
  if (position < 0) return results as string[];
  const Full = results.every((result) => result instanceof Refusal) ? UnsentList : Refusal;
  throw new Full("queue_full", failure(step, position, results[position] as Refusal));
}
