import type { Engine } from "../engine/engine.js";
import type { Log } from "../model/host.js";
import { forEachQueue } from "../records/queues.js";
import { queueStatus } from "./status.js";

/** Logs a line for each queue that has queued or dead jobs. The alerts in `infra/` read them. */
export async function logDepths(engine: Engine, log: Log): Promise<void> {
  await forEachQueue(engine, async (queue) => {
    const { counts, oldestQueuedSeconds, paused } = await queueStatus(engine, queue, [
      "queued",
      "dead",
    ]);
    const { queued, dead } = counts;
    const retired = queue.kind === "retired" || undefined;
    const depth = { queue: queue.name, queued, dead, oldestQueuedSeconds, paused, retired };
    if (queued + dead > 0) log.log(`quayside.queue ${JSON.stringify(depth)}`);
  });
}
