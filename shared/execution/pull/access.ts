import { Refusal } from "../../base/errors.js";
import { digest } from "../../base/text.js";
import type { Engine } from "../../engine/engine.js";
import type { Queue } from "../../model/queue.js";
import { changeQueue, requireQueue, retiredQueue } from "../../records/queues.js";

/**
 * The pull queue that a consumer asks for, if it may use it. A temporary queue is marked as in use
 * for the `busySeconds` that the request may take.
 */
export async function openForConsumer(
  engine: Engine,
  name: string,
  consumerToken: string | undefined,
  busySeconds = 0,
): Promise<Queue> {
  const queue = await requireQueue(engine, name);
  if (queue.kind === "retired") throw retiredQueue(name);
  const { declaration, consumerDigest, usedUntil = 0 } = queue.record;
  if (queue.kind !== "pull" || declaration?.kind !== "pull") {
    throw new Refusal(
      "not_pull_queue",
      `The queue "${name}" runs its own jobs, so none can be pulled.`,
    );
  }
  if (consumerDigest && consumerDigest !== digest(consumerToken ?? "")) {
    const advice = "Send the consumerToken of its declaration in the Quayside-Consumer header.";
    throw new Refusal("exclusive_queue", `The queue "${name}" is exclusive. ${advice}`);
  }
  const idleSeconds = declaration.autoDeleteAfterIdleSeconds;
  const until = engine.clock.now() + busySeconds * 1000;
  if (idleSeconds === undefined || until <= usedUntil) return queue;
  // Marking a little ahead saves a write on most requests.
  const ahead = until + Math.min(idleSeconds * 100, 60_000);
  return changeQueue(engine, name, ({ record }) => {
    // A consumer that returns calls off a delete for idleness.
    const closing = record.closing?.idle ? undefined : record.closing;
    return { ...record, closing, usedUntil: Math.max(record.usedUntil ?? 0, ahead) };
  });
}
