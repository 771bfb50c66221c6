/** Deleting a declared or retired queue. Its rows and blobs go later, with the sweep. */
import { sleep } from "../base/clock.js";
import { Refusal } from "../base/errors.js";
import { token, type Engine } from "../engine/engine.js";
import type { IndexName } from "../model/counts.js";
import type { Queue } from "../model/queue.js";
import { APP_PARTITION, putDocument } from "../records/documents.js";
import { scanShards } from "../records/indexes.js";
import {
  DELETED_PREFIX,
  editQueue,
  readQueue,
  updateQueue,
  type DeletedQueue,
} from "../records/queue-records.js";
import { changeQueue, CLOSING_MS, outwaitClosing, requireQueue } from "../records/queues.js";
import { indexRange } from "../records/rows.js";

/** Read in the order that jobs move. Two come twice, to find a job that moves back meanwhile. */
const KEPT_STATES: IndexName[] = [
  "blocked",
  "queued",
  "running",
  "waiting",
  "dead",
  "queued",
  "running",
];

async function holds(engine: Engine, queue: Queue, indexes: IndexName[]): Promise<boolean> {
  for (const index of indexes) {
    if ((await scanShards(engine, queue, indexRange(index), 1)).flat().length > 0) return true;
  }
  return false;
}

export async function deleteQueue(engine: Engine, name: string, force: boolean): Promise<void> {
  await closeAndDelete(engine, name, false, async (queue) => {
    if (force || !(await holds(engine, queue, KEPT_STATES))) return;
    const detail = `The queue "${name}" holds unfinished or dead jobs. Add ?force=true to delete them.`;
    throw new Refusal("queue_not_empty", detail);
  });
}

export function isUnused({ kind, record }: Queue, now: number): boolean {
  const { declaration, usedUntil = 0 } = record;
  if (kind !== "pull" || declaration?.kind !== "pull") return false;
  return now >= usedUntil + (declaration.autoDeleteAfterIdleSeconds ?? Infinity) * 1000;
}

/** Deletes a temporary queue that no consumer has used for its idle time, and says if it did. */
export async function deleteIfUnused(engine: Engine, queue: Queue): Promise<boolean> {
  if (!isUnused(queue, engine.clock.now())) return false;
  try {
    await closeAndDelete(engine, queue.name, true, async (current) => {
      if (isUnused(current, engine.clock.now()) && !(await holds(engine, current, ["running"])))
        return;
      throw new Refusal("queue_not_empty", "The queue is in use.");
    });
    return true;
  } catch (error) {
    if (error instanceof Refusal) return false;
    throw error;
  }
}

/** Marks the queue as closing, waits until every instance knows, and deletes it if `check` passes. */
async function closeAndDelete(
  engine: Engine,
  name: string,
  idle: boolean,
  check: (queue: Queue) => Promise<void>,
): Promise<void> {
  const found = await requireQueue(engine, name, readQueue);
  if (found.kind === "code")
    throw new Refusal("queue_conflict", `The queue "${name}" is defined in the app's code.`);
  await check(found);

  const own = token(engine);
  let by = own;
  await changeQueue(engine, name, ({ record }) => {
    const { closing } = record;
    // Two deletes of the same kind share a mark, so either can finish. An operator's delete replaces
    // the mark of the sweep's, but not the other way round.
    by = closing && (closing.idle ?? false) === idle ? closing.by : own;
    if (idle && closing && !closing.idle) return record;
    return { ...record, closing: { at: engine.clock.now(), by, idle } };
  });
  await sleep(engine.clock, CLOSING_MS);
  try {
    const queue = await readQueue(engine, name);
    if (queue?.record.closing?.by === by) {
      await check(queue);
      if (await remove(engine, queue, by)) return;
    }
  } catch (error) {
    await reopen(engine, name, by);
    throw error;
  }
  // Another delete finished or took over, or this one was called off.
  if ((await outwaitClosing(engine, name))?.storageName === found.storageName) {
    throw new Refusal("queue_closing", `The queue "${name}" changed meanwhile. Try again.`);
  }
}

/** Deletes the queue if it still has the mark of the delete `by`, and says whether it did. */
async function remove(
  engine: Engine,
  { name, storageName, kind }: Queue,
  by: string,
): Promise<boolean> {
  const deleted: DeletedQueue = { queue: name, deletedAt: engine.clock.now() };
  const key = DELETED_PREFIX + storageName;
  await putDocument(engine, { partition: APP_PARTITION, key }, deleted);
  // Should the queue return to the code, it must not store its jobs among those being purged.
  const value = kind === "retired" ? { generation: token(engine, 8) } : {};
  return editQueue(engine, name, (record) =>
    record?.closing?.by === by ? { value, result: true } : { result: false },
  );
}

/** Removes one delete's mark. That delete can then no longer finish. */
export function reopen(engine: Engine, name: string, by: string): Promise<void> {
  return updateQueue(engine, name, (record) =>
    record?.closing?.by === by ? { ...record, closing: undefined } : undefined,
  );
}
