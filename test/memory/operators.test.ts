import { expect, it } from "vitest";
import { createClient } from "../../shared/client/index.js";
import { sleep } from "../../shared/base/clock.js";
import { items, range } from "../support/lists.js";
import { inMemoryApp, reject } from "./one-queue.js";

it.for(["/manage/queues/work", "/manage/queues/work/errors"])(
  "discards only what %s showed",
  async (path) => {
    const { work, app } = inMemoryApp(reject);
    const kill = async (count) => {
      const { jobs } = await work.sendMany(items(count, { group: "g" }));
      await app.advance(1);
      return jobs.map(({ id }) => id);
    };
    await kill(3);
    const diedBefore = (await app.api.get(path)).body.asOf;
    await app.advance(1);
    const ids = await kill(40);
    const counts = [];
    for (const selection of [{ all: true }, { group: "g" }, { error: "no" }, { ids }]) {
      const reply = await app.api.post("/manage/queues/work/discard", { ...selection, diedBefore });
      counts.push(reply.body.count);
    }
    expect(counts).toEqual([3, 0, 0, 0]);
    expect((await app.api.counts("work")).dead).toBe(40);
  },
);

it("refuses an edit of a binding or of limits that another has changed, but not its repeat", async () => {
  const { api } = inMemoryApp().app;
  const path = "/manage/topics/shop/bindings/work";
  const put = async (pattern, headers) =>
    (await api.call("PUT", path, { patterns: [pattern] }, headers)).status;
  expect(await put("a", { "if-none-match": "*" })).toBe(201);
  expect(await put("b", { "if-none-match": "*" })).toBe(412);
  const seen = { "if-match": (await api.get("/manage/topics")).body.topics[0].bindings[0].etag };
  expect([await put("b", seen), await put("b", seen), await put("c", seen)]).toEqual([
    200, 200, 412,
  ]);
  expect((await api.call("DELETE", path, undefined, seen)).body.code).toBe("edit_conflict");

  const declare = async (attempts, headers) =>
    (await api.call("PUT", "/manage/queues/pull", { kind: "pull", attempts }, headers)).status;
  await declare(9, {});
  const declared = { "if-match": (await api.get("/manage/queues/pull")).body.etag };
  expect([await declare(3, declared), await declare(5, declared)]).toEqual([200, 412]);

  const settings = { "if-match": (await api.get("/manage/queues/work")).body.etag };
  const patch = async (change) =>
    (await api.call("PATCH", "/manage/queues/work", change, settings)).status;
  expect(await patch({ paused: true })).toBe(200);
  expect(await patch({ concurrency: 2 })).toBe(200);
  expect(await patch({ concurrency: 3 })).toBe(412);
});

it.for(["the app", "the client"])(
  "keeps an order key's order when %s repeats a list to a full queue",
  async (sender) => {
    const ran = [];
    const { work, app } = inMemoryApp(({ data }) => void ran.push(data), { maxLength: 100 });
    const client = createClient({ url: "http://127.0.0.1", fetch: app.fetch });
    // Jobs end while a list is being stored, which frees room for its later items.
    const { get } = app.store.table;
    let reads = 0;
    app.store.table.get = async (...row) => {
      if (++reads % 1500 === 0) await app.advance(0.2);
      return get(...row);
    };
    const list = items(2200, (n) => ({ key: `${n}`, orderKey: "k" }));
    for (let round = 0; round < 2; round++)
      await (sender === "the app" ? work.sendMany(list) : client.sendMany(work, list));
    await app.advance(1);
    expect(ran.length).toBeGreaterThanOrEqual(200);
    expect(ran).toEqual(range(ran.length));
  },
);

it("runs no job of an order key past one that a cancel of its group took", async () => {
  const ran = [];
  const { work, app } = inMemoryApp(({ data }) => (ran.push(data), sleep(app.clock, 100)));
  await work.sendMany(items(1500, { orderKey: "k", group: "g" }));
  await app.advance(1);
  let calls = 0;
  for (let cursor; calls === 0 || cursor; calls++) {
    ({ cursor } = (await app.api.post("/manage/queues/work/cancel", { group: "g", cursor })).body);
    await app.advance(5);
  }
  await work.send(ran.length, { orderKey: "k", group: "g" });
  await app.advance(5);
  expect(calls).toBeGreaterThan(1);
  expect(ran).toEqual(range(ran.length));
  expect(await app.api.counts("work")).toMatchObject({ queued: 0, running: 0, done: ran.length });
  expect(app.store.table.rows("control|work")).toEqual([]);
});

it("names a blocked job's dead head from one read, in a retired queue's list too", async () => {
  const { work, app } = inMemoryApp(reject);
  const { jobs } = await work.sendMany(items(11, { orderKey: "k" }));
  const [head, next] = jobs.map(({ id }) => id);
  await app.advance(1);
  const { table } = app.store;
  const { get } = table;
  let reads = 0;
  table.get = (partition, key) => ((reads += Number(key === `job|${head}`)), get(partition, key));
  expect(await app.api.job("work", next)).toMatchObject({
    blockedBy: head,
    heldBy: { reason: "order", job: { id: head, state: "dead" } },
  });
  expect(reads).toBe(1);

  app.deploy({ queues: [] });
  const listed = (await app.api.get("/manage/queues/work/jobs")).body.jobs;
  expect(listed.map(({ blockedBy }) => blockedBy)).toEqual(range(10).map(() => head));
  expect(reads).toBe(2);
});
