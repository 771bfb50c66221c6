import { stateOf, type Engine } from "../engine/engine.js";
import type { Queue } from "../model/queue.js";
import { sendTake } from "../notify/wake.js";
import { findAnyQueue } from "../records/queue-records.js";

/**
 * Wakes the queues for which this one has left capacity of their shared limit. `runHere` may start
 * one's scheduler on this instance, and says whether it did. That saves the wait for a message.
 */
export async function callQueues(
  engine: Engine,
  queue: Queue,
  runHere: (other: Queue) => boolean = () => false,
): Promise<void> {
  const { calls } = stateOf(engine, queue);
  for (const name of calls) {
    calls.delete(name);
    const other = await findAnyQueue(engine, name);
    if (!runHere(other)) await sendTake(engine, other);
  }
}
