import { describe, expect, it } from "vitest";
import { sleep } from "../../shared/base/clock.js";
import { defineQueue } from "../../shared/memory/index.js";
import { items, range } from "../support/lists.js";
import { seeded } from "../support/seeded.js";
import { mostInWindow } from "../support/downstream.js";
import { memoryCluster } from "../support/memory-cluster.js";
import { inTestApp } from "./one-queue.js";
import { mostAtOnce, mostInSecond, spanOf, working } from "./working.js";

describe("a backlog under a limit", () => {
  it.for([
    ["without keys", () => ({})],
    ["with keys", (n) => ({ key: `${n}` })],
  ])("runs oldest first, give or take a pack, %s", async ([, extra]) => {
    const { work, runs, seconds } = working({ concurrency: 1, workMs: 1 }, { instances: 3 });
    await work.sendMany(items(512, extra));
    await seconds(30);
    // Until the first job is turned away, no instance knows that there is a backlog.
    const distances = runs.slice(1).map(({ data }, i) => Math.abs(data - i));
    expect([runs.length, mostAtOnce(runs)]).toEqual([512, 1]);
    expect(Math.max(...distances)).toBeLessThanOrEqual(32);
  });

  it("is not passed by jobs that arrive later", async () => {
    const { work, runs, seconds } = working({ concurrency: 2, workMs: 500 }, { instances: 3 });
    for (const n of range(120)) {
      await work.send(n);
      await seconds(0.1);
    }
    await seconds(25);
    expect(Math.max(...runs.map(({ data }, i) => Math.abs(data - i)))).toBeLessThanOrEqual(3);
    expect(runs).toHaveLength(120);
  });

  it("runs at the first sweep once the limit has left the code", async () => {
    const options = { concurrency: 1, workMs: 100 };
    const { app, api, work, runs, handler, seconds, instances, replace } = working(options);
    await work.sendMany(items(4500));
    await seconds(0.1);
    app.deploy({ queues: [defineQueue({ name: "work", handler, workers: 1000 })] });
    await replace(instances[0], { told: false });
    await api.sweep();
    await seconds(10);
    expect((await api.counts("work")).queued).toBe(0);
    expect(runs.length).toBeGreaterThanOrEqual(4499);
  });
});

describe.for([1, 3])("where a message takes 30 s to find one of %i instances", (instances) => {
  /** Every instance is drained as soon as it works, so each successor lands on another. */
  async function share(options, count, limitPerSecond, extra?) {
    // The calls vary in length, so that a successor often arrives in the middle of one.
    const random = seeded(3);
    const latencyMs = () => Math.round(5 + 20 * random());
    const cluster = working(options, { instances, latencyMs, deliveryMs: 30_000 });
    await cluster.work.sendMany(items(count, extra));
    for (let second = 0; cluster.runs.length < count && second < 2000; second += 5) {
      await cluster.seconds(5);
      const busy = cluster.instances.filter(
        ({ listening, engine }) => listening && engine.invocations.size > 0,
      );
      if (instances > 1) busy.forEach(cluster.drain);
    }
    expect(cluster.runs).toHaveLength(count);
    return (count - 1) / (spanOf(cluster.runs) / 1000) / limitPerSecond;
  }

  it.for([
    ["concurrency", { concurrency: 2, workMs: 1000 }, 600, 2],
    ["concurrency and long jobs", { concurrency: 1, workMs: 100_000 }, 6, 0.01],
    ["a rate", { rate: { limit: 5, perSeconds: 1 } }, 1000, 5],
    ["a slow rate", { rate: { limit: 1, perSeconds: 60 } }, 8, 1 / 60],
    ["an order key", { workMs: 1000 }, 300, 1, () => ({ orderKey: "k" })],
    ["an order key and long jobs", { workMs: 100_000 }, 6, 0.01, () => ({ orderKey: "k" })],
  ])("a backlog under %s uses most of its limit", async ([, ...work]) => {
    expect(await share(...work)).toBeGreaterThanOrEqual(0.85);
  });
});

describe("a rate", () => {
  const random = seeded(7);
  it.for([
    [5, "quick", () => 5, 0.9],
    [20, "quick", () => 5, 0.9],
    [100, "quick", () => 5, 0.9],
    [20, "slow", () => 120, 0.8],
    [20, "erratic", () => (random() < 0.03 ? 900 : 30 * random()), 0.2],
  ])("of %i a second is never passed, with %s storage", async ([limit, , latencyMs, share]) => {
    const rate = { limit, perSeconds: 1 };
    const { work, runs, seconds } = working({ rate }, { instances: 3, latencyMs });
    await work.sendMany(items(15 * limit));
    await seconds(90);
    expect(mostInSecond(runs)).toBeLessThanOrEqual(limit);
    expect(runs.map(({ attempt }) => attempt)).toEqual(range(15 * limit).map(() => 1));
    expect(15_000 / spanOf(runs)).toBeGreaterThanOrEqual(share);
  });

  it("is not used up by a job that was cancelled", async () => {
    const { api, work, runs, seconds } = working({ rate: { limit: 1, perSeconds: 3600 } });
    const { id } = await work.send("cancelled", { delay: 5 });
    await api.delete(`/queues/work/jobs/${id}`);
    await seconds(10);
    await work.send("real");
    await seconds(1);
    expect(runs.map(({ data }) => data)).toEqual(["real"]);
  });

  it("holds for the replies that pull consumers get", async () => {
    const { app, api, clock } = working({});
    const rate = { limit: 100, perSeconds: 1 };
    await api.put("/manage/queues/pull", { kind: "pull", rate, leaseSeconds: 600 });
    await api.post("/queues/pull/batch", items(500));
    const times = [];
    async function consume() {
      while (times.length < 500) {
        const { body } = await api.post("/consume/pull/receive", { max: 50, waitSeconds: 1 });
        times.push(...body.jobs.map(clock.now));
      }
    }
    await app.until(Promise.all([consume(), consume()]));
    expect(mostInWindow(times, 1000)).toBeLessThanOrEqual(100);
    expect(5000 / (times.at(-1) - times[0])).toBeGreaterThanOrEqual(0.9);
  });

  it("takes no real time in a test app", async () => {
    const { work, app } = inTestApp(undefined, { rate: { limit: 1, perSeconds: 1 } });
    // In real time these would outlast the test's timeout.
    await work.sendMany(items(200));
    await app.drain();
    expect((await app.status(work)).counts.done).toBe(200);
  });
});

describe("an instance", () => {
  it("fills all its workers with jobs that were sent one by one", async () => {
    const { work, runs, seconds } = working({ workMs: 60_000 });
    for (const n of range(80)) {
      await work.send(n);
      await seconds(0.05);
    }
    await seconds(130);
    expect([mostAtOnce(runs), runs.length]).toEqual([64, 80]);
  });

  it("serves one receiver and a schedule while 30 others hang", async () => {
    const delivered = [];
    const handler = (_, queue) => () =>
      queue.name === "healthy" ? delivered.push("event") : new Promise(() => {});
    const ticks = defineQueue({ name: "ticks", handler: () => delivered.push("tick") });
    const code = {
      queues: [ticks],
      schedules: [{ name: "s", cron: "12 * * * * *", queue: ticks }],
    };
    const { api, clock } = memoryCluster(code, { webhooks: { handler, allowPrivate: true } });
    const silent = range(30).map((n) => `silent-${n}`);
    for (const name of [...silent, "healthy"])
      await api.put(`/manage/queues/${name}`, { kind: "webhook", url: "https://example.com" });
    await api.sweep();
    for (const name of [...silent, ...range(500).map(() => silent[0])]) {
      await api.post(`/queues/${name}/jobs`, {});
      await clock.advance(20);
    }
    await api.post("/queues/healthy/jobs", {});
    await clock.advance(3000);
    expect(delivered).toEqual(["event", "tick"]);
  });

  it("runs only as many large jobs as fit in memory, and leaves room for another queue's", async () => {
    const running = { large: 0, other: 0 };
    const most = { ...running };
    async function handler({ queue }) {
      most[queue] = Math.max(most[queue], ++running[queue]);
      await sleep(cluster.clock, 10_000);
      running[queue]--;
    }
    const [large, other] = ["large", "other"].map((name) => defineQueue({ name, handler }));
    const cluster = memoryCluster({ queues: [large, other] });
    const data = new Uint8Array(30 * 2 ** 20);
    await large.sendMany(range(6).map(() => ({ data })));
    await cluster.clock.advance(1000);
    await other.send(data);
    await cluster.clock.advance(1000);
    expect(running).toEqual({ large: 4, other: 1 });
    await cluster.clock.advance(20_000);
    expect([most.large, (await cluster.api.counts("large")).done]).toEqual([4, 6]);
  });

  it("gives a large job its turn while another queue has a backlog of smaller ones", async () => {
    let count = 0;
    const started = [];
    const busy = defineQueue({
      name: "busy",
      concurrency: 100,
      handler: () => sleep(cluster.clock, 20_000 + ((count++ * 7919) % 20_000)),
    });
    const other = defineQueue({ name: "other", handler: () => started.push(count) });
    const cluster = memoryCluster({ queues: [busy, other] });
    await busy.sendMany(range(40).map(() => ({ data: new Uint8Array(8 * 2 ** 20) })));
    await cluster.clock.advance(2000);
    await other.send("x".repeat(24 * 2 ** 20));
    await cluster.clock.advance(40_000);
    expect(started).toEqual([16]);
  });

  it("gives each of many pull consumers a large job, though not all fit in memory at once", async () => {
    const { app, api } = working({});
    await api.put("/manage/queues/pull", { kind: "pull", concurrency: 100 });
    for (let n = 0; n < 12; n++) await api.post("/queues/pull/jobs", new Uint8Array(4 * 2 ** 20));
    const receives = range(12).map(() => api.post("/consume/pull/receive", { waitSeconds: 0 }));
    const replies = await app.until(Promise.all(receives));
    expect(replies.map(({ body }) => body.jobs.length)).toEqual(range(12).map(() => 1));
  });

  it("keeps its leases through a block, if nobody has taken their jobs", async () => {
    const options = { workMs: 60_000, concurrency: 10 };
    const { api, work, runs, seconds, instances, clock } = working(options);
    await work.sendMany(items(12));
    await seconds(9);
    instances[0].blockedUntil = clock.now() + 24_000;
    await seconds(120);
    expect([mostAtOnce(runs), runs.length, (await api.counts("work")).done]).toEqual([10, 12, 12]);
  });

  it("that is drained starts no job after a minute", async () => {
    const { work, runs, seconds, instances } = working({ concurrency: 1, workMs: 4000 });
    await work.sendMany(items(30));
    await seconds(1);
    instances[0].listening = false;
    await seconds(200);
    expect(spanOf(runs)).toBeLessThanOrEqual(60_000);
    expect(instances[0].engine.invocations.size).toBe(0);
  });

  it("forgets a queue that is deleted", async () => {
    const { app, api } = working({});
    await api.put("/manage/queues/pull", { kind: "pull" });
    await api.post("/queues/pull/jobs", {});
    await app.until(api.delete("/manage/queues/pull?force=true"));
    expect([...app.engine.queues.keys(), ...app.engine.settings.keys()]).toEqual([]);
  });

  it.for([true, false])(
    "runs innocent jobs side by side after three deployments (told: %s)",
    async (told) => {
      const { api, work, runs, seconds, instances, replace } = working({ workMs: 200_000 });
      await work.sendMany(items(24));
      for (let deployment = 0; deployment < 3; deployment++) {
        await seconds(20);
        await replace(instances[0], { told });
        await seconds(40);
        await api.sweep();
      }
      await seconds(215);
      expect((await api.counts("work")).done).toBe(24);
      expect(runs.at(-1).attempt).toBe(told ? 1 : 4);
    },
  );
});

describe("a shutdown", () => {
  const aborted = (signal) => new Promise((resolve) => signal.addEventListener("abort", resolve));
  it.for([
    [
      "throws when it is told",
      (job) => aborted(job.signal).then(() => job.signal.throwIfAborted()),
      [0, 1],
    ],
    ["returns early when it is told", (job) => aborted(job.signal), [0, 1]],
    ["finishes in time, and never looks at its signal", (_, clock) => sleep(clock, 2000), [0]],
    [
      "catches the failure of a step that could not start",
      (job, clock) => sleep(clock, 2000).then(() => Promise.allSettled([job.step("a", () => 1)])),
      [0, 2],
    ],
    ["goes on", (_, clock) => sleep(clock, 60_000), [0, 31]],
    [
      "has a step that goes on",
      (job, clock) => void job.step("slow", () => sleep(clock, 60_000)),
      [0, 31],
    ],
  ])("costs no attempt for a handler that %s", async ([, first, seconds]) => {
    const starts = [];
    const handler = (job) =>
      starts.push(cluster.clock.now()) === 1 ? first(job, cluster.clock) : undefined;
    const work = defineQueue({ name: "work", handler });
    const cluster = memoryCluster({ queues: [work] });
    const { id } = await work.send({});
    await cluster.clock.advance(1000);
    await cluster.replace(cluster.instances[0]);
    await cluster.clock.advance(35_000);
    const job = await cluster.api.job("work", id);
    expect(job).toMatchObject({ state: "done", attempt: 1, errors: [] });
    expect(starts.map((start) => Math.round((start - starts[0]) / 1000))).toEqual(seconds);
  });

  it("starts nothing more, and leaves its backlog to the next instance", async () => {
    const options = { concurrency: 1, workMs: 2000 };
    const { work, runs, seconds, instances, replace, clock } = working(options);
    await work.sendMany(items(10));
    await seconds(1);
    await replace(instances[0]);
    const diedAt = clock.now();
    await seconds(20);
    expect(runs.map(({ start }) => start < diedAt)).toEqual(range(10).map((n) => n === 0));
  });
});
