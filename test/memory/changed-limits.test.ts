/** A limit that changes while a slow rate holds jobs back. */
import { expect, it } from "vitest";
import { sleep } from "../../shared/base/clock.js";
import { defineLimit, defineQueue } from "../../shared/memory/index.js";
import { memoryApp } from "../support/memory-app.js";

const daily = (limit) => ({ rate: { limit, perSeconds: 86_400 } });
const shared = (limit) => ({ sharedLimit: defineLimit({ name: "shared", ...daily(limit) }) });

it.for([
  ["removes the rate", daily(1), {}],
  ["raises the rate", daily(1), daily(86_400)],
  ["raises each tenant's rate", { perTenant: daily(1) }, { perTenant: daily(86_400) }],
  ["raises a shared rate", shared(1), shared(86_400)],
])("starts a held job at the first sweep after a deployment %s", async ([, before, after]) => {
  const ran = [];
  const code = (limits) => ({
    queues: [defineQueue({ name: "work", handler: (job) => void ran.push(job.data), ...limits })],
  });
  const app = memoryApp(code(before));
  app.listen();
  const sweep = async () => {
    await app.until(app.api.sweep());
    await app.clock.advance(60_000);
  };
  for (const n of [1, 2]) await app.until(app.api.post("/queues/work/jobs", { n }));
  for (let minute = 0; minute < 5; minute++) await sweep();
  expect(ran).toHaveLength(1);
  app.deploy(code(after));
  await sweep();
  expect(ran).toHaveLength(2);
});

it("keeps a tenant's slot when its slow rate is lifted", async () => {
  let [running, most, ended] = [0, 0, 0];
  async function handler() {
    most = Math.max(most, ++running);
    await sleep(app.clock, 10_000);
    running--;
    ended++;
  }
  const work = defineQueue({ name: "work", perTenant: { concurrency: 1, ...daily(1) }, handler });
  const app = memoryApp({ queues: [work] });
  await work.sendMany([1, 2].map((data) => ({ data, tenant: "acme" })));
  await app.advance(2);
  await app.until(app.api.patch("/manage/queues/work", { perTenant: { concurrency: 1 } }));
  await app.advance(25);
  expect({ most, ended }).toEqual({ most: 1, ended: 2 });
});

it("lets no new job pass those that a pause has parked", async () => {
  const ran = [];
  const work = defineQueue({ name: "work", concurrency: 1, handler: (job) => ran.push(job.data) });
  const app = memoryApp({ queues: [work] });
  await app.api.patch("/manage/queues/work", { paused: true });
  await work.send("high", { priority: "high" });
  await app.advance(5);
  await work.send("normal");
  await app.api.patch("/manage/queues/work", { paused: false });
  // The message that tells of the parked job is slow.
  const queue = app.store.queue("quayside-work");
  queue.setVisibleAt(queue.messages().at(-1), app.clock.now() + 2000);
  await app.advance(5);
  expect(ran).toEqual(["high", "normal"]);
});
