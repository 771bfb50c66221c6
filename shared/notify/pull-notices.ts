/** A pull queue has no trigger. Its wake-up is one row, which a long poll watches for a change. */
import { sharedCall } from "../base/batches.js";
import { token, type Engine } from "../engine/engine.js";
import { controlPartition } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import { putDocument, readDocument, type Address } from "../records/documents.js";

function bellOf(queue: Queue): Address {
  return { partition: controlPartition(queue), key: "bell" };
}

const ring = sharedCall((engine: Engine, queue: Queue) =>
  putDocument(engine, bellOf(queue), { ring: token(engine) }),
);

const read = sharedCall(async (engine: Engine, queue: Queue) => {
  return (await readDocument<{ ring: string }>(engine, bellOf(queue)))?.ring;
});

export function ringBell(engine: Engine, queue: Queue): Promise<void> {
  return ring(engine, queue.storageName, queue);
}

export function readBell(engine: Engine, queue: Queue): Promise<string | undefined> {
  return read(engine, queue.storageName, queue);
}
