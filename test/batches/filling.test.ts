/** Which jobs share a call, and when it starts. */
import { describe, expect, it } from "vitest";
import { toBytes } from "../../shared/base/text.js";
import { handleSourceMessage } from "../../shared/features/sources.js";
import { defineLimit, defineQueue } from "../../shared/memory/index.js";
import { numbers, startRows } from "./rig.js";

const mostAtOnce = (calls) =>
  Math.max(...calls.map(({ at }) => calls.filter((c) => c.at <= at && at < c.end).length));

describe.each([
  ["no limit", {}],
  ["concurrency", { concurrency: 2 }],
  ["a rate", { rate: { limit: 5, perSeconds: 1 } }],
])("with %s", (_, limits) => {
  it("starts a full call at once, and the rest after `seconds`", async () => {
    const rig = startRows({ batch: { size: 100, seconds: 5 }, ...limits });
    const sentAt = rig.clock.now();
    await rig.send(numbers(230));
    await rig.drain();
    expect(
      rig.calls.map(({ data, at }) => [data.length, Math.round((at - sentAt) / 1000)]),
    ).toEqual([
      [100, 0],
      [100, 0],
      [30, 5],
    ]);
  });

  it("gathers more single sends than the host delivers at once", async () => {
    const rig = startRows({ batch: { size: 500, seconds: 2 }, ...limits });
    for (let n = 0; n < 300; n++) {
      await rig.rows.send(rig.clock.now());
      await rig.clock.advance(10);
    }
    await rig.drain();
    expect(rig.calls.length).toBeLessThanOrEqual(2);
    expect(Math.max(...rig.calls.map(({ data, at }) => at - Math.min(...data)))).toBeLessThan(2500);
  });

  it.each([
    ["keys", (n) => ({ key: `${n}` })],
    ["groups and a delay", (n) => ({ group: `${n % 3}`, delay: 400 })],
    ["tenants", (n) => ({ tenant: `${n % 7}` })],
  ])("fills its calls from a backlog with %s, on three instances", async (_, optionsOf) => {
    const rig = startRows({ workMs: 300, ...limits }, { instances: 3 });
    await rig.send(numbers(700), optionsOf);
    await rig.drain();
    expect(rig.calls.flatMap(({ data }) => data).sort((a, b) => a - b)).toEqual(numbers(700));
    expect(Math.max(...rig.sizes())).toBe(100);
    expect(rig.calls.length).toBeLessThanOrEqual(10);
  });

  it("waits for longer than an invocation may", async () => {
    const rig = startRows({ batch: { size: 100, seconds: 200 }, ...limits });
    const sentAt = rig.clock.now();
    await rig.send(numbers(5));
    await rig.pass(100);
    await rig.send(numbers(5));
    await rig.drain();
    expect(rig.sizes()).toEqual([10]);
    expect((rig.calls[0].at - sentAt) / 1000).toBeCloseTo(201, -0.5);
  });

  it("does not let a job expire while it waits for others", async () => {
    const rig = startRows({ batch: { size: 100, seconds: 30 }, ...limits });
    const expiresAt = new Date(rig.clock.now() + 10_000);
    await rig.send(numbers(3), (n) => (n === 1 ? { expiresAt } : {}));
    await rig.drain();
    expect(rig.sizes()).toEqual([3]);
  });

  it("gives a call one job of an order key, in order", async () => {
    const rig = startRows(limits);
    await rig.send(numbers(50), (n) => ({ orderKey: `${n % 10}` }));
    await rig.drain();
    expect(rig.calls.map(({ data }) => data.sort((a, b) => a - b)).flat()).toEqual(numbers(50));
    expect(rig.sizes()).toEqual([10, 10, 10, 10, 10]);
    // Those behind the first have waited already.
    expect(rig.calls[4].at - rig.calls[0].at).toBeLessThan(1500);
  });
});

describe("limits count calls", () => {
  it.each([
    ["workers", { workers: 2 }, 1],
    ["concurrency", { concurrency: 2, leaseSeconds: 1 }, 3],
    ["a shared limit", { sharedLimit: defineLimit({ name: "db", concurrency: 2 }) }, 3],
  ])("under %s", async (_, limits, instances) => {
    const rig = startRows({ batch: { size: 20 }, workMs: 2000, ...limits }, { instances });
    await rig.send(numbers(200));
    await rig.drain();
    expect([mostAtOnce(rig.calls), rig.calls.length]).toEqual([2, 10]);
  });

  it("under a rate", async () => {
    const rig = startRows({ rate: { limit: 1, perSeconds: 2 } }, { instances: 3 });
    await rig.send(numbers(500));
    await rig.drain();
    const gaps = rig.calls.slice(1).map(({ at }, i) => at - rig.calls[i].at);
    expect(gaps.map((ms) => Math.floor(ms / 1000))).toEqual([2, 2, 2, 2]);
  });

  it("and a call that is filling keeps no other queue from a shared limit", async () => {
    const sharedLimit = defineLimit({ name: "db", concurrency: 1 });
    const other = defineQueue({ name: "other", sharedLimit, handler() {} });
    const rig = startRows({ batch: { size: 10, seconds: 30 }, sharedLimit }, { others: [other] });
    await rig.send(numbers(25));
    await rig.pass(2);
    const { id } = await other.send(1);
    await rig.pass(2);
    expect([(await other.get(id)).state, rig.sizes()]).toEqual(["done", [10, 10]]);
  });
});

it.each([{ concurrency: 1 }, { workers: 1 }])("serves priorities under %j", async (limits) => {
  const rig = startRows({ workMs: 2000, ...limits });
  await rig.send(numbers(1500), () => ({ priority: "low" }));
  await rig.pass(1);
  await rig.send(
    numbers(100).map(() => "high"),
    () => ({ priority: "high" }),
  );
  await rig.drain();
  expect(rig.calls.slice(3).flatMap(({ data }) => data)).not.toContain("high");
});

it("keeps a call within the memory budget", async () => {
  const rig = startRows({ workMs: 1000 });
  Object.assign(rig.instances[0].engine.host, { memoryMb: 512 });
  await rig.send(numbers(12).map(() => "x".repeat(1_000_000)));
  await rig.drain();
  expect([mostAtOnce(rig.calls), rig.calls.length > 1, rig.sizes()[0] > 1]).toEqual([
    1,
    true,
    true,
  ]);
  expect(rig.instances[0].engine.payloadBytes).toBe(0);
});

it("has requests that wait share a call", async () => {
  const rig = startRows({ timeoutSeconds: 5, handler: (jobs) => jobs.map(({ data }) => data.n) });
  const { api } = rig.instances[0];
  const post = (n) => api.post("/queues/rows/jobs", { n }, { prefer: "wait=30" });
  const replies = await rig.app.until(Promise.all(numbers(3).map(post)));
  expect([replies.map(({ body }) => body.result), rig.sizes()]).toEqual([[0, 1, 2], [3]]);
});

it("takes the messages of a topic and of a source", async () => {
  const topics = [{ name: "sales", bindings: [{ queue: "rows", patterns: ["#"] }] }];
  const rig = startRows({ source: { queue: "inbox" } }, { code: { topics } });
  for (const n of numbers(3)) {
    await rig.api.post("/topics/sales", { n });
    const message = { id: `${n}`, insertedAt: rig.clock.now(), bytes: toBytes("{}") };
    await handleSourceMessage(rig.app.engine, "rows", message);
  }
  await rig.drain();
  expect(rig.sizes()).toEqual([6]);
});

it("runs the jobs that a dead instance was gathering", async () => {
  const rig = startRows({ batch: { size: 100, seconds: 10 } });
  for (const n of numbers(30)) await rig.rows.send(n);
  await rig.pass(1);
  await rig.replace(rig.instances[0], { told: false });
  await rig.drain();
  expect(rig.sizes()).toEqual([30]);
});
