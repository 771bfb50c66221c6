/** Steps that are undone before their job ends dead or cancelled. */
import { AsyncLocalStorage } from "node:async_hooks";
import { describe, expect, it } from "vitest";
import { createTestApp, defineQueue, PermanentError } from "../../shared/memory/index.js";
import { lastError, names, start } from "./one-job.js";

const states = ({ undos = [] }) => undos.map(({ name, state }) => `${name} ${state}`);
const undone = ({ did }) => did.filter((name) => name.startsWith("un"));
const permanent = () => new PermanentError("Never.");

/** As `start`. `undoable(name)` is a step whose undo acts as `un<name>`. */
async function saga(handler, options?) {
  const wrap = (code) => (job, step, act) =>
    code(job, (name, more?) => step(name, { undo: (value) => act(`un${value}`), ...more }), step);
  const order = await start(wrap(handler), options);
  return {
    ...order,
    deploy: (code, more?) => order.deploy(wrap(code), more),
    cancel: async () => (await order.api.delete(`/queues/work/jobs/${order.id}`)).body,
    plan: async () =>
      (await order.api.get(`/manage/queues/work/jobs/${order.id}/redrive-plan`)).body,
  };
}

async function shop(job, undoable, step) {
  await undoable("reserve");
  await undoable("charge");
  await step("ship");
}

async function approved(job, undoable, step) {
  await undoable("reserve");
  await undoable("charge");
  await job.waitForEvent("approval");
  await step("ship");
}

describe("a job that is about to die", () => {
  it("is undone newest first, and ends with its own reason and error", async () => {
    const order = await saga(shop, { attempts: 3, fails: { ship: 3, uncharge: 2, unreserve: 2 } });
    const job = await order.end();
    expect(order.did).toEqual(["reserve", "charge", "uncharge", "unreserve"]);
    expect([job.state, job.reason, job.undoing]).toEqual(["dead", "exhausted", undefined]);
    expect([lastError(job), names(job.steps)]).toEqual(["No ship.", ["reserve", "charge"]]);
    expect(states(job)).toEqual(["charge done", "reserve done"]);
    expect(job.errors.filter(({ undo }) => undo).map(({ step }) => step)).toEqual([
      "charge",
      "charge",
      "reserve",
      "reserve",
    ]);
  });

  it("undoes nothing for a retry, or once it is done", async () => {
    const order = await saga(shop, { fails: { ship: 2 } });
    const job = await order.end();
    expect([job.state, job.undos, undone(order)]).toEqual(["done", undefined, []]);
  });

  it("dies at once if its only step with an undo has failed", async () => {
    const order = await saga(shop, { fails: { reserve: [permanent()] } });
    const job = await order.end();
    expect([job.reason, job.undos, order.tried]).toEqual(["permanent", undefined, ["reserve"]]);
    expect(order.site.logs.join()).not.toContain("undone");
  });

  it("does not run again the code that comes after its last step with an undo", async () => {
    let runs = 0;
    const order = await saga(async (job, undoable) => {
      await undoable("charge");
      runs++;
      throw permanent();
    });
    expect([(await order.end()).state, undone(order), runs]).toEqual(["dead", ["uncharge"], 1]);
  });

  it("undoes each use of a name, and steps that ran side by side by when they ended", async () => {
    const values = [];
    const order = await saga(
      async (job, undoable) => {
        await Promise.all([undoable("slow"), undoable("quick")]);
        for (const round of [1, 2]) {
          await job.step("bill", () => new Date(round), { undo: (at) => values.push(+at) });
          await job.sleep("month", 60);
        }
        throw permanent();
      },
      { takes: { slow: 2 } },
    );
    await order.end();
    expect([values, undone(order)]).toEqual([
      [2, 1],
      ["unslow", "unquick"],
    ]);
  });

  it("runs an undo in the async context of its step", async () => {
    const [tenant, seen] = [new AsyncLocalStorage(), []];
    const order = await saga(async (job) => {
      const undo = () => seen.push(tenant.getStore());
      await tenant.run("acme", () => job.step("charge", () => {}, { undo }));
      throw permanent();
    });
    await order.end();
    expect(seen).toEqual(["acme"]);
  });

  it("is not undone if it has diverged", async () => {
    const order = await saga(approved);
    await order.after(5);
    order.deploy((job, undoable) => undoable("other").then(() => job.waitForEvent("approval")));
    await order.event("approval");
    const job = await order.end();
    expect([job.reason, states(job)]).toEqual(["diverged", ["charge pending", "reserve pending"]]);
    expect(undone(order)).toEqual([]);
  });

  it("keeps its order key, and is copied to the deadLetterQueue only afterwards", async () => {
    const order = await saga(shop, {
      ...{ fails: { ship: [permanent()] }, takes: { uncharge: 20 } },
      ...{ send: { orderKey: "a" }, deadLetterQueue: "kids" },
    });
    const next = await order.another({}, { orderKey: "a" });
    expect(await order.after(10)).toMatchObject({ state: "running", undoing: "dead" });
    expect([(await next.get()).attempt, order.kidRuns]).toEqual([0, []]);
    await order.after(60);
    expect(order.kidRuns).toHaveLength(1);
  });
});

describe("a cancel", () => {
  it("undoes a job that waits, answers with `undoing`, and refuses its events", async () => {
    const order = await saga(approved, { takes: { uncharge: 5 } });
    expect(states(await order.after(5))).toEqual(["charge pending", "reserve pending"]);
    expect(await order.cancel()).toMatchObject({ state: "queued", undoing: "cancelled" });
    expect(await order.event("approval")).toBe("409 job_cancelled");
    await order.after(2);
    expect(await order.cancel()).toMatchObject({ state: "running", undoing: "cancelled" });
    expect([(await order.end()).state, order.tried]).toEqual([
      "cancelled",
      ["reserve", "charge", "uncharge", "unreserve"],
    ]);
  });

  it("lets a step with an undo finish unaborted, with its inner steps, and starts no more", async () => {
    const seen = [];
    const order = await saga(
      async (job, undoable, step) => {
        const charge = async ({ signal }) => {
          await step("authorise");
          await step("capture");
          seen.push(signal.aborted, job.signal.aborted);
          return "payment";
        };
        await job.step("charge", charge, { undo: (payment) => seen.push(payment) });
        seen.push("went on");
      },
      { takes: { authorise: 100 } },
    );
    await order.after(5);
    expect(await order.cancel()).toMatchObject({ state: "running", undoing: "cancelled" });
    const job = await order.end();
    expect([job.state, job.errors, seen]).toEqual(["cancelled", [], [false, false, "payment"]]);
  });

  it("does not undo or repeat a step that fails meanwhile", async () => {
    const order = await saga(shop, { takes: { charge: 50 }, fails: { charge: 1 } });
    await order.after(5);
    await order.cancel();
    expect((await order.end()).state).toBe("cancelled");
    expect(order.tried).toEqual(["reserve", "charge", "unreserve"]);
  });

  it("does not try again a step that is between its own tries", async () => {
    const order = await saga(
      async (job, undoable) => {
        await undoable("reserve");
        await undoable("charge", { attempts: 3, backoffSeconds: 600 });
      },
      { fails: { charge: 1 } },
    );
    await order.after(5);
    await order.cancel();
    expect((await order.end()).state).toBe("cancelled");
    expect(order.tried).toEqual(["reserve", "charge", "unreserve"]);
  });

  it("aborts a step that has no undo", async () => {
    const order = await saga(async (job, undoable) => {
      await undoable("charge");
      await job.step("ship", () => new Promise((_, reject) => (job.signal.onabort = reject)));
    });
    await order.after(5);
    await order.cancel();
    expect([(await order.after(15)).state, undone(order)]).toEqual(["cancelled", ["uncharge"]]);
  });

  it("wins over a handler that returns before it has heard of it", async () => {
    const order = await saga(async (job, undoable) => {
      await undoable("charge");
      await order.site.pause(3);
    });
    await order.after(1);
    await order.cancel();
    expect([(await order.end()).state, undone(order)]).toEqual(["cancelled", ["uncharge"]]);
  });

  it("has a job that was going to die end cancelled", async () => {
    const order = await saga(shop, { fails: { ship: [permanent()] }, takes: { uncharge: 20 } });
    await order.after(5);
    expect((await order.cancel()).undoing).toBe("cancelled");
    const job = await order.end();
    expect([job.state, job.reason, order.tried.length]).toEqual(["cancelled", undefined, 5]);
  });

  it("first cancels the children, and waits until they are undone", async () => {
    const events = [];
    async function handler(job) {
      const undo = () => order.site.pause(30).then(() => events.push("child"));
      await job.step("book", () => {}, { undo });
      await job.sleep("stay", 3600);
    }
    const order = await saga(
      async (job) => {
        await job.step("charge", () => {}, { undo: () => events.push("parent") });
        await job.runMany("legs", "kids", [{ data: 1 }, { data: 2 }]);
      },
      { kids: { handler } },
    );
    await order.after(5);
    await order.cancel();
    expect([(await order.end()).state, events]).toEqual([
      "cancelled",
      ["child", "child", "parent"],
    ]);
    expect(await order.listKids("cancelled")).toHaveLength(2);
  });
});

describe("a crash", () => {
  it("has a step with no outcome run again under its key before the undos", async () => {
    const keys = [];
    const order = await saga(async (job, undoable) => {
      await undoable("reserve");
      const charge = () => (keys.push(job.stepKey()), order.site.pause(10));
      await job.step("charge", charge, { undo: () => keys.push(job.stepKey()) });
      keys.push("went on");
    });
    await order.after(5);
    order.site.crash();
    await order.cancel();
    expect(states(await order.end())).toEqual(["charge done", "reserve done"]);
    expect([keys.length, keys[0] === keys[1], keys[1] === keys[2]]).toEqual([3, true, false]);
  });

  it.for([
    ["passes", [undefined, new Error("Busy.")], "cancelled", ["uncharge", "unreserve"]],
    ["is permanent", [undefined, permanent()], "cancelled", ["unreserve"]],
    ["lasts", 9, "dead", ["unreserve"]],
  ])("copes with a failure of that step that %s", async ([, charge, state, undos]) => {
    const order = await saga(shop, { attempts: 2, takes: { charge: 10 }, fails: { charge } });
    await order.after(5);
    order.site.crash();
    await order.cancel();
    const job = await order.end();
    expect([job.state, undone(order)]).toEqual([state, undos]);
    if (state === "dead") expect(lastError(job)).toContain("not known whether the step succeeded");
  });

  it("does not repeat an undo that was stored, nor a step inside one", async () => {
    const order = await saga(
      async (job, undoable, step) => {
        const undo = async () => [
          await step("void"),
          await job.send("mail", "kids", 1),
          await step("close"),
        ];
        await step("reserve", { undo });
        await undoable("charge");
        throw permanent();
      },
      { takes: { close: 10 } },
    );
    await order.after(5);
    order.site.crash();
    expect((await order.end()).reason).toBe("permanent");
    expect(order.tried).toEqual(["reserve", "charge", "uncharge", "void", "close", "close"]);
    expect(order.kidRuns).toEqual([1]);
  });
});

describe("an undo that cannot be done", () => {
  it.for([
    ["keeps failing", { fails: { uncharge: 2 } }, "No uncharge."],
    ["fails for good", { fails: { uncharge: [permanent()] } }, "Never."],
    ["hangs", { takes: { uncharge: 1e6 }, timeoutSeconds: 10 }, "Timed out after 10 s"],
  ])("is given up if it %s, and alone is run by a redrive", async ([, options, why]) => {
    const order = await saga(approved, { attempts: 2, ...options });
    await order.after(5);
    await order.cancel();
    const job = await order.end();
    expect([job.state, job.reason, undone(order)]).toEqual(["dead", "undo_failed", ["unreserve"]]);
    expect(lastError(job)).toContain(`The step "charge" could not be undone. ${why}`);
    expect(states(job)).toEqual(["charge failed", "reserve done"]);
    expect(await order.plan()).toEqual({ steps: [], undos: [{ name: "charge" }] });
    delete options.takes?.uncharge;
    expect((await order.again()).state).toBe("cancelled");
    expect(order.did).toEqual(["reserve", "charge", "unreserve", "uncharge"]);
  });

  it("is given up if it kills its worker", async () => {
    const order = await saga(
      async (job, undoable, step) => {
        await undoable("reserve");
        await step("charge", { undo: () => (order.site.crash(), new Promise(() => {})) });
        throw permanent();
      },
      { interruptions: 2 },
    );
    expect(states(await order.end())).toEqual(["charge failed", "reserve done"]);
  });

  it("is retried if the handler's own code fails on the way to it", async () => {
    let runs = 0;
    const order = await saga(async (job, undoable) => {
      if (++runs === 2) throw new Error("No connection.");
      await undoable("charge");
      throw permanent();
    });
    expect([(await order.end()).reason, undone(order)]).toEqual(["permanent", ["uncharge"]]);
  });
});

describe("after a deployment", () => {
  async function cancelUnder(code, first = approved) {
    const order = await saga(first);
    await order.after(5);
    order.deploy(code);
    await order.cancel();
    return { order, job: await order.end() };
  }

  it("undos lie beyond new steps and waits, which do not run", async () => {
    const { order, job } = await cancelUnder(async (job, undoable, step) => {
      await undoable("check");
      await job.sleep("nap", 60);
      await approved(job, undoable, step);
    });
    expect([job.state, order.tried.slice(2)]).toEqual(["cancelled", ["uncharge", "unreserve"]]);
  });

  it("an undo is not run past a renamed step, until the code is restored", async () => {
    const { order, job } = await cancelUnder(async (job, undoable) => {
      await undoable("hold");
      await undoable("charge");
    });
    expect([job.reason, undone(order)]).toEqual(["undo_failed", []]);
    expect(lastError(job)).toContain(
      'It calls the step "hold", and leaves out the step "reserve".',
    );
    order.deploy(approved);
    expect([(await order.again()).state, undone(order).length]).toEqual(["cancelled", 2]);
  });

  it("an undo that has left the code is given up", async () => {
    const { job } = await cancelUnder((job, undoable, step) =>
      step("reserve").then(() => undoable("charge")),
    );
    expect(states(job)).toEqual(["charge done", "reserve failed"]);
    expect(lastError(job)).toContain("no longer has an undo");
  });

  it("an undo that is new runs for a step that had succeeded", async () => {
    const order = await saga((job, _, step) => approved(job, step, step), {
      fails: { ship: [permanent()] },
    });
    await order.after(5);
    order.deploy(approved);
    await order.event("approval");
    expect([(await order.end()).state, undone(order)]).toEqual(["dead", ["uncharge", "unreserve"]]);
  });
});

describe("a redrive", () => {
  it("of an undone job goes from its earliest undone step, with new keys", async () => {
    const keys = [];
    const order = await saga(
      async (job, undoable, step) => {
        await step("load");
        await Promise.all([undoable("reserve"), undoable("book")]);
        await job.step("charge", () => keys.push(job.idempotencyKey, job.stepKey()));
        await step("ship");
      },
      { fails: { ship: [permanent(), permanent()] } },
    );
    await order.end();
    const { steps, newKeys } = await order.plan();
    expect([names(steps), newKeys]).toEqual([["reserve", "book", "charge"], true]);
    await order.again();
    expect((await order.again()).state).toBe("done");
    const round = ["reserve", "book", "unbook", "unreserve"];
    expect(order.did).toEqual(["load", ...round, ...round, "reserve", "book", "ship"]);
    expect(new Set(keys).size).toBe(6);
  });

  it("of a parent starts its undone child anew", async () => {
    const did = [];
    async function handler(job) {
      await job.step("book", () => did.push("book"), { undo: () => did.push("unbook") });
      if (did.length === 1) throw permanent();
    }
    const order = await saga((job) => job.run("leg", "kids", 1), { kids: { handler } });
    expect((await order.end()).state).toBe("dead");
    expect([(await order.again()).state, did]).toEqual(["done", ["book", "unbook", "book"]]);
  });

  it("that forgets a step which was not undone leaves its undo owed", async () => {
    const order = await saga(approved);
    await order.after(5);
    order.deploy((job) => job.sleep("approval", 1));
    await order.event("approval");
    expect((await order.end()).reason).toBe("diverged");
    order.deploy(approved);
    await order.api.patch("/manage/queues/work", { paused: true });
    await order.after(5);
    await order.redrive({ from: "reserve" });
    await order.cancel();
    await order.api.patch("/manage/queues/work", { paused: false });
    expect([(await order.end()).state, undone(order)]).toEqual([
      "cancelled",
      ["uncharge", "unreserve"],
    ]);
  });

  it.for([
    ["fails for good", { fails: { reserve: [undefined, permanent()] } }],
    ["keeps failing", { fails: { reserve: [undefined, new Error("A."), new Error("B.")] } }],
    ["hangs", { fails: { reserve: { 3: permanent() } }, takes: {}, timeoutSeconds: 10 }],
  ])("undoes that step's first success if it then %s", async ([, options]) => {
    const order = await saga(approved, { attempts: 2, ...options });
    await order.after(5);
    order.deploy((job) => job.sleep("approval", 1));
    await order.event("approval");
    await order.end();
    order.deploy(approved);
    if (options.takes) options.takes.reserve = 1e6;
    await order.redrive({ from: "reserve" });
    await order.after(15);
    delete options.takes?.reserve;
    expect((await order.end()).state).toBe("dead");
    expect(undone(order).sort()).toEqual(["uncharge", "unreserve"]);
  });
});

it("moves a job with undos only to a queue that can run them", async () => {
  const order = await saga(approved, { kids: { batch: { size: 2 }, handler() {} } });
  await order.after(5);
  await order.api.patch("/manage/queues/work", { paused: true });
  const { body } = await order.api.post("/manage/queues/work/move", { to: "kids" });
  expect(body).toMatchObject({ count: 0, skipped: 1 });
});

it.for([
  [{ undo: "refund" }, false, "undo"],
  [{ undo() {} }, true, "A step inside a step takes no undo."],
])("refuses a wrong undo (%#)", async ([options, isInner, message]) => {
  const wrong = (job) => job.step("charge", () => {}, options);
  const handler = (job) => (isInner ? job.step("pay", () => wrong(job)) : wrong(job));
  const work = defineQueue({ name: "work", handler });
  const job = await createTestApp({ queues: [work] }).run(work, {});
  expect([job.reason, lastError(job)]).toEqual(["permanent", expect.stringContaining(message)]);
});
