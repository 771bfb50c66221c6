import { describe, expect, it, vi } from "vitest";
import { PermanentError } from "../../shared/base/errors.js";
import { createTestApp, defineQueue } from "../../shared/memory/index.js";
import { items, pagesOf, range, sum } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";
import { expectProblem } from "../support/rig.js";

const QUEUE = "/manage/queues/work";
const HOURS = { backoffSeconds: 14_400 };

function setUp(options = {}, ...others) {
  const work = defineQueue({ name: "work", handler: ({ data }) => data, ...options });
  const app = memoryApp({ queues: [work, ...others] });
  app.listen();
  const { api } = app;
  const pass = (seconds = 1) => app.clock.advance(seconds * 1000);
  async function send(queue, batch) {
    const { jobs } = (await api.post(`/queues/${queue}/batch`, batch)).body;
    await pass();
    return jobs.map(({ id }) => id);
  }
  /** Follows an action's cursor, and adds up its replies. */
  async function act(action, body, queue = "work") {
    const path = `/manage/queues/${queue}/${action}`;
    const pages = await pagesOf(
      async (cursor) => (await app.until(api.post(path, { ...body, cursor }))).body,
    );
    const total = (name) => sum(pages.map((page) => page[name] ?? 0));
    return { count: total("count"), skipped: total("skipped") };
  }
  /** The rows and blobs whose names or contents hold this text. */
  function holding(text) {
    const { table, blobs } = app.store;
    const has = (...parts) => parts.some((part) => Buffer.from(part).includes(text));
    const rows = table.partitions().flatMap((partition) =>
      table
        .rows(partition)
        .filter(({ key, fields }) => has(partition, key, ...Object.values(fields)))
        .map(({ key }) => `${partition} ${key}`),
    );
    const found = blobs.all().filter(({ name, bytes }) => has(name, bytes));
    return [...rows, ...found.map(({ name }) => name)];
  }
  const run = (...batch) => send("work", batch);
  return { app, api, work, pass, send, run, act, holding, job: (id) => api.job("work", id) };
}

function fail() {
  throw new PermanentError("Down");
}

function needsCity({ data }) {
  if (data.city !== "Oslo") throw new Error("No such city.");
  return data;
}

describe("a search of every queue", () => {
  const others = () => range(24).map((n) => defineQueue({ name: `other-${n}`, handler() {} }));

  it("finds a key whatever its labels, and an id, a page at a time", async () => {
    const { api, send, run } = setUp({}, ...others());
    const [id] = await run({ data: 1, key: "A-1" }, { data: 1, key: "A-2" });
    await send("other-7", [{ data: 1, key: "A-1", orderKey: "o" }]);
    await send(
      "other-10",
      items(3, (n) => ({ key: "A-1", tenant: `t${n}` })),
    );
    const find = async (text) => {
      const read = async (cursor) =>
        (await api.get(`/manage/jobs?limit=2&find=${text}${cursor ? `&cursor=${cursor}` : ""}`))
          .body;
      return (await pagesOf(read)).flatMap(({ jobs }) => jobs.map(({ queue }) => queue));
    };
    expect(await find("A-1")).toEqual(["other-10", "other-10", "other-10", "other-7", "work"]);
    expect([await find(id), await find(id.slice(0, 8))]).toEqual([["work"], ["work"]]);
    expect(await find("A-3")).toEqual([]);
    expectProblem(await api.get("/manage/jobs"), 400, "invalid_request", /find/);
    expectProblem(await api.get("/manage/jobs?find=a&cursor=x"), 400, "invalid_request", /cursor/);
  });

  it("reads one row of a queue whose keys have no labels", async () => {
    const { app, api, send } = setUp({}, ...others());
    for (const n of range(24)) await send(`other-${n}`, [{ data: 1, key: `A-${n}` }]);
    await app.until(api.sweep());
    const reads = ["get", "list"].map((name) => vi.spyOn(app.store.table, name));
    expect((await api.get("/manage/jobs?find=A-7")).body.jobs).toMatchObject([
      { queue: "other-7" },
    ]);
    expect(sum(reads.map(({ mock }) => mock.calls.length))).toBeLessThan(25 + 10);
  });
});

describe("a job in a back-off", () => {
  const inStep = (job) => job.step("ship", () => needsCity(job), { attempts: 3, ...HOURS });
  const besideWait = (job) => Promise.race([inStep(job), job.waitForEvent("stop")]);

  it.each([
    ["its own", needsCity],
    ["a step's", inStep],
    ["a step's beside a wait", besideWait],
  ])("takes a new payload, and runs with it once %s is ended", async (_, handler) => {
    const { api, run, job, pass, act } = setUp({ handler, ...HOURS });
    const [id] = await run({ data: { city: "Olso" }, tenant: "t" });
    const { runAt } = await job(id);
    const edited = await api.put(`${QUEUE}/jobs/${id}/payload`, { city: "Oslo" });
    expect(edited.body).toMatchObject({ state: "queued", runAt, backingOff: true });
    expect((await act("retry", { ids: [id, id] })).count).toBe(1);
    await pass();
    const history = [{ type: "edited" }, { type: "retried" }];
    expect(await job(id)).toMatchObject({ state: "done", history });
  });

  it("is not one that is delayed or sleeps, which stay as they are", async () => {
    const { api, run, job, act } = setUp({ handler: (job) => job.sleep("nap", 600) });
    const ids = await run({ data: 1, delay: 600 }, { data: 2 });
    expect((await act("retry", { ids })).count).toBe(0);
    for (const id of ids) {
      expectProblem(
        await api.put(`${QUEUE}/jobs/${id}/payload`, {}),
        409,
        "job_not_dead",
        /failure/,
      );
      expect(await job(id)).toMatchObject({ state: "queued", history: [] });
    }
  });

  it.each([1, 5])("with %i attempts, refuses an edit over another's", async (attempts) => {
    const { api, run, job } = setUp({ handler: needsCity, attempts, ...HOURS });
    const [id] = await run({ data: { city: "Olso" } });
    const path = `${QUEUE}/jobs/${id}/payload`;
    const { etag } = await job(id);
    const put = (city) => api.call("PUT", path, { city }, { "if-match": etag });
    const statuses = (await Promise.all([put("Oslo"), put("Bergen")])).map(({ status }) => status);
    expect(statuses).toEqual([200, 412]);
    expectProblem(await put("Bergen"), 412, "edit_conflict", /payload/);
    // A repeat after a lost reply changes nothing, and so passes.
    expect((await put("Oslo")).status).toBe(200);
    expect((await api.get(path)).body).toEqual({ city: "Oslo" });
  });
});

describe("a tenant", () => {
  /** Enough other tenants that some share its shard. */
  const neighbours = (more = {}) => items(64, (n) => ({ tenant: `other-${n}`, ...more }));

  it("selects its jobs in a list, in any state or in one", async () => {
    const { api, work, run } = setUp();
    const own = await run(
      ...items(3, { tenant: "t", group: "g" }),
      ...items(3, { tenant: "t", delay: 60, priority: "low" }),
    );
    await run(...neighbours({ group: "g" }), ...neighbours({ delay: 60 }));
    const list = async (query) => {
      const read = async (cursor) =>
        (await api.get(`${QUEUE}/jobs?tenant=t&limit=2${query}&cursor=${cursor ?? ""}`)).body;
      return (await pagesOf(read)).flatMap(({ jobs }) => jobs.map(({ id }) => id)).sort();
    };
    expect(await list("")).toEqual([...own].sort());
    expect(await list("&state=queued")).toEqual(own.slice(3).sort());
    for (const group of [undefined, "g"]) {
      const ids = [];
      for await (const { id } of work.list({ state: "done", tenant: "t", group })) ids.push(id);
      expect(ids.sort()).toEqual(own.slice(0, 3).sort());
    }
    expectProblem(
      await api.get(`${QUEUE}/jobs?tenant=t&group=g`),
      400,
      "invalid_request",
      /only one/,
    );
  });

  it("has all its unfinished jobs cancelled, and none of an order key starts on the way", async () => {
    const started = [];
    const handler = (job) => (started.push(job.id), job.sleep("nap", 600));
    const { api, run, act, pass } = setUp({ handler });
    await run(...items(600, { tenant: "t", orderKey: "o" }));
    await run(...items(600, { tenant: "t", orderKey: "o" }), { data: 1, tenant: "t", delay: 60 });
    await run(...neighbours({ delay: 600 }));
    expect((await act("cancel", { tenant: "t" })).count).toBe(1201);
    await pass();
    expect(await api.counts("work")).toMatchObject({ queued: 64, cancelled: 1201 });
    expect(started).toHaveLength(1);
  });
});

it.each(["state=queued", "tenant=t"])("a list by %s pages past resumed parents", async (query) => {
  const parts = defineQueue({ name: "parts", handler() {} });
  const handler = (job) => job.run("part", parts, 1, { delay: 10 });
  const { api, run, pass } = setUp({ handler }, parts);
  await run(...items(3, { tenant: "t" }));
  await api.patch(QUEUE, { paused: true });
  await pass(15);
  const read = async (cursor) =>
    (await api.get(`${QUEUE}/jobs?${query}&limit=1${cursor ? `&cursor=${cursor}` : ""}`)).body;
  const pages = await pagesOf(read);
  expect(pages[0].cursor).toContain("-");
  expect(pages.flatMap(({ jobs }) => jobs ?? [])).toHaveLength(3);
});

describe("an erase", () => {
  const SECRET = "Ann Berg";
  const large = (text) => text + "x".repeat(70_000);

  const part = () =>
    defineQueue({
      name: "parts",
      handler({ data }) {
        if (data.dies) throw new PermanentError(`No part for ${data.name}`);
        return data.isLarge ? large(data.name) : data.name;
      },
    });

  /** It stores its payload's name in every way that a job can. */
  async function storesAll(job) {
    const { name, dies } = job.data;
    job.log(name);
    await job.progress(name);
    for (const n of range(70)) await job.step(`step ${n}`, () => (n % 30 ? name : large(name)));
    const children = [{}, { isLarge: true }, { dies: true }].map((data) => ({
      data: { ...data, name, padding: large("") },
    }));
    await job.runMany("parts", "parts", children);
    await job.waitForEvent("go");
    if (dies) throw new PermanentError(`No order for ${name}`);
    return large(name);
  }

  /** A done, a dead and a cancelled job of the tenant `t`, with their children. */
  async function withTraces() {
    const rig = setUp({ handler: storesAll, deadLetterQueue: "parts" }, part());
    const { api, run, pass } = rig;
    const ids = await run(
      ...[false, true, false].map((dies, n) => ({
        data: { name: SECRET, dies, padding: large("") },
        ...{ tenant: "t", key: `${SECRET} ${n}`, orderKey: `${SECRET} ${n}`, group: SECRET },
      })),
    );
    for (const id of ids.slice(0, 2))
      await api.post(`/queues/work/jobs/${id}/events/go`, { text: large(SECRET) });
    await api.delete(`/queues/work/jobs/${ids[2]}`);
    await pass();
    await api.put(`${QUEUE}/jobs/${ids[1]}/payload`, { name: large(SECRET) });
    expect(await api.counts("work")).toMatchObject({ done: 1, dead: 1, cancelled: 1 });
    return { ...rig, ids };
  }

  it("leaves nothing of a tenant in any row or blob, and all of another", async () => {
    const { api, run, act, holding, ids } = await withTraces();
    await run({ data: { name: "Bo Dahl" }, tenant: "other" });
    const others = holding("Bo Dahl");
    expect(holding(SECRET).length).toBeGreaterThan(30);
    expect(await act("erase", { tenant: "t" }, "parts")).toEqual({ count: 10, skipped: 0 });
    expect(await act("erase", { tenant: "t" })).toEqual({ count: 3, skipped: 0 });
    expect([SECRET, ...ids].flatMap(holding)).toEqual([]);
    expect(holding("Bo Dahl")).toEqual(others);
    expect(await api.counts("work")).toMatchObject({ queued: 1, done: 0, dead: 0, cancelled: 0 });
  });

  it("is finished by the sweep or a repeat, wherever it was cut short", async () => {
    for (let writes = 0, isCut = true; isCut; writes++) {
      const { app, api, act, holding, pass, job, ids } = await withTraces();
      await act("erase", { tenant: "t" }, "parts");
      await act("erase", { ids: [ids[0], ids[2]] });
      // This instance stops for good at one of its writes.
      let left = writes;
      let stop;
      const stopped = new Promise((resolve) => (stop = resolve));
      const dying = (own, name) => ({
        ...own,
        [name]: (...given) => (left-- > 0 ? own[name](...given) : new Promise(() => stop(true))),
      });
      const { table, blobs } = app.store;
      const store = { ...app.store, table: dying(table, "commit"), blobs: dying(blobs, "delete") };
      const erasing = app.addInstance(undefined, { store }).api.post(`${QUEUE}/erase`, {
        ids: [ids[1]],
      });
      isCut = await app.until(Promise.race([stopped, erasing.then(() => false)]));
      const isWhole = (await api.get(`${QUEUE}/jobs/${ids[1]}/payload`)).text.includes(SECRET);
      if (!isWhole) expect((await act("redrive", { all: true })).count).toBe(0);
      if (isWhole || writes % 2) await act("erase", { group: SECRET });
      else await pass().then(() => app.until(api.sweep()));
      expect([SECRET, ids[1]].flatMap(holding), `after ${writes} writes`).toEqual([]);
      expect((await job(ids[1])).code).toBe("unknown_job");
    }
  });

  it("spares the children of a parent that waits, and empties their reports once it does not", async () => {
    const children = [{}, { isLarge: true }, { dies: true }].map((data) => ({
      data: { ...data, name: SECRET },
      tenant: "t",
    }));
    async function handler(job) {
      const last = { data: { name: "Bo" }, delay: 60 };
      const outcomes = await job.runMany("parts", "parts", [...children, last]);
      return outcomes.map(({ state, result }) => result?.slice(0, 3) ?? state);
    }
    const { run, act, job, pass, holding } = setUp({ handler }, part());
    const [id] = await run({ data: 1 });
    expect(await act("erase", { tenant: "t" }, "parts")).toEqual({ count: 0, skipped: 3 });
    await pass(61);
    expect((await job(id)).result).toEqual(["Ann", "Ann", "dead", "Bo"]);
    expect(await act("erase", { tenant: "t" }, "parts")).toEqual({ count: 3, skipped: 0 });
    // Only the parent's own journal still has what it was given.
    expect(holding(SECRET).filter((name) => !name.includes(id))).toEqual([]);
    expect((await job(id)).children[0].counts).toMatchObject({ done: 3, dead: 1 });
  });

  it("leaves a dead parent that is redriven the other results, and says which was erased", async () => {
    let isDown = true;
    const parts = defineQueue({
      name: "parts",
      handler: ({ data }) => (isDown && data === "Bo" ? fail() : data),
    });
    async function handler(job) {
      const children = [{ data: SECRET, tenant: "t" }, { data: "Bo" }];
      const outcomes = await job.runMany("parts", parts, children);
      return outcomes.map(({ state, result, resultOmitted }) =>
        state === "done" ? (result ?? resultOmitted) : fail(),
      );
    }
    const { api, run, act, job, pass } = setUp({ handler }, parts);
    const [id] = await run({ data: 1 });
    expect(await act("erase", { tenant: "t" }, "parts")).toEqual({ count: 1, skipped: 0 });
    isDown = false;
    expect((await act("redrive", { ids: [id] })).count).toBe(1);
    await pass();
    expect((await job(id)).result).toEqual(["The job was erased.", "Bo"]);
    expect(await api.counts("parts")).toMatchObject({ done: 1, dead: 0, queued: 0 });
  });

  it("has a redriven parent die, and say why, if it uses the result that was erased", async () => {
    let isDown = true;
    async function handler(job) {
      const [name] = await Promise.all([
        job.run("part", "parts", { name: SECRET }, { tenant: "t", delay: 10 }),
        job.sleep("nap", 1).then(() => isDown && fail()),
      ]);
      return name.length;
    }
    const { api, run, act, job, pass } = setUp({ handler }, part());
    const [id] = await run({ data: 1 });
    await pass(15);
    expect(await act("erase", { tenant: "t" }, "parts")).toEqual({ count: 1, skipped: 0 });
    isDown = false;
    expect((await act("redrive", { ids: [id] })).count).toBe(1);
    await pass(15);
    const { state, errors } = await job(id);
    expect([state, errors.at(-1).message]).toEqual(["dead", expect.stringContaining("erased")]);
    expect(await api.counts("parts")).toMatchObject({ done: 0, queued: 0 });
  });

  it("spares the blobs of a job that a move is about to give the same key", async () => {
    async function handler(job) {
      for (const n of range(70)) await job.step(`step ${n}`, () => (n ? n : large("step")));
      await job.sleep("nap", job.data.seconds);
      return job.data.text;
    }
    const next = defineQueue({ name: "next", handler });
    const { app, api, run, send, act, pass } = setUp({ handler }, next);
    await run({ data: { text: large("moved"), seconds: 30 }, key: "k" });
    await api.patch(QUEUE, { paused: true });
    let id;
    const { commit } = app.store.table;
    const table = {
      ...app.store.table,
      async commit(partition, operations) {
        if (partition.includes("next") && !id) {
          [id] = await send("next", [{ data: { seconds: 0 }, key: "k" }]);
          expect((await act("erase", { ids: [id] }, "next")).count).toBe(1);
        }
        return commit(partition, operations);
      },
    };
    const mover = app.addInstance(undefined, { store: { ...app.store, table } });
    expect((await mover.api.post(`${QUEUE}/move`, { to: "next" })).body.count).toBe(1);
    await pass(40);
    expect((await api.job("next", id)).result === large("moved")).toBe(true);
  });

  it("takes what a moved job left in its first queue", async () => {
    const next = defineQueue({ name: "next", handler: storesAll });
    const { api, run, act, pass, holding } = setUp({ handler: storesAll }, part(), next);
    const [id] = await run({ data: { name: SECRET }, tenant: "t", key: "k" });
    await api.patch(QUEUE, { paused: true });
    await pass(2);
    expect((await act("move", { to: "next" })).count).toBe(1);
    await act("cancel", { tenant: "t" }, "next");
    for (const queue of ["next", "parts"]) await act("erase", { tenant: "t" }, queue);
    expect([SECRET, id].flatMap(holding)).toEqual([]);
  });

  it("of a dead job lets its order key go on, and skips what is unfinished", async () => {
    const { run, act, job, pass } = setUp({ handler: needsCity, attempts: 1 });
    const ids = await run(...["Olso", "Oslo"].map((city) => ({ data: { city }, orderKey: "o" })));
    expect(await act("erase", { ids: [ids[1], "0".repeat(32)] })).toEqual({ count: 0, skipped: 1 });
    expect(await act("erase", { ids: [ids[0]] })).toEqual({ count: 1, skipped: 0 });
    await pass();
    expect((await job(ids[1])).state).toBe("done");
  });

  it("spares the payload of a send that is about to take the same key", async () => {
    const { app, api, run, act, job, pass } = setUp();
    let id;
    const { put } = app.store.blobs;
    vi.spyOn(app.store.blobs, "put").mockImplementationOnce(async (...given) => {
      await put(...given);
      [id] = await run({ data: "first", key: "k" });
      expect((await act("erase", { ids: [id] })).count).toBe(1);
    });
    await api.post("/queues/work/batch", [{ data: large("second"), key: "k" }]);
    await pass();
    expect((await job(id)).result).toBe(large("second"));
  });

  it("goes through a large group by cursor, and is what a discard points to", async () => {
    const { api, run, act } = setUp();
    const [id] = await run(...items(1000, { group: "g" }));
    await run(...items(300, { group: "g" }), { data: 1 });
    const discard = (await api.post(`${QUEUE}/discard`, { ids: [id] })).body;
    expect(discard).toEqual({ count: 0, detail: expect.stringContaining("erase") });
    expect(await act("erase", { group: "g" })).toEqual({ count: 1300, skipped: 0 });
    expect((await api.counts("work")).done).toBe(1);
    for (const body of [{}, { all: true }, { tenant: "" }, { tenant: "t", group: "g" }])
      expectProblem(await api.post(`${QUEUE}/erase`, body), 400, "invalid_request", /tenant/);
  });
});

it("the test app retries and erases", async () => {
  let isDown = true;
  const handler = () => (isDown ? Promise.reject(new Error("Down")) : "ok");
  const work = defineQueue({ name: "work", handler, ...HOURS });
  const app = createTestApp({ queues: [work] });
  const { id } = await work.send(1, { tenant: "t" });
  await app.advance(1);
  expect(await app.erase(work, { tenant: "t" })).toEqual({ count: 0, skipped: 1 });
  isDown = false;
  expect(await app.retry(work, id)).toBe(true);
  expect((await app.wait(work, id, { withinSeconds: 5 })).result).toBe("ok");
  expect(await app.erase(work, { tenant: "t" })).toEqual({ count: 1, skipped: 0 });
});
