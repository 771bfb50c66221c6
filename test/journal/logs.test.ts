/** A job's own log, and its lines in the host's. */
import { describe, expect, it } from "vitest";
import { createTestApp, defineQueue } from "../../shared/memory/index.js";
import { range } from "../support/lists.js";
import { start } from "./one-job.js";

const texts = ({ logs }) => logs.map(({ text }) => text);
const byAttempt = ({ logs }) => logs.map(({ attempt, text }) => `${attempt} ${text}`);

/** The job's lines in the host's log. */
function hosted({ site, id }) {
  const prefix = `work ${id}: `;
  return site.logs.flatMap((line) => (line.startsWith(prefix) ? line.slice(prefix.length) : []));
}

describe("a line", () => {
  it("is shown to operators with its time and attempt, and not to producers", async () => {
    const order = await start((job) => job.log("%d crates", 3, { of: new Set(["tea"]) }));
    const { logs, startedAt, finishedAt } = await order.end();
    const text = "3 crates { of: Set(1) { 'tea' } }";
    expect([logs, hosted(order)]).toEqual([[{ at: logs[0].at, attempt: 1, text }], [text]]);
    expect(startedAt <= logs[0].at && logs[0].at <= finishedAt).toBe(true);
    expect((await order.api.get(`/queues/work/jobs/${order.id}`)).text).not.toContain("crates");
  });

  it("cannot forge another in the host's log, and never fails its job", async () => {
    const text = "a\r\nquayside.sweep finished\u2028\x1b[2J";
    const unshowable = { toString: () => JSON.parse("") };
    const order = await start((job) => void [job.log(text), job.log("%s", unshowable)]);
    const job = await order.end();
    expect([job.state, texts(job)]).toEqual(["done", [text, "A value that cannot be shown."]]);
    expect(hosted(order)[0]).toBe("a\\r\\nquayside.sweep finished\\u2028\\u001b[2J");
  });

  it("takes no request", async () => {
    const used = async (lines) => {
      const order = await start(async (job) => {
        for (const n of range(lines)) job.log(n);
        await order.site.pause(2);
      });
      expect((await order.after(5)).logs).toHaveLength(lines);
      return order.site.counts;
    };
    expect(await used(10)).toEqual(await used(0));
  });

  it("may come from a middleware", async () => {
    const work = defineQueue({ name: "work", handler: (job) => job.sleep("nap", 60) });
    const middleware = [async ({ jobs }, next) => jobs[0].log((await next()).outcome)];
    const job = await createTestApp({ queues: [work], middleware }).run(work, 1);
    expect(texts(job)).toEqual(["waiting", "done"]);
  });
});

describe("a replay repeats no line", () => {
  it("in 25 rounds of a loop, whatever the lines say", async () => {
    const order = await start(async (job) => {
      job.log("start", job.now());
      for (const n of range(25)) {
        job.log("round");
        await job.step("poll", () => job.log("poll", n));
        const nap = job.sleep("nap", 5);
        job.log("rests");
        await nap;
      }
      job.log("end");
    });
    const job = await order.end();
    const rounds = range(25).flatMap((n) => ["round", `poll ${n}`, "rests"]);
    expect(texts(job)).toEqual([expect.stringMatching(/^start/), ...rounds, "end"]);
    expect(hosted(order)).toEqual(texts(job));
  });

  it("in branches, in a step's own tries, or for a failure that is history", async () => {
    const handler = async (job, step) => {
      const branch = (name, seconds) => job.sleep(name, seconds).then(() => job.log(name));
      await Promise.all([branch("slow", 20), branch("quick", 10)]);
      await step("pay", { attempts: 3 }).catch(() => job.log("unpaid"));
      await branch("last", 5);
    };
    const order = await start(handler, { fails: { pay: 3 } });
    expect(texts(await order.end())).toEqual(["quick", "slow", "unpaid", "last"]);
  });

  it("after a deployment adds a step, with its probe", async () => {
    const code = (isNew) => async (job, step) => {
      job.log("top");
      if (isNew) await job.step("added", () => job.log("added"));
      await step("a");
      job.log("middle");
      await job.sleep("one", 10);
      job.log("between");
      await job.sleep("two", 10);
    };
    const order = await start(code(false));
    await order.after(2);
    order.deploy(code(true));
    expect(texts(await order.end())).toEqual(["top", "middle", "added", "between"]);
  });

  it("when the job is undone, but shows those of its undos", async () => {
    const handler = async (job, step) => {
      job.log("top");
      await step("charge", { undo: () => job.log("refunded") });
      await step("ship");
    };
    const order = await start(handler, { attempts: 1, fails: { ship: 1 } });
    expect(texts(await order.end())).toEqual(["top", "refunded"]);
  });
});

describe("a new attempt shows", () => {
  it("every line of a handler with no steps", async () => {
    const order = await start((job, _, act) => (job.log("try"), act("a")), { fails: { a: 2 } });
    expect(byAttempt(await order.end())).toEqual(["1 try", "2 try", "3 try"]);
  });

  it("the lines after its last stored step, and new ones at the top", async () => {
    const handler = async (job, step) => {
      job.log("top");
      job.log("attempt", job.attempt);
      await step("a");
      job.log("between");
      await step("b");
      job.log("shipping");
      await step("ship");
    };
    const job = await (await start(handler, { fails: { ship: 1 } })).end();
    expect(byAttempt(job)).toEqual([
      ...["1 top", "1 attempt 1", "1 between", "1 shipping"],
      ...["2 attempt 2", "2 shipping"],
    ]);
  });

  it("the lines of replayed code that fails", async () => {
    const handler = async (job, _, act) => {
      await act("connect").catch((error) => (job.log(error.message), Promise.reject(error)));
      await job.sleep("nap", 10);
    };
    const order = await start(handler, { fails: { connect: [undefined, new Error("Down.")] } });
    expect(byAttempt(await order.end())).toEqual(["1 Down."]);
  });
});

describe("the lines are kept", () => {
  const hang = (job) => (job.log("before"), new Promise(() => {}));

  it("while the job runs, from its next renewal", async () => {
    const job = await (await start(hang)).after(11);
    expect([job.state, texts(job)]).toEqual(["running", ["before"]]);
  });

  it("at a timeout", async () => {
    const job = await (await start(hang, { timeoutSeconds: 2, attempts: 1 })).end();
    expect([job.state, texts(job)]).toEqual(["dead", ["before"]]);
  });

  it.each([[{}], [{ orderKey: "one" }]])("at a cancel, with %j", async (send) => {
    const handler = async (job) => {
      job.log("before");
      await new Promise((resolve) => job.signal.addEventListener("abort", resolve));
      job.log("after");
    };
    const order = await start(handler, { send });
    await order.after(1);
    await order.api.delete(`/queues/work/jobs/${order.id}`);
    const job = await order.after(11);
    expect([job.state, texts(job)]).toEqual(["cancelled", ["before", "after"]]);
  });

  it("through a move", async () => {
    const handler = (job, _, act) => (job.log("try"), act("a"));
    const order = await start(handler, { attempts: 1, fails: { a: 1 } });
    await order.end();
    await order.api.patch("/manage/queues/work", { paused: true });
    await order.api.post("/manage/queues/work/move", { to: "kids" });
    expect((await order.listKids("dead")).map(texts)).toEqual([["try"]]);
  });

  it.each([
    [300, "x", 200],
    [300, "x".repeat(1000), 32],
    [3, "\0".repeat(1e5), 1],
  ])("up to 200 and 32 KiB (case %#)", async (count, text, kept) => {
    const order = await start((job) => range(count).forEach((n) => job.log(n, text)));
    const { logs, logsOmitted } = await order.end();
    expect([logs.length, logsOmitted]).toEqual([kept, count - kept]);
    expect(logs.at(-1).text).toMatch(new RegExp(`^${count - 1} `));
  });

  it("in a row whose other parts are at their largest", async () => {
    const big = '"'.repeat(32_000);
    const handler = async (job) => {
      for (const n of range(200)) job.log(n, "x".repeat(155));
      if (job.attempt < 40) throw new Error("\0".repeat(3000));
      job.progress("x".repeat(4000));
      const naps = range(2000).map((n) => job.sleep(`${n}`, 60));
      const sent = job.sendMany("more", "kids", [{ data: big.slice(0, 15_000) }]);
      await Promise.all([...naps, sent, ...range(8).map((n) => job.step(`s${n}`, () => big))]);
      return big;
    };
    const order = await start(handler, { attempts: 40, backoffSeconds: 0 });
    const job = await (await order.another("x".repeat(65_000))).end();
    expect([job.state, job.attempt, job.logs.length]).toEqual(["done", 40, 200]);
  });
});
