import { stateOf, type Engine } from "../engine/engine.js";
import type { Queue } from "../model/queue.js";
import { sendTake } from "../notify/wake.js";
import { findAnyQueue } from "../records/queue-records.js";

/**
 * Wakes the queues that have moved up in the line for this one's shared limit. `runHere` may start
 * one's scheduler on this instance, and says whether it did. That saves the wait for a message.
 */
export async function callQueues(
  engine: Engine,
  queue: Queue,
  runHere: (other: Queue, isAwake: boolean) => boolean = () => false,
): Promise<void> {
  const { calls } = stateOf(engine, queue);
  for (const [name, kind] of calls) {
    calls.delete(name);
    const other = await findAnyQueue(engine, name);
    const isAwake = kind === "nudge";
    if (!runHere(other, isAwake) && !isAwake) await sendTake(engine, other);
  }
}
