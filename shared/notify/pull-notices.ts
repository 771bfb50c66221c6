/** A pull queue has no trigger. Its wake-up is a change to one row, which long polls watch. */
import { token, type Engine } from "../engine/engine.js";
import { controlPartition } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import { putDocument, readDocument, type Address } from "../records/documents.js";

function addressOf(queue: Queue): Address {
  return { partition: controlPartition(queue), key: "bell" };
}

export function notifyConsumers(engine: Engine, queue: Queue): Promise<void> {
  return engine.batches.share(`notify ${queue.storageName}`, () =>
    putDocument(engine, addressOf(queue), { ring: token(engine) }),
  );
}

/** A value that changes with each notice. */
export function readNotice(engine: Engine, queue: Queue): Promise<string | undefined> {
  return engine.batches.share(`notice ${queue.storageName}`, async () => {
    return (await readDocument<{ ring: string }>(engine, addressOf(queue)))?.ring;
  });
}
