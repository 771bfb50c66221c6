import { describe, expect, it } from "vitest";
import { createTestApp, defineLimit, defineQueue } from "../../shared/memory/index.js";
import { items, range } from "../support/lists.js";
import { mostAtOnce, mostInSecond, spanOf, working } from "./working.js";

const ONE = { instances: 1 };
const RATE = { rate: { limit: 20, perSeconds: 1 } };

/** The queues "work" and "other" under one limit, on three instances. */
function sharing(limits, { other = {}, ...options } = {}, clusterOptions = {}) {
  const sharedLimit = defineLimit({ name: "mail", ...limits });
  return working(
    { sharedLimit, ...options, other: { sharedLimit, ...other } },
    { instances: 3, ...clusterOptions },
  );
}
const shareOf = (runs, name) => runs.filter(({ queue }) => queue === name).length / runs.length;

describe("two queues with a backlog", () => {
  it("keep a rate together, use it, and get about half each", async () => {
    const { work, other, runs, seconds } = sharing(RATE);
    await Promise.all([work.sendMany(items(300)), other.sendMany(items(300))]);
    await seconds(40);
    expect([runs.length, mostInSecond(runs) <= 20]).toEqual([600, true]);
    expect((599 * 50) / spanOf(runs)).toBeGreaterThan(0.9);
    expect(shareOf(runs.slice(0, 400), "work")).toBeCloseTo(0.5, 1);
  });

  it.for([1, 4])(
    "keep a concurrency of %i together and use it, though messages take 30 s",
    async (concurrency) => {
      const slowly = { deliveryMs: 30_000 };
      const { work, other, runs, seconds } = sharing({ concurrency }, { workMs: 1000 }, slowly);
      const count = 50 * concurrency;
      await Promise.all([work.sendMany(items(count)), other.sendMany(items(count))]);
      await seconds(200);
      expect([runs.length, mostAtOnce(runs)]).toEqual([2 * count, concurrency]);
      expect(99_000 / spanOf(runs)).toBeGreaterThan(0.85);
      expect(shareOf(runs.slice(0, count), "work")).toBeCloseTo(0.5, 1);
    },
  );

  it.for([[RATE], [{ concurrency: 4 }]])("start by priority under %j", async ([limits]) => {
    const { work, other, runs, seconds, clock } = sharing(limits, { workMs: 200 });
    await work.sendMany(items(200));
    await seconds(2);
    await other.sendMany([...items(100, { priority: "high" }), { data: 0, priority: "low" }]);
    const sentAt = clock.now();
    await seconds(30);
    const order = runs
      .filter(({ start }) => start > sentAt + 1000)
      .map(({ priority }) => priority[0]);
    expect(order.join("")).toMatch(/^h+n+ln{0,4}$/);
    expect(runs).toHaveLength(301);
  });

  it("leave the rest of a rate to the other when one has a lower limit of its own", async () => {
    const { work, other, runs, seconds } = sharing(RATE, {
      other: { rate: { limit: 2, perSeconds: 1 } },
    });
    await Promise.all([
      work.sendMany(items(600)),
      other.sendMany(items(100, { priority: "high" })),
    ]);
    await seconds(20);
    const slow = runs.filter(({ queue }) => queue === "other");
    expect([mostInSecond(slow), mostInSecond(runs) <= 20]).toEqual([2, true]);
    expect(slow.length).toBeGreaterThan(30);
    expect(runs.length).toBeGreaterThan(0.85 * 400);
  });
});

it.for([
  ["its own concurrency", 2, { concurrency: 2 }, () => ({})],
  ["perTenant", 20, { perTenant: { concurrency: 2 } }, (n) => ({ tenant: `${n % 10}` })],
  ["an order key", 1, {}, () => ({ orderKey: "k" })],
  ["its workers", 2, { workers: 2 }, () => ({})],
])(
  "a queue that %s holds at a shared limit still gives another its turns",
  async ([, concurrency, own, labels]) => {
    const { work, other, runs, seconds } = sharing({ concurrency }, { ...own, workMs: 1000 }, ONE);
    await work.sendMany(items(400, labels));
    await seconds(3);
    await other.sendMany(items(4));
    await seconds(15);
    expect(runs.filter(({ queue }) => queue === "other")).toHaveLength(4);
  },
);

it("wastes no start of a slow rate when instances write at the same time", async () => {
  const { work, runs, seconds } = sharing({ rate: { limit: 1, perSeconds: 60 } });
  await work.sendMany(items(30));
  await seconds(1250);
  expect(runs).toHaveLength(21);
});

describe("a queue that has been waiting", () => {
  it.for([
    ["is paused", ({ api }) => api.patch("/manage/queues/other", { paused: true })],
    [
      "has its jobs cancelled",
      ({ api }) => api.post("/manage/queues/other/cancel", { group: "g" }),
    ],
  ])("holds up no other once it %s", async ([, act]) => {
    const cluster = sharing({ concurrency: 1 }, { workMs: 5000 });
    const { work, other, runs, seconds } = cluster;
    await work.sendMany(items(3));
    await seconds(1);
    await other.sendMany(items(3, { priority: "high", group: "g" }));
    await seconds(1);
    await act(cluster);
    await seconds(10);
    expect(runs.map(({ queue }) => queue)).toEqual(["work", "work", "work"]);
  });

  it("gets the slot that a pull consumer frees, and the other way round", async () => {
    const { app, api, work, runs, seconds } = sharing({ concurrency: 1 }, { workMs: 2000 });
    await api.put("/manage/queues/pull", { kind: "pull", sharedLimit: "mail" });
    await api.post("/queues/pull/batch", items(2, { priority: "high" }));
    const receive = async () =>
      (await app.until(api.post("/consume/pull/receive", { waitSeconds: 20 }))).body.jobs;
    const [{ receipt }] = await receive();
    await work.sendMany(items(10));
    await seconds(5);
    expect(runs).toEqual([]);
    await api.post("/consume/pull/finish", { receipt });
    await seconds(1);
    expect([(await receive()).length, runs.length]).toEqual([1, 1]);
  });
});

describe("an operator", () => {
  it("sees a limit's use, and changes it", async () => {
    // Two instances may reserve a start for the same job, and both would count.
    const { api, work, other, runs, seconds } = sharing(
      { concurrency: 1 },
      { workMs: 60_000 },
      ONE,
    );
    await work.send(0);
    await seconds(1);
    await other.sendMany(items(5));
    await seconds(1);
    const { limits } = (await api.get("/manage/limits")).body;
    const use = {
      name: "mail",
      concurrency: 1,
      running: 1,
      queues: ["other", "work"],
      waiting: ["other"],
      ownLimits: { concurrency: 1 },
    };
    expect(limits).toEqual([{ ...use, etag: expect.any(String) }]);

    const change = (body, etag = "*") =>
      api.call("PATCH", "/manage/limits/mail", body, { "if-match": etag });
    await change({ concurrency: 4, rate: { limit: 600, perSeconds: 60 } }, limits[0].etag);
    await seconds(2);
    expect(runs).toHaveLength(4);
    expect((await api.get("/manage/limits/mail")).body).toMatchObject({ running: 4, started: 3 });
    expect((await change({ concurrency: 9 }, limits[0].etag)).body.code).toBe("edit_conflict");
    expect((await change({ concurrency: null, rate: null })).body.etag).toBe(limits[0].etag);
    expect((await api.patch("/manage/limits/post", {})).body.code).toBe("unknown_limit");
  });

  it("keeps a declared queue's limit when it leaves the code", async () => {
    const { app, api } = sharing({ concurrency: 1 });
    await api.put("/manage/queues/pull", { kind: "pull", sharedLimit: "mail" });
    await api.post("/queues/pull/batch", items(3));
    app.deploy({ queues: [] });
    expect((await api.post("/consume/pull/receive", { max: 3 })).body.jobs).toHaveLength(1);
    expect(
      (await api.put("/manage/queues/more", { kind: "pull", sharedLimit: "mail" })).body.detail,
    ).toMatch(/no limit named "mail"/);
  });
});

it("runs on a test app's clock", async () => {
  const mail = defineLimit({ name: "mail", rate: { limit: 1, perSeconds: 60 } });
  const queues = ["one", "two"].map((name) =>
    defineQueue({ name, sharedLimit: mail, handler() {} }),
  );
  const app = createTestApp({ queues });
  for (const queue of queues) await queue.sendMany(items(10));
  const done = () =>
    Promise.all(queues.map(async (queue) => (await app.status(queue)).counts.done));
  await app.advance(330);
  const [one, two] = await done();
  expect([one + two, Math.min(one, two) >= 2]).toEqual([6, true]);
  await app.configureLimit(mail, { rate: { limit: 10, perSeconds: 1 } });
  await app.advance(5);
  expect(await done()).toEqual([10, 10]);
});

it("stops start-up when it is wrongly defined", () => {
  const queueWith = (sharedLimit, n = 0) =>
    defineQueue({ name: `work-${n}`, sharedLimit, handler() {} });
  expect(() => defineLimit({ name: "mail" })).toThrow(
    /"mail".*needs a concurrency, a rate or both/,
  );
  expect(() => createTestApp({ queues: [queueWith("mail")] })).toThrow(
    /"mail", which is not among/,
  );
  const twins = range(2).map((n) =>
    queueWith(defineLimit({ name: "mail", concurrency: n + 1 }), n),
  );
  expect(() => createTestApp({ queues: twins })).toThrow(/limit "mail" is defined twice/);
});
