import { app, type InvocationContext, type StorageQueueFunctionOptions } from "@azure/functions";
import { handlePoisonedWakeUp, handleWakeUp } from "../shared/app/wake-ups.js";
import type { Engine } from "../shared/engine/engine.js";
import { handleSourceMessage } from "../shared/features/sources.js";
import type { HostMessage } from "../shared/model/host.js";
import { wakeQueueName } from "../shared/notify/wake.js";
import { DEFAULT_CONNECTION } from "../shared/storage/store.js";

type Deliver = (message: HostMessage, context: InvocationContext) => Promise<void>;

function listen(
  name: string,
  queueName: string,
  deliver: Deliver,
  connection = DEFAULT_CONNECTION,
): void {
  // As text, a message is parsed as JSON, which rounds its big integers, and its properties
  // overwrite the metadata. The typings lack `dataType`, but the library passes it to the host.
  const options: StorageQueueFunctionOptions & { dataType: "binary" } = {
    queueName,
    connection,
    dataType: "binary",
    handler: (bytes, context) => {
      const { id, insertionTime, dequeueCount } = context.triggerMetadata as {
        id: string;
        insertionTime: string;
        dequeueCount: number;
      };
      const message = {
        id,
        dequeueCount,
        insertedAt: Date.parse(insertionTime),
        bytes: (bytes as Uint8Array | undefined) ?? new Uint8Array(),
      };
      return deliver(message, context);
    },
  };
  // A function's name is part of setting names, where Linux may refuse a hyphen.
  app.storageQueue(name.replaceAll("-", "_"), options);
}

/** Each queue has its own triggers, so it scales by itself. All other work shares one pair. */
export function registerQueueTriggers(engine: Engine): void {
  const { namespace, queues } = engine.app;
  for (const queue of [...queues.keys(), undefined]) {
    const queueName = wakeQueueName(namespace, queue);
    const subject = queue ?? "quayside";
    listen(`${namespace}_run_${subject}`, queueName, (message, context) =>
      handleWakeUp(engine, queue, message, context),
    );
    listen(`${namespace}_poison_${subject}`, `${queueName}-poison`, (message, context) =>
      handlePoisonedWakeUp(engine, queue, message, context),
    );
  }
  for (const { name, options } of queues.values()) {
    if (!options.source) continue;
    const deliver: Deliver = (message) => handleSourceMessage(engine, name, message);
    listen(`${namespace}_source_${name}`, options.source.queue, deliver, options.source.connection);
  }
}
