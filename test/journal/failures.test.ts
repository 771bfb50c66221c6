/** Which failures of steps are history, and which are tried again. */
import { describe, expect, it } from "vitest";
import {
  createTestApp,
  defineQueue,
  PermanentError,
  RetryAfter,
} from "../../shared/memory/index.js";
import { range } from "../support/lists.js";
import { lastError, names, start } from "./one-job.js";

async function shipOrRefund(job, step) {
  try {
    await step("ship");
  } catch {
    await step("refund");
    await step("mail");
  }
}

/** Throws in the first attempt, so that there is a second. */
function stumble(job) {
  if (job.attempt === 1) throw new Error("Passing.");
}

describe("an order that was refunded is not shipped", () => {
  it.for([
    ["fails once", new Error("No mail."), 2],
    ["asks to be retried later", new RetryAfter(5), 1],
  ])("when the next step %s", async ([, error, attempt]) => {
    const order = await start(shipOrRefund, { fails: { ship: 1, mail: [error] } });
    const job = await order.end();
    expect(order.tried).toEqual(["ship", "refund", "mail", "mail"]);
    expect(job).toMatchObject({ state: "done", attempt });
    expect(job.failedSteps).toMatchObject([
      { name: "ship", error: expect.stringMatching("No ship") },
    ]);
  });

  it.for([
    ["shuts down", "mail", "beginShutdown"],
    ["crashes", "mail", "crash"],
    ["crashes", "refund", "crash"],
  ])("when the worker %s during the %s", async ([, slow, cut]) => {
    const order = await start(shipOrRefund, { fails: { ship: 1 }, takes: { [slow]: 20 } });
    await order.after(1);
    expect(order.tried.at(-1)).toBe(slow);
    void order.site[cut]();
    const job = await order.end();
    expect([job.state, order.did, names(job.failedSteps)]).toEqual([
      "done",
      ["refund", "mail"],
      ["ship"],
    ]);
  });

  it.for([
    ["alone", (step) => step("ship")],
    ["beside another", (step) => Promise.all([step("ship"), step("pack")])],
  ])("when it failed %s, and the run after a crash throws before the refund", async ([, ship]) => {
    const order = await start(
      async (job, step) => {
        try {
          await ship(step);
        } catch {
          if (job.attempt === 2) throw new Error("No database.");
          await step("refund");
        }
      },
      { fails: { ship: 1 }, takes: { pack: 30, refund: 20 } },
    );
    await order.after(1);
    order.site.crash();
    expect(await order.end()).toMatchObject({ state: "done", attempt: 3 });
    expect(order.did.filter((name) => name !== "pack")).toEqual(["refund"]);
  });

  it("when the job dies of the next step, and is redriven", async () => {
    const fails = { ship: 1, mail: [new PermanentError("No address.")] };
    const order = await start(shipOrRefund, { fails });
    expect((await order.end()).state).toBe("dead");
    expect([(await order.again()).state, order.did]).toEqual(["done", ["refund", "mail"]]);
  });
});

describe("an order that is shipped is not refunded", () => {
  it("if its step fails after another branch has made the handler throw", async () => {
    const order = await start((job, step) => Promise.all([shipOrRefund(job, step), step("log")]), {
      fails: { log: 1, ship: 1 },
      takes: { ship: 2, log: 1 },
    });
    expect([(await order.end()).state, order.did]).toEqual(["done", ["log", "ship"]]);
  });

  it.for([
    ["starts a child", (job, ship) => ship().catch(() => job.run("refund", "kids", "refund"))],
    ["is inside a step", (job, ship) => job.step("try", () => ship().catch(() => "refund"))],
  ])("if a shutdown aborts its step, and the catch %s", async ([, handler]) => {
    let isStuck = true;
    const order = await start((job) => {
      const ship = () =>
        isStuck ? new Promise((_, reject) => (job.signal.onabort = reject)) : "shipped";
      return handler(job, () => job.step("ship", ship));
    });
    await order.after(1);
    isStuck = false;
    void order.site.beginShutdown();
    expect([(await order.end()).result, order.kidRuns]).toEqual(["shipped", []]);
  });
});

describe("a failure is history", () => {
  it.for([
    ["a step", (job, step) => step("note")],
    ["a send", (job) => job.send("note", "kids", 1)],
    ["a sleep", (job) => job.sleep("note", 10)],
    ["a wait for an event", (job) => job.waitForEvent("note", { timeoutSeconds: 10 })],
    ["a child", (job) => job.run("note", "kids", 1)],
  ])("once the handler goes on from it with %s", async ([, goOn]) => {
    const order = await start(
      async (job, step) => {
        const outcome = await step("ship").catch(
          async ({ message }) => (await goOn(job, step), message),
        );
        stumble(job);
        return outcome;
      },
      { fails: { ship: 1 } },
    );
    expect(await order.end()).toMatchObject({ result: "No ship.", attempt: 2 });
    expect(order.tried.filter((name) => name === "ship")).toHaveLength(1);
  });

  it("if the handler goes on after an await outside any step", async () => {
    const order = await start(
      async (job, step) => {
        await step("ship").catch(() => order.site.pause(2).then(() => step("refund")));
        stumble(job);
      },
      { fails: { ship: 1 } },
    );
    expect([(await order.end()).state, order.tried]).toEqual(["done", ["ship", "refund"]]);
  });

  it("and comes again in the order in which it came", async () => {
    const seen = [];
    const order = await start(
      async (job, step) => {
        const ends = [];
        const note = (name) =>
          step(name).then(
            () => ends.push(name),
            () => ends.push(`${name}!`),
          );
        await Promise.all(["a", "b", "c", "d"].map(note));
        seen.push(ends.join(" "));
        await job.sleep("nap", 10);
        stumble(job);
      },
      { fails: { a: 1, c: 1 }, takes: { a: 4, b: 3, c: 2, d: 1 } },
    );
    await order.end();
    expect([new Set(seen), order.tried.length]).toEqual([new Set(["d c! b a!"]), 4]);
  });

  it.for([
    ["before", 1],
    ["after", 9],
  ])("if its step was under way beside one that is, and fails %s that", async ([, seconds]) => {
    const order = await start(
      async (job, step) => {
        try {
          await Promise.all([step("flight"), step("hotel")]);
        } catch {
          await step("refund");
        }
        stumble(job);
      },
      { fails: { flight: 1, hotel: 1 }, takes: { flight: 5, hotel: seconds } },
    );
    const job = await order.end();
    expect([job.state, order.tried]).toEqual(["done", ["flight", "hotel", "refund"]]);
    expect(names(job.failedSteps).sort()).toEqual(["flight", "hotel"]);
  });

  it("if it ended a race, though the loser's value would have led to the same step", async () => {
    const order = await start(
      async (job, step) => {
        const carrier = await Promise.race([step("post"), step("courier")]).catch(() => "none");
        await step("mail");
        stumble(job);
        return carrier;
      },
      { fails: { post: 1 }, takes: { post: 1, courier: 2, mail: 5 } },
    );
    expect([(await order.end()).result, order.tried]).toEqual([
      "none",
      ["post", "courier", "mail"],
    ]);
  });

  it.for([
    ["any", { post: 1, courier: 2 }],
    ["race", { post: 3, courier: 2 }],
  ])("if Promise.%s passed over it", async ([combinator, takes]) => {
    const order = await start(
      async (job, step) => {
        const carrier = await Promise[combinator]([step("post"), step("courier")]);
        await order.site.pause(5);
        stumble(job);
        return carrier;
      },
      { fails: { post: 1 }, takes },
    );
    expect([(await order.end()).result, order.tried]).toEqual(["courier", ["post", "courier"]]);
  });
});

describe("a failure is not history, and its step runs again", () => {
  it.for([
    ["nothing catches it", (step) => step("ship")],
    [
      "the handler only throws another error",
      (step) => step("ship").catch(() => Promise.reject(new Error("Other."))),
    ],
  ])("if %s", async ([, ship]) => {
    const order = await start((job, step) => step("pay").then(() => ship(step)), {
      fails: { ship: 1 },
    });
    const job = await order.end();
    expect([job.state, job.attempt, names(job.failedSteps)]).toEqual(["done", 2, []]);
    expect(order.tried).toEqual(["pay", "ship", "ship"]);
  });

  it.for(["all", "allSettled"])(
    "if only a sibling under Promise.%s went on",
    async (combinator) => {
      const order = await start(
        async (job, step) => {
          const chain = async (n) => (await step(`fetch ${n}`), step(`save ${n}`));
          const ends = await Promise[combinator]([1, 2].map(chain));
          const failed = ends.find(({ reason }) => reason);
          if (failed) throw failed.reason;
        },
        { fails: { "fetch 1": 1 }, takes: { "fetch 2": 2, "save 2": 2 } },
      );
      expect(await order.end()).toMatchObject({ state: "done", attempt: 2 });
      expect(order.did.sort()).toEqual(["fetch 1", "fetch 2", "save 1", "save 2"]);
    },
  );

  it.for([{ a: 1 }, { a: 1, b: 1 }])(
    "if a pool began its next task as the handler threw: %o",
    async (fails) => {
      const order = await start(
        (job, step) => {
          const tasks = ["a", "b", "c", "d"];
          return new Promise((resolve, reject) => {
            const next = () =>
              tasks.length > 0 &&
              step(tasks.shift()).then(next, (error) => (next(), reject(error)));
            void Promise.all([next(), next()]).then(resolve);
          });
        },
        { fails, takes: { a: 1, b: 2, c: 3 } },
      );
      const { state, attempt } = await order.end();
      expect([state, attempt, order.did.sort()]).toEqual(["done", 2, ["a", "b", "c", "d"]]);
    },
  );

  it.for([
    ["it won a Promise.race", (steps) => Promise.race(steps)],
    [
      "it was caught under Promise.all",
      async (steps) => {
        const ends = await Promise.all(steps.map((one) => one.catch((error) => error)));
        if (ends[0] instanceof Error) throw ends[0];
      },
    ],
  ])("if %s, and was then thrown", async ([, combine]) => {
    const order = await start((job, step) => combine([step("post"), step("courier")]), {
      fails: { post: 1 },
      takes: { courier: 2 },
    });
    expect([(await order.end()).state, order.did]).toEqual(["done", ["courier", "post"]]);
  });

  it("if a sibling went on through a sleep", async () => {
    const order = await start(
      async (job, step) => {
        const other = step("fetch")
          .then(() => job.sleep("nap", 10))
          .then(() => step("save"));
        const [{ reason }] = await Promise.allSettled([step("ship"), other]);
        if (reason) throw reason;
      },
      { fails: { ship: 1 }, takes: { fetch: 2 } },
    );
    expect([(await order.end()).state, order.did.sort()]).toEqual([
      "done",
      ["fetch", "save", "ship"],
    ]);
  });

  it("if nothing awaited it but Promise.resolve", async () => {
    const order = await start((job, step) => void Promise.resolve(step("audit")), {
      fails: { audit: 1 },
    });
    const job = await order.end();
    expect(job).toMatchObject({ state: "done", attempt: 2, errors: [{ step: "audit" }] });
    expect(order.did).toEqual(["audit"]);
  });
});

describe("a handler that throws a failure that is history", () => {
  const chargeOrRelease = (thrown) => async (job, step) => {
    await step("reserve");
    try {
      await step("charge");
    } catch (error) {
      await step("release");
      throw thrown(error);
    }
  };

  it.for([
    ["as it is", (error) => error],
    ["as a cause", (cause) => new Error("Not paid.", { cause })],
  ])("%s is dead at once, uncharged, and says why", async ([, thrown]) => {
    const order = await start(chargeOrRelease(thrown), { fails: { charge: 1 } });
    const job = await order.end();
    expect(job).toMatchObject({ state: "dead", reason: "permanent", attempt: 1 });
    expect(job.errors).toMatchObject([{ fromHistory: true }]);
    for (const word of ["charge", "attempts", "retrySteps"]) expect(lastError(job)).toContain(word);

    const redriven = await order.again();
    expect([redriven.state, redriven.errors.at(-1).fromHistory]).toEqual(["dead", true]);
    expect(order.tried).toEqual(["reserve", "charge", "release"]);
  });

  const inFinally = (step, options) => step("a", ...options).finally(() => step("b"));
  const inCatch = (step, options) =>
    step("a", ...options).catch((error) => step("b").then(() => Promise.reject(error)));
  async function atTheEnd(step, options) {
    const errors = [];
    for (const name of ["a", "b"])
      await step(name, ...options).catch((error) => errors.push(error));
    if (errors.length > 0) throw errors[0];
  }

  it.for([
    ["after a step in a catch", inCatch],
    ["after a step in a finally", inFinally],
    ["after a loop that collects errors", atTheEnd],
  ])("%s is dead, unless its step has attempts", async ([, shape]) => {
    const bare = await start((job, step) => shape(step, []), { fails: { a: 1 } });
    expect([await bare.end(), bare.did]).toMatchObject([{ state: "dead", attempt: 1 }, ["b"]]);
    const mended = await start((job, step) => shape(step, [{ attempts: 2 }]), { fails: { a: 1 } });
    expect([(await mended.end()).state, mended.did[0]]).toEqual(["done", "a"]);
  });

  it("uses attempts if it only replays that failure and throws RetryAfter", async () => {
    const handler = chargeOrRelease(() => new RetryAfter(5));
    const order = await start(handler, { fails: { charge: 1 }, attempts: 3 });
    expect(await order.end()).toMatchObject({ state: "dead", reason: "exhausted" });
    expect(order.tried).toEqual(["reserve", "charge", "release"]);
  });

  it("is retried if it throws an error of its own", async () => {
    const handler = chargeOrRelease(() => new Error("Not paid."));
    const order = await start(handler, { fails: { charge: 1 }, attempts: 3 });
    expect(await order.end()).toMatchObject({ state: "dead", reason: "exhausted", attempt: 3 });
    expect(order.tried).toEqual(["reserve", "charge", "release"]);
  });
});

describe("a job's count of failures", () => {
  it("starts again each month that a charge succeeds, and so does its back-off", async () => {
    const [tried, backoffs] = [new Set(), []];
    const billing = defineQueue({
      name: "billing",
      backoffSeconds: (failures) => (backoffs.push(failures), 1),
      async handler(job) {
        for (const month of range(20)) {
          await job.step("charge", () => {
            if (!tried.has(month)) throw (tried.add(month), new Error("Bank down."));
          });
          await job.sleep("month", 30 * 86_400);
        }
      },
    });
    const job = await createTestApp({ queues: [billing] }).run(billing, {});
    expect([job.state, backoffs]).toEqual(["done", Array(20).fill(1)]);
  });

  it("starts again when the step that failed succeeds", async () => {
    const order = await start(
      async (job, step) => [await step("a"), await step("b"), await step("c")],
      { fails: { a: 2, b: 2, c: 2 }, attempts: 3 },
    );
    expect(await order.end()).toMatchObject({ state: "done", attempt: 7 });
  });

  it("starts again when a wait ends", async () => {
    const order = await start(
      async (job) => {
        for (const round of [1, 2, 3]) {
          if (job.attempt === round) throw new Error("Passing.");
          await job.sleep("nap", 10);
        }
      },
      { attempts: 2 },
    );
    expect(await order.end()).toMatchObject({ state: "done", attempt: 4 });
  });

  it("does not start again for other steps, or for a wait that is only replayed", async () => {
    const order = await start(
      async (job, step) => {
        await job.sleep("nap", 10);
        await Promise.all([step("ship"), step(`log ${job.attempt}`)]);
      },
      { fails: { ship: Infinity }, attempts: 3 },
    );
    const job = await order.end();
    expect([job.state, job.attempt <= 3]).toEqual(["dead", true]);
  });

  it("does not start again for a new step in each attempt", async () => {
    const handler = (job, step) => step(`log ${job.attempt}`).then(() => step("ship"));
    const order = await start(handler, { fails: { ship: Infinity }, attempts: 3 });
    expect(await order.end()).toMatchObject({ state: "dead", reason: "exhausted", attempt: 3 });
  });
});

describe("a failure that comes again", () => {
  class PaymentError extends Error {}
  class CardDeclined extends PaymentError {
    code = 51;
  }
  class BadAmount extends RangeError {}
  class Fraud extends PermanentError {}
  const CLASSES = [
    Error,
    TypeError,
    RangeError,
    PermanentError,
    PaymentError,
    CardDeclined,
    BadAmount,
    Fraud,
  ];

  it.for([CardDeclined, PaymentError, BadAmount, Fraud, TypeError, Error])(
    "gives the same answers to instanceof, and has its fields: %o",
    async (Thrown) => {
      const error = new Thrown("No.");
      const describe = (caught) => [
        caught.message,
        caught.code,
        CLASSES.filter((Class) => caught instanceof Class),
      ];
      const seen = [];
      const order = await start(
        async (job, step) => {
          let isDeclined = false;
          await step("charge").catch((caught) => {
            seen.push(describe(caught));
            isDeclined = caught instanceof Thrown;
          });
          await job.sleep("nap", 10);
          if (!isDeclined) await step("ship");
        },
        { fails: { charge: [error] } },
      );
      expect([(await order.end()).state, order.tried]).toEqual(["done", ["charge"]]);
      expect(seen.length).toBeGreaterThan(1);
      expect(seen).toEqual(seen.map(() => describe(error)));
    },
  );

  it("leaves instanceof as it was for all other values", async () => {
    const order = await start((job, step) => step("charge").catch(() => job.sleep("nap", 10)), {
      fails: { charge: [new CardDeclined()] },
    });
    expect((await order.end()).state).toBe("done");
    const lookalike = Object.assign(new Error(), { name: "CardDeclined" });
    const values = [new CardDeclined(), new PaymentError(), lookalike, {}, null, "CardDeclined"];
    expect(values.map((value) => value instanceof CardDeclined)).toEqual([
      true,
      ...Array(5).fill(false),
    ]);
  });

  it.for(["a text", { code: 7 }])("is the same if it is no error: %o", async (thrown) => {
    const order = await start(
      (job, step) => step("charge").catch((caught) => job.sleep("nap", 10).then(() => caught)),
      { fails: { charge: [thrown] } },
    );
    expect([(await order.end()).result, order.tried]).toEqual([thrown, ["charge"]]);
  });
});
