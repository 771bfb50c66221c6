import type { Engine } from "../../engine/engine.js";
import type { Handler } from "../../model/definition.js";
import type { Queue } from "../../model/queue.js";

/** For Node only. The code that sends loads with the first delivery, to keep start-up short. */
export function webhookHandler(engine: Engine, queue: Queue): Handler {
  return async (job) => (await import("./deliver.js")).deliver(engine, queue, job);
}
