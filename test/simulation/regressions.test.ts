/** Faults that the simulation or a review found, in the engine or in a check. */
import { expect, test } from "vitest";
import { queueStatus } from "../../shared/operations/status.js";
import { memoryApp } from "../support/memory-app.js";
import { memoryCluster } from "../support/memory-cluster.js";
import {
  cancelJob,
  declareQueue,
  defineQueue,
  deleteQueue,
  finishJob,
  INLINE_BYTES,
  manageJobs,
  moveQueue,
  overrideQueue,
  PermanentError,
  purgeDeletedQueues,
  readJob,
  receive,
  requireQueue,
  send,
  sendEvent,
  sendMany,
  shutDown,
  sleep,
  StorageError,
  sweep,
  touchJob,
} from "./engine.js";
import { simulate } from "./simulate.js";

const LARGE = "x".repeat(INLINE_BYTES);

/** Two instances of an app with the queue "work". Wake-ups go to the first, until `deliverTo`. */
function setUp(options = {}) {
  const app = memoryApp({ queues: [defineQueue({ name: "work", handler() {}, ...options })] });
  const { engine } = app;
  app.listen();
  return {
    ...app,
    other: app.addInstance().engine,
    deliverTo: (instance) => (app.engine = instance),
    jobOf: async ({ id }) => (await readJob(engine, { storageName: "work" }, id)).job,
    async declare(settings = {}) {
      await declareQueue(engine, "pull", { kind: "pull", ...settings });
      return requireQueue(engine, "pull");
    },
  };
}

test("a job submitted after a cancel waits for the cancelled handler of its order key", async () => {
  const events = [];
  const { clock, other } = setUp({
    async handler({ data, signal }) {
      events.push(`${data} starts`);
      if (data === "first") await new Promise((stop) => signal.addEventListener("abort", stop));
      events.push(`${data} stops`);
    },
  });
  const { id } = await send(other, "work", "first", { orderKey: "k" });
  await clock.advance(100);
  await cancelJob(other, await requireQueue(other, "work"), id);
  await send(other, "work", "second", { orderKey: "k" });
  // The holder hears of the cancel when it renews, 10 s into a lease of 30 s.
  await clock.advance(11_000);
  expect(events).toEqual(["first starts", "first stops", "second starts", "second stops"]);
});

test("a cancelled job whose consumer never answers frees its order key when its lease ends", async () => {
  const { clock, engine, declare } = setUp();
  const queue = await declare({ leaseSeconds: 5 });
  const take = () => receive(engine, queue, { max: 1, waitSeconds: 0 });
  await send(engine, "pull", "first", { orderKey: "k" });
  await cancelJob(engine, queue, (await take())[0].id);
  const { id } = await send(engine, "pull", "second", { orderKey: "k" });
  await clock.advance(4900);
  expect(await take()).toEqual([]);
  await clock.advance(1100);
  expect(await take()).toMatchObject([{ id }]);
});

/** Two jobs under a `concurrency` of 1, of which a consumer holds the first for ten minutes. */
async function setUpLongLease() {
  const app = setUp();
  const queue = await app.declare({ concurrency: 1, leaseSeconds: 600 });
  const take = () => receive(app.other, queue, { max: 1, waitSeconds: 0 });
  await sendMany(app.engine, "pull", [{ data: 1 }, { data: 2 }]);
  const [{ receipt }] = await take();
  return { ...app, take, shorten: () => touchJob(app.engine, queue, receipt, 5) };
}

test("a touch that fails to shorten a lease leaves the job its slot", async () => {
  const { clock, store, take, shorten } = await setUpLongLease();
  const { commit } = store.table;
  store.table.commit = (partition, operations) =>
    operations.some(({ key }) => key.startsWith("job|"))
      ? Promise.reject(new Error("The instance is lost."))
      : commit(partition, operations);
  await expect(shorten()).rejects.toThrow("The instance is lost.");
  store.table.commit = commit;
  await clock.advance(10_000);
  expect(await take()).toEqual([]);
});

test("a touch that shortens a lease frees the slot when the new lease ends", async () => {
  const { clock, take, shorten } = await setUpLongLease();
  await shorten();
  await clock.advance(10_000);
  expect(await take()).toHaveLength(1);
});

test("a payload that storage withholds past the timeout costs no attempt", async () => {
  const { clock, store, engine, jobOf } = setUp({ timeoutSeconds: 2, attempts: 1 });
  const { get } = store.blobs;
  const backAt = clock.now() + 20_000;
  store.blobs.get = (name) =>
    clock.now() < backAt ? Promise.reject(new StorageError("Down.")) : get(name);
  const job = await send(engine, "work", LARGE);
  await clock.advance(30_000);
  expect(await jobOf(job)).toMatchObject({ state: "done", attempt: 1, errors: [] });
});

test("a journal's page that storage withholds past the timeout costs no attempt", async () => {
  async function handler(job) {
    for (const name of ["a", "b", "c"]) await job.step(name, () => LARGE.slice(INLINE_BYTES / 3));
    await job.sleep("nap", 5);
  }
  const { clock, store, engine, jobOf } = setUp({ timeoutSeconds: 2, attempts: 1, handler });
  const job = await send(engine, "work", {});
  await clock.advance(1000);
  expect((await jobOf(job)).journal.pages).toHaveLength(1);
  const { get } = store.blobs;
  const backAt = clock.now() + 20_000;
  store.blobs.get = (name) =>
    clock.now() < backAt ? Promise.reject(new StorageError("Down.")) : get(name);
  await clock.advance(30_000);
  expect(await jobOf(job)).toMatchObject({ state: "done", attempt: 1, errors: [] });
});

test("a wait before the handler does not shorten the handler's time", async () => {
  const handler = () => sleep(clock, 1500);
  const { clock, store, engine, jobOf } = setUp({ timeoutSeconds: 2, attempts: 1, handler });
  const { get } = store.blobs;
  store.blobs.get = (name) => sleep(clock, 1500).then(() => get(name));
  const job = await send(engine, "work", LARGE);
  await clock.advance(5000);
  expect(await jobOf(job)).toMatchObject({ state: "done", attempt: 1 });
});

test("a receive that fails for one job hands out the others, and costs that one no attempt", async () => {
  const { clock, store, engine, declare } = setUp();
  const queue = await declare();
  const { jobs } = await sendMany(engine, "pull", [{ data: "small" }, { data: LARGE }]);
  const take = () => receive(engine, queue, { max: 2, waitSeconds: 0 });
  const { get } = store.blobs;
  store.blobs.get = () => Promise.reject(new StorageError("Down."));
  expect(await take()).toMatchObject([{ id: jobs[0].id }]);
  store.blobs.get = get;
  await clock.advance(2000);
  expect(await take()).toMatchObject([{ id: jobs[1].id, attempt: 1 }]);
});

test("a long poll that waits for a slot reads little, and gets it once it is free", async () => {
  const { clock, store, engine, other, declare } = setUp();
  const queue = await declare({ concurrency: 1 });
  await sendMany(engine, "pull", [{ data: 1 }, { data: 2 }]);
  const [{ receipt }] = await receive(engine, queue, { max: 1, waitSeconds: 0 });
  const { list } = store.table;
  let lists = 0;
  store.table.list = (...range) => (lists++, list(...range));
  let received;
  void receive(other, queue, { max: 5, waitSeconds: 60 }).then((jobs) => (received = jobs));
  await clock.advance(10_100);
  // A look reads two indexes in each of 16 shards.
  expect(lists / 32).toBeLessThanOrEqual(3);
  await finishJob(engine, queue, receipt, undefined);
  await clock.advance(300);
  expect(received).toHaveLength(1);
});

test("a slot freed by an instance that has not yet heard of a resume is still filled", async () => {
  const handler = () => sleep(clock, 1000);
  const { clock, engine, other, jobOf, deliverTo } = setUp({ concurrency: 1, handler });
  const { jobs } = await sendMany(engine, "work", [{ data: 1 }, { data: 2 }]);
  await clock.advance(100);
  await overrideQueue(engine, "work", { paused: true });
  deliverTo(other);
  await overrideQueue(other, "work", { paused: false });
  await clock.advance(5000);
  for (const job of jobs) expect(await jobOf(job)).toMatchObject({ state: "done" });
});

test("a long poll that waits for a slot notices a raised limit within 2 s", async () => {
  const { clock, engine, other, declare } = setUp();
  const queue = await declare({ concurrency: 1 });
  await sendMany(engine, "pull", [{ data: 1 }, { data: 2 }]);
  await receive(engine, queue, { max: 1, waitSeconds: 0 });
  let received;
  void receive(other, queue, { max: 1, waitSeconds: 60 }).then((jobs) => (received = jobs));
  await clock.advance(100);
  await overrideQueue(engine, "pull", { concurrency: 2 });
  await clock.advance(2000);
  expect(received).toHaveLength(1);
});

test("a result that storage refuses until the timeout is an interruption, not a failure", async () => {
  const handler = () => LARGE;
  const { clock, store, engine, jobOf } = setUp({ timeoutSeconds: 2, attempts: 1, handler });
  const { put } = store.blobs;
  const backAt = clock.now() + 2500;
  store.blobs.put = (...blob) =>
    clock.now() < backAt
      ? sleep(clock, 600).then(() => Promise.reject(new StorageError("Down.")))
      : put(...blob);
  const job = await send(engine, "work", 1);
  await clock.advance(30_000);
  expect(await jobOf(job)).toMatchObject({ state: "done", failures: 0, interruptions: 1 });
});

test("a receive that is under way heeds a pause before it claims", async () => {
  const { store, engine, declare } = setUp();
  const queue = await declare();
  await send(engine, "pull", "job");
  const { list } = store.table;
  let pausing;
  store.table.list = async (partition, range) => {
    await (pausing ??= overrideQueue(engine, "pull", { paused: true }));
    return list(partition, range);
  };
  expect(await receive(engine, queue, { max: 1, waitSeconds: 0 })).toEqual([]);
  await overrideQueue(engine, "pull", { paused: false });
  expect(await receive(engine, queue, { max: 1, waitSeconds: 0 })).toHaveLength(1);
});

test("a deleted queue's blobs go even if their list starts with an empty page", async () => {
  const { clock, store, engine, declare } = setUp();
  await declare();
  await send(engine, "pull", LARGE);
  await Promise.all([deleteQueue(engine, "pull", true), clock.advance(3000)]);
  expect(store.blobs.all()).toHaveLength(1);
  const { list } = store.blobs;
  store.blobs.list = async (prefix, cursor) =>
    cursor ? list(prefix) : { items: [], cursor: "on" };
  while (await purgeDeletedQueues(engine));
  expect(store.blobs.all()).toEqual([]);
});

test("a moved job keeps its lease when its original is removed", async () => {
  const handler = ({ signal }) => sleep(clock, 1000).then(() => signal.throwIfAborted());
  const { clock, store, engine, declare, jobOf } = setUp({ handler });
  await declare();
  const job = await send(engine, "pull", "moved");
  const source = await overrideQueue(engine, "pull", { paused: true });
  const { commit } = store.table;
  store.table.commit = async (partition, operations) => {
    if (operations[0].type === "delete") await sleep(clock, 500);
    return commit(partition, operations);
  };
  await Promise.all([moveQueue(engine, source.name, { to: "work" }), clock.advance(10_000)]);
  expect(await jobOf(job)).toMatchObject({ state: "done", attempt: 1, interruptions: 0 });
});

test("a copy that is owed is made after its queue has left the code", async () => {
  const { clock, store, log, addInstance, deliverTo } = setUp();
  const handed = defineQueue({ name: "side", handler() {} });
  const handler = () => Promise.reject(new Error("No."));
  const work = defineQueue({ name: "work", handler, attempts: 1, deadLetterQueue: "side" });
  const [before, after] = [[work, handed], [handed]].map(
    (queues) => addInstance({ queues }).engine,
  );
  deliverTo(before);
  const { commit } = store.table;
  store.table.commit = (partition, operations) =>
    partition.endsWith("|side") ? new Promise(() => {}) : commit(partition, operations);
  await send(before, "work", "dies");
  await clock.advance(1000);
  store.table.commit = commit;
  await sweep(after, log);
  expect((await queueStatus(after, await requireQueue(after, "side"))).counts.queued).toBe(1);
});

test("a move that was cut short does not bring back a copy that was discarded", async () => {
  let runs = 0;
  const handler = () => Promise.reject(new Error(`Run ${++runs} fails.`));
  const { clock, store, engine, log, other, declare } = setUp({ handler, attempts: 1 });
  await declare();
  await send(engine, "pull", "moved");
  const source = await overrideQueue(engine, "pull", { paused: true });
  const { commit } = store.table;
  store.table.commit = (partition, operations) =>
    operations[0].type === "delete" ? new Promise(() => {}) : commit(partition, operations);
  void moveQueue(other, source.name, { to: "work" });
  await clock.advance(1000);
  store.table.commit = commit;
  await manageJobs(engine, await requireQueue(engine, "work"), "discard", { all: true });
  await clock.advance(120_000);
  await Promise.all([sweep(engine, log), clock.advance(1000)]);
  expect(runs).toBe(1);
});

test("a job whose lease is renewed in the last moments of a shutdown runs when that lease ends", async () => {
  let runs = 0;
  const handler = () => (++runs === 1 ? new Promise(() => {}) : undefined);
  const work = defineQueue({ name: "work", handler });
  const { clock, instances, replace } = memoryCluster({ queues: [work] });
  await work.send({});
  // The lease of 30 s is renewed after 10 s, which is 4 s into the shutdown.
  await clock.advance(6000);
  await Promise.all([shutDown(instances[0].engine), clock.advance(5000)]);
  await replace(instances[0], { told: false });
  await clock.advance(32_000);
  expect(runs).toBe(2);
});

test("messages keep their order when the first is sent through an instance whose clock is ahead", async () => {
  const taken = [];
  async function handler(job) {
    const wait = () => job.waitForEvent("message", { timeoutSeconds: 3 });
    taken.push([await wait(), await wait()]);
  }
  const { clock, engine, addInstance } = setUp({ handler });
  const ahead = addInstance(undefined, { clock: { ...clock, now: () => clock.now() + 5000 } });
  const queue = await requireQueue(engine, "work");
  const { id } = await send(engine, "work", {});
  await clock.advance(100);
  for (const [i, sender] of [ahead.engine, engine].entries())
    await sendEvent(sender, queue, await readJob(engine, queue, id), "message", `${i}`, `key${i}`);
  await clock.advance(10_000);
  expect(taken).toEqual([[0, 1]]);
});

test.each([700, 1500])(
  "a job left to a leader whose clock is %i ms behind does not wait for the sweep",
  async (behindMs) => {
    const { clock, engine, addInstance, deliverTo, jobOf } = setUp({
      concurrency: 1,
      handler: () => sleep(clock, 200),
    });
    const now = () => clock.now() + behindMs;
    const follower = addInstance(undefined, { clock: { ...clock, now } }).engine;
    await sendMany(engine, "work", [{ data: 1 }, { data: 2 }]);
    await clock.advance(100);
    deliverTo(follower);
    const job = await send(follower, "work", 3);
    await clock.advance(50);
    deliverTo(engine);
    await clock.advance(4000);
    expect(await jobOf(job)).toMatchObject({ state: "done" });
  },
);

test("a child that has ended and been removed is not sent again by a parent that was cut short", async () => {
  let runs = 0;
  const { clock, store, log, addInstance, deliverTo, jobOf } = setUp();
  const side = defineQueue({ name: "side", retentionSeconds: 1, handler: () => ++runs });
  const work = defineQueue({ name: "work", handler: (job) => job.run("child", "side", {}) });
  const [first, second] = [0, 1].map(() => addInstance({ queues: [work, side] }).engine);
  deliverTo(first);
  const { commit } = store.table;
  let isSent = false;
  store.table.commit = (partition, operations) => {
    isSent ||= partition[1] === "|" && partition.endsWith("|side");
    return isSent && partition.endsWith("|work")
      ? new Promise(() => {})
      : commit(partition, operations);
  };
  const job = await send(first, "work", {});
  await clock.advance(5000);
  store.table.commit = commit;
  deliverTo(second);
  for (let minute = 0; minute < 3; minute++)
    await Promise.all([sweep(second, log), clock.advance(60_000)]);
  expect(await jobOf(job)).toMatchObject({ state: "done", result: "1" });
  expect(runs).toBe(1);
});

test("a dead child's report does not wait for itself when its parent still owes a cancel", async () => {
  const { clock, store, log, addInstance, deliverTo, jobOf } = setUp();
  const side = defineQueue({
    name: "side",
    async handler(job) {
      const undo = () => sleep(clock, 5000).then(() => Promise.reject(new PermanentError("No.")));
      await job.step("book", () => {}, { undo });
      await job.waitForEvent("never");
    },
  });
  const work = defineQueue({
    name: "work",
    async handler(job) {
      await job.step("charge", () => {}, { undo() {} });
      await job.run("child", "side", {}, { orderKey: "a" });
    },
  });
  const [first, second] = [0, 1].map(() => addInstance({ queues: [work, side] }).engine);
  deliverTo(first);
  // The parent's row never says that its child was sent, so its cancel is to be repeated.
  const { commit } = store.table;
  let isSent = false;
  store.table.commit = (partition, operations) => {
    if (isSent && partition.endsWith("|work")) return new Promise(() => {});
    if (partition[1] === "|" && partition.endsWith("|side")) isSent = !!deliverTo(second);
    return commit(partition, operations);
  };
  const job = await send(first, "work", {});
  await clock.advance(5000);
  store.table.commit = commit;
  await Promise.all([
    cancelJob(second, await requireQueue(second, "work"), job.id),
    clock.advance(40_000),
  ]);
  expect(second.invocations.size).toBe(0);
  await Promise.all([sweep(second, log), clock.advance(60_000)]);
  expect(await jobOf(job)).toMatchObject({ state: "cancelled" });
});

/** One instance and no faults. It throws if a check fails. */
function simulateCalmly(plan) {
  const work = { attempts: 2, interruptions: 3, retentionSeconds: 3600, concurrency: 1 };
  return simulate({ seed: 1, instances: 1, workers: 1, latencyMs: 4, work, ...plan });
}

const itemOf = (move, extra = "none") => ({ job: { script: [move], extra } });

test("a tenant's turn may go to a job that has expired", async () => {
  const items = [
    ...Array(8).fill(itemOf("steady")),
    ...Array(8).fill({ ...itemOf("ok"), tenant: "x", expiresIn: 0.05 }),
  ];
  const actions = [{ type: "submit", afterMs: 0, items }];
  expect(await simulateCalmly({ turns: {}, actions })).toMatchObject({ "cancelled expired": 8 });
});

test("a job that is moved during a wait may land behind another of its order key", async () => {
  const ordered = (...job) => [{ ...itemOf(...job), orderKey: "a" }];
  const actions = [
    { type: "submit", afterMs: 0, queue: "next", items: ordered("slow") },
    { type: "submit", afterMs: 0, items: ordered("ok", "event") },
    { type: "move", afterMs: 2000 },
  ];
  expect(await simulateCalmly({ actions })).toMatchObject({ "moved follower in a wait": 1 });
});
