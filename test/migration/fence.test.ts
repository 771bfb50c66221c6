/** Today's code takes over from the real engines of earlier releases, and makes way for a later one. */
import { describe, expect, it, vi } from "vitest";
import { encodeRecord, FORMAT } from "../../shared/model/format.js";
import { never } from "../formats/instance.js";
import { hasReleases, VERSIONS } from "../formats/releases.js";
import { times } from "../support/rig.js";
import { createWorld, MINUTE } from "./world.js";

const NO_JOBS = { queued: 0, running: 0, done: 0, dead: 0, cancelled: 0 };
const namesOf = (runs) => runs.map(({ name }) => name);
const statusOf = async ({ api }, queue = "work") =>
  (await api("GET", `/manage/queues/${queue}`)).body;
const withKey = async ({ api }, key) => api("GET", `/manage/queues/work/jobs?key=${key}`);

/** Each storage call takes effect at some moment within 20 ms. */
const slow = ({ sleep, random }) => ({
  around: (call) =>
    sleep(10 * random())
      .then(call)
      .finally(() => sleep(10 * random())),
});

describe.skipIf(!hasReleases()).each(VERSIONS)("an upgrade from %s", (version) => {
  it("shows a queue that it has removed as retired, before the pass has begun", async () => {
    const queues = [{ name: "work" }];
    const world = createWorld(queues);
    const old = world.start(version);
    await world.until(old.api("POST", "/queues/work/jobs?delay=600", { name: "late" }));
    old.kill();
    queues.pop();
    expect(await statusOf(world.start("today"))).toMatchObject({ kind: "retired" });
  });

  it("groups its dead letters by what they have, and after the pass reads no job for that", async () => {
    const world = createWorld([{ name: "work", attempts: 1 }]);
    const old = world.start(version);
    const steps = ["crm", "crm", "billing"];
    for (const [n, failsIn] of steps.entries())
      await world.until(old.api("POST", "/queues/work/jobs", { name: `order ${n}`, failsIn }));
    await world.clock.advance(5000);
    old.kill();
    const groupsOn = async ({ api }) =>
      (await world.until(api("GET", "/manage/queues/work/errors"))).body.groups;
    const before = await groupsOn(world.start("today"));
    const codes = ["RangeError"];
    // The first release did not store the step.
    expect(before).toMatchObject(
      version === "0.1.0"
        ? [{ count: 3, error: "No order #", codes }]
        : [
            { count: 2, error: "No order #", step: "crm", codes },
            { count: 1, step: "billing", codes },
          ],
    );
    await world.migrate();
    const get = vi.spyOn(world.store.table, "get");
    expect(await groupsOn(world.start("today"))).toEqual(before);
    expect(get.mock.calls.filter(([, key]) => key.startsWith("job|"))).toEqual([]);
  });

  it.each([1, 2])("under load runs each job once, one version at a time, run %i", async (seed) => {
    const queues = [
      { name: "work", source: { queue: "inbox" } },
      { name: "limited", concurrency: 3 },
    ];
    const world = createWorld(queues, seed);
    const { clock, runs } = world;
    const olds = times(2, () => world.start(version, slow(world)));
    const news = [];
    const sent = [];
    const refusals = [];
    async function submit(name, queue, query = "", ms = 300) {
      sent.push(name);
      const post = ({ api }) =>
        api("POST", `/queues/${queue}/jobs?key=${name}${query}`, { name, ms });
      const first = [...olds, ...news][sent.length % (olds.length + news.length)];
      let reply = await post(first);
      if (olds.includes(first) && reply.status === 503) reply = await post(news[0]);
      if (reply.status >= 300) refusals.push(reply.text);
    }
    // Old instances hold these through the upgrade: one with a slot, and one with a job behind it.
    await world.until(submit("holder", "limited", "", 150_000));
    await world.until(submit("head", "work", "&orderKey=a", 150_000));
    await world.until(submit("next", "work", "&orderKey=a"));
    for (let n = 0; n < 120; n++) {
      if (n === 70) news.push(...times(2, () => world.start("today", slow(world))));
      void submit(`plain${n}`, "work", [`&orderKey=k${n}`, `&delay=${n % 20}`, ""][n % 3]);
      void submit(`limited${n}`, "limited");
      sent.push(`message${n}`);
      void world.store.queue("inbox").send(JSON.stringify({ name: `message${n}` }));
      await clock.advance(1000);
    }
    expect((await world.until(olds[0].api("POST", "/queues/work/jobs", {}))).status).toBe(503);
    await clock.advance(MINUTE);
    for (const old of olds) old.kill();
    await world.migrate();

    expect(refusals).toEqual([]);
    expect(namesOf(runs).sort()).toEqual(sent.sort());
    const versions = runs.map((run) => run.version);
    expect(versions.indexOf("today")).toBe(versions.lastIndexOf(version) + 1);
    const limited = runs.filter(({ queue }) => queue === "limited");
    const atOnce = limited.map((run) =>
      limited.filter((r) => r.from <= run.from && run.from < r.to),
    );
    expect(Math.max(...atOnce.map(({ length }) => length))).toBeLessThanOrEqual(3);
    for (const [queue, done] of [
      ["work", 242],
      ["limited", 121],
    ]) {
      const status = await world.until(statusOf(news[0], queue));
      expect(status).toMatchObject({ counts: { ...NO_JOBS, done }, lowerBounds: [] });
    }
    for (const key of ["head", "next", "plain0", "plain69"])
      expect((await world.until(withKey(news[0], key))).body.jobs).toMatchObject([{ key }]);
  });

  it("runs a job again after its lease, if its old holder can no longer record it", async () => {
    const world = createWorld();
    await world.start(version).send("work", { name: "head", ms: 8000 }, { orderKey: "a" });
    await world.clock.advance(1000);
    await world.start("today").send("work", { name: "next" }, { orderKey: "a" });
    await world.clock.advance(3 * MINUTE);
    world.start("today").sweep();
    await world.clock.advance(3 * MINUTE);
    const [first, second] = world.runs;
    expect(namesOf(world.runs)).toEqual(["head", "head", "next"]);
    expect(second.from).toBeGreaterThanOrEqual(first.from + 30_000);
    expect(world.steps).toEqual(["head", "next"]);
  });

  /** A paused queue with ended and waiting jobs, and a bound queue, from an instance that has died. */
  async function leftBehind() {
    const world = createWorld();
    const old = world.start(version);
    await old.api("PUT", "/manage/queues/audit", { kind: "pull" });
    await old.api("PUT", "/manage/topics/shop/bindings/audit", { patterns: ["#"] });
    const send = (name) => old.send("work", { name }, { key: name, orderKey: name.at(-1) });
    for (const name of ["done1", "done2"]) await send(name);
    await world.clock.advance(MINUTE + 1000);
    await old.api("PATCH", "/manage/queues/work", { paused: true });
    for (const name of ["a1", "b1", "c2"]) await send(name);
    await world.clock.advance(1000);
    old.kill();
    return world;
  }

  async function expectMigrated(world, instance, published: number) {
    await world.migrate();
    expect((await world.start(version).api("POST", "/queues/audit/jobs", {})).status).toBe(503);
    expect((await instance.api("POST", "/topics/shop", {})).body.jobs).toHaveLength(1);
    expect((await statusOf(instance, "audit")).counts.queued).toBe(published + 1);
    expect((await statusOf(instance)).counts).toEqual({ ...NO_JOBS, queued: 3, done: 2 });
    for (const key of ["done1", "b1"])
      expect((await withKey(instance, key)).body.jobs).toMatchObject([{ key }]);
  }

  it("survives a crash at each of its writes", async () => {
    let crashAt = 0;
    for (let hasCrashed = true; hasCrashed; crashAt++) {
      const world = await leftBehind();
      let writes = 0;
      let successor;
      const doomed = world.start("today", {
        async around(call, method) {
          const result = await call();
          if (!["commit", "send"].includes(method) || writes++ !== crashAt) return result;
          doomed.kill();
          successor = world.start("today");
          return never();
        },
      });
      void doomed.api("GET", "/manage/queues/work");
      await world.migrate();
      hasCrashed = successor !== undefined;
      if (!hasCrashed) doomed.kill();
      await expectMigrated(world, successor ?? world.start("today"), 0);
    }
    expect(crashAt).toBeGreaterThan(50);
  });

  it("is begun by forty instances at once, none of which refuses or misroutes a publish", async () => {
    const world = await leftBehind();
    const forty = times(40, () => world.start("today", slow(world)));
    const replies = await world.until(
      Promise.all(forty.map(({ api }) => api("POST", "/topics/shop", {}))),
    );
    expect(replies.map(({ status, body }) => [status, body.jobs?.length])).toEqual(
      times(40, () => [202, 1]),
    );
    await world.until(Promise.all(forty.map((instance) => instance.sweep())));
    for (const instance of forty) instance.kill();
    await expectMigrated(world, world.start("today"), 40);
  });

  it("refuses no submit over jobs that an old instance has ended", async () => {
    const world = createWorld([{ name: "work", maxLength: 3 }]);
    const old = world.start(version);
    for (const name of [1, 2, 3]) await old.send("work", { name, ms: 10_000 });
    await world.clock.advance(1000);
    const { api } = world.start("today");
    await statusOf({ api });
    await world.clock.advance(12_000);
    expect((await api("POST", "/queues/work/jobs", {})).status).toBe(202);
    old.kill();
    await world.migrate();
    const items = times(5, () => ({ data: {}, delay: 60 }));
    expect((await api("POST", "/queues/work/batch", items)).body.accepted).toBe(3);
  });

  it.each([
    ["within two hours, by itself", 7, false],
    ["later, at a full sweep", 180, true],
  ])("takes in a queue that an old instance declares %s", async (_, minutes, full) => {
    const world = await leftBehind();
    const instance = world.start("today");
    await statusOf(instance);
    await world.clock.advance(minutes * MINUTE);
    const old = world.start(version);
    await old.api("PUT", "/manage/queues/late", { kind: "pull" });
    await old.api(
      "POST",
      "/queues/late/batch",
      times(9, (data) => ({ data })),
    );
    expect((await old.api("POST", "/consume/late/receive", { max: 5 })).body.jobs).toHaveLength(5);
    old.kill();
    if (full) await instance.api("POST", "/manage/sweep?full=true");
    await world.migrate();
    expect((await statusOf(instance, "late")).counts).toEqual({ ...NO_JOBS, queued: 9 });
    expect((await world.start(version).api("POST", "/queues/late/jobs", {})).status).toBe(503);
  });

  it("starts the jobs whose wake-ups went with a killed host, with no wait for the sweep", async () => {
    const world = createWorld();
    const old = world.start(version);
    old.triggers.set("quayside-work", never);
    await old.send("work", { name: "hidden" });
    await world.clock.advance(1000);
    old.kill();
    await world.start("today").api("GET", "/manage/queues");
    await world.clock.advance(5000);
    expect(namesOf(world.runs)).toEqual(["hidden"]);
  });

  it("is not begun by an app that may not migrate, which changes nothing and says why", async () => {
    const world = createWorld([{ name: "work", source: { queue: "inbox" } }]);
    const production = world.start(version);
    const host = { ...production.engine.host, mayMigrate: false };
    await production.send("work", { name: "first" });
    const writes = [];
    const around = (call, method) => (method === "commit" && writes.push(method), call());
    const staging = world.start("today", { host, around });
    const { status, body } = await staging.api("POST", "/queues/work/jobs", {});
    expect([status, body.detail]).toEqual([503, expect.stringContaining("QUAYSIDE_MIGRATE=true")]);
    await expect(staging.send("work", {})).rejects.toThrow("QUAYSIDE_MIGRATE=true");
    await expect(staging.sweep()).rejects.toThrow("QUAYSIDE_MIGRATE=true");
    // A copy of a message that may have made a job already would make another.
    const repeat = { id: "a", insertedAt: 0, text: "{}", dequeueCount: 2 };
    await expect(staging.triggers.get("inbox")(repeat)).rejects.toThrow("QUAYSIDE_MIGRATE=true");
    for (let n = 0; n < 100; n++) await world.store.queue("inbox").send(`{"name":"m${n}"}`);
    await world.clock.advance(3 * MINUTE);
    expect(writes).toEqual([]);
    expect((await statusOf(production)).counts).toEqual({ ...NO_JOBS, done: 101 });
  });
});

describe.skipIf(!hasReleases())("a large shard from 0.1.0", () => {
  it("is counted in slices, shows lower bounds until then, and is never counted again", async () => {
    const world = createWorld([{ name: "work" }]);
    const old = world.start("0.1.0");
    await old.api("PATCH", "/manage/queues/work", { paused: true });
    const keys = [times(10_000, () => undefined), times(300, (n) => `k${n}`)];
    for (const batch of keys.map((part) => part.map((key) => ({ data: {}, key, orderKey: "a" }))))
      await old.api("POST", "/queues/work/batch", batch);
    old.kill();
    const lists = [];
    const instance = world.start("today", {
      async around(call, method, [, range]) {
        if (method === "list" && /^(behind|job)\|/.test(range.from)) {
          lists.push(range.from);
          await world.sleep(1100);
        }
        return call();
      },
    });
    expect((await world.until(statusOf(instance))).lowerBounds).toContain("queued");
    expect((await withKey(instance, "k299")).status).toBe(503);
    await instance.send("work", {}, { orderKey: "a" });
    await world.migrate();
    expect(await world.until(statusOf(instance))).toMatchObject({
      counts: { ...NO_JOBS, queued: 10_301 },
      lowerBounds: [],
    });
    expect((await withKey(instance, "k299")).body.jobs).toHaveLength(1);
    await world.clock.advance(5 * MINUTE);
    lists.length = 0;
    await world.clock.advance(60 * MINUTE);
    // A look at the queue's oldest job reads the first page of this index, and no more.
    expect(new Set(lists)).toEqual(new Set(["behind|"]));
  });
});

it.skipIf(!hasReleases())(
  "0.2.0 takes no empty queue for gone while it may still be running",
  async () => {
    const world = createWorld();
    const deleted = [];
    const around = (call, method, [, key]) => (method === "delete" && deleted.push(key), call());
    const old = world.start("0.2.0", { around });
    await old.api("PUT", "/manage/queues/empty", { kind: "pull" });
    await world.clock.advance(2 * MINUTE);
    await statusOf(world.start("today"));
    await world.clock.advance(120 * MINUTE);
    expect(deleted).toEqual([]);
  },
);

describe("a source's poison queue", () => {
  it.skipIf(!hasReleases())(
    "gives jobs just after an upgrade, and dead letters before and later",
    async () => {
      const world = createWorld([{ name: "work", source: { queue: "inbox" } }]);
      const poison = (name) => world.store.queue("inbox-poison").send(JSON.stringify({ name }));
      const old = world.start("0.2.0");
      await old.send("work", { name: "old" });
      await world.clock.advance(1000);
      old.kill();
      await poison("before");
      await world.clock.advance(5 * MINUTE);
      const instance = world.start("today");
      await statusOf(instance);
      await world.clock.advance(1000);
      for (const [name, minutes] of [
        ["during", 180],
        ["later", 2],
      ]) {
        await poison(name);
        await world.clock.advance(minutes * MINUTE);
      }
      expect(namesOf(world.runs)).toEqual(["old", "during"]);
      expect((await statusOf(instance)).counts).toEqual({ ...NO_JOBS, done: 2, dead: 2 });
    },
  );
});

describe("a new namespace", () => {
  it("needs no leave to migrate and no wait, even for forty instances at once", async () => {
    const world = createWorld();
    const host = { timeoutSeconds: 300, pollingSeconds: 1, mayMigrate: false };
    const forty = times(40, () => world.start("today", { host, ...slow(world) }));
    await world.until(Promise.all(forty.map(({ send }, name) => send("work", { name }))));
    await world.clock.advance(1000);
    expect(world.runs).toHaveLength(40);
  });
});

describe("a later version", () => {
  it("shuts this one out with one row, and finds all its messages", async () => {
    const world = createWorld([{ name: "work", concurrency: 1, source: { queue: "inbox" } }]);
    const { clock, store, runs } = world;
    const instance = world.start("today");
    for (let name = 0; name < 60; name++) await instance.send("work", { name, ms: 1000 });
    await clock.advance(2000);
    const fields = encodeRecord({}, FORMAT + 1);
    await store.table.commit("app", [{ type: "upsert", key: "namespace", fields }]);
    await clock.advance(12_000);
    const started = runs.length;
    const texts = { inbox: '{"name":"é"}', "quayside-quayside": btoa(`quayside:${FORMAT + 1}:?`) };
    for (const [queue, text] of Object.entries(texts)) await store.queue(queue).send(text);
    await clock.advance(5 * MINUTE);

    expect([started < 20, runs.length]).toEqual([true, started]);
    for (const [queue, text] of Object.entries(texts))
      expect(store.queue(queue).messages()).toMatchObject([{ text, dequeueCount: 0 }]);
    expect(store.queue("quayside-work").messages()).not.toEqual([]);
    for (const request of [
      ["POST", "/queues/work/jobs", {}],
      ["GET", "/manage/schedules"],
    ]) {
      const { status, body } = await instance.api(...request);
      expect([status, body.detail]).toEqual([503, expect.stringContaining("A newer version")]);
    }
  });

  it("gets back a wake-up that it sent before this one saw the row", async () => {
    const { clock, store, start } = createWorld();
    start("today");
    const text = btoa(`quayside:${FORMAT + 1}:?`);
    await store.queue("quayside-work").send(text);
    await clock.advance(1000);
    expect(store.queue("quayside-work").messages()).toMatchObject([{ text, dequeueCount: 0 }]);
  });
});
