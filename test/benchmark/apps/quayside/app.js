import { setTimeout as sleep } from "node:timers/promises";
import { defineQueue, PermanentError, register } from "../../../../dist/lib/index.js";
import { ran } from "../probe.js";

const plain = {
  async handler({ data }) {
    const startedAt = Date.now();
    if (data.workMs) await sleep(data.workMs);
    ran(data.sentAt, startedAt);
    if (data.fail) throw new PermanentError("Asked to fail.");
  },
};

let calls = 0;

/** Each run is labelled with its call's number. One bad job fails the whole call. */
const batched = {
  batch: { size: 500, seconds: 2 },
  handler(jobs) {
    const [startedAt, label] = [Date.now(), `${++calls}`];
    for (const job of jobs) ran(job.data.sentAt, startedAt, label);
    if (jobs.some((job) => job.data.fail)) throw new PermanentError("Asked to fail.");
  },
};

const noop = defineQueue({
  name: "noop",
  retentionSeconds: Number(process.env.RETENTION_SECONDS ?? 3600),
  ...(process.env.BATCHED ? batched : plain),
});

register({ queues: [noop] });
