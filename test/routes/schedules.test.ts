/** Schedules that are made at run time. */
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { createTestApp, defineQueue } from "../../shared/memory/index.js";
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

test("one goes when its declared queue is deleted", async () => {
  const { api, until, seconds } = newApp([]);
  await api.put("/manage/queues/pull", { kind: "pull" });
  await api.put("/manage/schedules/s", { queue: "pull", cron: "* * * * *" });
  await until(api.delete("/manage/queues/pull"));
  await seconds(61);
  expect((await api.get("/manage/schedules")).body.schedules).toEqual([]);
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
