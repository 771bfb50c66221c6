/**
 * A stored list of follow-ups or children, and how it is sent. Every item has a key, its own or one
 * from its place in the list, so a repeat makes no second job.
 */
import { orRefusal, PermanentRefusal, Refusal } from "../base/errors.js";
import { fromBase64, quote } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { JobRequest } from "../enqueue/new-job.js";
import { outcomesOf, submitBatch } from "../enqueue/submit.js";
import { keyedId, ownKeys } from "../model/ids.js";
import type { Job } from "../model/job.js";
import type { Effect } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { requireQueue } from "../records/queues.js";
import { readJobs } from "../records/rows.js";
import { loadText } from "../records/values.js";
import type { Tender } from "./tender.js";

/** An item as it is kept until it has been sent. */
export interface StoredItem {
  bodyBase64: string;
  contentType: string;
  /** For a child, the later positions that repeat its key and payload. */
  also?: number[];
  options: { key?: string; orderKey?: string; tenant?: string };
}

export interface List {
  /** For follow-ups. That of children is in their effect. */
  queue?: string;
  /** Set for the child of a `job.run`. */
  isOnly?: boolean;
  /** For a child, text is why it cannot be sent, and a number is the position of an earlier item that it repeats. */
  items: (StoredItem | string | number)[];
}

export interface OpenList extends List {
  target: Queue;
  /** The positions that are yet to be sent. */
  unsent: number[];
  /** By position, the ids that a queue holds from before it was renamed. */
  sent: Map<number, string>;
  /** The id that an item's job has in a queue, or nothing if it has no job. */
  idAt: (position: number, queue?: string) => string | undefined;
  /** Each item can be asked for once, so that its memory can go. */
  takeRequest: (position: number) => JobRequest | Refusal;
}

/** If the list's queue has been renamed, its target is `named`, the one that the handler names now. */
export async function openList(
  engine: Engine,
  { incarnation }: Job,
  effect: Effect<"send" | "children">,
  named: string | undefined,
): Promise<OpenList> {
  const list = JSON.parse((await loadText(engine, effect.list)) as string) as List;
  const { items } = list;
  const { queue: stored, from = 0 } =
    effect.type === "children" ? effect : { queue: list.queue as string };
  const old = await orRefusal(() => requireQueue(engine, stored));
  const isGone = old instanceof Refusal || old.kind === "retired";
  const target = isGone ? await requireQueue(engine, named || stored) : old;

  const ownKeyAt = (position: number): string =>
    ownKeys.step(incarnation, effect.name, effect.serial, position);
  const idAt: OpenList["idAt"] = (position, queue = target.name) => {
    const { options } = Object(items[position]) as Partial<StoredItem>;
    const own = options?.key === undefined;
    return options && keyedId(queue, options.key ?? ownKeyAt(position), options, { own });
  };
  const takeRequest: OpenList["takeRequest"] = (position) => {
    const item = items[position] as StoredItem | string;
    items[position] = "";
    if (typeof item === "string") return new Refusal("invalid_request", item);
    const { bodyBase64, contentType, options } = item;
    const ownKey = options.key === undefined ? ownKeyAt(position) : undefined;
    return { payload: { bytes: fromBase64(bodyBase64), contentType }, options, ownKey };
  };

  const sent = new Map<number, string>();
  if (!(old instanceof Refusal) && target.name !== stored) {
    const ids = items.map((_, position) => idAt(position, stored) ?? "");
    const held = new Set(
      (await readJobs(engine, old, ids.filter(Boolean))).map(({ job }) => job.id),
    );
    for (const [position, id] of ids.entries()) if (held.has(id)) sent.set(position, id);
  }
  const unsent = [...items.keys()].filter(
    (i) => i >= from && !sent.has(i) && typeof items[i] !== "number",
  );
  return { ...list, target, unsent, sent, idAt, takeRequest };
}

/** The queue was full, and took none of the list. */
export class UnsentList extends Refusal {}

function failure(step: string, position: number, { message }: Refusal): string {
  return `The step ${quote(step)} could not send item ${position}. ${message}`;
}

/** Throws for the first refusal among `results`. Only a full queue can pass with time. */
export function throwPermanent(step: string, results: unknown[]): void {
  const position = results.findIndex(
    (item) => item instanceof Refusal && item.code !== "queue_full",
  );
  const refusal = results[position] as Refusal | undefined;
  if (refusal) throw new PermanentRefusal(refusal.code, failure(step, position, refusal));
}

/** Returns the ids of the list's jobs. */
export async function sendFollowUps(
  { engine, starter }: Pick<Tender, "engine" | "starter">,
  sender: Job,
  effect: Effect<"send">,
  named: string | undefined,
): Promise<string[]> {
  const step = effect.name;
  const { items, target, unsent, sent, takeRequest } = await openList(
    engine,
    sender,
    effect,
    named,
  );
  const stored = await submitBatch(engine, target, unsent.map(takeRequest), {
    checked: true,
    starter,
  });
  const results: (string | Refusal)[] = items.map((_, i) => sent.get(i) ?? "");
  outcomesOf(stored).forEach((result, i) => (results[unsent[i] as number] = result));
  throwPermanent(step, results);
  const position = results.findIndex((result) => result instanceof Refusal);
  if (position < 0) return results as string[];
  const Full = results.every((result) => result instanceof Refusal) ? UnsentList : Refusal;
  throw new Full("queue_full", failure(step, position, results[position] as Refusal));
}
