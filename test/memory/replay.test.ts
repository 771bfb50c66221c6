/** A run after a wait takes the path that the run before it took. */
import { describe, expect, it } from "vitest";
import { PermanentError } from "../../shared/memory/index.js";
import { StorageError } from "../../shared/storage/store.js";
import { until } from "../support/wait.js";
import { inMemoryApp, inTestApp } from "./one-queue.js";

const outside = (ms = 10) => new Promise((resolve) => setTimeout(resolve, ms));

describe("a step's failure that was caught", () => {
  it("comes again after a wait, and the step does not run", async () => {
    const [effects, caught] = [[], []];
    const { work, app } = inTestApp(async (job) => {
      try {
        await job.step("ship", () => {
          if (effects.length === 0) throw Object.assign(new PermanentError("Down."), { code: 7 });
          effects.push("shipped");
        });
      } catch (error) {
        caught.push([error instanceof PermanentError, error.message, error.code]);
        await job.step("refund", () => effects.push("refunded"));
        await job.sleep("one", 60);
        await job.sleep("two", 60);
      }
    });
    await app.run(work, {});
    expect(effects).toEqual(["refunded"]);
    expect(caught).toEqual(Array(3).fill([true, "Down.", 7]));
  });

  it("counts once in a loop that tries one name again, and is tried anew only by a redrive with retrySteps", async () => {
    const tries = [];
    const { work, app } = inTestApp(async (job) => {
      for (let i = 0; i < 3; i++) {
        const call = () => (tries.push([job.attempt, i]) < 5 ? Promise.reject("Down.") : "ok");
        const answer = await job.step("call", call).catch(() => job.sleep(`pause ${i}`, 60));
        if (answer) return answer;
      }
      throw new Error("Gave up.");
    });
    const { id, reason } = await app.run(work, {});
    expect([reason, tries.join(" ")]).toEqual(["exhausted", "1,0 1,1 1,2"]);
    await app.redrive(work, { all: true, retrySteps: true });
    expect((await app.wait(work, id)).result).toBe("ok");
    expect(tries.slice(3).join(" ")).toBe("16,0 16,1");
  });
});

describe("a race has one winner in every run", () => {
  let winners;
  const slow = (job) => job.step("slow", () => until(() => winners.length > 0));
  it.for([
    ["between a step and an event", (job) => Promise.race([slow(job), job.waitForEvent("b")])],
    [
      "where a step follows one wait",
      (job) => Promise.race([job.waitForEvent("a").then(() => slow(job)), job.waitForEvent("b")]),
    ],
  ])("%s", async ([, race]) => {
    winners = [];
    const { work, app } = inTestApp(async (job) => {
      winners.push(await race(job));
      await job.sleep("after", 60);
    });
    const { id } = await work.send({});
    for (const name of ["a", "b"]) await work.sendEvent(id, name, name);
    await app.wait(work, id);
    expect(winners).toEqual(["b", "b"]);
  });

  it("though both waits have ended by the time that they are raced", async () => {
    const winners = [];
    const { work, app } = inTestApp(async (job) => {
      const waits = [job.waitForEvent("e"), job.sleep("s", 10).then(() => "timeout")];
      await job.sleep("before", 20);
      await outside();
      winners.push(await Promise.race(waits));
      await job.sleep("after", 600);
    });
    const { id } = await work.send({});
    await app.advance(100);
    await work.sendEvent(id, "e", "event");
    await app.wait(work, id);
    expect(winners).toEqual(["timeout", "timeout"]);
  });
});

describe("a handler that was suspended during work outside a step", () => {
  it("runs again, and gets past that work", async () => {
    const { work, app } = inTestApp(async (job) => {
      const approval = async () => await job.waitForEvent("approval");
      const timeout = async () => (await job.sleep("timeout", 60), "late");
      const winner = await Promise.race([approval(), timeout()]);
      await outside();
      await job.step("tell", () => {});
      await outside();
      return winner;
    });
    const { id } = await work.send({});
    await until(async () => (await app.advance(60), (await work.get(id)).state === "done"));
    expect(await work.get(id)).toMatchObject({ result: "late", attempt: 1 });
  });

  it("asks its question, and then waits for the reply", async () => {
    let asked = 0;
    const { work, app } = inTestApp((job) => {
      const ask = outside().then(() => job.step("ask", () => ++asked));
      return Promise.all([job.waitForEvent("reply"), ask]);
    });
    const { id } = await work.send({});
    await until(async () => (await app.advance(60), asked > 0));
    await app.drain();
    expect((await work.get(id)).waitingFor).toEqual({ type: "event", name: "reply" });
    await work.sendEvent(id, "reply", "yes");
    await until(async () => (await app.advance(60), (await work.get(id)).state === "done"));
    expect((await work.get(id)).result).toEqual(["yes", 1]);
  });
});

describe("a wait", () => {
  it("may count its seconds to a deadline, which later runs are past", async () => {
    const { work, app } = inTestApp(async (job) => {
      const left = (Date.parse("2031-01-02T00:00:00Z") - job.now()) / 1000;
      const answer = await job.waitForEvent("ok", { timeoutSeconds: left });
      await job.sleep("deadline", left);
      await job.sleep("after", 60);
      await job.sleep("past", left);
      return [answer, job.now()];
    });
    const { id } = await work.send({});
    await work.sendEvent(id, "ok", 1);
    expect((await app.wait(work, id)).result).toEqual([1, "2031-01-02T00:01:00.000Z"]);
  });

  it("does not fail for its neighbour's mistake", async () => {
    const { work, app } = inTestApp(async (job) => {
      const ends = await Promise.allSettled([job.sleep("s", 60), job.run("r", "nope", 1)]);
      return ends.map(({ status }) => status);
    });
    expect((await app.run(work, {})).result).toEqual(["fulfilled", "rejected"]);
  });

  it("is refused if a step waits for it", async () => {
    const { work, app } = inTestApp((job) => {
      const nap = job.sleep("nap", 600);
      return job.step("x", () => nap.then(() => 1));
    });
    const { attempt, errors } = await app.run(work, {});
    expect([attempt, errors[0].message]).toEqual([1, expect.stringContaining("inside a step")]);
  });

  it("that the handler returns before is named in the log", async () => {
    const { work, app } = inTestApp((job) => [1].forEach(async () => await job.sleep("nap", 60)));
    await app.run(work, {});
    expect(app.logs.join()).toContain('it ended before its wait "nap"');
  });

  it("is not caught when the worker stops before storage has taken it", async () => {
    let [runs, isDown] = [0, false];
    const { work, app } = inMemoryApp((job) => {
      isDown = ++runs === 1;
      return job.waitForEvent("ok").catch(() => "caught");
    });
    app.listen();
    const { table } = app.store;
    const commit = table.commit.bind(table);
    table.commit = (...values) =>
      isDown ? Promise.reject(new StorageError("Down.")) : commit(...values);
    const { id } = await work.send({});
    await app.clock.advance(1000);
    for (const attempt of app.engine.attempts) void attempt.shutDown();
    await app.clock.advance(10_000);
    isDown = false;
    await app.clock.advance(30_000);
    expect([runs, (await work.get(id)).waitingFor]).toEqual([2, { type: "event", name: "ok" }]);
  });

  it("ends on time though another event came shortly before", async () => {
    const handler = (job) =>
      job.sleep("nap", 190).then(() => job.now().toISOString().slice(14, 19));
    const { work, app } = inMemoryApp(handler);
    app.listen();
    const { id } = await work.send({});
    await app.clock.advance(100_000);
    await work.sendEvent(id, "other");
    await app.clock.advance(100_000);
    expect((await work.get(id)).result).toBe("03:10");
  });
});
