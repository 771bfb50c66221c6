/**
 * `npm run bench` runs every section, and `npm run bench -- batch flow` those named. What follows a
 * name after colons is given to its section.
 */
import os from "node:os";
import { atOnce } from "./at-once.js";
import { batchHandlers } from "./batch-handlers.js";
import { bill } from "./bill.js";
import { cluster } from "./cluster.js";
import { busyQueue, delayed, idleQueues, life, loneJob } from "./cost.js";
import { flow } from "./flow.js";
import { journal } from "./journal.js";
import { idle, latency, load } from "./latency.js";
import { memory } from "./memory.js";
import { subscribe } from "./subscribe.js";
import { batch, scale, singles } from "./throughput.js";
import { debounce, perTenant, priorities, sharing, tenants } from "./turns.js";
import { upgrade } from "./upgrade.js";
import { children, schedules, waits } from "./waits.js";

const SECTIONS: Record<string, [title: string, run: (...choices: string[]) => Promise<void>]> = {
  singles: ["1,000 single POSTs, 24 at a time, until all are done", singles],
  batch: ["A batch of 2,000", batch],
  scale: ["20,000 jobs against 2,000", scale],
  "batch-handlers": ["A handler that takes 500 jobs at a time", batchHandlers],
  life: ["A batch of 2,000, until its retention has ended", life],
  flow: ["Limits and order, on three instances", flow],
  priorities: ["One high job behind 10,000 of 200 ms, on three instances", priorities],
  tenants: ["Tenants, on three instances", tenants],
  "per-tenant": [
    "Ten jobs of 200 ms for each tenant, two at a time, on three instances",
    perTenant,
  ],
  sharing: ["Two queues under one rate of 20 a second, on three instances", sharing],
  debounce: ["1,000 debounced sends to 10 keys, on three instances", debounce],
  cluster: ["1, 10 and 40 instances of each function, in memory", cluster],
  "at-once": ["Jobs that start at once, on an idle app with default polling", atOnce],
  children: ["A parent and its children", children],
  waits: ["Events, steps, and 10,000 jobs that wait", waits],
  journal: ["Steps and loops, on one warm instance and on a cold one for each run", journal],
  schedules: ["5,000 schedules, 100 of them due", schedules],
  memory: ["Large payloads, beside a job with a short lease", memory],
  load: ["Starting the app", load],
  latency: ["One job at a time, 50 ms apart", latency],
  idle: ["An idle app with one queue", idle],
  "idle-queues": ["200 idle queues with history, for an hour", idleQueues],
  "busy-queue": ["The status of a deep queue", busyQueue],
  "lone-job": ["One job in an idle queue", loneJob],
  delayed: ["10,000 jobs delayed by a day, due over 100 s", delayed],
  subscribe: ["An idle subscriber", subscribe],
  upgrade: ["An upgrade from 0.2.0, with 100,000 ended and 10,000 unfinished jobs", upgrade],
  bill: ["The monthly bill, computed", bill],
};

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(SECTIONS);
const chosen = names.map((name) => name.split(":") as [string, ...string[]]);
const unknown = chosen.find(([name]) => !Object.hasOwn(SECTIONS, name))?.[0];
if (unknown)
  throw new Error(`No section "${unknown}". There are: ${Object.keys(SECTIONS).join(", ")}.`);

console.log(
  `Node ${process.version}, ${os.availableParallelism()} ${os.arch()} cores, load ${os.loadavg()[0]}`,
);
for (const [name, ...choices] of chosen) {
  const [title, run] = SECTIONS[name]!;
  console.log(`\n${title}`);
  await run(...choices);
}
