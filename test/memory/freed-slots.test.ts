/** What a job frees when it ends is used again soon, whichever queue or instance waits for it. */
import { expect, it } from "vitest";
import { sleep } from "../../shared/base/clock.js";
import { defineLimit, defineQueue } from "../../shared/memory/index.js";
import { range } from "../support/lists.js";
import { memoryCluster } from "../support/memory-cluster.js";

function setUp(options: Record<string, object>, instances = 1) {
  const starts = [];
  const queues = Object.entries(options).map(([name, limits]) =>
    defineQueue({
      name,
      timeoutSeconds: 100,
      ...limits,
      async handler(job) {
        starts.push(name);
        await sleep(cluster.clock, job.data.ms);
      },
    }),
  );
  const cluster = memoryCluster({ queues }, { instances });
  return { ...cluster, starts };
}

it("uses a freed worker again when its shared slot goes to another queue", async () => {
  const sharedLimit = defineLimit({ name: "shared", concurrency: 4 });
  const { api, clock, starts } = setUp({ few: { sharedLimit, workers: 2 }, many: { sharedLimit } });
  void api.post("/queues/few/jobs?priority=high", { ms: 60_000 });
  await clock.advance(100);
  for (let n = 0; n < 20; n++) void api.post("/queues/few/jobs?priority=high", { ms: 100 });
  for (let n = 0; n < 200; n++) void api.post("/queues/many/jobs", { ms: 130 });
  await clock.advance(6000);
  expect(starts.filter((name) => name === "few")).toHaveLength(21);
});

it("finds a tenant's slot that one instance frees just as another is denied it", async () => {
  for (const ms of range(12).map((n) => 70 + 5 * n)) {
    const { api, clock, starts } = setUp({ work: { perTenant: { concurrency: 1 } } }, 2);
    void api.post("/queues/work/jobs?tenant=a", { ms });
    await clock.advance(100);
    void api.post("/queues/work/jobs?tenant=a", { ms });
    await clock.advance(3000);
    expect(starts, `after a job of ${ms} ms`).toHaveLength(2);
  }
});
