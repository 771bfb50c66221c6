/** Schedules that are made at run time, and what operators do to schedules of both kinds. */
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { createTestApp, defineQueue, PermanentError } from "../../shared/memory/index.js";
import { memoryApp } from "../support/memory-app.js";
import { expectProblem, times } from "../support/rig.js";

function newApp(schedules = [{ name: "coded", cron: "0 0 1 1 *", queue: "work" }]) {
  const ran = [];
  const handler = (job) => ran.push([job.headers["quayside-tick"].slice(11, 19), job.data]);
  const work = defineQueue({ name: "work", schema: z.object({ n: z.int().optional() }), handler });
  const other = defineQueue({ name: "other", handler });
  const app = memoryApp({ queues: [work, other], schedules });
  app.listen();
  return { ...app, ran, work, other, seconds: (count) => app.clock.advance(1000 * count) };
}

test("a far tick has no wake-up until the sweep before it, and is on time", async () => {
  const { api, work, store, ran, seconds } = newApp();
  await work.schedule("far", { cron: "*/10 * * * *" });
  const hidden = () => store.queue("quayside-quayside").messages();
  expect(hidden()).toEqual([]);
  await seconds(540);
  await api.sweep();
  expect(hidden()).toHaveLength(1);
  await seconds(60.5);
  expect(ran).toEqual([["00:10:00", {}]]);
});

test("one in code takes the place of one with its name, for as long as it is there", async () => {
  const ran = [];
  const work = defineQueue({ name: "work", handler: (job) => ran.push(job.data) });
  const app = createTestApp({ queues: [work], now: "2031-01-01T00:30:00Z" });
  await work.schedule("s", { cron: "0 * * * *", data: "made" });
  for (const schedules of [[{ name: "s", cron: "5 * * * *", queue: work, data: "coded" }], []]) {
    app.deploy({ queues: [work], schedules });
    await app.advance(3600);
  }
  expect(ran).toEqual(["coded", "made"]);
});

test("a near tick is on time with no sweep, and its schedule is replaced and removed", async () => {
  const { work, ran, seconds } = newApp();
  await seconds(540);
  await work.schedule("a/b %名", { cron: "*/10 * * * *", data: { n: 1 } });
  await seconds(61);
  await work.schedule("a/b %名", { cron: "*/20 * * * * *", data: { n: 2 } });
  await seconds(41);
  await work.unschedule("a/b %名");
  await seconds(60);
  expect(ran).toEqual([
    ["00:10:00", { n: 1 }],
    ["00:10:20", { n: 2 }],
    ["00:10:40", { n: 2 }],
  ]);
});

test("operators make, find and remove one for a queue of any kind", async () => {
  const { api, seconds } = newApp();
  await api.put("/manage/queues/pull", { kind: "pull" });
  const body = {
    queue: "pull",
    cron: "* * * * *",
    timeZone: "Europe/Berlin",
    skipIfUnfinished: true,
  };
  for (const status of [201, 200])
    expect((await api.put("/manage/schedules?name=a%2Fb", body)).status).toBe(status);
  await seconds(200);
  expect((await api.counts("pull")).queued).toBe(1);
  expect((await api.get("/manage/schedules")).body.schedules).toMatchObject([
    { name: "coded", inCode: true },
    {
      name: "a/b",
      inCode: false,
      lastJob: { state: "queued" },
      lastTickAt: "2031-03-01T00:01:00.000Z",
      nextTickAt: "2031-03-01T00:04:00.000Z",
    },
  ]);
  expect((await api.delete("/manage/schedules?name=a%2Fb")).status).toBe(200);
  expectProblem(await api.delete("/manage/schedules/none"), 404, "unknown_schedule", /"none"/);
});

test.for([
  ["coded", {}, 409, "schedule_conflict", /app's code/],
  ["taken", {}, 409, "schedule_conflict", /belongs to the queue "other"/],
  ["new", { cron: "every day" }, 400, "invalid_request", /wrongly defined/],
  ["new", { cron: "0 0 1-7 * SUN" }, 400, "invalid_request", /two meanings/],
  ["new", { timeZone: "Mars" }, 400, "invalid_request", /Mars/],
  ["new", { data: { n: "one" } }, 422, "schema_failed", /n: /],
  ["new", { data: { text: "x".repeat(40_000) } }, 413, "too_large", /32768/],
  ["new", { queue: "nowhere" }, 404, "unknown_queue", /nowhere/],
])("a bad schedule, case %#, is refused", async ([name, body, ...problem]) => {
  const { api, other } = newApp();
  await other.schedule("taken", { cron: "0 0 * * *" });
  const schedule = { queue: "work", cron: "* * * * *", ...body };
  expectProblem(await api.put(`/manage/schedules/${name}`, schedule), ...problem);
  expect((await api.get("/manage/schedules")).body.schedules).toHaveLength(2);
});

test.for([false, true])(
  "one goes when its declared queue is deleted (paused: %s)",
  async (paused) => {
    const { api, until, seconds } = newApp([]);
    await api.put("/manage/queues/pull", { kind: "pull" });
    await api.put("/manage/schedules/s", { queue: "pull", cron: "* * * * *" });
    await api.patch("/manage/schedules/s", { paused });
    await until(api.delete("/manage/queues/pull"));
    await seconds(61);
    expect((await api.get("/manage/schedules")).body.schedules).toEqual([]);
  },
);

describe.for(["in code", "made at run time"])("a schedule %s", (how) => {
  /** It ticks each minute. `run` is its handler, which a test may replace. */
  async function minutely(options = {}) {
    const state = { ticks: [], run: () => {} };
    function handler(job) {
      state.ticks.push(job.headers["quayside-tick"].slice(14, 23));
      return state.run(job);
    }
    const work = defineQueue({
      name: "work",
      handler,
      retentionSeconds: 3600,
      backoffSeconds: 600,
    });
    const timing = { cron: "* * * * *", ...options };
    const codeWith = (change = {}) => ({
      queues: [work],
      schedules: how === "in code" ? [{ name: "s", queue: work, ...timing, ...change }] : [],
    });
    const app = memoryApp(codeWith());
    app.listen();
    const { api, clock } = app;
    async function define(change?) {
      app.deploy(codeWith(change));
      if (how !== "in code") await work.schedule("s", { ...timing, ...change });
    }
    await define();
    return Object.assign(state, {
      app,
      define,
      pause: (paused) => api.patch("/manage/schedules/s", { paused }),
      runNow: () => api.post("/manage/schedules/s/run"),
      status: async () => (await api.get("/manage/schedules?name=s")).body.schedules[0],
      async minutes(count) {
        for (let n = 0; n < count; n++) await api.sweep().then(() => clock.advance(60_000));
        await clock.advance(500);
      },
    });
  }
  const die = () => Promise.reject(new PermanentError("No disk."));
  const statesOf = ({ endedRuns }) => endedRuns.map(({ state }) => state).join(" ");

  test("that keeps dying is failing while its next job runs, and until one is done", async () => {
    const s = await minutely();
    s.run = die;
    await s.minutes(13);
    s.run = (job) => job.sleep("long", 86_400);
    await s.minutes(7);
    const status = await s.status();
    expect(status).toMatchObject({ failing: true, lastJob: { state: "queued" } });
    expect(statesOf(status)).toBe("dead dead dead dead dead");
    expect(status.endedRuns[0].error).toBe("No disk.");

    s.run = () => {};
    await s.minutes(1);
    expect(await s.status()).toMatchObject({ failing: false });
    expect(statesOf(await s.status())).toBe("done dead dead dead dead");
    // The dead letters outlast the done job.
    await s.pause(true);
    await s.minutes(125);
    expect(await s.status()).toMatchObject({ failing: false, endedRuns: [] });
  });

  test("is failing while its jobs are being retried", async () => {
    const s = await minutely();
    await s.minutes(1);
    s.run = () => Promise.reject(new Error("Away."));
    await s.minutes(2);
    expect(await s.status()).toMatchObject({ failing: true, endedRuns: [{ state: "done" }] });
  });

  test("stays paused through a new definition, and makes up no tick when resumed", async () => {
    const s = await minutely();
    expect((await s.pause(true)).body).toMatchObject({ paused: true });
    await s.minutes(2);
    await s.define({ cron: "0 * * * * *" });
    await s.minutes(3);
    expect(await s.status()).not.toHaveProperty("nextTickAt");
    expect((await s.pause(false)).body.nextTickAt).toBe("2031-03-01T00:06:00.000Z");
    await s.app.clock.advance(60_000);
    await s.minutes(1);
    expect(s.ticks).toEqual(["06:00.000", "07:00.000"]);
  });

  test("costs a sweep no more requests while paused than while idle", async () => {
    const s = await minutely({ cron: "0 0 1 1 *" });
    const { table } = s.app.store;
    let requests = 0;
    for (const [name, call] of ["get", "list", "commit"].map((name) => [name, table[name]]))
      table[name] = (partition, ...rest) => {
        requests += Number(partition === "schedules");
        return call(partition, ...rest);
      };
    for (const paused of [false, true]) {
      await s.pause(paused);
      requests = 0;
      await s.minutes(10);
      expect(requests).toBe(how === "in code" ? 20 : paused ? 10 : 11);
    }
  });

  test("runs now as often as asked, even if paused, and keeps its ticks", async () => {
    const s = await minutely({ data: { n: 1 } });
    s.run = (job) => job.data;
    await s.runNow();
    await s.minutes(1);
    await s.pause(true);
    const [, { status, body }] = [await s.runNow(), await s.runNow()];
    await s.minutes(1);
    expect(s.ticks.sort()).toEqual(["00:00.001", "01:00.000", "01:00.500", "01:00.501"]);
    expect([status, (await s.app.api.job("work", body.id)).result]).toEqual([202, { n: 1 }]);
    expect(await s.status()).toMatchObject({ paused: true, lastJob: { id: body.id } });
  });

  test("with skipIfUnfinished never has two jobs at once, whoever asks", async () => {
    const s = await minutely({ skipIfUnfinished: true });
    s.run = (job) => job.sleep("long", 86_400);
    const { id } = (await s.runNow()).body;
    await s.minutes(2);
    expectProblem(await s.runNow(), 409, "schedule_conflict", new RegExp(id));
    expect(s.ticks).toHaveLength(1);
  });
});

test("only a schedule that exists can be run or paused", async () => {
  const { api } = newApp();
  expectProblem(await api.post("/manage/schedules/run?name=no"), 404, "unknown_schedule", /"no"/);
  const reply = await api.patch("/manage/schedules/no", { paused: true });
  expectProblem(reply, 404, "unknown_schedule", /"no"/);
});

describe.for(["in code", "made at run time"])("of 300 schedules %s", (how) => {
  test("the 40 that are due take at most five requests each, and the others none", async () => {
    const all = times(300, (n) => ({
      name: `s${n}`,
      queue: "work",
      cron: n < 40 ? "5 0 * * *" : "0 12 * * *",
    }));
    const { api, work, store, ran, seconds } = newApp(how === "in code" ? all : []);
    if (how !== "in code") for (const { name, cron } of all) await work.schedule(name, { cron });
    await api.patch("/manage/queues/work", { paused: true });
    await api.sweep();
    await seconds(270);
    await api.sweep();
    let requests = 0;
    for (const [name, call] of ["get", "list", "commit"].map((name) => [name, store.table[name]]))
      store.table[name] = (...values) => (requests++, call(...values));
    store.onSend(() => requests++);
    await seconds(35);
    expect(requests).toBeLessThanOrEqual(5 * 40);
    await api.patch("/manage/queues/work", { paused: false });
    await seconds(1);
    expect(ran).toHaveLength(40);
    const first = (await api.get("/manage/schedules")).body;
    const rest = first.cursor
      ? (await api.get(`/manage/schedules?cursor=${first.cursor}`)).body.schedules
      : [];
    expect(new Set([...first.schedules, ...rest].map(({ name }) => name)).size).toBe(300);
  });
});

test("a test app runs a month of ticks, and skips those that find the last job unfinished", async () => {
  const work = defineQueue({
    name: "work",
    retentionSeconds: 10 ** 7,
    handler: (job) => job.sleep("nap", job.data),
  });
  const schedules = [
    { name: "slow", cron: "0 6 * * *", queue: work, data: 100_000, skipIfUnfinished: true },
  ];
  const app = createTestApp({ queues: [work], schedules, now: "2031-01-01T00:00:00Z" });
  await work.schedule("quick", { cron: "0 7 * * *", data: 1 });
  await app.advance(30 * 86_400);
  const names = (await app.list(work, "done")).map(({ headers }) => headers["quayside-schedule"]);
  expect(["slow", "quick"].map((name) => names.filter((other) => other === name).length)).toEqual([
    15, 30,
  ]);
});
