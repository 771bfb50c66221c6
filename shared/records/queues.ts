/** Finds queues of every kind, retired ones included. */
import { sleep } from "../base/clock.js";
import { Refusal } from "../base/errors.js";
import { inRounds } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { resolveQueue } from "../engine/resolve-queue.js";
import type { Queue, QueueRecord } from "../model/queue.js";
import type { Idleness } from "./idle.js";
import {
  editQueue,
  findQueue,
  readQueue,
  SETTINGS_CACHE_MS,
  unknownQueue,
} from "./queue-records.js";
import { findRetired, takeInventory, type Inventory } from "./retired.js";

export function retiredQueue(name: string): Refusal {
  const detail = `The queue "${name}" is retired: it is no longer in the app's code, and takes no jobs.`;
  return new Refusal("unknown_queue", detail);
}

/** `find` is `findQueue`, or `readQueue` for settings that are not cached. */
export async function requireQueue(engine: Engine, name: string, find = findQueue): Promise<Queue> {
  const queue =
    (await find(engine, name)) ?? (await findRetired(engine).then(() => find(engine, name)));
  if (!queue) throw unknownQueue(name);
  return queue;
}

const PARALLEL_QUEUES = 4;

/** Works through every queue, a few at a time, since each may take dozens of reads. */
export async function forEachQueue<T>(
  engine: Engine,
  work: (queue: Queue, idleness: Idleness) => Promise<T>,
  inventory?: Inventory,
): Promise<T[]> {
  const { queues, idleness } = inventory ?? (await takeInventory(engine));
  return inRounds(queues, PARALLEL_QUEUES, (queue) =>
    work(queue, idleness.get(queue.storageName) ?? {}),
  );
}

/** As `editQueue`, for a queue that must exist. Returns the queue as changed. */
export async function changeQueue(
  engine: Engine,
  name: string,
  change: (queue: Queue) => QueueRecord,
): Promise<Queue> {
  await requireQueue(engine, name);
  return editQueue(engine, name, (record) => {
    const queue = resolveQueue(engine, name, record);
    if (!queue) throw unknownQueue(name);
    const value = change(queue);
    return { value, result: resolveQueue(engine, name, value) ?? queue };
  });
}

/** How long a queue stays closing before it is checked: every instance's cache, and a margin. */
export const CLOSING_MS = SETTINGS_CACHE_MS + 500;

/** The queue once its delete has gone through or been called off, or after a few seconds. */
export async function outwaitClosing(engine: Engine, name: string): Promise<Queue | undefined> {
  const deadline = engine.clock.now() + 3 * CLOSING_MS;
  for (;;) {
    const queue = await readQueue(engine, name);
    if (!queue?.record.closing || engine.clock.now() >= deadline) return queue;
    await sleep(engine.clock, CLOSING_MS / 8);
  }
}
