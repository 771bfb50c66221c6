/** The redrives that forget a part of what a job has done. */
import { describe, expect, it } from "vitest";
import { PermanentError } from "../../shared/memory/index.js";
import { names, start } from "./one-job.js";

/** Starts a job that dies at its end the first time that it gets there, and waits for that. */
async function dead(handler, options?, meanwhile = async (order) => void order) {
  let isMended = false;
  const order = await start(async (job, step) => {
    const result = await handler(job, step);
    if (!isMended) throw new PermanentError("Wrong.");
    return result;
  }, options);
  await meanwhile(order);
  expect((await order.end()).state).toBe("dead");
  isMended = true;
  const since = order.tried.length;
  const plan = async (query) =>
    names(
      (await order.api.get(`/manage/queues/work/jobs/${order.id}/redrive-plan?${query}`)).body
        .steps,
    );
  return { ...order, plan, triedAgain: () => order.tried.slice(since) };
}

describe("a redrive with retrySteps", () => {
  it("runs the failures in the job's history again, and keeps all else", async () => {
    const order = await dead(
      async (job, step) => {
        const ends = [];
        for (const name of ["a", "b", "c", "d"]) ends.push(await step(name).catch(() => "failed"));
        await job.sleep("nap", 60);
        return ends;
      },
      { fails: { a: 1, c: 1 } },
    );
    expect(await order.plan("retrySteps=true")).toEqual(["a", "c"]);
    await order.redrive({ retrySteps: true });
    const job = await order.after(5);
    expect([job.result, order.triedAgain(), names(job.failedSteps)]).toEqual([
      ["a", "b", "c", "d"],
      ["a", "c"],
      [],
    ]);
  });

  it("does not repeat a step that the handler tried again until it succeeded", async () => {
    const order = await dead(
      async (job, step) => {
        await step("charge").catch(() => step("charge"));
        await step("ship").catch(() => job.sleep("pause", 5).then(() => step("ship")));
        await step("mail").catch(() => {});
        await step("note");
      },
      { fails: { charge: 1, ship: 1, mail: 1 } },
    );
    const job = await order.again({ retrySteps: true });
    expect([job.state, order.triedAgain()]).toEqual(["done", ["mail"]]);
  });

  it("does not give a step the value of one with its name inside a step of the catch", async () => {
    const tries = [() => Promise.reject(new Error("No carrier.")), () => "shipped"];
    const order = await dead((job) =>
      job
        .step("ship", () => job.step("request", tries.shift()))
        .catch(() => job.step("refund", () => job.step("request", () => "refunded"))),
    );
    expect((await order.again({ retrySteps: true })).result).toBe("shipped");
  });

  it("goes on by the other branch, though the steps of the catch are left out", async () => {
    const order = await dead(
      async (job, step) => {
        await job.sleep("nap", 5);
        return step("charge").then(
          () => step("ship"),
          () => step("release"),
        );
      },
      { fails: { charge: 1 } },
    );
    expect([(await order.again({ retrySteps: true })).result, order.triedAgain()]).toEqual([
      "ship",
      ["charge", "ship"],
    ]);
  });

  it("leaves the step its place, for a later redrive from it or from what follows it", async () => {
    const order = await dead(
      async (job, step) => {
        await step("pay");
        await step("ship").catch(() => step("refund"));
        await job.sleep("nap", 5);
        throw new PermanentError("Still wrong.");
      },
      { fails: { ship: 2 } },
    );
    await order.again({ retrySteps: true });
    expect(await order.plan("from=refund")).toEqual(["refund", "nap"]);
    const job = await order.again({ from: "ship" });
    expect([job.reason, order.triedAgain()]).toEqual(["permanent", ["ship", "ship"]]);
  });

  it("redrives a dead child that the handler had gone on from", async () => {
    const order = await dead((job, step) => job.run("ship", "kids", 1).catch(() => step("note")), {
      broken: [1],
    });
    order.mendKids();
    expect([(await order.again({ retrySteps: true })).result, order.kidRuns]).toEqual([1, [1, 1]]);
  });

  it("gives the step the key that it had", async () => {
    const keys = [];
    const charge = (job) => () => keys.push(job.stepKey()) > 1 || Promise.reject(new Error("No."));
    const order = await dead((job, step) =>
      job.step("charge", charge(job)).catch(() => step("note")),
    );
    await order.again({ retrySteps: true });
    expect(keys).toEqual([keys[0], keys[0]]);
  });
});

describe("a redrive from a name", () => {
  it("forgets it and what began after it ended, but not what ran beside it", async () => {
    const order = await dead(
      async (job, step) => {
        await step("first");
        await job.sleep("nap", 5);
        await Promise.all([step("quote").then(() => step("book")), step("beside")]);
        await step("last");
      },
      { takes: { quote: 1, beside: 5 } },
    );
    expect(await order.plan("from=quote")).toEqual(["quote", "book", "last"]);
    expect([(await order.again({ from: "quote" })).state, order.triedAgain()]).toEqual([
      "done",
      ["quote", "book", "last"],
    ]);
  });

  it("forgets only its last use", async () => {
    let count = 0;
    const order = await dead(async (job) => {
      const values = [];
      while (values.length < 3) {
        values.push(await job.step("poll", () => ++count));
        await job.sleep("nap", 5);
      }
      return values;
    });
    expect((await order.again({ from: "poll" })).result).toEqual([1, 2, 4]);
  });

  it("forgets a failure that is history", async () => {
    const order = await dead((job, step) => step("ship").catch(() => step("refund")), {
      fails: { ship: 1 },
    });
    expect([(await order.again({ from: "ship" })).result, order.triedAgain()]).toEqual([
      "ship",
      ["ship"],
    ]);
  });

  it("drops that wait's event, and lets later events be taken again", async () => {
    const order = await dead(
      async (job) => [await job.waitForEvent("a"), await job.waitForEvent("b")],
      {},
      async ({ event }) => [await event("a", "old a"), await event("b", "old b")],
    );
    await order.redrive({ from: "a" });
    expect((await order.after(5)).waitingFor).toEqual({ type: "event", name: "a" });
    await order.event("a", "new a");
    expect((await order.end()).result).toEqual(["new a", "old b"]);
  });

  it("lets a wait that timed out be answered", async () => {
    const order = await dead((job) => job.waitForEvent("ok", { timeoutSeconds: 60 }));
    await order.redrive({ from: "ok" });
    await order.after(5);
    expect([await order.event("ok", 1), (await order.end()).result]).toEqual(["202", 1]);
  });

  it("sends forgotten follow-ups and children anew, and cancels those children that are unfinished", async () => {
    let count = 0;
    const order = await dead(async (job) => {
      const n = await job.step("quote", () => ++count);
      await job.send("note", "kids", `note ${n}`);
      await job.run("quick", "kids", `quick ${n}`);
      return Promise.race([
        job.run("slow", "kids", `slow ${n}`, { delay: 200 }),
        job.sleep("limit", 5),
      ]);
    });
    expect((await order.again({ from: "quote" })).state).toBe("done");
    await order.after(300);
    expect(order.kidRuns.sort()).toEqual(["note 1", "note 2", "quick 1", "quick 2", "slow 2"]);
    expect(await order.listKids("cancelled")).toHaveLength(1);
  });

  it.for(["ids", "all"])("skips a job without that entry, chosen by %s", async (by) => {
    const order = await dead((job, step) => step("ship"));
    const selection = by === "ids" ? { ids: [order.id] } : { all: true };
    const { body } = await order.api.post("/manage/queues/work/redrive", {
      ...selection,
      from: "other",
    });
    expect([body, (await order.after(5)).state]).toEqual([{ count: 0, skipped: 1 }, "dead"]);
  });
});

it("a redrive from the winner of a race opens the other waits again", async () => {
  const order = await dead(
    (job) => job.race({ paid: job.waitForEvent("paid"), late: job.sleep("late", 100) }),
    {},
    ({ event }) => event("paid", 1),
  );
  expect(await order.plan("from=paid")).toEqual(["paid", "late"]);
  expect((await order.again({ from: "paid" })).result).toEqual({ name: "late" });
});
