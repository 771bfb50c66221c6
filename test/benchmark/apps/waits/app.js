import { app } from "@azure/functions";
import { defineQueue, register } from "../../../../dist/lib/index.js";
import { ran } from "../probe.js";

const noop = defineQueue({ name: "noop", handler: ({ data }) => ran(data.sentAt) });

let parentRuns = 0;
const flows = defineQueue({
  name: "flows",
  async handler(job) {
    const { children, event, sleepSeconds, steps } = job.data;
    parentRuns++;
    const data = { sentAt: 0, text: "x".repeat(66) };
    if (children)
      await job.runMany(
        "all",
        noop,
        Array.from({ length: children }, () => ({ data })),
      );
    if (event) await job.waitForEvent(event);
    if (sleepSeconds) await job.sleep("nap", sleepSeconds);
    for (let n = 0; n < steps; n++) await job.step(`step ${n}`, () => data);
    return { at: Date.now(), parentRuns };
  },
});

const quick = defineQueue({ name: "quick", timeoutSeconds: 10, handler: ({ data }) => data });

const firstLines = new Map();
const inTurn = defineQueue({
  name: "in-turn",
  async handler(job) {
    if (!firstLines.has(job.id)) firstLines.set(job.id, Date.now());
    for (let n = 0; n < job.data.children; n++) await job.run(`child ${n}`, quick, n);
    job.log(`took ${Date.now() - firstLines.get(job.id)} ms`);
  },
});

const chain = defineQueue({
  name: "chain",
  async handler(job) {
    const { left, began = Date.now() } = job.data;
    if (left > 0) await job.send("next", "chain", { left: left - 1, began });
    else job.log(`took ${Date.now() - began} ms`);
  },
});

app.post("make-schedules", async (request) => {
  for (const { name, cron } of await request.json()) await noop.schedule(name, { cron });
  return {};
});

register({ queues: [noop, flows, quick, inTurn, chain] });
