/** Priorities, tenants and `perTenant`. */
import { describe, expect, it } from "vitest";
import { groupBy } from "../../shared/base/tasks.js";
import { createTestApp, defineQueue, PermanentError } from "../../shared/memory/index.js";
import { items, range } from "../support/lists.js";
import { inTestApp } from "./one-queue.js";
import { mostAtOnce, mostInSecond, spanOf, working } from "./working.js";

const THREE = { instances: 3 };
const ofTenants = (tenants, each) =>
  range(tenants).flatMap((n) => items(each, () => ({ tenant: `t${n}` })));
const byTenant = (runs) => [...groupBy(runs, ({ tenant }) => tenant).values()];

const WAYS_TO_WAIT = [
  ["concurrency", { concurrency: 4, workMs: 200 }],
  ["a rate", { rate: { limit: 20, perSeconds: 1 } }],
  ["a shared limit", { sharedLimit: { name: "all", concurrency: 4 }, workMs: 200 }],
  ["a free worker", { workers: 4, workMs: 200 }],
];

const ONE_AT_A_TIME = { concurrency: 1 };

describe.for(WAYS_TO_WAIT)("where jobs wait for %s on three instances", ([, options]) => {
  it.for([
    ["is sent", {}],
    ["falls due", { delay: 5 }],
  ])("a high job starts within 3 s of when it %s, and a low one waits", async ([, { delay }]) => {
    const { work, runs, seconds, clock } = working(options, THREE);
    await work.sendMany(items(2000));
    await seconds(3);
    await work.send("low", { priority: "low" });
    await work.send("high", { priority: "high", delay });
    const dueAt = clock.now() + 1000 * (delay ?? 0);
    await seconds(10);
    const labelled = runs.filter(({ priority }) => priority !== "normal");
    expect(labelled.map(({ data }) => data)).toEqual(["high"]);
    expect(labelled[0].start - dueAt).toBeLessThan(3000);
  });

  it("ten tenants get their turns beside one with a backlog", async () => {
    const { work, runs, seconds } = working(options, THREE);
    await work.sendMany(items(2000, { tenant: "big" }));
    await seconds(3);
    await work.sendMany(ofTenants(10, 5));
    const before = runs.length;
    await seconds(10);
    const next = runs.slice(before, before + 150);
    expect(next.filter(({ tenant }) => tenant !== "big")).toHaveLength(50);
    expect(runs.at(-1).tenant).toBe("big");
  });
});

describe("priorities", () => {
  it.for([[{ concurrency: 1 }], [{ workers: 1 }]])(
    "decide the order in a test app, with %j",
    async ([options]) => {
      const { started, work, app } = inTestApp(undefined, options);
      for (const round of [1, 2]) {
        for (const [n, priority] of ["low", undefined, "high", "low", "high", "normal"].entries())
          await work.send(n, { priority });
        await app.drain();
        expect(started.splice(0), `round ${round}`).toEqual([2, 4, 1, 5, 0, 3]);
      }
    },
  );

  it("put a follow-up before a backlog", async () => {
    const hurry = (job) =>
      job.data === 5 && job.send("urgent", "work", "urgent", { priority: "high" });
    const { started, work, app } = inTestApp(hurry, ONE_AT_A_TIME);
    await work.sendMany(items(20));
    await app.drain();
    expect(started.indexOf("urgent")).toBe(started.indexOf(5) + 1);
  });

  it("never pass an earlier job of the order key", async () => {
    const { started, work, app } = inTestApp(undefined, ONE_AT_A_TIME);
    await work.send("first", { orderKey: "k", priority: "low" });
    await work.send("second", { orderKey: "k", priority: "high" });
    await work.send("other");
    await app.drain();
    expect(started).toEqual(["other", "first", "second"]);
  });

  it("outlast a retry and a redrive, and go with a copy for the deadLetterQueue", async () => {
    const seen = [];
    function handler({ queue, priority, tenant }) {
      seen.push([queue, priority, tenant].join());
      if (queue === "work") throw new Error("No.");
    }
    const work = defineQueue({ name: "work", attempts: 2, deadLetterQueue: "failed", handler });
    const app = createTestApp({ queues: [work, defineQueue({ name: "failed", handler })] });
    await app.run(work, {}, { priority: "high", tenant: "acme" });
    await app.drain();
    await app.redrive(work);
    await app.drain();
    const life = ["work,high,acme", "work,high,acme", "failed,high,acme"];
    expect(seen).toEqual([...life, ...life]);
  });

  it("order what pull consumers peek at and receive", async () => {
    const { app, api, seconds } = working({});
    await api.put("/manage/queues/pull", { kind: "pull" });
    await api.post("/queues/pull/batch", [
      { data: 0, priority: "low" },
      ...["a", "a", "b"].map((tenant) => ({ data: 1, tenant })),
      { data: 2, priority: "high", delay: 1 },
      { data: 3, priority: "high", delay: 60 },
    ]);
    await seconds(2);
    const shown = ({ body }) => body.jobs.map(({ priority, tenant }) => tenant ?? priority).join();
    const peeked = shown(await api.get("/consume/pull/peek?max=10"));
    const received = [];
    while (received.length < 5)
      received.push(shown(await app.until(api.post("/consume/pull/receive", {}))));
    expect(peeked).toMatch(/^high,(a,b|b,a),a,low$/);
    expect(received.join()).toBe(peeked);
  });
});

describe("tenants", () => {
  it("take turns, each oldest first, and the jobs without one count as one", async () => {
    const { started, work, app } = inTestApp(undefined, ONE_AT_A_TIME);
    for (const tenant of ["a", "b", undefined])
      for (const n of range(3)) await work.send(n, { tenant });
    await app.drain();
    expect(started).toEqual([0, 0, 0, 1, 1, 1, 2, 2, 2]);
  });

  it("take turns under a rate so slow that each start is on a new instance", async () => {
    const rate = { limit: 1, perSeconds: 600 };
    const { work, runs, seconds, instances, replace } = working({ rate });
    await work.sendMany(ofTenants(5, 3));
    await seconds(300);
    while (runs.length < 15) {
      await replace(instances[0]);
      await seconds(601);
    }
    expect(runs.map(({ data }) => data)).toEqual(range(15).map((n) => Math.floor(n / 5)));
  });

  it.for([
    [600, 3],
    [300, 70],
  ])(
    "all get a turn before any gets a third, when %i have %i jobs each",
    async ([tenants, each]) => {
      const { work, runs, seconds, pause } = working({ concurrency: 50, workMs: 100 });
      await pause(true);
      await seconds(2);
      for (const n of range(each))
        await work.sendMany(range(tenants).map((t) => ({ data: n, tenant: `t${t}` })));
      await seconds(3);
      await pause(false);
      while (runs.length < 2 * tenants) await seconds(1);
      const counts = byTenant(runs.slice(0, 1.5 * tenants)).map(({ length }) => length);
      expect([counts.length, Math.max(...counts)]).toEqual([tenants, 2]);
    },
  );

  it("each have their own keys and order keys, and a dead job blocks only its own", async () => {
    const { started, work, app } = inTestApp(({ tenant }) => {
      if (tenant === "a") throw new PermanentError("No.");
    });
    const sent = [];
    for (const tenant of ["a", "b", undefined, "a"])
      sent.push(await work.send(`${tenant}1`, { tenant, key: "1", orderKey: "k" }));
    for (const tenant of ["a", "b"]) await work.send(`${tenant}2`, { tenant, orderKey: "k" });
    await app.drain();
    expect(sent.map(({ duplicate }) => duplicate)).toEqual([false, false, false, true]);
    expect(started.sort()).toEqual(["a1", "b1", "b2", "undefined1"]);
  });

  it("are found by the sweep when their wake-ups are lost", async () => {
    const { app, api, work, runs, seconds } = working({});
    const { queue } = app.store;
    app.store.queue = () => ({ send: async () => {} });
    await work.sendMany([
      { data: 0, tenant: "a" },
      { data: 1, priority: "low" },
      { data: 2, tenant: "b", delay: 5 },
    ]);
    await work.send(3, { tenant: "b", delay: 3600 });
    app.store.queue = queue;
    for (let sweeps = 0; sweeps < 3; sweeps++) await seconds(60).then(api.sweep);
    expect(runs.map(({ data }) => data).sort()).toEqual([0, 1, 2]);
  });

  it("cost a slow queue fewer requests for each job than there are tenants", async () => {
    const { work, runs, seconds, counts } = working({ concurrency: 1, workMs: 5000 });
    await work.sendMany(ofTenants(100, 40));
    await seconds(30);
    const [requests, started] = [counts.requests, runs.length];
    await seconds(300);
    expect((counts.requests - requests) / (runs.length - started)).toBeLessThan(40);
  });

  it("cost nothing while their jobs are delayed", async () => {
    async function requestsBeside(delayed) {
      const { work, seconds, counts, runs } = working({ concurrency: 1 });
      await work.sendMany(range(delayed).map((n) => ({ data: n, tenant: `t${n}`, delay: 86_400 })));
      await seconds(5);
      await work.send("now", { tenant: "a" });
      await seconds(5);
      expect(runs).toHaveLength(1);
      return counts.requests;
    }
    expect(await requestsBeside(4000)).toBe(await requestsBeside(2000));
  });
});

describe("perTenant", () => {
  it("keeps each tenant's concurrency, and a slow tenant holds up no other", async () => {
    const options = { concurrency: 7, perTenant: { concurrency: 2 }, workMs: 500 };
    const { work, runs, seconds } = working(options, THREE);
    await work.sendMany([...items(300, { tenant: "big" }), ...ofTenants(2, 20), ...items(20)]);
    await seconds(10);
    expect(byTenant(runs).map(mostAtOnce)).toEqual([2, 2, 2, 2]);
    expect(mostAtOnce(runs)).toBe(7);
    expect(runs.filter(({ tenant }) => tenant !== "big")).toHaveLength(60);
    await seconds(85);
    expect(runs.map(({ attempt }) => attempt)).toEqual(range(360).map(() => 1));
  });

  it.for([[{}], [{ rate: { limit: 100, perSeconds: 1 } }]])(
    "keeps and uses each tenant's rate, beside %j",
    async ([own]) => {
      const perTenant = { rate: { limit: 5, perSeconds: 1 } };
      const { work, runs, seconds } = working({ ...own, perTenant }, THREE);
      await work.sendMany(ofTenants(4, 50));
      await seconds(15);
      expect(byTenant(runs).map(mostInSecond)).toEqual([5, 5, 5, 5]);
      expect(runs).toHaveLength(200);
      for (const each of byTenant(runs)) expect((49 * 200) / spanOf(each)).toBeGreaterThan(0.8);
    },
  );

  it("starts a newcomer at once while 500 tenants wait for a slow rate, and then costs nothing", async () => {
    const perTenant = { rate: { limit: 1, perSeconds: 3600 } };
    const { work, runs, seconds, counts } = working({ perTenant }, THREE);
    await work.sendMany(ofTenants(500, 2));
    await seconds(120);
    await work.send("new", { tenant: "new", priority: "low" });
    await seconds(2);
    expect([runs.length, runs.at(-1).data]).toEqual([501, "new"]);
    await seconds(60);
    const { requests } = counts;
    await seconds(3000);
    expect(counts.requests).toBe(requests);
    await seconds(600);
    expect(runs).toHaveLength(1001);
  });

  it("takes as few requests for each job with 1,000 tenants as with 100", async () => {
    async function requestsWith(tenants) {
      const perTenant = { concurrency: 2 };
      const { work, runs, seconds, counts } = working({ perTenant, workMs: 50 }, THREE);
      await work.sendMany(ofTenants(tenants, 10));
      await seconds(60);
      expect(runs).toHaveLength(10 * tenants);
      return counts.requests / runs.length;
    }
    expect(await requestsWith(100)).toBeLessThan(8);
    expect(await requestsWith(1000)).toBeLessThan(8);
  });

  it("is changed at run time, and jobs that were running keep their leases", async () => {
    const { api, work, runs, seconds } = working({ concurrency: 4, workMs: 60_000 }, THREE);
    await work.sendMany(ofTenants(1, 12));
    await seconds(5);
    const { body } = await api.patch("/manage/queues/work", { perTenant: { concurrency: 1 } });
    expect(body.perTenant).toEqual({ concurrency: 1 });
    await seconds(100);
    expect(runs).toHaveLength(5);
    await api.patch("/manage/queues/work", { perTenant: null });
    await seconds(3);
    expect(runs.map(({ attempt }) => attempt)).toEqual(range(8).map(() => 1));
  });

  it("lets a pull consumer past the tenants that are at their limits", async () => {
    const { app, api } = working({});
    await api.put("/manage/queues/pull", { kind: "pull", perTenant: { concurrency: 1 } });
    await api.post("/queues/pull/batch", ofTenants(30, 3));
    const receive = async (max) =>
      (await app.until(api.post("/consume/pull/receive", { max }))).body.jobs;
    const held = [...(await receive(20)), ...(await receive(20))];
    expect([held.length, byTenant(held).length, await receive(1)]).toEqual([30, 30, []]);
    await api.post("/consume/pull/finish", { receipt: held[7].receipt });
    expect(await receive(5)).toMatchObject([{ tenant: held[7].tenant }]);
  });

  it("answers a consumer whose only job has expired, while another tenant is at its limit", async () => {
    const { app, api, clock, seconds } = working({});
    await api.put("/manage/queues/pull", { kind: "pull", perTenant: { concurrency: 1 } });
    await api.post("/queues/pull/jobs?tenant=a", {});
    await api.post("/consume/pull/receive", {});
    const expiresAt = new Date(clock.now() + 500).toISOString();
    await api.post(`/queues/pull/jobs?tenant=b&expiresAt=${expiresAt}`, {});
    await seconds(2);
    expect((await app.until(api.post("/consume/pull/receive", {}))).body.jobs).toEqual([]);
  });

  it("holds for a webhook queue", async () => {
    const started = [];
    const handler = () => (job) => (started.push(job.tenant), new Promise(() => {}));
    const { api, seconds } = working({}, { webhooks: { handler, allowPrivate: true } });
    const hook = { kind: "webhook", url: "https://example.com", perTenant: { concurrency: 1 } };
    await api.put("/manage/queues/hook", hook);
    await api.post("/queues/hook/batch", ofTenants(2, 100));
    await seconds(5);
    expect(started.sort()).toEqual(["t0", "t1"]);
  });
});
