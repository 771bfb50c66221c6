/** More instances never make a queue slower. The benchmark has the same work at full size. */
import { expect, it } from "vitest";
import { defineLimit } from "../../shared/memory/index.js";
import { flexCluster } from "../benchmark/cluster-rig.js";
import { range, sum } from "../support/lists.js";
import { mostAtOnce, spanOf } from "./working.js";

const jobs = (count, ms, more?) =>
  range(count).map((n) => ({ data: { ms: ms + (n % 5) }, ...more?.(n) }));

async function started(size, queues) {
  const cluster = flexCluster(size, queues);
  await cluster.pass(5);
  cluster.takeUsage();
  return cluster;
}

it("keeps up with a stream under a concurrency limit on ten instances", async () => {
  const cluster = await started(10, { work: { concurrency: 20 } });
  await cluster.stream(250, 50, () =>
    cluster.call("POST", "/queues/work/jobs", { ms: 260, sentAt: cluster.now() }),
  );
  await cluster.untilEnded(250);
  expect(Math.max(...cluster.runs.map(({ start, data }) => start - data.sentAt))).toBeLessThan(
    1500,
  );
  expect(cluster.takeUsage().requests / 250).toBeLessThan(10);
  expect(cluster.failures).toEqual([]);
});

it("asks the limiter twice for a lone job, and reads no index", async () => {
  async function requestsUnder(limits) {
    const cluster = await started(1, { work: limits });
    await cluster.finish(cluster.call("POST", "/queues/work/jobs?priority=low", { ms: 50 }));
    await cluster.pass(5);
    expect(cluster.runs).toHaveLength(1);
    return cluster.takeUsage().requests;
  }
  expect((await requestsUnder({ concurrency: 5 })) - (await requestsUnder({}))).toBe(4);
});

it("fills a concurrency limit that exceeds one instance's workers", async () => {
  const cluster = await started(10, { work: { concurrency: 30, workers: 8 } });
  await cluster.finish(cluster.batch("work", jobs(90, 30_000)));
  await cluster.untilEnded(90);
  expect(mostAtOnce(cluster.runs)).toBe(30);
  expect(spanOf(cluster.runs)).toBeLessThan(75_000);
});

it("shares a limit among twenty queues at little cost", async () => {
  const sharedLimit = defineLimit({ name: "shared", concurrency: 8 });
  const names = range(20).map((n) => `work-${n}`);
  const cluster = await started(
    2,
    Object.fromEntries(names.map((name) => [name, { sharedLimit }])),
  );
  await cluster.finish(Promise.all(names.map((name) => cluster.batch(name, jobs(24, 250)))));
  await cluster.untilEnded(100);
  cluster.takeUsage();
  await cluster.untilEnded(300);
  const runs = cluster.runs.slice(100, 300);
  expect(cluster.takeUsage().requests / 200).toBeLessThan(12);
  expect(sum(runs.map(({ data }) => data.ms)) / (8 * spanOf(runs))).toBeGreaterThan(0.85);
  expect([mostAtOnce(runs), new Set(runs.map(({ queue }) => queue)).size]).toEqual([8, 20]);
});

it.for([
  ["two priorities", (n) => ({ priority: n % 2 ? "low" : "normal" })],
  ["50 tenants", (n) => ({ tenant: `t${n % 50}` })],
])("scans few entities for a backlog of %s on eight instances", async ([, lane]) => {
  const cluster = await started(8, { work: { workers: 32 } });
  await cluster.finish(cluster.batch("work", jobs(1000, 1000, lane)));
  await cluster.untilEnded(1000);
  expect(cluster.takeUsage().scanned / 1000).toBeLessThan(10);
});

it("reads no other tenant's limiter under a daily rate, and is idle while a job is held", async () => {
  const cluster = await started(2, {
    work: { perTenant: { rate: { limit: 1, perSeconds: 86_400 } } },
  });
  async function bytesFor(tenant) {
    await cluster.pass(5);
    cluster.takeUsage();
    await cluster.finish(cluster.call("POST", `/queues/work/jobs?tenant=${tenant}`, { ms: 0 }));
    await cluster.pass(3);
    return cluster.takeUsage().bytesRead;
  }
  await bytesFor("first");
  const alone = await bytesFor("second");
  await cluster.finish(
    cluster.batch(
      "work",
      jobs(400, 0, (n) => ({ tenant: `t${n}` })),
    ),
  );
  await cluster.untilEnded(402);
  await bytesFor("t0");
  expect(await bytesFor("third")).toBeLessThan(alone + 500);

  await cluster.pass(180);
  cluster.takeUsage();
  await cluster.pass(180);
  expect(cluster.takeUsage().requests / 3).toBeLessThan(15);
  expect(cluster.runs).toHaveLength(403);
});

it.for([
  ["a rate", { rate: { limit: 5, perSeconds: 1 } }],
  ["a free worker", { workers: 1 }],
])("resumes parents before it begins others that wait for %s", async ([, options]) => {
  const open = new Set();
  const counts = { mostOpen: 0, ended: 0 };
  async function handler(job) {
    counts.mostOpen = Math.max(counts.mostOpen, open.add(job.id).size);
    await job.step("prepare", () => cluster.sleep(200));
    await job.run("child", "work", { ms: 500 }, { delay: 1 });
    open.delete(job.id);
    counts.ended++;
  }
  const cluster = await started(1, { parent: { handler, ...options }, work: {} });
  await cluster.finish(cluster.batch("parent", jobs(80, 0)));
  expect(await cluster.until(() => counts.ended === 80)).toBe(true);
  expect(counts.mostOpen).toBeLessThan(40);
});
