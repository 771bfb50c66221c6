/** What a batch handler is given, and what becomes of each job of its call. */
import { describe, expect, it } from "vitest";
import { z } from "zod";
import { sleep } from "../../shared/base/clock.js";
import { createTestApp, defineQueue } from "../../shared/memory/index.js";
import { PermanentError, RetryAfter } from "../../shared/memory/index.js";
import { latch } from "../support/wait.js";
import { aborted, numbers, refusing, startRows } from "./rig.js";

const batch = { size: 10 };
const rowsOf = (handler, options = {}) => defineQueue({ name: "rows", batch, handler, ...options });

/** Sends the values to a test app, and gives their jobs once all have ended. */
async function run(values, handler, options = {}, code = {}) {
  const rows = rowsOf(handler, options);
  const app = createTestApp({ queues: [rows], ...code });
  const { jobs } = await rows.sendMany(values.map((data) => ({ data })));
  await app.drain();
  return Promise.all(jobs.map(({ id }) => app.get(rows, id)));
}

describe("a definition", () => {
  it.each([
    [{ batch: { size: 1 } }, "batch.size: must be a whole number from 2 to 1000"],
    [{ batch: { size: 1001 } }, "batch.size: must be a whole number from 2 to 1000"],
    [{ batch: {} }, "batch.size: must be a whole number from 2 to 1000"],
    [{ batch: 500 }, "batch: must be { size, seconds }"],
    [{ batch: { size: 5, seconds: -1 } }, "batch.seconds"],
    [{ batch: { size: 5, second: 1 } }, "second"],
    [{ perTenant: { concurrency: 1 } }, "perTenant: cannot be used with batch"],
    [{ events: { paid: z.null() } }, "events: cannot be used with batch"],
  ])("is refused with %j", (options, message) => {
    expect(() => rowsOf(() => {}, options)).toThrow(message);
  });

  it("shows in the settings, and refuses perTenant and events at run time", async () => {
    const { api, send } = startRows({});
    expect((await api.get("/manage/queues/rows")).body.batch).toEqual({ size: 100, seconds: 1 });
    const patched = await api.patch("/manage/queues/rows", { perTenant: { concurrency: 1 } });
    expect([patched.status, patched.body.detail]).toEqual([400, expect.stringMatching(/batch/)]);
    const [id] = await send([1]);
    const event = await api.post(`/queues/rows/jobs/${id}/events/paid`, {});
    expect([event.status, event.body.detail]).toEqual([400, expect.stringMatching(/batch/)]);
  });
});

describe("results", () => {
  const resultsOf = async (handler) =>
    (await run([1, 2, 3], handler)).map(({ state, result, resultOmitted }) =>
      state !== "done" ? state : resultOmitted ? "omitted" : result,
    );
  const doubled = (jobs) => jobs.map(({ data }) => data * 2);

  it.each([
    ["an array", doubled, [2, 4, 6]],
    ["an array for a list that it sorted", (jobs) => doubled(jobs.reverse()), [2, 4, 6]],
    [
      "an array for a list that it used up, in an order that cannot be known",
      (jobs) => doubled([jobs.pop(), jobs.pop(), jobs.pop()]),
      ["omitted", "omitted", "omitted"],
    ],
    ["an array of promises", (jobs) => jobs.map(async ({ data }) => data * 2), [2, 4, 6]],
    [
      "an array of promises, one of which rejects",
      (jobs) => jobs.map(async ({ data }) => (data === 2 ? Promise.reject(new Error()) : data)),
      [1, "dead", 3],
    ],
    ["nothing", () => {}, [undefined, undefined, undefined]],
    ["too few", (jobs) => doubled(jobs).slice(1), ["omitted", "omitted", "omitted"]],
    ["a count", () => 3, ["omitted", "omitted", "omitted"]],
    ["one that JSON cannot hold", () => [1, NaN, 3], [1, "omitted", 3]],
  ])("come from %s", async (_, handler, expected) => {
    expect(await resultsOf(handler)).toEqual(expected);
  });

  it("may be large, as payloads may", async () => {
    const texts = ["a", "b"].map((letter) => letter.repeat(100_000));
    const jobs = await run(texts, (jobs) => jobs.map(({ data }) => data + "!"));
    expect(jobs.map(({ result }) => result)).toEqual(texts.map((text) => text + "!"));
  });

  it("reach a parent", async () => {
    const sizes = [];
    const rows = rowsOf((jobs) => {
      sizes.push(jobs.length);
      jobs.find(({ data }) => data === 3)?.fail(new PermanentError("No."));
      return doubled(jobs);
    });
    const items = numbers(20).map((data) => ({ data }));
    const parent = defineQueue({ name: "parent", handler: (job) => job.runMany("a", rows, items) });
    const { result } = await createTestApp({ queues: [rows, parent] }).run(parent, 0);
    expect(result.map((child) => child.result ?? child.state)).toEqual(
      numbers(20).map((n) => (n === 3 ? "dead" : 2 * n)),
    );
    expect(sizes).toEqual([10, 10]);
  });
});

describe("a job of a call", () => {
  it("fails by itself as a throw would fail it", async () => {
    const errors = { 1: new PermanentError("Never."), 2: new Error("Always.") };
    const once = { 3: [new RetryAfter(60)], 4: [new Error("Once.")] };
    const handler = (jobs) => {
      for (const job of jobs) {
        const error = errors[job.data] ?? once[job.data]?.pop();
        if (error) job.fail(error);
      }
    };
    const jobs = await run(numbers(5), handler, { attempts: 3 });
    expect(jobs.map((job) => [job.reason ?? job.state, job.attempt, job.errors.length])).toEqual([
      ["done", 1, 0],
      ["permanent", 1, 1],
      ["exhausted", 3, 3],
      ["done", 1, 0],
      ["done", 2, 1],
    ]);
  });

  it("keeps its own failure when the call then throws", async () => {
    let isFirst = true;
    const jobs = await run([0, 1], ([first]) => {
      if (!isFirst) return;
      isFirst = false;
      first.fail(new PermanentError("Mine."));
      throw new PermanentError("Ours.");
    });
    expect(jobs.map(({ state, errors }) => [state, errors.length])).toEqual([
      ["dead", 1],
      ["done", 0],
    ]);
  });

  it("has its own facts, log and progress, and goes through the middleware with the others", async () => {
    const seen = [];
    const middleware = [async ({ jobs }, next) => seen.push([jobs.length, (await next()).outcome])];
    const handler = (jobs) => {
      for (const job of jobs) job.log("saw", job.text);
      refusing(1)(jobs);
      jobs[0].progress(jobs[0].idempotencyKey.length);
    };
    const [good] = await run([0, 1], handler, { attempts: 1 }, { middleware });
    expect([good.progress, good.logs.map(({ text }) => text)]).toEqual([32, ["saw 0", "saw 0"]]);
    expect(seen.sort()).toEqual([
      [1, "done"],
      [1, "failed"],
      [2, "failed"],
    ]);
  });

  it("is alone in failing a schema that was deployed after it", async () => {
    const calls = [];
    const before = rowsOf(() => {});
    const app = createTestApp({ queues: [before] });
    await before.sendMany([1, "two", 3].map((data) => ({ data })));
    const note = (jobs) => void calls.push(jobs.map(({ data }) => data));
    app.deploy({ queues: [rowsOf(note, { schema: z.number(), attempts: 2 })] });
    await app.drain();
    expect(calls).toEqual([[1, 3]]);
    expect((await app.list("rows", "dead")).map(({ reason }) => reason)).toEqual(["invalid"]);
  });

  it("is cancelled without stopping the call, until it is the last", async () => {
    let signal;
    const { send, pass, rows, counts } = startRows({
      leaseSeconds: 3,
      handler: (_, context) => aborted((signal = context.signal)),
    });
    const ids = await send([1, 2]);
    await pass(2);
    await rows.cancel(ids[0]);
    await pass(5);
    expect([signal.aborted, await counts()]).toMatchObject([false, { running: 1, cancelled: 1 }]);
    await rows.cancel(ids[1]);
    await pass(5);
    expect([signal.aborted, await counts()]).toMatchObject([true, { running: 0, cancelled: 2 }]);
  });

  it("is not overtaken by the next of its order key after a cancel", async () => {
    const rig = startRows({
      leaseSeconds: 3,
      handler: (jobs, { signal }) => (jobs.some(({ data }) => data === 0) ? aborted(signal) : []),
    });
    const ids = await rig.send([0, 1, 2], (n) => ({ orderKey: `${n % 2}` }));
    await rig.pass(2);
    await rig.rows.cancel(ids[0]);
    await rig.drain();
    const next = rig.calls.find(({ data }) => data.includes(2));
    expect(next.at).toBeGreaterThanOrEqual(rig.calls[0].end);
    expect((await rig.jobs(ids))[1]).toMatchObject({ state: "done", attempt: 1, errors: [] });
  });

  it("pays nothing for a shutdown, though the handler fails it or returns early", async () => {
    const started = latch();
    let runs = 0;
    const rig = startRows({
      async handler(jobs, { signal }) {
        if (runs++ > 0) return;
        started.open();
        await aborted(signal).catch((error) => jobs[0].fail(error));
      },
    });
    const ids = await rig.send([1, 2, 3]);
    await rig.app.until(started.opened);
    await rig.replace(rig.instances[0]);
    await rig.drain();
    expect(rig.sizes()).toEqual([3, 3]);
    for (const job of await rig.jobs(ids))
      expect(job).toMatchObject({ attempt: 1, errors: [], history: [{ type: "stopped" }] });
  });

  it.each([
    ["nothing", () => {}],
    ["results", (jobs) => jobs.map(() => "stored")],
    ["a count", () => 2],
  ])("is not done if it is failed in a shutdown, and the call returns %s", async (_, valueOf) => {
    const started = latch();
    const rig = startRows({
      async handler(jobs) {
        started.open();
        await sleep(rig.clock, 100);
        jobs.find(({ data }) => data === 1)?.fail(new PermanentError("No."));
        return valueOf(jobs);
      },
    });
    const ids = await rig.send([1, 2, 3]);
    await rig.app.until(started.opened);
    await rig.app.until(rig.replace(rig.instances[0]));
    await rig.drain();
    expect((await rig.jobs(ids)).map(({ state }) => state)).toEqual(["dead", "done", "done"]);
  });

  it("may date from a handler with steps, and is not given to this one to be undone", async () => {
    const before = defineQueue({
      name: "rows",
      async handler(job) {
        await job.step("charge", () => 1, { undo() {} });
        await job.sleep("nap", 600);
      },
    });
    const app = createTestApp({ queues: [before] });
    await app.configure("rows", { perTenant: { concurrency: 1 } });
    const { jobs } = await before.sendMany([1, 2, 3].map((data) => ({ data })));
    await app.advance(5);
    const calls = [];
    app.deploy({ queues: [rowsOf((jobs) => void calls.push(jobs.map(({ data }) => data)))] });
    await app.cancel("rows", jobs[0].id);
    await app.drain();
    expect(calls.map((call) => call.sort())).toEqual([[2, 3]]);
    expect(await app.get("rows", jobs[0].id)).toMatchObject({ reason: "undo_failed" });
    expect((await app.status("rows")).perTenant).toBeUndefined();
  });
});
