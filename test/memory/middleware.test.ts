/** The app's middleware, round each run of a handler. */
import { AsyncLocalStorage } from "node:async_hooks";
import { describe, expect, it } from "vitest";
import { createTestApp, defineQueue } from "../../shared/memory/index.js";
import { PermanentError, RetryAfter } from "../../shared/memory/index.js";
import { memoryApp } from "../support/memory-app.js";

const never = () => new Promise(() => {});
const aborted = ({ signal }) =>
  new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
const fail = (error) => () => Promise.reject(error);

/** `told` has what `next` gave the outermost middleware, which comes before those of `inner`. */
function start(handler, { inner = [], ...options } = {}, create = createTestApp) {
  const told = [];
  const work = defineQueue({ name: "work", handler, attempts: 1, timeoutSeconds: 10, ...options });
  const middleware = [async (_, next) => void told.push(await next()), ...inner];
  const outcomes = () => told.map(({ outcome }) => outcome);
  return { work, told, outcomes, app: create({ queues: [work], middleware }) };
}

/** Runs a job past its timeout, with no real time passing. */
async function timeOut(handler, options?) {
  const started = start(handler, options);
  const { id } = await started.work.send(1);
  await started.app.advance(20, { hurry: true });
  return { ...started, job: await started.app.get("work", id) };
}

describe("middleware", () => {
  it("nests in its order, and has returned before the outcome is stored", async () => {
    const seen = [];
    const named =
      (name) =>
      async ({ queue, jobs: [job] }, next) => {
        seen.push(`${name} ${queue} ${job.tenant} ${job.key} ${job.data} ${job.attempt}`);
        await next();
        seen.push(`${name} ${(await work.get(job.id)).state}`);
      };
    const { app, work } = start(() => seen.push("handler"), { inner: [named("a"), named("b")] });
    const job = await app.run(work, 7, { tenant: "acme", key: "k" });
    expect([job.state, job.result]).toEqual(["done", 3]);
    expect(seen).toEqual([
      "a work acme k 7 1",
      "b work acme k 7 1",
      "handler",
      "b running",
      "a running",
    ]);
  });

  it("is told how each run ended", async () => {
    const error = new Error("Down.");
    const throws = [new RetryAfter(5), error];
    const handler = async (job) => {
      await job.sleep("nap", 60);
      if (throws.length > 0) throw throws.shift();
    };
    const { app, told } = start(handler, { attempts: 2 });
    await app.run("work", 1);
    expect(told).toEqual([
      { outcome: "waiting" },
      { outcome: "postponed" },
      { outcome: "failed", error },
      { outcome: "done" },
    ]);
    expect(told[2].error).toBe(error);
  });

  it("gives its context to the handler, its steps, probes, undos and abort listeners", async () => {
    const tenant = new AsyncLocalStorage();
    const seen = [];
    const see = (where) => void seen.push(`${where} ${tenant.getStore()}`);
    const handler = async (job) => {
      see("top");
      await job.step("a", () => see("step"), { undo: () => see("undo") });
      // Only a probe can tell whether the sleep began because of the failure.
      await Promise.allSettled([
        job.step("b", fail(new Error())),
        job.step("c", () => job.step("d", () => 1)).then(() => job.sleep("nap", 1)),
      ]);
      await job.step("e", () => {
        job.signal.addEventListener("abort", () => see("abort"));
        return aborted(job);
      });
    };
    const runs = [];
    const inner = [(run, next) => tenant.run(runs.push(run.undoing), next)];
    const { job, outcomes } = await timeOut(handler, { inner });
    expect([job.state, runs]).toEqual(["dead", [undefined, undefined, "dead"]]);
    expect(outcomes()).toEqual(["waiting", "failed", "done"]);
    expect(seen).toEqual(["top 1", "step 1", "top 1", "top 2", "abort 2", "top 3", "undo 3"]);
  });

  it("runs the handler once, however often and late it calls next", async () => {
    let runs = 0;
    let late;
    const inner = [({ jobs }, next) => (jobs[0].data ? void [next(), next()] : void (late = next))];
    const { app } = start(async (job) => (await job.step("a", () => 1)) + runs++, { inner });
    expect((await app.run("work", true)).result).toBe(1);
    const skipped = await app.run("work", false);
    expect(skipped.errors[0].message).toBe(
      "The middleware at index 1 returned without calling next().",
    );
    expect([await late(), runs]).toEqual([{ outcome: "stopped" }, 1]);
  });

  it("is replaced by a deployment", async () => {
    const { app, work, told } = start((job) => job.sleep("nap", 60));
    await work.send(1);
    await app.advance(1);
    const later = [];
    app.deploy({ queues: [work], middleware: [async (_, next) => later.push(await next())] });
    await app.drain();
    expect([told, later]).toEqual([[{ outcome: "waiting" }], [{ outcome: "done" }]]);
  });

  it("leaves webhook queues alone", async () => {
    const told = [];
    const app = memoryApp({ queues: [], middleware: [(run) => told.push(run)] });
    const webhooks = { allowPrivate: true, handler: () => () => "delivered" };
    app.deploy(undefined, { webhooks });
    await app.api.put("/manage/queues/out", { kind: "webhook", url: "http://127.0.0.1/in" });
    const { id } = (await app.api.post("/queues/out/jobs", {})).body;
    await app.advance(2);
    const { result } = (await app.api.get(`/queues/out/jobs/${id}`)).body;
    expect([result, told]).toEqual(["delivered", []]);
  });

  it.each([
    [() => {}, "middleware: must be a list of functions"],
    [[() => {}, undefined], "middleware.1: must be a function"],
  ])("stops start-up if it is wrong", (middleware, message) => {
    expect(() => createTestApp({ queues: [], middleware })).toThrow(message);
  });
});

describe("a middleware's throw", () => {
  const after = (thrown) => async (_, next) => {
    throw thrown((await next()).error);
  };
  const down = new Error("Down.");
  const refused = new PermanentError("Never.");

  it.each([
    ["before next", () => 1, fail(down), "exhausted", 2, down],
    ["after a success", () => 1, after(() => down), "exhausted", 2, down],
    ["at a wait", (job) => job.sleep("nap", 9e5), after(() => down), "exhausted", 2, down],
    ["in place of the handler's", fail(down), after(() => refused), "permanent", 1, refused],
    ["of the handler's own error", fail(down), after((error) => error), "exhausted", 2, down],
    ["after a permanent failure", fail(refused), after(() => down), "permanent", 1, refused],
  ])("%s", async (_, handler, middleware, reason, attempts, error) => {
    const { app, told } = start(handler, { attempts: 2, inner: [middleware] });
    const job = await app.run("work", 1);
    expect([job.reason, job.errors.at(-1).message]).toEqual([reason, error.message]);
    expect(told).toEqual(Array(attempts).fill({ outcome: "failed", error }));
  });
});

describe("a middleware that fails after every run", () => {
  it.each([
    ["throws", fail(new Error("Down.")), () => {}, "exhausted"],
    ["hangs", never, () => {}, "exhausted"],
    ["throws after a failed undo", fail(new Error("Down.")), fail(new Error("No.")), "undo_failed"],
  ])("lets a job that is being undone end, if it %s", async (_, then, undo, reason) => {
    const handler = (job) => job.step("charge", () => 1, { undo });
    const { app, work } = start(handler, { inner: [(_, next) => next().then(then)] });
    const { id } = await work.send(1);
    await app.advance(120, { hurry: true });
    expect(await app.get("work", id)).toMatchObject({ state: "dead", reason });
  });
});

describe("next resolves", () => {
  it("at the timeout of a handler that never returns, innermost first", async () => {
    let isReleased = false;
    const inner = [
      async (_, next) => {
        await next();
        await new Promise((resolve) => setImmediate(resolve));
        isReleased = true;
      },
    ];
    const { job, told } = await timeOut(never, { inner });
    expect([job.errors[0].message, isReleased]).toEqual(["Timed out after 10 s.", true]);
    expect(told).toMatchObject([{ outcome: "failed", error: { name: "TimeoutError" } }]);
  });

  it.each([
    ["before", never, 0],
    ["after", (_, next) => next().then(never), 1],
  ])("when a middleware inside it hangs %s its own", async (_, hangs, expected) => {
    let runs = 0;
    const { job, outcomes } = await timeOut(() => runs++, { inner: [hangs] });
    expect(job.errors[0].message).toBe("Timed out after 10 s, in a middleware.");
    expect([job.state, runs, outcomes()]).toEqual(["dead", expected, ["failed"]]);
  });

  it.each([
    ["throws", aborted],
    ["returns", (job) => aborted(job).catch(() => 1)],
  ])("on a cancel, when the handler %s", async (_, handler) => {
    const { app, work, outcomes } = start(handler);
    const { id } = await work.send(1);
    await app.advance(1, { hurry: true });
    await app.cancel(work, id);
    await app.advance(1, { hurry: true });
    expect(outcomes()).toEqual(["stopped"]);
  });

  it("on a shutdown", async () => {
    const { app, work, outcomes } = start(aborted);
    await work.send(1);
    await app.advance(1, { hurry: true });
    app.deploy({ queues: [] });
    await app.advance(1, { hurry: true });
    expect(outcomes()).toEqual(["stopped"]);
  });

  it("on a lost lease", async () => {
    const { app, work, outcomes } = start(aborted, { leaseSeconds: 3 }, memoryApp);
    await work.send(1);
    await app.advance(1);
    app.store.table.commit = () => Promise.reject(new Error("Storage is down."));
    await app.advance(4);
    expect(outcomes()).toEqual(["stopped"]);
  });
});
