/** Sleeps and events. */
import { describe, expect, it } from "vitest";
import { defineQueue, RetryAfter } from "../../shared/memory/index.js";
import { logDepths } from "../../shared/operations/status.js";
import { items, range } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";
import { inMemoryApp, inTestApp } from "./one-queue.js";

const DAY = 86_400;
const outside = (ms = 20) => new Promise((resolve) => setTimeout(resolve, ms));

describe("a sleep", () => {
  it("lasts a month, or until a date a year on, and costs no attempt", async () => {
    const { work, app, started } = inTestApp(
      async (job) => {
        await job.sleep("month", 31 * DAY);
        const first = await job.step("first", () => job.now());
        await job.sleep("year", new Date("2032-01-01T00:00:00Z"));
        return [first, job.now(), job.attempt];
      },
      { attempts: 1 },
    );
    const { result } = await app.run(work, {});
    expect(result).toEqual(["2031-02-01T00:00:00.000Z", "2032-01-01T00:00:00.000Z", 1]);
    expect(started).toHaveLength(3);
  });

  it("cannot be swallowed, and runs no finally block before it ends", async () => {
    const lines = [];
    const { work, app } = inTestApp(async (job) => {
      try {
        await job.sleep("nap", 60);
      } catch {
        lines.push("caught");
      } finally {
        lines.push(job.now().getUTCMinutes());
      }
    });
    await app.run(work, {});
    expect(lines).toEqual([1]);
  });

  it("frees its slot and its place under maxLength, and keeps its order key", async () => {
    const { work, app } = inTestApp((job) => job.data && job.sleep("nap", DAY), {
      concurrency: 1,
      maxLength: 2,
    });
    const { id } = await work.send(true, { orderKey: "k" });
    await app.advance(1);
    const [behind, free] = [await work.send(false, { orderKey: "k" }), await work.send(false)];
    await app.advance(60);
    expect(await work.get(id)).toMatchObject({
      state: "queued",
      attempt: 1,
      waitingFor: { type: "sleep", name: "nap" },
      runAt: "2031-01-02T00:00:00.000Z",
    });
    expect((await work.get(behind.id)).state).toBe("queued");
    expect((await work.get(free.id)).state).toBe("done");
    expect((await app.list(work, "queued")).map((job) => job.id)).toEqual([behind.id, id]);
  });

  it("is counted as queued, but is in no alert's line and has no message until it is nearly over", async () => {
    const { work, app } = inMemoryApp((job) => job.sleep("nap", 3600));
    await work.sendMany(items(40));
    await app.advance(2);
    app.logs.length = 0;
    await logDepths(app.engine, app.log);
    expect([app.logs, app.store.queue("quayside-work").messages()]).toEqual([[], []]);
    expect((await app.api.get("/manage/queues/work")).body).toMatchObject({
      counts: { queued: 40 },
      oldestQueuedSeconds: 0,
    });
  });

  it("that is not awaited yet lets the handler work on", async () => {
    const { work, app, started } = inTestApp(async (job) => {
      const nap = job.sleep("nap", 60);
      await outside();
      await job.step("mail", () => job.now());
      await nap;
    });
    const { steps } = await app.run(work, {});
    expect([steps.map(({ name }) => name), started.length]).toEqual([["mail", "nap"], 2]);
  });

  it.for([
    [
      "is inside a step",
      (job) => job.step("a", () => outside(1).then(() => job.sleep("nap", 1))),
      /"nap" is inside a step/,
    ],
    ["has no time", (job) => job.sleep("nap", NaN), /"nap" is wrongly called/],
    [
      "repeats a name",
      (job) => Promise.all([job.sleep("nap", 1), job.sleep("nap", 2)]),
      /used twice/,
    ],
  ])("that %s makes a dead letter at once", async ([, handler, message]) => {
    const { work, app } = inTestApp(handler);
    expect(await app.run(work, {})).toMatchObject({
      reason: "permanent",
      errors: [{ message: expect.stringMatching(message) }],
    });
  });
});

it("a job that was postponed shows the number of its attempt", async () => {
  const { work, app } = inTestApp(() => Promise.reject(new RetryAfter(60)));
  const { id } = await work.send({});
  await app.advance(1);
  expect(await work.get(id)).toMatchObject({ state: "queued", attempt: 1 });
});

describe("several waits", () => {
  it("all end inside Promise.all, beside a step that runs once", async () => {
    let charges = 0;
    const { work, app } = inTestApp((job) =>
      Promise.all([
        job.sleep("a", 60),
        job.waitForEvent("b"),
        job.step("c", () => outside().then(() => ++charges)),
      ]),
    );
    const { id } = await work.send({});
    await app.advance(120);
    await work.sendEvent(id, "b", 7);
    expect((await app.wait(work, id)).result).toEqual([null, 7, 1]);
  });

  it.for([
    [30, "event"],
    [90, "sleep"],
  ])(
    "in a race have one winner in every run, when the event comes after %i s",
    async ([after, expected]) => {
      const winners = [];
      const { work, app } = inTestApp(async (job) => {
        const slept = job.sleep("deadline", 60).then(() => "sleep");
        winners.push(await Promise.race([slept, job.waitForEvent("go")]));
        await job.sleep("later", 600);
      });
      const { id } = await work.send({});
      await app.advance(1);
      // Both have ended by the time that the job runs again.
      await app.configure(work, { paused: true });
      await app.advance(after);
      await work.sendEvent(id, "go", "event");
      await app.advance(100);
      await app.configure(work, { paused: false });
      await app.drain();
      expect(winners).toEqual([expected, expected]);
    },
  );

  it("do not suspend the job for the loser of a race", async () => {
    const { work, app, started } = inTestApp(async (job) => {
      await Promise.race([job.waitForEvent("never").then(String), job.sleep("deadline", 60)]);
      await outside();
      return "went on";
    });
    expect([(await app.run(work, {})).result, started.length]).toEqual(["went on", 2]);
  });
});

describe("an event", () => {
  const approval = (options?) =>
    inTestApp((job) => job.waitForEvent("approval", options).then((data) => ({ data })));

  it("is kept if it comes first, by the job's key, and has null for no data", async () => {
    const { work, started } = approval();
    const order = { key: "A-1", tenant: "acme" };
    await work.send({}, order);
    await work.sendEvent(order, "approval");
    expect([(await work.wait(order)).result, started.length]).toEqual([{ data: null }, 1]);
  });

  it("is not lost if it comes while a step runs", async () => {
    const { work, app } = inTestApp(async (job) => {
      const [data] = await Promise.all([
        job.waitForEvent("go"),
        job.step("ask", () => outside().then(() => work.sendEvent(job.id, "go", 1))),
      ]);
      return data;
    });
    expect((await app.run(work, {})).result).toBe(1);
  });

  it("counts once, and is refused with other data, after the timeout, or once the job has ended", async () => {
    const { work, app } = inTestApp(async (job) => {
      await job.waitForEvent("late", { timeoutSeconds: 60 });
      await job.sleep("nap", DAY);
    });
    const { id } = await work.send({});
    const codeOf = (...event) =>
      work.sendEvent(id, ...event).then(
        ({ duplicate }) => duplicate,
        ({ code }) => code,
      );
    expect(await codeOf("a", { x: 1, y: 2 })).toBe(false);
    expect(await codeOf("a", { y: 2, x: 1 })).toBe(true);
    expect(await codeOf("a", 3)).toBe("event_reused");
    await app.advance(61);
    expect(await codeOf("late")).toBe("wait_timed_out");
    expect(await codeOf("a b")).toBe("invalid_request");
    expect(await codeOf("b", new Map())).toBe("invalid_json");
    expect(await codeOf("b", "x".repeat(2 ** 20))).toBe("too_large");
    await app.drain();
    expect([await codeOf("b"), await codeOf("a", { x: 1, y: 2 })]).toEqual(["job_finished", true]);
  });

  it("gives undefined at the timeout", async () => {
    const { work, app } = approval({ timeoutSeconds: 3 * DAY });
    expect(await app.run(work, {})).toMatchObject({
      result: {},
      steps: [{ wait: "event", timedOut: true }],
    });
  });

  it("that never comes is named by a test app", async () => {
    const { work, app } = approval();
    await expect(app.run(work, {})).rejects.toThrow('it waits for the event "approval"');
  });

  it("comes over HTTP, also after its job has moved to another queue", async () => {
    const handler = (job) => job.waitForEvent("go");
    const [work, next] = ["work", "next"].map((name) => defineQueue({ name, handler }));
    const app = memoryApp({ queues: [work, next] });
    const { id } = await work.send({});
    await app.advance(1);
    await app.api.patch("/manage/queues/work", { paused: true });
    await app.api.post("/manage/queues/work/move", { to: "next" });
    const data = '{"n":12345678901234567890}';
    const reply = await app.api.post(`/queues/next/jobs/${id}/events/go`, data);
    await app.advance(1);
    expect([reply.status, reply.body]).toEqual([202, { duplicate: false }]);
    expect((await app.api.get(`/queues/next/jobs/${id}`)).text).toContain(`"result":${data}`);
  });
});

describe("a queue's definition", () => {
  it("finds, lists, cancels and waits for its jobs", async () => {
    const { work } = inTestApp((job) => job.sleep("nap", job.data));
    const labels = (n) => ({ data: DAY, key: `${n}`, group: n < 70 ? "g" : undefined });
    await work.sendMany(items(120, labels));
    await expect(work.wait({ key: "0" }, { timeoutSeconds: 60 })).rejects.toMatchObject({
      name: "TimeoutError",
    });
    expect(await work.cancel({ key: "1" })).toMatchObject({
      state: "cancelled",
      waitingFor: undefined,
    });
    const count = async (selection) => {
      const keys = new Set();
      for await (const { key } of work.list(selection)) keys.add(key);
      return keys.size;
    };
    expect(await count({ state: "queued" })).toBe(119);
    expect(await count({ state: "queued", group: "g" })).toBe(69);
    for (const unknown of [{ key: "none" }, "none"])
      expect(await work.get(unknown)).toBeUndefined();
    expect(await work.wait({ key: "0" })).toMatchObject({ state: "done" });
  });
});

it("a job's 500 steps are stored whole, for no more bytes each than twice those of 50", async () => {
  async function bytesEach(count) {
    async function handler(job) {
      const values = [];
      for (const n of range(count - 1)) values.push(await job.step(`step ${n}`, () => `é${n}`));
      await job.sleep("nap", 1);
      return values;
    }
    const { work, app } = inMemoryApp(handler);
    const { commit } = app.store.table;
    let bytes = 0;
    app.store.table.commit = (partition, operations) => {
      for (const { fields = {} } of operations)
        for (const value of Object.values(fields)) bytes += value.length;
      return commit(partition, operations);
    };
    const { id } = await work.send({});
    await app.advance(3);
    expect((await work.get(id)).result).toEqual(range(count - 1).map((n) => `é${n}`));
    return bytes / count;
  }
  expect((await bytesEach(500)) / (await bytesEach(50))).toBeLessThan(2);
});
