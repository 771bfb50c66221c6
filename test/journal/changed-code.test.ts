/** A deployment changes a handler while its job waits. */
import { describe, expect, it } from "vitest";
import { createTestApp, defineQueue, PermanentError } from "../../shared/memory/index.js";
import { lastError, start } from "./one-job.js";

/** A handler from words. "?ok" waits for an event, "~nap" sleeps, "+kid" runs a child, and the rest are steps. */
const code = (text) => async (job, step) => {
  for (const word of text.split(" ")) {
    const name = word.slice(1);
    if (word[0] === "?") await job.waitForEvent(name);
    else if (word[0] === "~") await job.sleep(name, 60);
    else if (word[0] === "+") await job.run(name, "kids", name, { delay: 60 });
    else await step(word);
  }
};

/** Runs the old code up to its wait, deploys the new, and sends the event "ok". */
async function change(before, after, options?) {
  const order = await start(typeof before === "string" ? code(before) : before, options);
  await order.after(5);
  const old = order.tried.splice(0);
  order.deploy(typeof after === "string" ? code(after) : after);
  await order.event("ok");
  return { ...order, old, job: await order.end() };
}

function expectDiverged(job, ...named) {
  expect(job).toMatchObject({ state: "dead", reason: "diverged" });
  for (const name of named) expect(lastError(job)).toContain(`"${name}"`);
}

describe("a waiting job goes on", () => {
  it.for([
    ["a step is added first", "a b ?ok c", "new a b ?ok c", "new c"],
    ["a step is added between two", "a b ?ok c", "a new b ?ok c", "new c"],
    ["a step is added before the wait", "a b ?ok c", "a b new ?ok c", "new c"],
    ["two steps are added", "a b ~nap c", "one a two b ~nap c", "one two c"],
    ["a sleep is added", "a b ?ok c", "a ~nap b ?ok c", "c"],
    ["the first step is left out", "a b ?ok c", "b ?ok c", "c"],
    ["the step before the wait is left out", "a b ?ok c", "a ?ok c", "c"],
    ["two steps are swapped", "a b ?ok c", "b a ?ok c", "c"],
    ["the steps after the wait are others", "a +kid c", "a +kid d e", "d e"],
    ["a step is left out, and another added after the wait", "a b ?ok c", "a ?ok new c", "new c"],
  ])("if %s", async ([, before, after, expected]) => {
    const { job, tried } = await change(before, after);
    expect([job.state, job.attempt, tried.join(" ")]).toEqual(["done", 1, expected]);
  });

  it("and gives an added step's real value to the rest, and to every later run", async () => {
    const { job, tried } = await change("a ?ok", async (job, step) => {
      const added = await step("new");
      await code("a ?ok ~nap")(job, step);
      return added;
    });
    expect([job.result, tried]).toEqual(["new", ["new"]]);
  });

  it("if a step is added beside a stored one", async () => {
    const { job, tried } = await change("a ?ok", async (job, step) => {
      const values = await Promise.all([step("new"), step("a")]);
      await job.waitForEvent("ok");
      return values;
    });
    expect([job.result, tried]).toEqual([["new", "a"], ["new"]]);
  });

  it("if a step is added to a loop", async () => {
    const order = await start(code("poll ~nap poll ~nap poll ~nap"));
    await order.after(90);
    order.deploy(code("poll log ~nap poll log ~nap poll log ~nap"));
    const job = await order.end();
    expect([job.state, order.tried.filter((name) => name === "poll").length]).toEqual(["done", 3]);
    expect(order.tried.at(-1)).toBe("log");
  });

  it("if one of two steps that ran side by side is left out", async () => {
    const both = (job, step) =>
      Promise.all([step("a"), step("b")]).then(() => code("?ok c")(job, step));
    const { job, tried } = await change(both, "b ?ok c", { takes: { b: 1 } });
    expect([job.state, tried]).toEqual(["done", ["c"]]);
  });

  it("if the steps inside a stored step are others", async () => {
    const handler = (inner) => (job, step) =>
      job.step("outer", () => step(inner)).then(() => code("?ok c")(job, step));
    const { job, tried } = await change(handler("a"), handler("b"));
    expect([job.state, tried]).toEqual(["done", ["c"]]);
  });
});

describe("a waiting job has diverged, before anything new runs", () => {
  it.for([
    ["a step is renamed", "charge ?ok ship", "pay ?ok ship", "pay", "charge"],
    ["a step before a sleep is renamed", "charge ~nap ship", "pay ~nap ship", "pay", "charge"],
    ["a step before a child is renamed", "charge +kid ship", "pay +kid ship", "pay", "charge"],
    ["its wait is renamed", "charge ?ok ship", "charge ?approval ship", "approval", "ok"],
    ["its wait is left out", "charge ?ok ship", "charge ship", "ship", "ok"],
    ["it takes another branch", "a b ?ok c", "a x y ?ok c", "x", "b"],
    ["a step has become a wait", "review ?ok ship", "?review ?ok ship", "review"],
    ["a child has become a sleep", "+x ship", "~x ship", "x"],
    ["a sleep has become a step", "~x ship", "x ship", "x"],
  ])("if %s", async ([, before, after, ...named]) => {
    const { job, tried } = await change(before, after);
    expectDiverged(job, ...named);
    expect(tried).toEqual([]);
  });

  it("and does not refund an approved order at the timeout of a renamed wait", async () => {
    const handler = (name) => async (job, step) =>
      step(
        (await job.waitForEvent(name, { timeoutSeconds: 100 })) === undefined ? "refund" : "ship",
      );
    const order = await start(handler("approval"));
    await order.after(5);
    order.deploy(handler("approved"));
    await order.event("approved", true);
    expectDiverged(await order.end(), "approved", "approval");
    expect(order.tried).toEqual([]);
  });

  it.for([
    ["a follow-up", (job) => job.send("new", "kids", 1)],
    ["a child", (job) => job.run("new", "kids", 1)],
  ])("and does not send %s that stands in a stored step's place", async ([, send]) => {
    const { job, kidRuns, site } = await change("old ?ok", (job) =>
      send(job).then(() => job.waitForEvent("ok")),
    );
    await site.pass(10);
    expectDiverged(job, "new", "old");
    expect(kidRuns).toEqual([]);
  });

  it.for([
    ["throws", (value) => value.length],
    ["returns", (value) => value === undefined],
  ])("if without a new step's value it %s before the stored ones", async ([, isOver]) => {
    const { job, tried } = await change("a ?ok", async (job, step) => {
      if (isOver(await step("new")) === true) return "early";
      await code("a ?ok")(job, step);
    });
    expectDiverged(job, "new");
    expect([tried, job.result]).toEqual([[], undefined]);
  });

  it("though the handler catches every error", async () => {
    const { job, tried } = await change("charge ?ok", (job, step) =>
      code("pay ?ok")(job, step).catch(() => step("refund")),
    );
    expectDiverged(job, "pay", "charge");
    expect(tried).toEqual([]);
  });
});

describe("a job that has never waited", () => {
  /** Runs other steps in its second attempt. */
  const retried = (first, second, options?) =>
    start(async (job, step) => {
      if (job.attempt > 1) return second(job, step);
      await first(job, step);
      throw new Error("Passing.");
    }, options);

  it("finds its steps by name alone, so its list may change", async () => {
    const order = await retried(code("a b c"), code("d c e"));
    expect([(await order.end()).state, order.tried.join(" ")]).toEqual(["done", "a b c d e"]);
  });

  it("has diverged if it uses a stored name for another kind of call", async () => {
    expectDiverged(await (await retried(code("review"), code("?review"))).end(), "review");
  });

  it("has diverged if it starts something new, and does not reach a failure in its history", async () => {
    const saga = (name) => (job, step) => step(name).catch(() => step("refund"));
    const order = await retried(saga("ship"), saga("dispatch"), { fails: { ship: 1 } });
    expectDiverged(await order.end(), "dispatch", "ship");
    expect(order.tried).toEqual(["ship", "refund"]);
  });
});

describe("a job that has diverged", () => {
  it("diverges again when redriven, and follows its old path once the old code is back", async () => {
    const order = await change("charge ?ok ship", "pay ?ok ship");
    expectDiverged(await order.again(), "pay", "charge");
    order.deploy(code("charge ?ok ship"));
    expect([(await order.again()).state, order.tried]).toEqual(["done", ["ship"]]);
  });

  it("goes on by name with acceptChanges, also through later waits", async () => {
    const order = await change("a charge ?ok ship", "a pay ?ok ship ~nap mail ~nap");
    const job = await order.again({ acceptChanges: true });
    expect([job.state, order.tried]).toEqual(["done", ["pay", "ship", "mail"]]);
  });

  it("makes its new kind of call with acceptChanges", async () => {
    const order = await change("review ?ok ship", "?review ?ok ship");
    await order.redrive({ acceptChanges: true });
    expect((await order.after(60)).waitingFor).toEqual({ type: "event", name: "review" });
    await order.event("review");
    expect([(await order.end()).state, order.tried]).toEqual(["done", ["ship"]]);
  });

  it("is guarded against the next change after one was accepted", async () => {
    const order = await change("charge ?ok ship ?last", "pay ?ok ship ?last");
    await order.redrive({ acceptChanges: true });
    await order.after(60);
    order.deploy(code("pay ?ok dispatch ?last"));
    await order.event("last");
    expectDiverged(await order.end(), "dispatch", "ship");
  });
});

describe("job.version", () => {
  it("is the queue's when the job first ran, and by default 1", async () => {
    const order = await start(code("charge ?ok"));
    const delayed = await order.another({}, { delay: 60 });
    await order.after(5);
    const branching = (job, step) =>
      code(job.version < 2 ? "charge ?ok" : "pay ?ok")(job, step).then(() => job.version);
    order.deploy(branching, { version: 2 });
    for (const one of [order, delayed]) await one.event("ok");
    expect([await order.end(), await delayed.end()]).toMatchObject(
      [1, 2].map((version) => ({ version, result: version })),
    );
    expect(order.tried).toEqual(["charge", "pay"]);
  });

  it("stays through a redrive of a job with no steps", async () => {
    const order = await start(() => Promise.reject(new PermanentError("No.")), { version: 3 });
    await order.end();
    order.deploy((job) => job.version, { version: 4 });
    expect((await order.again()).result).toBe(3);
  });
});

it("a test app's deploy replaces the code and keeps the jobs", async () => {
  const ordersOf = (name) =>
    defineQueue({
      name: "orders",
      handler: (job) => code(`${name} ?ok`)(job, (step) => job.step(step, () => {})),
    });
  const [old, renamed] = [ordersOf("charge"), ordersOf("pay")];
  const app = createTestApp({ queues: [old] });
  const { id } = await old.send({});
  await app.advance(5);
  await app.deploy({ queues: [renamed] });
  await renamed.sendEvent(id, "ok");
  expectDiverged(await app.wait(renamed, id), "pay", "charge");
  expect(await app.redrive(renamed, { all: true, acceptChanges: true })).toBe(1);
  expect((await app.wait(renamed, id)).state).toBe("done");
});

it("a step inside a removed step does not stand in for one with its name after a wait", async () => {
  const call = (job, name) => job.step(name, () => job.step("request", () => name));
  const rest = (job) => job.sleep("nap", 60).then(() => call(job, "ship"));
  const order = await start((job) => call(job, "quote").then(() => rest(job)));
  await order.after(5);
  order.deploy(rest);
  expect((await order.end()).result).toBe("ship");
});

describe("a name that is used more than once", () => {
  it.for([
    ["gains an earlier use", "~nap mail ?ok ship", "mail ~nap mail ?ok ship"],
    ["loses its first use", "mail ~nap mail ?ok ship", "~nap mail ?ok ship"],
  ])("makes the job diverge if it %s", async ([, before, after]) => {
    const order = await start(code(before));
    await order.after(100);
    order.tried.splice(0);
    order.deploy(code(after));
    await order.event("ok");
    expectDiverged(await order.end(), "mail");
    expect(order.tried).toEqual([]);
  });

  it.for([
    ["a step", "mail ~nap new mail ?ok ship", "new ship"],
    ["a sleep", "~new mail ~nap mail ?ok ship", "ship"],
  ])("lets the job go on if %s is added", async ([, after, expected]) => {
    const order = await start(code("mail ~nap mail ?ok ship"));
    await order.after(100);
    order.tried.splice(0);
    order.deploy(code(after));
    await order.event("ok");
    expect([(await order.end()).state, order.tried.join(" ")]).toEqual(["done", expected]);
  });
});
