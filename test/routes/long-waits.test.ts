import { expect, test } from "vitest";
import { defineQueue } from "../../shared/app/define-queue.js";
import { PermanentError } from "../../shared/base/errors.js";
import { EVERY_JOB } from "../../shared/engine/engine.js";
import { sweep } from "../../shared/operations/sweep/sweep.js";
import { StorageError } from "../../shared/storage/store.js";
import { items, pagesOf, sum } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";
import { JSON_TYPE } from "../support/rig.js";

const HOUR = 3_600_000;
const DAY = 24 * HOUR;
const LARGE = "x".repeat(100_000);
const fail = () => Promise.reject(new Error("Down."));
const reject = () => Promise.reject(new PermanentError("No."));

/** An app with the queue "jobs". The host delivers nothing before the first `pass`. */
function startApp(handler: (job) => unknown = () => "done", options = {}) {
  const starts: number[] = [];
  const jobs = defineQueue({
    name: "jobs",
    ...options,
    handler: (job) => (starts.push(clock.now()), handler(job)),
  });
  const { clock, store, engine, log, api, listen, until } = memoryApp({ queues: [jobs] });
  const call = async (method: string, path: string, body?, headers?) =>
    (await until(api.call(method, path, JSON.stringify(body), { ...JSON_TYPE, ...headers }))).body;

  engine.changes.on(EVERY_JOB, ({ after }) => {
    if (after?.state !== "queued" || !after.isDistant) return;
    clock.after(after.runAt - 60_000 - clock.now(), () => void sweep(engine, log));
  });

  let listening = false;
  /** Passes time with a host that delivers each message when it is due. It sweeps each hour, and in the minute before a distant job. */
  async function pass(ms: number) {
    if (!listening) listen();
    listening = true;
    for (const end = clock.now() + ms; clock.now() < end;) {
      await clock.advance(Math.min(end - clock.now(), HOUR));
      await until(sweep(engine, log));
    }
  }

  const submit = (body, query = "") => call("POST", `/queues/jobs/jobs${query}`, body);
  const batch = (list) => call("POST", "/queues/jobs/batch", list);
  const status = ({ id }) => call("GET", `/queues/jobs/jobs/${id}`);
  return { clock, store, starts, call, pass, submit, batch, status };
}

test("a job delayed by 30 days runs then, and once", async () => {
  const { submit, status, pass, starts } = startApp();
  const job = await submit(LARGE, `?delay=${30 * 86_400}`);
  await pass(30 * DAY - 1000);
  expect(starts).toEqual([]);
  await pass(HOUR);
  expect(starts).toEqual([Date.parse(job.createdAt) + 30 * DAY]);
  expect((await status(job)).state).toBe("done");
});

test("a backlog that nobody serves for a month is all there afterwards", async () => {
  const { call, batch, clock, pass, starts } = startApp();
  await batch(items(100));
  await clock.advance(30 * DAY);
  await pass(HOUR);
  expect(starts).toHaveLength(100);
  expect((await call("GET", "/manage/queues/jobs")).counts.done).toBe(100);
});

test("by default a job gets 15 attempts over about four hours", async () => {
  const { submit, status, pass, starts } = startApp(fail);
  const job = await submit({});
  await pass(DAY);
  expect(await status(job)).toMatchObject({ state: "dead", reason: "exhausted", attempt: 15 });
  const gaps = starts.slice(1).map((at, n) => at - starts[n]);
  expect(Math.abs(gaps[0] - 2000)).toBeLessThanOrEqual(401);
  expect(Math.max(...gaps)).toBeLessThanOrEqual(HOUR);
  expect(Math.round((starts.at(-1) - starts[0]) / HOUR)).toBe(4);
});

test.each([
  [(attempt: number) => 2 ** (attempt - 1), [1, 2, 4]],
  [10, [10, 10, 10]],
  [0.25, [0.25, 0.25, 0.25]],
  [9 * 86_400, [9 * 86_400, 9 * 86_400, 9 * 86_400]],
])("the back-off %s is kept to the millisecond", async (backoffSeconds, gaps) => {
  const { submit, pass, starts } = startApp(fail, { attempts: 4, backoffSeconds });
  await submit({});
  await pass(3000 * gaps[2] + HOUR);
  expect(starts.slice(1).map((at, n) => (at - starts[n]) / 1000)).toEqual(gaps);
});

test("a wait lasts 60 s at most", async () => {
  const { call, clock } = startApp();
  const startedAt = clock.now();
  const job = await call("POST", "/queues/jobs/jobs", {}, { prefer: "wait=600" });
  expect([job.state, clock.now() - startedAt]).toEqual(["queued", 60_000]);
});

test("a batch may have 10,000 jobs, and each is counted", async () => {
  const { call, batch, pass, starts } = startApp();
  const { accepted } = await batch(items(10_000));
  await pass(1000);
  expect([accepted, starts.length]).toEqual([10_000, 10_000]);
  expect(await call("GET", "/manage/queues/jobs")).toMatchObject({
    counts: { queued: 0, done: 10_000 },
    lowerBounds: [],
  });
});

test("a dead letter outlasts retention, with its payload, and can be redriven", async () => {
  const { submit, status, pass, call } = startApp(({ attempt, data }) => {
    if (attempt === 1) throw new PermanentError("Not yet.");
    return data.length;
  });
  const job = await submit(LARGE);
  await pass(20 * DAY);
  expect(await call("POST", "/manage/queues/jobs/redrive", { all: true })).toEqual({ count: 1 });
  await pass(HOUR);
  expect(await status(job)).toMatchObject({ state: "done", result: LARGE.length });
});

test("done and cancelled jobs go after seven days, with their blobs and their keys", async () => {
  const { submit, status, pass, call, store, starts } = startApp(async (job) =>
    job.step("copy", () => job.data),
  );
  const done = await submit(LARGE, "?key=done");
  const cancelled = await submit(LARGE, "?key=cancelled&delay=60");
  await call("DELETE", `/queues/jobs/jobs/${cancelled.id}`);
  await pass(7 * DAY - HOUR);
  expect(await submit(LARGE, "?key=done")).toMatchObject({ duplicate: true, result: LARGE });
  expect(store.blobs.all()).toHaveLength(4);

  await pass(2 * HOUR);
  for (const job of [done, cancelled]) expect((await status(job)).code).toBe("unknown_job");
  expect(store.blobs.all()).toEqual([]);
  expect((await submit("other", "?key=done")).duplicate).toBe(false);
  await pass(HOUR);
  expect(starts).toHaveLength(2);
});

test("a blob whose row was never written is collected, but not within a day", async () => {
  const { submit, pass, store } = startApp();
  const waiting = await submit(LARGE, `?delay=${30 * 86_400}`);
  const { commit } = store.table;
  store.table.commit = () => Promise.reject(new StorageError("Down."));
  expect((await submit(LARGE)).code).toBe("storage_unavailable");
  store.table.commit = commit;

  await pass(DAY - HOUR);
  expect(store.blobs.all()).toHaveLength(2);
  await pass(2 * DAY);
  expect(store.blobs.all().map(({ name }) => name)).toEqual([expect.stringContaining(waiting.id)]);
});

test.each(["redrive", "discard"])(
  "a %s of many takes a cursor, and each dead letter once",
  async (action) => {
    const { call, batch, pass, submit, starts } = startApp(reject);
    await batch(items(1300));
    await pass(1000);

    const pages = await pagesOf(async (cursor) => {
      const reply = await call("POST", `/manage/queues/jobs/${action}`, { all: true, cursor });
      await pass(1000);
      await batch(items(40, (n) => ({ key: `late-${n}` })));
      await pass(1000);
      return reply;
    });
    expect(pages.length).toBeGreaterThan(1);
    expect(sum(pages.map(({ count }) => count))).toBe(1300);
    expect(starts).toHaveLength(action === "redrive" ? 2640 : 1340);
    expect(await submit(0, "?key=late-0")).toMatchObject({ state: "dead", attempt: 1 });
  },
);
