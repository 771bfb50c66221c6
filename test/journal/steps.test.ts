/** A step's options and key, names in loops, and steps inside steps. */
import { describe, expect, it } from "vitest";
import { PermanentError, RetryAfter } from "../../shared/memory/index.js";
import { range } from "../support/lists.js";
import { lastError, names, start } from "./one-job.js";

const never = () => new Promise(() => {});

describe("a step with attempts", () => {
  /** The seconds between the tries of a step that always fails. */
  async function gapsOf(stepOptions, queueOptions?) {
    const times = [];
    const ship = (job) => () => (times.push(job.now() / 1000), Promise.reject(new Error("No.")));
    const order = await start((job) => job.step("ship", ship(job), stepOptions), queueOptions);
    await order.end();
    return times.slice(1).map((time, n) => Math.floor(time - times[n] + 0.01));
  }

  it("is retried by itself, and each try is among the job's errors", async () => {
    const [caught, attempts] = [[], []];
    function ship({ attempt }) {
      if (attempts.push(attempt) < 3) throw new Error(`Try ${attempt}.`);
      return "label";
    }
    const order = await start((job) =>
      job.step("ship", ship, { attempts: 3 }).catch((error) => caught.push(error)),
    );
    const job = await order.end();
    expect([job.result, attempts, caught]).toEqual(["label", [1, 2, 3], []]);
    expect(job.errors).toMatchObject(
      [1, 2].map((n) => ({ step: "ship", try: n, message: expect.stringContaining(`Try ${n}.`) })),
    );
  });

  it("gives the handler only its last failure", async () => {
    const order = await start(
      (job, step) =>
        step("ship", { attempts: 2 }).catch(({ message }) => step("refund").then(() => message)),
      { fails: { ship: [new Error("First."), new Error("Last.")] } },
    );
    expect([(await order.end()).result, order.tried]).toEqual([
      "Last.",
      ["ship", "ship", "refund"],
    ]);
  });

  it("exhausts its job if nothing catches that, and has fresh tries after a redrive", async () => {
    const order = await start((job, step) => step("ship", { attempts: 3 }), { fails: { ship: 5 } });
    const job = await order.end();
    expect([job.state, job.reason, order.tried.length]).toEqual(["dead", "exhausted", 3]);
    expect(job.errors.map((error) => error.try)).toEqual([1, 2, 3]);
    expect([(await order.again()).state, order.tried.length]).toEqual(["done", 6]);
  });

  it("may have more tries than its queue has attempts", async () => {
    const order = await start((job, step) => step("ship", { attempts: 5 }), {
      fails: { ship: 4 },
      attempts: 1,
    });
    expect((await order.end()).state).toBe("done");
  });

  it("backs off by its own seconds or function, or else by its queue's", async () => {
    expect(await gapsOf({ attempts: 3, backoffSeconds: 7 })).toEqual([7, 7]);
    expect(await gapsOf({ attempts: 3, backoffSeconds: (n) => 10 * n })).toEqual([10, 20]);
    expect(await gapsOf({ attempts: 3 }, { backoffSeconds: 12 })).toEqual([12, 12]);
  });

  it("holds no worker while it backs off, and keeps its count through a crash", async () => {
    const order = await start(
      (job, step) => job.data.isOther || step("ship", { attempts: 3, backoffSeconds: 100 }),
      { fails: { ship: Infinity }, concurrency: 1 },
    );
    expect((await order.after(5)).state).toBe("queued");
    expect((await (await order.another({ isOther: true })).after(5)).state).toBe("done");
    order.site.crash();
    expect([(await order.end()).reason, order.tried.length]).toEqual(["exhausted", 3]);
  });

  it("lets a step beside it finish once", async () => {
    const order = await start(
      (job, step) => Promise.all([step("ship", { attempts: 3, backoffSeconds: 4 }), step("mail")]),
      { fails: { ship: 2 }, takes: { mail: 6 } },
    );
    expect([(await order.end()).result, order.tried.length]).toEqual([["ship", "mail"], 4]);
  });

  it("has no more tries after a PermanentError", async () => {
    const order = await start(
      (job, step) => step("ship", { attempts: 5 }).catch(() => step("refund")),
      { fails: { ship: [new PermanentError("No such street.")] } },
    );
    expect([(await order.end()).state, order.tried]).toEqual(["done", ["ship", "refund"]]);
  });

  it("uses no try for a RetryAfter, which the handler does not see", async () => {
    const later = new RetryAfter(20);
    const order = await start(
      (job, step) => step("ship", { attempts: 2 }).catch(() => step("refund")),
      { fails: { ship: [later, later, new Error("No."), later] } },
    );
    await order.after(19);
    expect(order.tried).toEqual(["ship"]);
    expect([(await order.end()).result, order.tried.length]).toEqual(["ship", 5]);
  });

  it("does not free a name by backing off", async () => {
    const order = await start(
      async (job, step) => [await step("a"), await step("ship", { attempts: 2 }), await step("a")],
      { fails: { ship: 1 } },
    );
    const job = await order.end();
    expect([job.reason, order.did]).toEqual(["permanent", ["a", "ship"]]);
  });

  it("leaves steps to be found by name alone after it has backed off", async () => {
    const order = await start(
      async (job, step) => {
        await step(order.tried.includes("ship") ? "new" : "old");
        await step("ship", { attempts: 2, backoffSeconds: 10 });
      },
      { fails: { ship: 1 } },
    );
    expect([(await order.end()).state, order.did]).toEqual(["done", ["old", "new", "ship"]]);
  });
});

describe("a step's timeout", () => {
  it("aborts its signal and fails that try, though its function never ends", async () => {
    const signals = [];
    const ship = ({ signal, attempt }) => (signals.push(signal), attempt < 3 ? never() : "label");
    const order = await start((job) => job.step("ship", ship, { attempts: 3, timeoutSeconds: 20 }));
    await order.after(19);
    expect(signals.map(({ aborted }) => aborted)).toEqual([false]);
    const job = await order.after(30);
    expect([job.result, job.errors.map((error) => error.try)]).toEqual(["label", [1, 2]]);
    expect(signals.slice(0, 2).map(({ aborted }) => aborted)).toEqual([true, true]);
  });

  it("can be caught, and a value that comes late is not kept", async () => {
    const order = await start(
      async (job, step) => {
        const outcome = await step("ship", { timeoutSeconds: 5 }).catch(() => step("refund"));
        await job.sleep("nap", 30);
        return outcome;
      },
      { takes: { ship: 8, refund: 6 } },
    );
    const job = await order.end();
    expect([job.result, order.tried, names(job.failedSteps)]).toEqual([
      "refund",
      ["ship", "refund"],
      ["ship"],
    ]);
  });
});

describe("a step's function", () => {
  it("is given a signal and its try only if the step has options", async () => {
    const given = (...values) => values.map((value) => Object.keys(value).sort());
    const order = await start(async (job) => [
      await job.step("bare", given),
      await job.step("with", given, { attempts: 2 }),
    ]);
    expect((await order.end()).result).toEqual([[], [["attempt", "signal"]]]);
  });

  it("has its signal aborted when the job is cancelled", async () => {
    let signal;
    const order = await start((job) =>
      job.step("ship", (given) => (({ signal } = given), never()), { attempts: 2 }),
    );
    await order.after(1);
    await order.work().cancel(order.id);
    expect([(await order.after(30)).state, signal.aborted]).toEqual(["cancelled", true]);
  });

  it.for([{ attempts: 0 }, { timeoutSeconds: -1 }, { atempts: 2 }])(
    "is not called with the options %o",
    async (options) => {
      const order = await start((job, step) => step("ship", options));
      const job = await order.end();
      expect([job.reason, order.tried]).toEqual(["permanent", []]);
      expect(lastError(job)).toContain(Object.keys(options)[0]);
    },
  );
});

describe("job.stepKey()", () => {
  it.for([
    ["the job's next attempts", (charge) => charge()],
    ["the step's own tries", (charge) => charge({ attempts: 3 })],
    [
      "the handler's own retries",
      (charge) =>
        charge()
          .catch(() => charge())
          .catch(() => charge()),
    ],
    [
      "the handler's own retries after sleeps",
      async (charge, job) => {
        while (!(await charge().catch(() => false))) await job.sleep("pause", 10);
      },
    ],
  ])("is the same in %s", async ([, retry]) => {
    const keys = [];
    const order = await start((job) => {
      const work = () => keys.push(job.stepKey()) >= 3 || Promise.reject(new Error("No."));
      return retry((...options) => job.step("charge", work, ...options), job);
    });
    expect([(await order.end()).state, keys]).toEqual(["done", Array(3).fill(keys[0])]);
  });

  it("is the same after a crash and after a redrive", async () => {
    const keys = [];
    const order = await start((job) =>
      job.step("charge", () => {
        if (keys.push(job.stepKey()) === 1) return never();
        if (keys.length === 2) throw new PermanentError("No.");
      }),
    );
    await order.after(1);
    order.site.crash();
    await order.end();
    expect([(await order.again()).state, keys]).toEqual(["done", Array(3).fill(keys[0])]);
  });

  it("differs for each job, step, use and inner step, also after an await", async () => {
    const order = await start(async (job) => {
      const key = () => order.site.pause(1).then(() => job.stepKey());
      const keys = await Promise.all([job.step("a", key), job.step("b", key)]);
      await job.sleep("nap", 5);
      keys.push(await job.step("a", key));
      return [
        ...keys,
        ...(await job.step("outer", async () => [await job.step("inner", key), await key()])),
      ];
    });
    const other = await order.another();
    const keys = [...(await order.end()).result, ...(await other.end()).result];
    expect([new Set(keys).size, typeof keys[0]]).toEqual([10, "string"]);
  });

  it("is refused outside a step", async () => {
    const job = await (await start((job) => job.stepKey())).end();
    expect([job.reason, lastError(job)]).toEqual(["permanent", expect.stringContaining("stepKey")]);
  });
});

describe("a name", () => {
  it("may be that of a sleep in a loop, and each use is an entry", async () => {
    let count = 0;
    const order = await start(async (job) => {
      const values = [];
      while (values.length < 3) {
        values.push(await job.step("count", () => ++count));
        await job.sleep("wait", 100);
      }
      return values;
    });
    expect((await order.after(290)).state).toBe("queued");
    const job = await order.end();
    expect([job.result, names(job.steps).join()]).toEqual([
      [1, 2, 3],
      "count,wait,count,wait,count,wait",
    ]);
  });

  it("may be used again after its step failed, and each failure comes again", async () => {
    const order = await start(
      async (job, step) => {
        let failures = 0;
        while (!(await step("call").catch(() => false))) failures++;
        await job.sleep("nap", 10);
        return failures;
      },
      { fails: { call: 2 } },
    );
    expect([(await order.end()).result, order.tried.length]).toEqual([2, 3]);
  });

  it.for([
    ["in turn", async (job, step) => [await step("a"), await step("a")]],
    ["at once", (job, step) => Promise.all([step("a"), step("a")])],
    [
      "after a wait that ended before both",
      async (job, step) => [await job.sleep("nap", 5), await step("a"), await step("a")],
    ],
    [
      "beside a wait that has not ended",
      async (job, step) => [await step("a"), job.sleep("nap", 50), await step("a")],
    ],
    [
      "by two open sleeps",
      (job, step) => Promise.all([step("b"), job.sleep("a", 5), job.sleep("a", 9)]),
    ],
  ])("that is used twice %s makes a dead letter", async ([, handler]) => {
    const order = await start(handler);
    const job = await order.end();
    expect([job.reason, order.tried.length]).toEqual(["permanent", 1]);
    expect(lastError(job)).toContain('"a"');
  });

  it("has follow-ups and children of its own in each use", async () => {
    const order = await start(async (job) => {
      const results = [];
      for (const n of range(3)) {
        await job.send("note", "kids", `note ${n}`);
        results.push(await job.run("child", "kids", `child ${n}`));
      }
      if (job.attempt === 1) throw new Error("Passing.");
      return results;
    });
    const job = await order.end();
    expect(job.result).toEqual(["child 0", "child 1", "child 2"]);
    expect(order.kidRuns.sort()).toEqual([...job.result, "note 0", "note 1", "note 2"]);
    expect(job.children.map(({ use }) => use)).toEqual([undefined, 2, 3]);

    const childOf = async (query) => {
      const { body } = await order.api.get(
        `/manage/queues/work/jobs/${job.id}/children?name=child${query}`,
      );
      return (await order.kids.get(body.jobs[0].id)).result;
    };
    expect([await childOf("&use=1"), await childOf("&use=2"), await childOf("")]).toEqual(
      job.result,
    );
  });
});

describe("a step inside a step", () => {
  it("gives its stored value when the outer one runs again", async () => {
    const order = await start(
      (job, step) => job.step("outer", async () => [await step("a"), await step("b")]),
      { fails: { b: 1 } },
    );
    const job = await order.end();
    expect([job.result, order.tried]).toEqual([
      ["a", "b"],
      ["a", "b", "b"],
    ]);
    expect(job.steps.map(({ within }) => within)).toEqual(["outer", "outer", undefined]);
  });

  it("gives its stored value in the outer one's own tries", async () => {
    const order = await start(
      (job, step) =>
        job.step("outer", async () => [await step("a"), await step("b")], { attempts: 3 }),
      { fails: { b: 2 } },
    );
    expect([(await order.end()).result, order.tried]).toEqual([
      ["a", "b"],
      ["a", "b", "b", "b"],
    ]);
  });

  it("is not missed by the runs after a wait, and runs again in the next round", async () => {
    const order = await start(async (job, step) => {
      for (let round = 0; round < 2; round++) {
        await job.step("outer", () => step("inner"));
        await job.sleep("nap", 5);
      }
      await step("last");
    });
    expect([(await order.after(15)).state, order.tried]).toEqual([
      "done",
      ["inner", "inner", "last"],
    ]);
  });

  it("takes no attempts", async () => {
    const order = await start((job, step) =>
      job.step("outer", () => step("inner", { attempts: 2 })),
    );
    const job = await order.end();
    expect([job.reason, lastError(job), order.tried]).toEqual([
      "permanent",
      expect.stringContaining("attempts"),
      [],
    ]);
  });
});

describe("a step that has failed starts no more steps inside it", () => {
  it.each(["step", "await"])("after its timeout, in the middle of a slow %s", async (slow) => {
    const order = await start(
      async (job, step) => {
        const work = async () => {
          await (slow === "step" ? step("label") : order.site.pause(10));
          void step("mail");
          await step("ship");
        };
        await job.step("send", work, { timeoutSeconds: 5 }).catch(() => step("refund"));
      },
      { takes: { label: 10 } },
    );
    expect((await order.after(30)).state).toBe("done");
    expect(order.tried.filter((name) => name !== "label")).toEqual(["refund"]);
  });

  it("in a branch that goes on beside its next try", async () => {
    const order = await start(
      (job, step) =>
        job.step("all", () => Promise.all([step("a"), step("b").then(() => step("c"))]), {
          attempts: 2,
        }),
      { fails: { a: 1 }, takes: { b: 3, c: 5 } },
    );
    expect([(await order.end()).result, order.did]).toEqual([
      ["a", "c"],
      ["b", "a", "c"],
    ]);
  });
});
