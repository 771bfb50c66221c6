import { describe, expect, it } from "vitest";
import { defineQueue } from "../../shared/app/define-queue.js";
import { sendMany } from "../../shared/app/send.js";
import { PermanentError } from "../../shared/base/errors.js";
import { logDepths } from "../../shared/operations/status.js";
import { sweep } from "../../shared/operations/sweep/sweep.js";
import { StorageError } from "../../shared/storage/store.js";
import { items, range } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";
import { inTestApp } from "./one-queue.js";

const MINUTE = 60_000;
const DAY_SECONDS = 86_400;

function handler({ data }) {
  if (data === "fail") throw new PermanentError("No.");
}

function setUp(names = ["work"], options = {}) {
  const queues = names.map((name) => defineQueue({ name, handler, ...options }));
  const app = memoryApp({ queues });
  const { table } = app.store;
  const calls: string[] = [];
  for (const method of ["get", "list", "commit", "delete", "nextPartition"]) {
    const call = table[method];
    table[method] = (...args) => (
      calls.push(`${method} ${args[0]} ${args[1].from ?? args[1]}`),
      call(...args)
    );
  }
  return {
    app,
    api: app.api,
    send: (count, item?, queue = "work", engine = app.engine) =>
      sendMany(engine, queue, items(count, item)),
    status: async () => (await app.api.get("/manage/queues/work")).body,
    async callsOf(work) {
      calls.length = 0;
      await work();
      return [...calls];
    },
    /** Does what the timer does, each time on a new instance, as Azure may. */
    async minutes(count) {
      for (let left = count; left > 0; left--) {
        await app.clock.advance(MINUTE);
        const { engine } = app.addInstance();
        await Promise.all([sweep(engine, app.log), logDepths(engine, app.log)]);
      }
    },
  };
}

describe("an idle queue", () => {
  const names = range(20).map((n) => `queue${n}`);

  async function withHistory() {
    const rig = setUp(names);
    rig.app.listen();
    for (const name of names) {
      await rig.send(40, (n) => ({ key: `k${n}` }), name);
      await rig.send(2, { data: "fail" }, name);
      await rig.send(2, { delay: DAY_SECONDS }, name);
    }
    await rig.minutes(3);
    return rig;
  }

  it("takes under three table requests a minute, averaged over an hour", async () => {
    const { callsOf, minutes } = await withHistory();
    const calls = await callsOf(() => minutes(60));
    expect(calls.length / 60 / names.length).toBeLessThan(3);
    expect(calls.filter((call) => call.startsWith("nextPartition"))).toEqual([]);
  });

  it("is in the list, the metrics and the alerts' lines with no read of its shards", async () => {
    const { app, callsOf } = await withHistory();
    const { api } = app.addInstance();
    let queues;
    const list = await callsOf(async () => ({ queues } = (await api.get("/manage/queues")).body));
    const metrics = await callsOf(() => api.get("/manage/metrics"));
    expect([list.length, metrics.length]).toEqual([4, 4 + names.length]);
    expect(queues[0].counts).toEqual({ queued: 2, running: 0, done: 40, dead: 2, cancelled: 0 });
    expect(app.logs.at(-1)).toContain('"queued":2,"dead":2');
  });

  it("shows a new job at once, and the growing age of one that waits", async () => {
    const { api, send, status, minutes } = setUp();
    await api.patch("/manage/queues/work", { paused: true });
    await minutes(3);
    await send(1, { delay: 600 });
    expect((await status()).counts.queued).toBe(1);
    await minutes(30);
    expect((await status()).oldestQueuedSeconds).toBe(1200);
  });

  it.each([600, 3000, 20_000])(
    "keeps its jobs for a retention of %i s, and at most as long again or 55 minutes more",
    async (seconds) => {
      const { app, send, status, minutes } = setUp(["work"], { retentionSeconds: seconds });
      app.listen();
      await send(5);
      await minutes(4);
      await send(7);
      const counts = [];
      for (const count of [Math.ceil(seconds / 60) - 5, 5 + Math.min(55, seconds / 60)]) {
        await minutes(count);
        counts.push((await status()).counts.done);
      }
      expect(counts).toEqual([12, 0]);
    },
  );

  it.each([
    ["a job's retention ends each minute", { retentionSeconds: 7200 }, 120],
    ["its lease is an hour", { leaseSeconds: 3600 }, 1],
  ])("stays under three a minute when %s", async (_, options, jobs) => {
    const { app, send, minutes, callsOf } = setUp(["work"], options);
    app.listen();
    await minutes(70);
    for (const n of range(jobs)) await minutes(1).then(() => send(1, { key: `k${n}` }));
    await minutes(3);
    const own = (await callsOf(() => minutes(110))).filter((call) => call.includes("work"));
    expect(own.length / 110).toBeLessThan(3);
  });

  it("leaves no counts behind once it has left the code and is empty", async () => {
    const { app, send, minutes } = setUp(["work"], { retentionSeconds: 300 });
    app.listen();
    await send(50, (n) => ({ key: `k${n}` }));
    await minutes(1);
    app.deploy({ queues: [] });
    await minutes(130);
    expect(app.store.table.partitions()).toEqual(["app"]);
  });

  it("is not taken for idle while an instance may still write under its mark", async () => {
    const { app, send, status, minutes } = setUp();
    await send(1);
    await sweep(app.engine, app.log);
    await app.clock.advance(29_000);
    await send(1);
    await minutes(5);
    expect((await status()).counts.queued).toBe(2);
  });

  it("follows a shorter retention as soon as that is deployed", async () => {
    const { app, send, status, minutes } = setUp();
    app.listen();
    await send(5);
    await minutes(5);
    app.deploy({ queues: [defineQueue({ name: "work", handler, retentionSeconds: 60 })] });
    await minutes(1);
    expect((await status()).counts.done).toBe(0);
  });

  it("leaves no row behind once it is deleted", async () => {
    const { app, api, send, minutes } = setUp([]);
    await api.put("/manage/queues/work", { kind: "pull" });
    await send(3);
    await minutes(3);
    await app.until(api.delete("/manage/queues/work?force=true"));
    await minutes(130);
    const keys = app.store.table.rows("app").map(({ key }) => key);
    expect(app.store.table.partitions()).toEqual(["app"]);
    expect(keys.filter((key) => key.includes("work"))).toEqual([]);
  });
});

describe("counts", () => {
  it.each([
    ["plain jobs", (n) => ({ key: `k${n}` })],
    ["order keys", (n) => ({ orderKey: `k${n % 50}` })],
    ["priorities", (n) => ({ priority: ["high", "low", "normal"][n % 3] })],
    [
      "tenants and order keys",
      (n) => ({ tenant: `t${n % 40}`, orderKey: n % 2 ? "k" : undefined }),
    ],
  ])("of a busy queue with %s are exact, in 40 requests at most", async (_, item) => {
    const { app, send, status, callsOf } = setUp();
    await status();
    await send(10, item);
    await app.clock.advance(10_000);
    await send(10_000, (n) => item(n + 10));
    await send(500, (n) => item(n + 10_010));
    let figures;
    expect((await callsOf(async () => (figures = await status()))).length).toBeLessThanOrEqual(40);
    expect(figures).toMatchObject({
      counts: { queued: 10_510 },
      lowerBounds: [],
      oldestQueuedSeconds: 10,
    });
  });

  it("stay exact, and in few rows, however many instances have come and gone", async () => {
    const { app, send, status, minutes } = setUp();
    const engines = range(250).map(() => app.addInstance().engine);
    for (const engine of engines) await send(1, { orderKey: "k" }, "work", engine);
    expect((await status()).counts.queued).toBe(250);
    await minutes(6);
    const rows = app.store.table.partitions().flatMap((name) => app.store.table.rows(name));
    expect(rows.filter(({ key }) => key.startsWith("queue-count|"))).toHaveLength(1);
    await send(1, { orderKey: "k" }, "work", engines[0]);
    expect((await status()).counts.queued).toBe(251);
  });
});

describe("retention", () => {
  it.each([
    ["without keys", () => ({})],
    ["with keys and a group", (n) => ({ key: `k${n}`, group: "import" })],
  ])("removes a batch %s without reading its jobs", async (_, item) => {
    const { app, send, callsOf } = setUp(["work"], { retentionSeconds: 30 });
    app.listen();
    await send(2000, item);
    await app.clock.advance(1000);
    await sweep(app.engine, app.log);
    await app.clock.advance(40_000);
    const calls = await callsOf(async () =>
      expect((await sweep(app.engine, app.log)).removed).toBe(2000),
    );
    expect(calls.length / 2000).toBeLessThan(0.1);
    const rows = app.store.table
      .partitions()
      .flatMap((name) => (name[1] === "|" ? app.store.table.rows(name) : []));
    expect(rows.filter(({ key }) => !key.startsWith("queue-count|"))).toEqual([]);
  });
});

describe("a job delayed by a day", () => {
  it.each([[{}], [{ priority: "high" }]])(
    "has no message until it is nearly due, with %o",
    async (labels) => {
      const starts = [];
      const { app, send, minutes } = setUp(["work"], {
        handler: (job) => void starts.push(job.now().getTime()),
      });
      const messages = () => app.store.queue("quayside-work").messages().length;
      const first = app.clock.now() + DAY_SECONDS * 1000;
      app.listen();
      await send(300, { ...labels, delay: DAY_SECONDS, tenant: labels.priority && "t" });
      await send(20, (n) => ({ ...labels, delay: DAY_SECONDS + 10 + 17 * n }));
      await minutes(24 * 60 - 3);
      expect(messages()).toBe(0);
      await minutes(10);
      const times = [
        ...range(300).map(() => first),
        ...range(20).map((n) => first + 10_000 + 17_000 * n),
      ];
      expect(starts).toEqual(times);
    },
  );

  it("runs on time in a test app, and so does a debounced one that a later send brings near", async () => {
    const { work, app } = inTestApp((job) => job.now().getTime());
    const start = app.now().getTime();
    const delayed = await work.send(1, { delay: DAY_SECONDS });
    await work.send(1, { debounce: { key: "k", seconds: 400 } });
    await app.advance(150);
    const merged = await work.send(2, { debounce: { key: "k", seconds: 260 } });
    const ends = [await app.wait(work, merged.id), await app.wait(work, delayed.id)];
    expect(ends.map(({ result }) => result - start)).toEqual([410_000, DAY_SECONDS * 1000]);
  });
});

describe("a publish", () => {
  async function withTopics() {
    const rig = setUp([]);
    const bind = (topic, queue, pattern, api = rig.api) =>
      api.put(`/manage/topics/${topic}/bindings/${queue}`, { patterns: [pattern] });
    for (const n of range(30)) {
      await rig.api.put(`/manage/queues/q${n}x`, { kind: "pull" });
      await bind(n < 3 ? "shop" : "news", `q${n}x`, `key${n}`);
    }
    const publish = async (key) =>
      (await rig.api.post(`/topics/shop?routingKey=${key}&mandatory=false`, {})).body.jobs.map(
        ({ queue }) => queue,
      );
    const recordsRead = async () =>
      (await rig.callsOf(() => publish("key1"))).filter((call) => call.includes("queue|"));
    return { ...rig, bind, publish, recordsRead };
  }

  it("reads the records of its topic's queues, and then only of those that match", async () => {
    const { recordsRead } = await withTopics();
    expect(await recordsRead()).toEqual(range(3).map((n) => `get app queue|q${n}x`));
    expect(await recordsRead()).toEqual(["get app queue|q1x"]);
  });

  it("follows a change on another instance at once", async () => {
    const { app, bind, publish } = await withTopics();
    const { api } = app.addInstance();
    expect(await publish("key1")).toEqual(["q1x"]);
    await bind("shop", "q0x", "#", api);
    await bind("shop", "q9x", "key1", api);
    await api.delete("/manage/topics/shop/bindings/q1x");
    expect(await publish("key1")).toEqual(["q0x", "q9x"]);
  });

  it("reaches every queue that is listed as bound, even if its bind failed at the end", async () => {
    const { app, bind, publish } = await withTopics();
    const { commit } = app.store.table;
    app.store.table.commit = async (partition, operations) => {
      const etags = await commit(partition, operations);
      if (operations[0].key === "queue|q9x")
        app.store.table.commit = () => Promise.reject(new StorageError("Down."));
      return etags;
    };
    expect((await app.until(bind("shop", "q9x", "key1"))).status).toBe(503);
    app.store.table.commit = commit;
    expect(await publish("key1")).toEqual(["q1x", "q9x"]);
  });

  it("keeps the binding of a queue that only other instances' code has", async () => {
    const { app, api } = setUp(["work"]);
    await api.put("/manage/topics/shop/bindings/work", { patterns: ["#"] });
    await sweep(app.addInstance({ queues: [] }).engine, app.log);
    expect((await api.post("/topics/shop", {})).body.jobs).toHaveLength(1);
  });
});
