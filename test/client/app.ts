import { z } from "zod";
import { defineLimit, defineQueue, PermanentError } from "../../shared/memory/index.js";
import { useServedApp } from "../support/served-app.js";

export const KEY = "host-key-of-the-tests";

/** Returns its payload, or the data of the `event` that the payload names. */
const echo = defineQueue({
  name: "echo",
  handler: (job) => (job.data?.event ? job.waitForEvent(job.data.event) : job.data),
});

/** A row with a negative amount dies at its first attempt, and succeeds when redriven. */
const rows = defineQueue({
  name: "rows",
  schema: z.looseObject({ amount: z.string().regex(/^-?\d+$/) }),
  handler({ data, attempt }) {
    if (data.amount.startsWith("-") && attempt === 1) {
      throw new PermanentError(`negative amount: ${data.note ?? data.amount}`);
    }
    return data;
  },
});

const quick = defineQueue({ name: "quick", timeoutSeconds: 60, handler: (job) => job.data });

const limits = [defineLimit({ name: "provider", concurrency: 10 })];

/** Serves these queues, with a key required, for each test of a file. */
export const useApp = (routePrefix = "") =>
  useServedApp(() => ({ queues: [echo, rows, quick], limits, routePrefix }), { key: KEY });
