import { setTimeout as realSleep } from "node:timers/promises";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { z } from "zod";
import { defineQueue } from "../../functions/index.js";
import {
  createMemoryQueue,
  createTestApp,
  PermanentError,
  RetryAfter,
} from "../../shared/memory/index.js";
import { items } from "../support/lists.js";

const now = "2031-03-03T10:00:20Z";
const elapsed = (app) => (app.now().getTime() - Date.parse(now)) / 1000;
const echo = (name, options = {}) => defineQueue({ name, handler: (job) => job.data, ...options });

it("runs four hours of retries, repeats no step, and redrives", async () => {
  let charges = 0;
  let up = false;
  const orders = defineQueue({
    name: "orders",
    async handler(job) {
      const charge = await job.step("charge", () => ++charges);
      if (!up) throw new Error("down");
      return charge;
    },
  });
  const app = createTestApp({ queues: [orders], now });
  const job = await app.run(orders, {});
  expect(job).toMatchObject({ state: "dead", reason: "exhausted", attempt: 15 });
  expect(elapsed(app) / 3600).toBeGreaterThan(3.5);
  expect(elapsed(app) / 3600).toBeLessThan(4.5);
  up = true;
  expect(await app.redrive(orders)).toBe(1);
  expect(await app.wait(orders, job.id)).toMatchObject({ state: "done", result: 1 });
});

it("never overtakes a handler or a schema that waits in real time", async () => {
  const slow = defineQueue({
    name: "slow",
    schema: z.number().refine(() => realSleep(5, true)),
    attempts: 1,
    handler: async (job) => (await realSleep(job.data), job.signal.aborted),
  });
  const app = createTestApp({ queues: [slow], now });
  await slow.sendMany([{ data: 30 }, { data: 5 }, { data: 20, delay: 3600 }]);
  await app.advance(7200);
  expect((await app.list(slow, "done")).map(({ result }) => result)).toEqual([false, false, false]);
  expect(elapsed(app)).toBe(7200);
});

it("times a stuck handler out in real time, or at once when hurried", async () => {
  const stuck = (name, timeoutSeconds) =>
    defineQueue({ name, timeoutSeconds, attempts: 1, handler: () => new Promise(() => {}) });
  const [brief, long] = [stuck("brief", 0.02), stuck("long", undefined)];
  const app = createTestApp({ queues: [brief, long] });
  expect((await app.run(brief, 1)).errors[0].message).toBe("Timed out after 0.02 s.");
  const { id } = await long.send(1);
  await app.advance(239, { hurry: true });
  expect((await app.get(long, id)).state).toBe("running");
  await app.advance(2, { hurry: true });
  expect((await app.get(long, id)).errors[0].message).toBe("Timed out after 240 s.");
});

it.each([undefined, 0.4])(
  "adds short waits up to a timeout, and cuts no step short whose own timeout is %s",
  async (timeoutSeconds) => {
    const slow = defineQueue({
      name: "slow",
      timeoutSeconds: 0.5,
      attempts: 1,
      async handler(job) {
        for (let n = 0; n < 100; n++)
          await job.step(`wait-${n}`, () => realSleep(20), { timeoutSeconds });
      },
    });
    const { errors } = await createTestApp({ queues: [slow] }).run(slow, 1);
    expect(errors[0].message).toMatch(/^Timed out after 0.5 s/);
  },
);

it("keeps its clock still for quick handlers, however long they take together", async () => {
  const quick = defineQueue({
    name: "quick",
    workers: 1,
    timeoutSeconds: 4,
    handler: () => realSleep(20),
  });
  const app = createTestApp({ queues: [quick], now });
  await quick.sendMany(Array.from({ length: 60 }, (_, data) => ({ data })));
  await app.drain();
  expect(elapsed(app)).toBe(0);
});

it("works under fake timers, as does a memory queue", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const stuck = defineQueue({
    name: "stuck",
    timeoutSeconds: 0.02,
    attempts: 2,
    handler: (job) => job.sleep("hour", 3600).then(() => new Promise(() => {})),
  });
  const job = await createTestApp({ queues: [stuck] }).run(stuck, 1);
  expect(job).toMatchObject({ state: "dead", attempt: 2 });

  const seen = [];
  const handler = (n, { step }) => step("see", () => seen.push(n));
  await createMemoryQueue(handler, { messages: [1, 2] }).nextStop();
  expect(seen).toEqual([1, 2]);
});

it("starts nothing until it is driven, and keeps a delay to the second", async () => {
  const queue = echo("later");
  const app = createTestApp({ queues: [queue], now });
  const { id } = await queue.send(1, { delay: 30 * 86_400 });
  await app.advance(30 * 86_400 - 1);
  expect((await app.get(queue, id)).state).toBe("queued");
  await app.advance(1);
  expect((await app.get(queue, id)).state).toBe("done");
});

it("drains topics, follow-ups and dead-letter queues", async () => {
  const [mail, morgue] = [echo("mail"), echo("morgue")];
  const orders = defineQueue({
    name: "orders",
    deadLetterQueue: "morgue",
    async handler(job) {
      job.log("saw", job.data);
      await job.send("mail", mail, job.routingKey);
      throw new PermanentError("no");
    },
  });
  const topics = [{ name: "shop", bindings: [{ queue: orders, patterns: ["order.*"] }] }];
  const app = createTestApp({ queues: [orders, mail, morgue], topics });
  await app.publish("shop", { n: 1 }, { routingKey: "order.paid" });
  await expect(app.publish("shop", 1)).rejects.toMatchObject({ code: "unroutable" });
  await app.drain();
  expect(await app.list(mail, "done")).toMatchObject([{ result: "order.paid" }]);
  expect(await app.list("morgue", "done")).toMatchObject([{ result: { n: 1 } }]);
  expect(app.logs).toContainEqual(expect.stringMatching(/^orders \w+: saw { n: 1 }$/));
  expect(await app.discard(orders)).toBe(1);
});

it("gives a deadLetterQueue that is a definition the payload as it was sent", async () => {
  const morgue = echo("morgue");
  const words = defineQueue({
    name: "words",
    schema: z.string().transform((word) => word.length),
    deadLetterQueue: morgue,
    handler() {
      throw new PermanentError("no");
    },
  });
  const app = createTestApp({ queues: [words, morgue] });
  await words.send("rope");
  await app.drain();
  expect(await app.list(morgue, "done")).toMatchObject([{ result: "rope" }]);
  expect((await app.status(words)).deadLetterQueue).toBe("morgue");
});

it.each([
  ["0 9 * * *", 3 * 86_400, 3],
  ["* * * * *", 600, 10],
  ["*/15 * * * * *", 120, 8],
  ["30 5 * * * *", 7200, 2],
])("runs each tick of %s on time", async (cron, seconds, ticks) => {
  const queue = echo("ticks");
  const app = createTestApp({ queues: [queue], schedules: [{ name: "s", cron, queue }], now });
  await app.advance(seconds);
  const jobs = await app.list(queue, "done");
  expect(jobs).toHaveLength(ticks);
  for (const job of jobs) expect(job.startedAt).toBe(job.headers["quayside-tick"]);
});

it("keeps to a rate and a concurrency limit", async () => {
  let running = 0;
  let most = 0;
  async function handler() {
    most = Math.max(most, ++running);
    await realSleep(2);
    running--;
  }
  const narrow = defineQueue({ name: "narrow", concurrency: 3, handler });
  const paced = echo("paced", { rate: { limit: 10, perSeconds: 60 } });
  const app = createTestApp({ queues: [narrow, paced], now });

  await Promise.all([narrow.sendMany(items(40)), paced.sendMany(items(40))]);
  await app.drain();
  expect(most).toBe(3);
  expect((await app.status(paced)).counts.done).toBe(40);
  expect(elapsed(app)).toBeGreaterThanOrEqual(180);
});

it("frees a key when retention ends, and expires a job that did not start", async () => {
  const queue = echo("keyed");
  const app = createTestApp({ queues: [queue], now });
  await app.run(queue, 1, { key: "a" });
  await app.advance(604_000);
  expect((await queue.send(1, { key: "a" })).duplicate).toBe(true);
  await app.advance(900);
  await app.configure(queue, { paused: true });
  const expiresAt = new Date(app.now().getTime() + 3_600_000);
  expect((await queue.send(1, { key: "a", expiresAt })).duplicate).toBe(false);
  await app.advance(3700);
  expect((await app.status(queue)).counts).toMatchObject({ queued: 0, cancelled: 1 });
});

it("says why a job cannot end", async () => {
  const queue = defineQueue({
    name: "held",
    handler({ data }) {
      if (data === "bad") throw new PermanentError("bad");
      if (data === "never") throw new RetryAfter(60);
    },
  });
  const app = createTestApp({ queues: [queue] });
  const dead = await app.run(queue, "bad", { orderKey: "k" });
  await expect(app.run(queue, "ok", { orderKey: "k" })).rejects.toThrow(dead.id);
  await app.configure(queue, { paused: true });
  await expect(app.run(queue, "ok")).rejects.toThrow("is paused");
  await app.configure(queue, { paused: false });
  await expect(app.run(queue, "never", { withinSeconds: 600 })).rejects.toThrow(
    'Jobs of "held" are unfinished after 600 s.',
  );
  expect((await app.status(queue)).counts).toMatchObject({ done: 1, queued: 2 });
});

it("serves several waits at once", async () => {
  const queue = defineQueue({ name: "many", handler: ({ data }) => realSleep(data, data) });
  const app = createTestApp({ queues: [queue] });
  const jobs = await Promise.all([20, 1, 8].map((ms) => app.run(queue, ms, { delay: ms })));
  expect(jobs).toMatchObject([20, 1, 8].map((result) => ({ result, attempt: 1 })));
});

describe("deploy", () => {
  const orders = (handler, options = {}) => defineQueue({ name: "orders", handler, ...options });

  it("gives waiting jobs to the new code, and keeps the clock, the logs and old definitions", async () => {
    const first = orders(async (job) => {
      await job.step("charge", () => job.log("charged"));
      return job.waitForEvent("approval");
    });
    const app = createTestApp({ queues: [first], now });
    const { id } = await first.send({});
    await app.advance(60);

    const mail = echo("mail");
    const second = orders(
      async (job) => {
        await job.step("charge", () => job.log("charged"));
        return [job.version, await job.run("mail", mail, await job.waitForEvent("approval"))];
      },
      { version: 2, events: { approval: z.string() } },
    );
    app.deploy({ queues: [second, mail] });
    expect(elapsed(app)).toBe(60);
    await expect(first.sendEvent(id, "approval", 1)).rejects.toThrow(/string/);
    await first.sendEvent(id, "approval", "yes");
    expect((await second.wait(id)).result).toEqual([1, "yes"]);
    expect(app.logs.filter((line) => line.includes("charged"))).toHaveLength(1);
  });

  it.for([
    ["is due", {}, 0, () => "old"],
    ["is delayed", { delay: 1.5 }, 1.2, () => "old"],
    ["sleeps", {}, 0.1, (job) => job.sleep("nap", 0.5)],
    ["backs off", {}, 0.1, () => Promise.reject(new Error("down"))],
    ["runs", {}, 0.1, ({ signal }) => realSleep(60_000, "old", { signal })],
  ])("has the new code run a job that %s", async ([, options, seconds, handler]) => {
    const first = orders(handler, { backoffSeconds: 0.5 });
    const app = createTestApp({ queues: [first], now });
    const { id } = await first.send({}, options);
    if (seconds) await app.advance(seconds, { hurry: true });
    app.deploy({ queues: [orders(() => "new")] });
    expect(await app.wait("orders", id)).toMatchObject({ state: "done", result: "new" });
    expect(elapsed(app)).toBeLessThan(5);
  });

  it("keeps the jobs of a queue that leaves the code, and starts new schedules", async () => {
    const [mail, ticks] = [echo("mail"), echo("ticks")];
    const app = createTestApp({ queues: [mail], now });
    const { id } = await mail.send("kept");
    app.deploy({ queues: [ticks], schedules: [{ name: "tick", cron: "* * * * *", queue: ticks }] });
    await expect(app.wait(mail, id)).rejects.toThrow("not in the deployed code");
    await app.advance(120);
    expect(await app.list(ticks, "done")).toHaveLength(2);
    expect(() => app.deploy({ queues: [mail, mail] })).toThrow("defined twice");
    app.deploy({ queues: [mail] });
    expect((await app.wait(mail, id)).result).toBe("kept");
  });

  it("leaves a renamed step to a redrive, whose options alone select every job", async () => {
    const named = (name) =>
      orders(async (job) => {
        const value = await job.step(name, () => name);
        await job.sleep("cool off", 60);
        return value;
      });
    const first = named("charge");
    const app = createTestApp({ queues: [first], now });
    const { id } = await first.send({}, { key: "a" });
    await app.advance(1);
    app.deploy({ queues: [named("pay")] });
    expect(await app.wait(first, id)).toMatchObject({ state: "dead", reason: "diverged" });
    const { jobs } = await first.sendMany([{ data: {}, key: "a" }]);
    expect(jobs).toEqual([{ id, duplicate: true, state: "dead" }]);
    await expect(app.redrive(first, {})).rejects.toThrow("exactly one");
    expect(await app.redrive(first, { acceptChanges: true })).toBe(1);
    expect((await app.wait(first, id)).result).toBe("pay");
  });
});

it.for([
  [{ version: 0 }, /version: must be a whole number from 1/],
  [{ version: "2" }, /version: must be a whole number from 1/],
  [{ events: ["approval"] }, /events: must be an object/],
  [{ events: { approval: true } }, /events.approval: must be a Standard Schema/],
  [{ events: { "a b": z.null() } }, /events.*a b.*an event's name must be/],
  [{ events: z.object({ by: z.string() }) }, /events: must be an object/],
])("names the wrong option of a queue (%#)", ([options, message]) => {
  expect(() => echo("orders", options)).toThrow(message);
});
