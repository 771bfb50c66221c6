import { describe, expect, it } from "vitest";
import { z } from "zod";
import { createTestApp, defineQueue, PermanentError } from "../../shared/memory/index.js";
import { findAnyQueue } from "../../shared/records/queue-records.js";
import { readJob } from "../../shared/records/rows.js";
import { editSchedule } from "../../shared/records/schedules.js";
import { StorageError } from "../../shared/storage/store.js";
import { logDepths } from "../../shared/operations/status.js";
import { items, pagesOf, range, sum } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";
import { problemOf } from "../support/messaging.js";
import { reject } from "./one-queue.js";

const idle = (name, options = {}) => defineQueue({ name, handler() {}, ...options });

const kindsOf = async ({ api }) =>
  (await api.get("/manage/queues")).body.queues.map(({ name, kind }) => `${name} ${kind}`);

/** A queue that records the payloads that it runs. */
function recording(name, options = {}) {
  const ran = [];
  const handler = (job) => void ran.push(job.data);
  return { ran, queue: defineQueue({ name, handler, ...options }) };
}

async function move({ api }, from, to, fields = ["count", "skipped"]) {
  const pages = await pagesOf(async (cursor) => {
    const { body, text, status } = await api.post(`/manage/queues/${from}/move`, { to, cursor });
    expect(status, text).toBe(200);
    return body;
  });
  const total = (field) => sum(pages.map((page) => page[field]));
  return Object.fromEntries(fields.map((field) => [field, total(field)]));
}

const EVERYTHING = ["count", "skipped", "ended", "schedules", "bindings"];

/** An app whose queue "old" had a done job, a dead one and 200 waiting, and is now named "new". */
async function renamed({ swept }) {
  const handler = ({ data }) => data === "bad" && Promise.reject(new PermanentError("no"));
  const old = defineQueue({ name: "old", handler, retentionSeconds: 3600 });
  const app = memoryApp({ queues: [old] });
  await old.sendMany([{ data: "good" }, { data: "bad" }]);
  await app.advance(1);
  if (swept) await app.api.sweep();
  const { jobs } = await old.sendMany(items(200));
  const next = recording("new");
  app.deploy({ queues: [next.queue] });
  return { app, old, jobs, ...next };
}

describe("a queue that leaves the code", () => {
  it("is retired: readable, listed, in the metrics and the alerts' lines, and closed to submits", async () => {
    const { app, jobs } = await renamed({ swept: false });
    expect((await app.api.get(`/queues/old/jobs/${jobs[0].id}`)).body.state).toBe("queued");
    expect(await kindsOf(app)).toEqual(["new code", "old retired"]);
    expect(await app.api.counts("old")).toMatchObject({ queued: 200, dead: 1, done: 1 });
    const { text } = await app.api.get("/manage/metrics");
    expect(text).toContain('quayside_queue_depth{queue="old"} 200');
    expect(text).toContain('quayside_queue_retired{queue="old"} 1');
    await logDepths(app.engine, app.log);
    expect(app.logs.at(-1)).toMatch(/"queue":"old","queued":200,"dead":1.*"retired":true/);
    for (const path of ["/queues/old/jobs", "/queues/old/batch", "/consume/old/receive"]) {
      const { body } = await app.api.post(path, path.endsWith("batch") ? [{ data: 1 }] : {});
      expect([body.status, body.detail]).toEqual([404, expect.stringContaining("retired")]);
    }
    expect((await app.api.post("/manage/queues/old/discard", { all: true })).body.count).toBe(1);
  });

  it("shows its bindings as retired, and holds up no publish", async () => {
    const app = memoryApp({ queues: [idle("old"), idle("audit")] });
    for (const name of ["old", "audit"])
      await app.api.put(`/manage/topics/shop/bindings/${name}`, { patterns: ["#"] });
    await app.api.post("/topics/shop", {});
    app.deploy({ queues: [idle("audit")] });
    await app.api.sweep();
    expect((await app.api.post("/topics/shop", {})).body.jobs).toMatchObject([{ queue: "audit" }]);
    const [{ bindings }] = (await app.api.get("/manage/topics")).body.topics;
    expect(bindings[1]).toMatchObject({ queue: "old", retired: true });
  });

  it("shows no next tick for its schedules, and says how to give one to another queue", async () => {
    const app = memoryApp({ queues: [idle("old")] });
    const put = (queue) => app.api.put("/manage/schedules/monthly", { queue, cron: "0 0 1 * *" });
    expect((await put("old")).body).toHaveProperty("nextTickAt");
    await app.api.post("/queues/old/jobs", {});
    app.deploy({ queues: [idle("new")] });
    const [schedule] = (await app.api.get("/manage/schedules")).body.schedules;
    expect(schedule).not.toHaveProperty("nextTickAt");
    expect((await put("new")).body.detail).toContain("delete it first");
  });

  it("shows as soon as an instance of the old code gives it a job, and not while it is empty", async () => {
    const app = memoryApp({ queues: [idle("old")] });
    const old = app.addInstance();
    await app.api.sweep();
    app.deploy({ queues: [] });
    await app.api.sweep();
    expect(await kindsOf(app)).toEqual([]);
    await old.api.post("/queues/old/jobs", {});
    expect(await kindsOf(app)).toEqual(["old retired"]);
  });

  it("has an ended job tended on time, before any sweep has found the queue", async () => {
    const handler = () => new Promise(() => {});
    const old = defineQueue({ name: "old", leaseSeconds: 10, handler });
    const app = memoryApp({ queues: [old] });
    const { id } = await old.send({}, { orderKey: "k" });
    await app.advance(1);
    await old.cancel(id);
    app.deploy({ queues: [] });
    await app.advance(9.6);
    const { job } = await readJob(app.engine, await findAnyQueue(app.engine, "old"), id);
    expect([job.state, job.leaseEnd]).toEqual(["cancelled", undefined]);
  });

  it("lets a parent whose children found it full go on, and send them to the renamed queue", async () => {
    const parent = (name) =>
      defineQueue({ name: "parent", handler: (job) => job.runMany("fan", name, items(3)) });
    const [before, after] = [recording("old", { maxLength: 1 }), recording("new")];
    const first = parent("old");
    const app = memoryApp({ queues: [first, before.queue] });
    await app.api.patch("/manage/queues/old", { paused: true });
    await first.send({});
    await app.advance(1);
    app.deploy({ queues: [parent("new"), after.queue] });
    await app.advance(6);
    expect([app.failures, after.ran.sort()]).toEqual([[], [1, 2]]);
  });

  it("keeps its last recorded retention", async () => {
    const { app } = await renamed({ swept: true });
    await app.clock.advance(3_601_000);
    expect((await app.api.sweep()).removed).toBe(1);
  });

  it("loses nothing while no retention is known, until an operator sets one", async () => {
    const { app } = await renamed({ swept: false });
    await app.clock.advance(400 * 86_400_000);
    expect((await app.api.sweep()).removed).toBe(0);
    expect((await app.api.get("/manage/queues/old")).body).not.toHaveProperty("retentionSeconds");
    await app.api.patch("/manage/queues/old", { retentionSeconds: 60 });
    expect((await app.api.sweep()).removed).toBe(1);
    expect((await app.api.patch("/manage/queues/new", { retentionSeconds: 60 })).status).toBe(400);
  });

  it("keeps its name from a declaration, and runs its jobs when it returns", async () => {
    const { app, old } = await renamed({ swept: false });
    const declared = await app.api.put("/manage/queues/old", { kind: "pull" });
    expect(problemOf(declared)).toEqual([409, "queue_conflict"]);
    app.deploy({ queues: [old] });
    await app.advance(2);
    expect(await app.api.counts("old")).toMatchObject({ queued: 0, done: 201 });
    expect(await kindsOf(app)).toEqual(["old code"]);
  });

  it("is deleted only by force while it has work, and its purge spares a queue that returns", async () => {
    const { app, old } = await renamed({ swept: true });
    expect(problemOf(await app.api.delete("/manage/queues/old"))).toEqual([409, "queue_not_empty"]);
    expect((await app.until(app.api.delete("/manage/queues/old?force=true"))).status).toBe(200);
    app.deploy({ queues: [old] });
    await old.send(1, { delay: 600 });
    expect(await kindsOf(app)).toEqual(["old code"]);
    await app.api.sweep();
    expect(await app.api.counts("old")).toMatchObject({ queued: 1, dead: 0, done: 0 });
    expect(app.store.table.partitions().filter((name) => name.endsWith("|old"))).toEqual([]);
  });

  it("is shown under another name if a declaration has hidden it", async () => {
    const { app, ran } = await renamed({ swept: false });
    const record = new TextEncoder().encode(
      '{"generation":"0123abcd","declaration":{"kind":"pull"}}',
    );
    const fields = { format: "1", size: String(record.length), part0: record };
    await app.store.table.commit("app", [{ type: "upsert", key: "queue|old", fields }]);
    expect(await kindsOf(app)).toEqual(["new code", "old pull", "old-retired retired"]);
    expect(await move(app, "old-retired", "new")).toEqual({ count: 201, skipped: 0 });
    await app.advance(2);
    expect(ran).toHaveLength(200);
  });
});

describe("a move", () => {
  it("empties a retired queue, which then leaves the list with its last job", async () => {
    const { app, ran } = await renamed({ swept: true });
    expect(await move(app, "old", "new")).toEqual({ count: 201, skipped: 0 });
    await app.advance(2);
    expect(ran.sort((a, b) => a - b)).toEqual(range(200));
    expect(await app.api.counts("new")).toMatchObject({ done: 201, dead: 1 });
    await app.api.sweep();
    expect(await kindsOf(app)).toEqual(["new code"]);
  });

  it("brings done and cancelled jobs, so that a key that is sent again does not run again", async () => {
    const large = "x".repeat(100_000);
    const old = idle("old", { handler: ({ data }) => data === 0 && large });
    const app = memoryApp({ queues: [old] });
    const sends = [
      ...items(1100, (n) => ({ key: `${n}` })),
      { data: "a", key: "a", orderKey: "k", tenant: "t" },
    ];
    const { jobs } = await old.sendMany(sends);
    const { id } = await old.send("late", { key: "late", delay: 60 });
    await app.api.post("/manage/queues/old/cancel", { ids: [id] });
    await app.advance(5);
    const { finishedAt } = await app.api.job("old", jobs[0].id);
    const { ran, queue } = recording("new", { retentionSeconds: 3600 });
    app.deploy({ queues: [queue] });
    await queue.send(7, { key: "7" });

    expect(await move(app, "old", "new", EVERYTHING)).toMatchObject({ skipped: 0, ended: 1101 });
    const again = await queue.sendMany(sends);
    expect(again.duplicates).toBe(1101);
    await expect(queue.send("late", { key: "late" })).rejects.toThrow(/cancelled/);
    await app.advance(2);
    expect(ran).toEqual([7]);
    expect(await app.api.job("new", again.jobs[0].id)).toMatchObject({ result: large, finishedAt });
    expect(await app.api.counts("old")).toMatchObject({ done: 1, cancelled: 0 });
    await app.clock.advance(3_601_000);
    await app.api.sweep();
    expect(await app.api.counts("new")).toMatchObject({ done: 0, cancelled: 0 });
  });

  it("brings bindings, which keep an empty queue on the list until then", async () => {
    const app = memoryApp({ queues: [idle("old")] });
    const bind = (topic, queue, ...patterns) =>
      app.api.put(`/manage/topics/${topic}/bindings/${queue}`, { patterns });
    await bind("shop", "old", "a", "b");
    await bind("bank", "old", "#");
    const { ran, queue } = recording("new");
    app.deploy({ queues: [queue] });
    await bind("shop", "new", "b", "c");
    await app.api.sweep();
    expect((await app.api.get("/manage/queues/old")).body).toMatchObject({
      kind: "retired",
      bindings: 2,
    });

    expect(await move(app, "old", "new", EVERYTHING)).toMatchObject({ count: 0, bindings: 2 });
    const { topics } = (await app.api.get("/manage/topics")).body;
    expect(topics.map(({ bindings }) => bindings)).toMatchObject([
      [{ queue: "new", patterns: ["#"] }],
      [{ queue: "new", patterns: ["b", "c", "a"] }],
    ]);
    await app.api.post("/topics/bank", { paid: true });
    await app.advance(1);
    await app.api.sweep();
    expect([ran, await kindsOf(app)]).toEqual([[{ paid: true }], ["new code"]]);
  });

  it.each([[[]], [["other"]]])(
    "gives a message to one of the two queues, whenever it is published (the target has %j)",
    async (patterns) => {
      /** Runs `first` on an instance of its own, and `second` before its nth call to the table. */
      async function interleave(n, first, second) {
        const app = memoryApp({ queues: [] });
        const { api, store } = app;
        for (const name of ["old", "new"])
          await api.put(`/manage/queues/${name}`, { kind: "pull" });
        await api.put("/manage/topics/shop/bindings/old", { patterns: ["#"] });
        if (patterns.length > 0) await api.put("/manage/topics/shop/bindings/new", { patterns });
        await api.patch("/manage/queues/old", { paused: true });
        let isMet = false;
        const held =
          (name) =>
          async (...given) => {
            if (n-- === 0) isMet = !!(await second(api));
            return store.table[name](...given);
          };
        const table = { ...store.table, get: held("get"), commit: held("commit") };
        await first(app.addInstance(undefined, { store: { ...store, table } }).api);
        await moves(api);
        return isMet ? (await api.counts("new")).queued : undefined;
      }
      const publishes = (api) => api.post("/topics/shop", { paid: true });
      const moves = (api) => api.post("/manage/queues/old/move", { to: "new" });
      for (const [first, second] of [
        [publishes, moves],
        [moves, publishes],
      ]) {
        const copies = [];
        for (let found; (found = await interleave(copies.length, first, second)) !== undefined;)
          copies.push(found);
        expect.soft(new Set(copies)).toEqual(new Set([1]));
      }
    },
  );

  it("takes only the backlog of a paused queue that is still in the code", async () => {
    const handler = ({ data }) => data === "bad" && Promise.reject(new PermanentError("no"));
    const [old, { ran, queue }] = [idle("old", { handler }), recording("new")];
    const app = memoryApp({ queues: [old, queue] });
    const { api } = app;
    await old.sendMany([{ data: "done", key: "k" }, { data: "bad" }, { data: "late", delay: 60 }]);
    await old.schedule("yearly", { cron: "0 0 1 1 *" });
    await api.put("/manage/topics/shop/bindings/old", { patterns: ["#"] });
    await app.advance(2);
    await api.patch("/manage/queues/old", { paused: true });

    const nothingElse = { skipped: 0, ended: 0, schedules: 0, bindings: 0 };
    expect(await move(app, "old", "new", EVERYTHING)).toEqual({ count: 2, ...nothingElse });
    await app.advance(60);
    expect(ran).toEqual(["late"]);
    expect(await old.send("done", { key: "k" })).toMatchObject({ duplicate: true });
    expect((await api.get("/manage/schedules")).body.schedules).toMatchObject([{ queue: "old" }]);
    expect((await api.get("/manage/topics")).body.topics[0].bindings).toMatchObject([
      { queue: "old" },
    ]);
  });

  it("is needed before a retired queue's schedule can be run", async () => {
    const old = idle("old");
    const app = memoryApp({ queues: [old] });
    await old.schedule("yearly", { cron: "0 0 1 1 *" });
    await old.send(1, { delay: 600 });
    app.deploy({ queues: [] });
    await app.api.sweep();
    const reply = await app.api.post("/manage/schedules/yearly/run");
    expect([reply.status, reply.body.detail]).toEqual([404, expect.stringContaining("code")]);
    expect(await app.api.counts("old")).toMatchObject({ queued: 1 });
  });

  it("brings the schedules of a queue that has nothing else, each as it was", async () => {
    const [old, other] = [idle("old"), idle("other")];
    const app = memoryApp({ queues: [old, other] });
    const pause = (name, paused) => app.api.patch(`/manage/schedules/${name}`, { paused });
    const statusOf = async (name) =>
      (await app.api.get(`/manage/schedules?name=${name}`)).body.schedules[0];
    for (const n of range(250)) await old.schedule(`s${n}`, { cron: "0 0 1 1 *" });
    await other.schedule("other", { cron: "0 0 1 1 *" });
    await old.schedule("hourly", { cron: "0 * * * *", data: "hourly" });
    // An earlier release took this cron, as days that match either field.
    await editSchedule(app.engine, { name: "s0" }, (row) => ({ ...row, cron: "0 0 15 * SUN" }));
    await pause("s0", true);
    const { ran, queue } = recording("new");
    app.deploy({ queues: [queue, other] });
    await app.clock.advance(3 * 3_600_000);
    await app.api.sweep();
    expect(await statusOf("hourly")).toMatchObject({ retired: true });
    expect(problemOf(await app.api.post("/manage/schedules/hourly/run"))).toEqual([
      404,
      "unknown_queue",
    ]);

    expect(await move(app, "old", "new", EVERYTHING)).toMatchObject({ count: 0, schedules: 251 });
    await app.advance(2);
    expect(ran).toEqual(["hourly"]);
    expect(await statusOf("other")).toMatchObject({ queue: "other" });
    expect(await statusOf("s0")).toMatchObject({ queue: "new", paused: true, retired: false });
    expect((await pause("s0", false)).body.nextTickAt).toBe("2031-03-02T00:00:00.000Z");
    const again = await app.api.post("/manage/queues/old/move", { to: "new" });
    expect(problemOf(again)).toEqual([404, "unknown_queue"]);
  });

  it("gives a declared queue's schedule, with its runs, a life beyond that queue", async () => {
    const app = memoryApp({ queues: [] });
    const { api } = app;
    for (const name of ["old", "new"]) await api.put(`/manage/queues/${name}`, { kind: "pull" });
    await api.put("/manage/schedules/s", { queue: "old", cron: "0 0 1 1 *" });
    const { id } = (await api.post("/manage/schedules/s/run")).body;
    await api.post("/manage/queues/old/cancel", { ids: [id] });
    await api.patch("/manage/queues/old", { paused: true });
    await move(app, "old", "new");
    await app.until(api.delete("/manage/queues/old"));
    expect((await api.get("/manage/schedules")).body.schedules).toMatchObject([
      { queue: "new", endedRuns: [{ state: "cancelled" }] },
    ]);
  });

  it("brings dead letters that a discard of those seen earlier spares", async () => {
    const { app } = await renamed({ swept: true });
    const diedBefore = (await app.api.get("/manage/queues/new")).body.asOf;
    await app.advance(1);
    await move(app, "old", "new");
    const { body } = await app.api.post("/manage/queues/new/discard", { all: true, diedBefore });
    expect(body.count).toBe(0);
  });

  it("lets a list that was cut short finish in the renamed queue", async () => {
    const list = items(4, (n) => ({ delay: n === 1 ? 5 : 0 }));
    const parent = (name) =>
      defineQueue({
        name: "parent",
        backoffSeconds: 3,
        handler: (job) => job.sendMany("fan", name, list),
      });
    const [before, after] = [recording("old", { maxLength: 2 }), recording("new")];
    const first = parent("old");
    const app = memoryApp({ queues: [first, before.queue] });
    await first.send({});
    await app.advance(1);
    app.deploy({ queues: [parent("new"), after.queue] });
    await move(app, "old", "new");
    await app.advance(6);
    expect([before.ran, after.ran.sort()]).toEqual([[0], [1, 2, 3]]);
  });

  /** Queues "from" and "onto", the first of them paused. */
  async function paused(options = {}) {
    const from = idle("from", options);
    const { ran, queue: onto } = recording("onto");
    const app = memoryApp({ queues: [from, onto] });
    const pause = (name = "from", value = true) =>
      app.api.patch(`/manage/queues/${name}`, { paused: value });
    return { app, from, onto, ran, pause };
  }

  it("keeps keys, due times, large payloads, steps and the idempotency key", async () => {
    const large = "x".repeat(70_000);
    const seen = [];
    async function handler({ queue, data, step, idempotencyKey }) {
      const value = await step("once", () => new Set([queue, large]));
      seen.push([data, value, idempotencyKey]);
      if (queue === "from") throw new Error("again");
    }
    const [from, onto] = ["from", "onto"].map((name) =>
      defineQueue({ name, handler, backoffSeconds: 60 }),
    );
    const app = memoryApp({ queues: [from, onto] });
    await from.send(large, { key: "k" });
    await app.advance(1);
    await app.api.patch("/manage/queues/from", { paused: true });
    expect(await move(app, "from", "onto")).toEqual({ count: 1, skipped: 0 });
    expect(await onto.send(large, { key: "k" })).toMatchObject({ duplicate: true, attempt: 1 });
    await app.advance(58);
    expect(seen).toHaveLength(1);
    await app.advance(3);
    expect(seen).toEqual([seen[0], seen[0]]);
    expect(app.store.blobs.all().map(({ name }) => name.split("/")[1])).toEqual(["onto", "onto"]);
  });

  it("keeps the order of each order key, over several calls", async () => {
    const { app, from, ran, pause } = await paused();
    await pause();
    const lineOf = (data) => (data < 1200 ? 0 : data % 90);
    await from.sendMany(items(1500, (n) => ({ orderKey: `k${lineOf(n)}` })));
    expect(await move(app, "from", "onto")).toEqual({ count: 1500, skipped: 0 });
    await app.advance(3);
    for (const line of range(90)) {
      const ofLine = (data) => lineOf(data) === line;
      expect(ran.filter(ofLine)).toEqual(range(1500).filter(ofLine));
    }
  });

  it("puts a dead job behind the target's own, where it blocks those that follow it", async () => {
    const { app, from, onto, ran, pause } = await paused({ handler: reject });
    await from.sendMany(["b", "c"].map((data) => ({ data, orderKey: "k" })));
    await app.advance(1);
    await pause();
    await onto.send("a", { orderKey: "k" });
    expect(await move(app, "from", "onto")).toEqual({ count: 2, skipped: 0 });
    expect(await app.api.counts("onto")).toMatchObject({ queued: 2, dead: 1 });
    await app.advance(1);
    expect(ran).toEqual(["a"]);
    await app.api.post("/manage/queues/onto/redrive", { all: true });
    await app.advance(1);
    expect(ran).toEqual(["a", "b", "c"]);
  });

  it("skips running jobs, jobs whose key is taken, and the jobs behind either", async () => {
    const { app, from, onto, pause } = await paused({ handler: () => new Promise(() => {}) });
    await from.sendMany([{ data: 1 }, ...[2, 3].map((data) => ({ data, orderKey: "busy" }))]);
    await app.advance(1);
    await pause();
    const taken = [
      { data: 4, key: "a" },
      { data: 6, key: "b", orderKey: "k" },
    ];
    await onto.sendMany(taken);
    await from.sendMany([
      { data: 5, orderKey: "k" },
      ...taken,
      { data: 7, orderKey: "k" },
      { data: 8 },
    ]);
    expect(await move(app, "from", "onto")).toEqual({ count: 2, skipped: 6 });
    expect(await app.api.counts("from")).toMatchObject({ running: 2, queued: 4 });
  });

  it.for(["sweep", "repeat"])(
    "that stops at any write is finished by a %s, with no second job",
    async (how) => {
      for (let writes = 0, stopped = true; stopped; writes++) {
        const handler = ({ data }) => void ran.push(data);
        const { app, from, ran, pause } = await paused({ handler });
        await pause();
        await from.sendMany([
          { data: 0 },
          ...[1, 2, 3].map((data) => ({ data, key: `${data}`, orderKey: "k" })),
        ]);
        await app.api.sweep();
        const { commit } = app.store.table;
        let left = writes;
        app.store.table.commit = (...write) =>
          left-- > 0 ? commit(...write) : Promise.reject(new StorageError("down"));
        const reply = await app.until(app.api.post("/manage/queues/from/move", { to: "onto" }));
        stopped = reply.status === 503;
        app.store.table.commit = commit;
        if (how === "repeat") await move(app, "from", "onto");
        await app.clock.advance(61_000);
        await app.api.sweep();
        await app.advance(2);
        await pause("from", false);
        await app.advance(2);
        const ordered = ran.filter((data) => data > 0);
        expect([ordered, ran.length], `after ${writes} writes`).toEqual([[1, 2, 3], 4]);
      }
    },
  );

  it("that is repeated when the sweep is about to take over counts each job as moved", async () => {
    const { app, from, pause } = await paused();
    await pause();
    await from.sendMany([{ data: 0 }, ...[1, 2].map((data) => ({ data, orderKey: "k" }))]);
    const { commit } = app.store.table;
    app.store.table.commit = (partition, ...write) =>
      partition.endsWith("|onto")
        ? Promise.reject(new StorageError("down"))
        : commit(partition, ...write);
    await app.until(app.api.post("/manage/queues/from/move", { to: "onto" }));
    app.store.table.commit = commit;
    await app.clock.advance(61_000);
    expect(await move(app, "from", "onto")).toEqual({ count: 3, skipped: 0 });
  });

  it("takes the jobs behind one that has expired", async () => {
    const { app, from, ran, pause } = await paused();
    await pause();
    await from.send(1, { orderKey: "k", expiresAt: new Date(app.clock.now() + 1000) });
    await from.send(2, { orderKey: "k" });
    await app.clock.advance(2000);
    expect((await move(app, "from", "onto")).skipped).toBe(0);
    await app.advance(1);
    expect(ran).toEqual([2]);
  });

  it("of a waiting job behind the target's own leaves no wake-up that is resent for ever", async () => {
    const handler = (job) => job.data === "waits" && job.waitForEvent("go");
    const { app, from, onto, pause } = await paused({ handler });
    await from.send("waits", { orderKey: "k" });
    await app.advance(1);
    await pause();
    await onto.send("first", { orderKey: "k" });
    await move(app, "from", "onto");
    await app.advance(1);
    await app.clock.advance(8 * 86_400_000);
    await app.advance(1);
    expect(app.store.queue("quayside-onto").messages()).toEqual([]);
  });

  it("names what stands in its way", async () => {
    const { app, pause } = await paused();
    const attempt = async (body) => problemOf(await app.api.post("/manage/queues/from/move", body));
    expect(await attempt({ to: "onto" })).toEqual([409, "queue_conflict"]);
    await pause();
    expect(await attempt({ to: "from" })).toEqual([400, "invalid_request"]);
    expect(await attempt({ to: "nowhere" })).toEqual([404, "unknown_queue"]);
    expect(await attempt({ to: "onto", cursor: "mine" })).toEqual([400, "invalid_request"]);
  });
});

describe("a schedule", () => {
  const ticks = recording("ticks").queue;
  const code = (cron, timeZone?) => ({
    queues: [ticks],
    schedules: cron ? [{ name: "s", cron, timeZone, queue: ticks }] : [],
  });

  /** Deploys each timing at its time, and sweeps. Returns the ticks that made jobs. */
  async function ticksAfter(...deployments) {
    const app = memoryApp(code("0 8 1 * *"));
    await app.api.sweep();
    for (const [time, ...timing] of [["03-01T08:00", "0 8 1 * *"], ...deployments]) {
      await app.clock.advance(Date.parse(`2031-${time}Z`) - app.clock.now());
      app.deploy(code(...timing));
      await app.api.sweep();
      await app.api.sweep();
    }
    const { jobs } = (await app.api.get("/manage/queues/ticks/jobs")).body;
    return jobs.map(({ headers }) => headers["quayside-tick"].slice(5, 16));
  }

  it.for([
    [[["03-20T00:00", "0 8 5 * *"]], []],
    [
      [
        ["03-20T00:00", "0 8 5 * *"],
        ["04-05T08:10", "0 8 5 * *"],
      ],
      ["04-05T08:00"],
    ],
    [[["03-20T00:00", "0 8 1,5 * *"]], []],
    [[["03-01T20:00", "0 8 1 * *", "America/New_York"]], []],
    [[["03-20T00:00"], ["06-20T00:00", "0 8 1 * *"]], []],
    [[["04-01T08:05", "0 8 1,5 * *"]], ["04-01T08:00"]],
  ])(
    "makes up only ticks that were due when their time came (%#)",
    async ([deployments, expected]) => {
      expect(await ticksAfter(...deployments)).toEqual(["03-01T08:00", ...expected]);
    },
  );

  it("ticks although a producer has used the tick's key, and both jobs keep it", async () => {
    const app = memoryApp(code("0 8 1 * *"));
    const key = "schedule:s:2031-03-01T08:00:00.000Z";
    const { id } = await ticks.send({}, { key });
    await app.clock.advance(8 * 3_600_000);
    await app.api.sweep();
    expect(await ticks.send({}, { key })).toMatchObject({ id, duplicate: true });
    const { jobs } = (await app.api.get("/manage/queues/ticks/jobs")).body;
    expect(jobs.map((job) => job.key)).toEqual([key, key]);
    expect((await app.api.get(`/manage/queues/ticks/jobs?key=${key}`)).body.jobs[0].id).toBe(id);
  });

  it("whose data fails its queue's schema stops start-up", async () => {
    const start = (schema) =>
      createTestApp({
        queues: [idle("ticks", { schema })],
        schedules: [{ name: "s", cron: "0 8 * * *", queue: "ticks", data: { kind: 1 } }],
      });
    expect(() => start(z.object({ kind: z.string() }))).toThrow(/schedule "s".*kind/);
    await expect(start(z.object({}).refine(async () => false, "never")).drain()).rejects.toThrow(
      /schedule "s".*never/,
    );
  });
});

it("sends a follow-up although the handler has used its key", async () => {
  const { ran, queue: mail } = recording("mail");
  async function handler(job) {
    await mail.send("mine", { key: `${job.idempotencyKey}:receipt:0` });
    await job.send("receipt", mail, "ours");
  }
  const work = defineQueue({ name: "work", handler });
  const app = createTestApp({ queues: [work, mail] });
  await work.send({});
  await app.drain();
  expect(ran).toEqual(["mine", "ours"]);
});

it("retries a job that only the newer code's schema takes, and gives it up as invalid in the end", async () => {
  const [narrow, wide] = [z.string(), z.unknown()].map((schema) =>
    idle("work", { schema, attempts: 2, backoffSeconds: 5 }),
  );
  const app = memoryApp({ queues: [wide] });
  const [early, late] = [await wide.send(1), await wide.send(2, { delay: 4 })];
  app.deploy({ queues: [narrow] });
  await app.advance(7);
  app.deploy({ queues: [wide] });
  await app.advance(7);
  expect(await app.api.job("work", early.id)).toMatchObject({ state: "dead", reason: "invalid" });
  expect(await app.api.job("work", late.id)).toMatchObject({ state: "done", attempt: 2 });
});
