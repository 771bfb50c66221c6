import { describe, expect, test } from "vitest";
import { Cluster, latch, mostAtOnce, mostInWindow, numbered, timesOf } from "./cluster.js";

const cluster = new Cluster(3, {
  queues: {
    capped: { concurrency: 2 },
    narrow: { concurrency: 1, attempts: 2 },
    paced: { rate: { limit: 20, perSeconds: 1 } },
    slow: { rate: { limit: 1, perSeconds: 3 } },
    paused: {},
    raised: { concurrency: 1 },
    lifted: {},
    crash: { concurrency: 2, leaseSeconds: 3 },
  },
});

const attemptsOf = (queue: string) => new Set(cluster.calls(queue).map((call) => call.attempt));

describe("limits across three instances", () => {
  test("a cap of 2 is reached and never passed", async () => {
    await Promise.all(
      numbered(30).map(({ data }) => cluster.api.post("/queues/capped/jobs", data)),
    );
    await cluster.counted("capped", { done: 30 });
    expect(mostAtOnce(cluster.calls("capped"))).toBe(2);
  });

  test("waiting costs no attempt", async () => {
    await cluster.api.post("/queues/narrow/batch", numbered(50));
    await cluster.counted("narrow", { done: 50, dead: 0 });
    expect(attemptsOf("narrow")).toEqual(new Set([1]));
    expect(mostAtOnce(cluster.calls("narrow"))).toBe(1);
  });

  test("a rate holds in every window, also after a pause", async () => {
    await cluster.api.patch("/manage/queues/paced", { paused: true });
    await Promise.all([0, 1, 2].map(() => cluster.api.post("/queues/paced/batch", numbered(30))));
    await cluster.api.patch("/manage/queues/paced", { paused: false });
    await cluster.counted("paced", { done: 90 });
    const starts = timesOf(cluster.calls("paced"));
    expect(mostInWindow(starts, 1000)).toBeLessThanOrEqual(20);
    expect(mostInWindow(starts, 3000)).toBeLessThanOrEqual(60);
  });

  test("a slow rate spaces its jobs", async () => {
    await cluster.api.post("/queues/slow/batch", numbered(3));
    await cluster.counted("slow", { done: 3 });
    const starts = timesOf(cluster.calls("slow"));
    expect(starts[2]! - starts[0]!).toBeGreaterThan(3000);
  });

  test("a paused queue accepts jobs, parks them, and runs them on resume", async () => {
    const paused = await cluster.api.patch("/manage/queues/paused", { paused: true });
    expect(paused.body).toMatchObject({ name: "paused", paused: true });
    const batch = await cluster.api.post("/queues/paused/batch", numbered(80));
    expect(batch.body.accepted).toBe(80);
    const waited = await cluster.api.post("/queues/paused/jobs", {}, { prefer: "wait=3" });
    expect(waited).toMatchObject({ status: 202, body: { state: "queued", attempt: 0 } });
    expect(cluster.calls("paused")).toEqual([]);
    await cluster.api.patch("/manage/queues/paused", { paused: false });
    await cluster.counted("paused", { done: 81 });
    expect(attemptsOf("paused")).toEqual(new Set([1]));
  });

  test("an operator raises a cap while jobs run, and null returns to the code's value", async () => {
    const held = latch();
    cluster.on("raised", () => held.opened);
    await cluster.api.post("/queues/raised/batch", numbered(8));
    await cluster.until(() => cluster.open("raised").length === 1);
    await cluster.api.patch("/manage/queues/raised", { concurrency: 5 });
    await cluster.until(() => cluster.open("raised").length === 5);
    const reset = await cluster.api.patch("/manage/queues/raised", { concurrency: null });
    expect(reset.body.concurrency).toBe(1);
    held.open();
    await cluster.counted("raised", { done: 8 });
    expect(mostAtOnce(cluster.calls("raised"))).toBe(5);
  });

  test("lifting a limit releases what it parked", async () => {
    await cluster.api.patch("/manage/queues/lifted", { rate: { limit: 1, perSeconds: 3600 } });
    await cluster.api.post("/queues/lifted/batch", numbered(40));
    await cluster.counted("lifted", { done: 1, queued: 39 });
    await cluster.api.patch("/manage/queues/lifted", { rate: null });
    await cluster.counted("lifted", { done: 40 });
  });

  test("a wrong limit is refused by name", async () => {
    for (const change of [{ concurrency: 0 }, { rate: { limit: 5 } }, { pause: true }]) {
      const { status, body } = await cluster.api.patch("/manage/queues/capped", change);
      expect(status).toBe(400);
      expect(body.detail).toContain(Object.keys(change)[0]);
    }
  });
});

test("a crash frees its slots, and a limit outlasts the instance that set it", async () => {
  cluster.on("crash", ({ attempt, data }) => (data.hang && attempt === 1 ? latch().opened : 200));
  await cluster.submitAll("crash", [{ hang: true }, { hang: true }]);
  await cluster.until(() => cluster.open("crash").length === 2);
  await cluster.api.post("/queues/crash/batch", numbered(6));
  const holders = new Set(cluster.open("crash").map(({ host }) => host));
  await cluster.apis[[...holders][0]].patch("/manage/queues/lifted", { concurrency: 7 });
  for (const host of holders) await cluster.kill(host);

  await cluster.counted("crash", { done: 8 }, { sweep: true });
  expect(mostAtOnce(cluster.calls("crash"))).toBe(2);
  expect((await cluster.api.get("/manage/queues/lifted")).body.concurrency).toBe(7);
});
