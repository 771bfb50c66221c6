/** `Promise.race`, whose losers go on, and `job.race`, which closes them. */
import { describe, expect, it } from "vitest";
import { ChildFailed } from "../../shared/memory/index.js";
import { lastError, start } from "./one-job.js";

describe("Promise.race", () => {
  it.for([0, 0.05, 5])(
    "keeps a winner that it reaches through a plain await of %s s",
    async (seconds) => {
      const order = await start(async (job, step) => {
        const payment = async () => (await order.site.pause(seconds), job.waitForEvent("paid"));
        await step((await Promise.race([payment(), job.sleep("deadline", 100)])) ? "paid" : "late");
        await job.sleep("later", 200);
        await job.sleep("latest", 200);
      });
      await order.after(20);
      await order.event("paid", true);
      expect([(await order.end()).state, order.tried]).toEqual(["done", ["paid"]]);
    },
  );

  it("of async helpers suspends, after steps inside a step and before a plain await", async () => {
    const order = await start(async (job, step) => {
      await job.step("outer", async () => [await step("a"), await step("b"), await step("c")]);
      const helper = async (name) => await job.waitForEvent(name);
      const answer = await Promise.race([helper("yes"), helper("no")]);
      await order.site.pause(1);
      await job.sleep("nap", 60);
      return answer;
    });
    await order.after(5);
    await order.event("yes", "go");
    expect((await order.after(10)).state).toBe("queued");
    expect(await order.after(60)).toMatchObject({ result: "go", attempt: 1, errors: [] });
  });

  it("lets a sleep of 1 s beat a step of 4 s, in every run", async () => {
    const winners = new Set();
    const order = await start(
      async (job, step) => {
        winners.add(await Promise.race([step("slow"), job.sleep("limit", 1).then(() => "sleep")]));
        await step("next");
        await job.sleep("nap", 30);
      },
      { takes: { slow: 4 } },
    );
    expect([(await order.end()).state, winners, order.did]).toEqual([
      "done",
      new Set(["sleep"]),
      ["next", "slow"],
    ]);
  });

  it("lets its losers go on", async () => {
    const order = await start(async (job, step) => {
      const losers = [
        job.run("child", "kids", 1, { delay: 30 }).then(() => step("after the child")),
        job.sleep("long", 60).then(() => step("after the sleep")),
      ];
      await Promise.race([...losers, job.sleep("short", 10)]);
      await step("won");
      await job.sleep("nap", 100);
    });
    expect([(await order.end()).state, order.tried]).toEqual([
      "done",
      ["won", "after the child", "after the sleep"],
    ]);
  });

  it("may wait again for an event that lost, and the new wait takes it", async () => {
    const order = await start(async (job, step) => {
      for (;;) {
        const answer = await Promise.race([job.waitForEvent("ok"), job.sleep("day", 100)]);
        if (answer) return answer;
        await step("remind");
      }
    });
    await order.after(250);
    expect(await order.event("ok", "yes")).toBe("202");
    expect([(await order.after(5)).result, order.tried]).toEqual(["yes", ["remind", "remind"]]);
  });

  it("gives back an event that its loser took", async () => {
    const order = await start(async (job) => {
      await Promise.race([job.waitForEvent("ok"), job.sleep("limit", 10)]);
      await job.sleep("nap", 60);
      const answer = await job.waitForEvent("ok", { timeoutSeconds: 60 });
      await job.sleep("last", 10);
      return answer;
    });
    await order.after(30);
    expect(await order.event("ok", "yes")).toBe("202");
    expect((await order.end()).result).toBe("yes");
  });
});

describe("job.race", () => {
  const paidOrLate = (job) =>
    job.race({ paid: job.waitForEvent("paid"), late: job.sleep("deadline", 60) });
  const closedOf = ({ steps }) => steps.flatMap(({ name, closed }) => (closed ? name : []));

  it.for([
    [30, { name: "paid", value: 5 }, "deadline"],
    [90, { name: "late" }, "paid"],
  ])(
    "gives the first to end, in every run, when an event comes after %s s",
    async ([seconds, winner, loser]) => {
      const order = await start(async (job, step) => {
        const first = await paidOrLate(job);
        await step(first.name);
        await job.sleep("nap", 200);
        return first;
      });
      await order.after(seconds);
      await order.event("paid", 5, "k");
      const job = await order.end();
      expect([job.result, order.tried, closedOf(job)]).toEqual([winner, [winner.name], [loser]]);
    },
  );

  it("gives the first to have ended, though both ended while its queue was paused", async () => {
    const order = await start(paidOrLate);
    await order.after(5);
    await order.api.patch("/manage/queues/work", { paused: true });
    await order.after(100);
    await order.event("paid", 5, "k");
    await order.api.patch("/manage/queues/work", { paused: false });
    expect((await order.end()).result).toEqual({ name: "late" });
  });

  it("closes its losers for good", async () => {
    const order = await start(async (job, step) => {
      const late = job.sleep("deadline", 60);
      void late.then(() => step("too late"));
      await job.race({ paid: job.waitForEvent("paid"), late });
      await job.sleep("nap", 200);
    });
    await order.event("paid");
    expect([(await order.end()).state, order.tried]).toEqual(["done", []]);
  });

  it("leaves the event of a loser to the next wait", async () => {
    const order = await start(async (job) => {
      await job.sleep("nap", 10);
      const both = () => job.race({ a: job.waitForEvent("a"), b: job.waitForEvent("b") });
      return [await both(), await both()];
    });
    await order.event("b", 1);
    await order.after(1);
    await order.event("a", 2);
    const { result } = await order.end();
    expect(result.map(({ name, value }) => name + value).sort()).toEqual(["a2", "b1"]);
  });

  it("may be run in a loop", async () => {
    const order = await start(async (job, step) => {
      while ((await paidOrLate(job)).name === "late") await step("remind");
    });
    await order.after(150);
    expect(await order.event("paid")).toBe("202");
    expect([(await order.after(5)).state, order.tried]).toEqual(["done", ["remind", "remind"]]);
  });

  it("cancels the children of its losers before it gives the winner", async () => {
    const order = await start(async (job) => {
      const [one, many] = [
        job.run("one", "kids", 1, { delay: 60 }),
        job.runMany(
          "many",
          "kids",
          [2, 3].map((data) => ({ data, delay: 60 })),
        ),
      ];
      await job.race({ one, many, late: job.sleep("deadline", 10) });
      return job.step("look", async () => (await order.listKids("cancelled")).length);
    });
    expect((await order.end()).result).toBe(3);
    await order.after(100);
    expect(order.kidRuns).toEqual([]);
  });

  it("is won by a child that was done before its cancel", async () => {
    const order = await start((job) =>
      job.race({
        shipped: job.run("ship", "kids", "label", { delay: 30 }),
        late: job.sleep("deadline", 10),
      }),
    );
    await order.after(5);
    await order.api.patch("/manage/queues/work", { paused: true });
    await order.after(60);
    await order.api.patch("/manage/queues/work", { paused: false });
    expect((await order.end()).result).toEqual({ name: "shipped", value: "label" });
  });

  it("throws the error of the first to end, and closes the others", async () => {
    const order = await start(
      async (job, step) => {
        const waits = { shipped: job.run("ship", "kids", 1), late: job.sleep("deadline", 60) };
        const error = await job.race(waits).catch((caught) => caught);
        await step("refund");
        await job.sleep("nap", 100);
        return error instanceof ChildFailed;
      },
      { broken: [1] },
    );
    const job = await order.end();
    expect([job.result, closedOf(job), order.kidRuns]).toEqual([true, ["deadline"], [1]]);
  });

  it.for([
    ["a step", (job, step) => step("slow"), "timeoutSeconds"],
    ["a promise that is not the job's own wait", async (job) => job.sleep("nap", 5), "other"],
  ])("refuses %s", async ([, other, word]) => {
    const order = await start((job, step) =>
      job.race({ other: other(job, step), late: job.sleep("deadline", 60) }),
    );
    const job = await order.end();
    expect([job.reason, lastError(job)]).toEqual(["permanent", expect.stringContaining(word)]);
  });
});

it("job.race refuses a wait that an earlier race has closed, which could never end", async () => {
  const order = await start(async (job) => {
    const late = job.sleep("deadline", 100);
    while ((await job.race({ file: job.waitForEvent("file"), late })).name === "file");
  });
  await order.event("file", 1, "first");
  const job = await order.end();
  expect(job.state).toBe("dead");
  expect(lastError(job)).toContain('"late", which an earlier race has closed');
});
