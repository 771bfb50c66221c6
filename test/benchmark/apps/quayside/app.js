import { setTimeout as sleep } from "node:timers/promises";
import { defineQueue, PermanentError, register } from "../../../../dist/lib/index.js";
import { ran } from "../probe.js";

const noop = defineQueue({
  name: "noop",
  retentionSeconds: Number(process.env.RETENTION_SECONDS ?? 3600),
  async handler({ data }) {
    const startedAt = Date.now();
    if (data.workMs) await sleep(data.workMs);
    ran(data.sentAt, startedAt);
    if (data.fail) throw new PermanentError("Asked to fail.");
  },
});

register({ queues: [noop] });
