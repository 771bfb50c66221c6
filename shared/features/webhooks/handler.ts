import type { Webhooks } from "../../engine/engine.js";
import { ALLOW_PRIVATE } from "../../model/settings.js";

/** For Node only. The code that sends loads with the first delivery, to keep start-up short. */
export function webhooksFor(settings: Record<string, string | undefined>): Webhooks {
  return {
    allowPrivate: settings[ALLOW_PRIVATE]?.trim().toLowerCase() === "true",
    handler: (engine, queue) => async (job) =>
      (await import("./deliver.js")).deliver(engine, queue, job),
  };
}
