/** Jobs that start where they were made due. Messages take a second here, so a wake-up shows in the time. */
import { AsyncLocalStorage } from "node:async_hooks";
import { describe, expect, it } from "vitest";
import { sleep } from "../../shared/base/clock.js";
import { createTestApp, defineLimit, defineQueue } from "../../shared/memory/index.js";
import { memoryCluster } from "../support/memory-cluster.js";

const WAIT = { prefer: "wait=10" };
const SLOW = { rate: { limit: 1, perSeconds: 30 } };

/** Each queue has its options, and notes its jobs' starts. The instance that serves `api` gets no wake-ups. */
function setUp(options: Record<string, object>, instances = 1) {
  const starts = [];
  const queues = Object.entries(options).map(([name, { handler, ...rest }]) =>
    defineQueue({
      name,
      timeoutSeconds: 10,
      ...rest,
      handler(job) {
        starts.push(job.data);
        return handler ? handler(job, cluster) : job.data;
      },
    }),
  );
  const cluster = memoryCluster({ queues }, { instances, latencyMs: () => 1, deliveryMs: 1000 });
  const { app, api, clock } = cluster;
  const made = { messages: 0, writes: 0 };
  app.store.onSend(() => made.messages++);
  app.store.table.onChange(() => made.writes++);
  const post = (queue, data, headers = {}, query = "") =>
    app.until(
      api.post(`/queues/${queue}/jobs${query}`, JSON.stringify(data), {
        "content-type": "application/json",
        ...headers,
      }),
    );
  async function run(queue, data) {
    const { id } = (await post(queue, data)).body;
    const job = await app.until(api.ended(queue, id));
    await clock.advance(100);
    return job;
  }
  return { ...cluster, queues, starts, made, post, run };
}

describe("a submit that waits", () => {
  it("runs its job with three writes and no message", async () => {
    const { post, made, clock } = setUp({ work: {} });
    await post("work", 0, WAIT);
    await clock.advance(120_000);
    made.writes = 0;
    expect(await post("work", 1, WAIT)).toMatchObject({ status: 200, body: { result: 1 } });
    expect(made).toEqual({ writes: 3, messages: 0 });
  });

  it.for([
    [{ concurrency: 1 }, ""],
    [{ rate: { limit: 5, perSeconds: 1 } }, ""],
    [{ perTenant: { concurrency: 1 } }, "?tenant=a"],
    [{ maxLength: 1 }, ""],
    [{}, "?orderKey=a&priority=low"],
  ])("does so again and again under %j %s", async ([limits, query]) => {
    const { post, made, clock } = setUp({ work: limits });
    for (const data of [1, 2, "x".repeat(100_000)]) {
      expect((await post("work", data, WAIT, query)).body.state).toBe("done");
      await clock.advance(300);
    }
    expect(made.messages).toBe(0);
  });

  it.for([
    ["its timeout is longer than the wait", { timeoutSeconds: 11 }, ""],
    ["it is delayed", {}, "?delay=2"],
    ["it is debounced", {}, "?debounceKey=a&debounceSeconds=1"],
  ])("leaves a job to a trigger if %s", async ([, options, query]) => {
    const { post, app } = setUp({ work: options });
    const { body } = await post("work", 1, WAIT, query);
    expect(body.state).toBe("done");
    expect(app.clock.now() - Date.parse(body.createdAt)).toBeGreaterThan(1000);
  });

  it.for([SLOW, { perTenant: SLOW }])(
    "answers on time if %j holds its job back, which then starts on time",
    async (limits) => {
      const { post, api, app, clock } = setUp({ work: limits });
      const began = clock.now();
      await post("work", 1, WAIT);
      const { status, body } = await post("work", 2, WAIT);
      expect(status).toBe(202);
      expect(clock.now() - began).toBeLessThan(11_000);
      expect((await app.until(api.ended("work", body.id))).state).toBe("done");
      expect(clock.now() - began).toBeGreaterThanOrEqual(30_000);
      expect(clock.now() - began).toBeLessThan(33_000);
    },
  );

  it("has the queue looked at in time if its job must wait for minutes", async () => {
    const { post, clock, starts } = setUp({ work: { rate: { limit: 1, perSeconds: 600 } } });
    await post("work", 1, WAIT);
    await post("work", 2, WAIT);
    await clock.advance(610_000);
    expect(starts).toEqual([1, 2]);
  });

  it("wakes a queue that it finds asleep at the front of a shared limit's line", async () => {
    const sharedLimit = defineLimit({ name: "shared", concurrency: 1 });
    const handler = (_, { clock }) => sleep(clock, 60_000);
    const queues = { slow: { sharedLimit, handler, timeoutSeconds: 100, leaseSeconds: 5 } };
    for (const name of ["one", "two", "three", "work"]) queues[name] = { sharedLimit };
    const { post, clock, starts, instances, replace } = setUp(queues);
    for (const name of ["slow", "one", "two", "three"]) {
      await post(name, name);
      await clock.advance(1500);
    }
    // The first two queues of the line lose their places with their leader.
    await replace(instances[0], { told: false });
    await clock.advance(15_000);
    expect((await post("work", "work", WAIT)).status).toBe(200);
    expect(starts).toEqual(["slow", "three", "work"]);
  });

  it("starts nothing in a paused queue", async () => {
    const { post, api, starts } = setUp({ work: {} });
    await api.patch("/manage/queues/work", { paused: true });
    expect((await post("work", 1, WAIT)).status).toBe(202);
    expect(starts).toEqual([]);
  });

  it.for([{}, { concurrency: 1 }])(
    "passes no job that another instance has stored, under %j",
    async (limits) => {
      const { post, app, starts } = setUp({ work: { workers: 1, ...limits } });
      await app.addInstance().api.post("/queues/work/jobs", { n: 1 });
      await post("work", { n: 2 }, WAIT);
      expect(starts).toEqual([{ n: 1 }, { n: 2 }]);
    },
  );

  it("is not held back by jobs that are due later", async () => {
    const { post, made } = setUp({ work: {} });
    await post("work", 1, {}, "?delay=60");
    made.messages = 0;
    expect((await post("work", 2, WAIT)).body.state).toBe("done");
    expect(made.messages).toBe(0);
  });

  it.for([
    [{ concurrency: 1 }, ""],
    [{}, "?orderKey=a"],
  ])("waits for a running job under %j %s", async ([limits, query]) => {
    let [running, most] = [0, 0];
    async function handler(_, { clock }) {
      most = Math.max(most, ++running);
      await sleep(clock, 2000);
      running--;
    }
    const { api, app } = setUp({ work: { ...limits, handler } });
    const other = app.addInstance().api;
    const replies = [api, api, other].map((one) =>
      one.post(`/queues/work/jobs${query}`, {}, { prefer: "wait=30" }),
    );
    expect((await app.until(Promise.all(replies))).map(({ status }) => status)).toEqual([
      200, 200, 200,
    ]);
    expect(most).toBe(1);
  });

  it("has its job recovered by a trigger if the worker dies, even when the caller repeats it", async () => {
    const handler = (job) => (starts.length === 1 ? new Promise(() => {}) : job.log("again"));
    const { app, instances, replace, starts, clock } = setUp({
      work: { leaseSeconds: 5, handler },
    });
    const headers = { ...WAIT, "idempotency-key": "a" };
    void instances[0].api.post("/queues/work/jobs", {}, headers);
    await clock.advance(100);
    expect(starts).toHaveLength(1);
    await replace(instances[0], { told: false });
    await clock.advance(6000);
    // With no trigger listening, only the request could run the job.
    instances[0].listening = false;
    await app.until(app.api.sweep());
    expect((await app.until(app.api.post("/queues/work/jobs", {}, headers))).status).toBe(202);
    expect(starts).toHaveLength(1);
    await replace(instances[0]);
    expect((await app.until(app.api.post("/queues/work/jobs", {}, headers))).status).toBe(200);
  });
});

describe("a definition's run", () => {
  it("starts a job whatever its timeout, outside the caller's context", async () => {
    const store = new AsyncLocalStorage();
    const handler = () => store.getStore() ?? "none";
    const { queues, app, made } = setUp({ work: { timeoutSeconds: 300, handler } });
    const job = await app.until(store.run("caller", () => queues[0].run(1, { key: "a" })));
    expect(job).toMatchObject({ state: "done", key: "a", result: "none" });
    expect(made.messages).toBe(0);
  });

  it("throws past its timeout, and the job goes on", async () => {
    const { queues, app } = setUp({ work: {} });
    const running = app.until(queues[0].run(1, { key: "a", timeoutSeconds: 0.5 }));
    await expect(running).rejects.toMatchObject({ name: "TimeoutError" });
    expect((await app.until(queues[0].wait({ key: "a" }))).result).toBe(1);
  });

  it("moves a test app's clock", async () => {
    const work = defineQueue({
      name: "work",
      handler: (job) => job.sleep("nap", 3600).then(() => 1),
    });
    createTestApp({ queues: [work] });
    expect((await work.run({})).result).toBe(1);
  });
});

describe("children and follow-ups", () => {
  async function inTurn(job) {
    let sum = 0;
    for (let n = 0; n < job.data; n++) sum += await job.run("add", "child", n);
    return sum;
  }

  it("takes six requests for each child in turn, one run of the parent, and no message", async () => {
    const { run, counts, made, starts } = setUp({ parent: { handler: inTurn }, child: {} });
    const requestsFor = async (children) => {
      await run("parent", 1);
      [counts.requests, made.messages, starts.length] = [0, 0, 0];
      expect((await run("parent", children)).result).toBe((children * (children - 1)) / 2);
      expect([made.messages, starts.length]).toEqual([1, 1 + children]);
      return counts.requests;
    };
    const [two, twelve] = [await requestsFor(2), await requestsFor(12)];
    expect(twelve - two).toBeLessThanOrEqual(10 * 6);
  });

  it("stores a child's outcome before the parent's next step begins", async () => {
    async function handler(job, { api }) {
      await job.run("first", "child", 1);
      return job.step("look", async () => (await api.job("parent", job.id)).steps);
    }
    const { result } = await setUp({ parent: { handler }, child: {} }).run("parent", 0);
    expect(result).toMatchObject([{ name: "first" }]);
  });

  it("resumes the parent of a slow child with no message, and counts no time against it", async () => {
    const child = {
      handler: (job, { clock }) => sleep(clock, job.data ? 3000 : 200).then(() => 1),
    };
    const { run, made } = setUp({ parent: { timeoutSeconds: 0.1, handler: inTurn }, child });
    expect(await run("parent", 3)).toMatchObject({ result: 3, attempt: 1 });
    expect(made.messages).toBe(1);
  });

  it.for([{ concurrency: 1 }, { workers: 1 }, { perTenant: { concurrency: 1 } }])(
    "finishes a tree under %j",
    async (limits) => {
      async function handler(job) {
        if (job.data === 0) return 1;
        const outcomes = await job.runMany("both", "tree", [
          { data: job.data - 1 },
          { data: job.data - 1 },
        ]);
        return outcomes[0].result + outcomes[1].result;
      }
      expect((await setUp({ tree: { ...limits, handler } }).run("tree", 3)).result).toBe(8);
    },
  );

  it("keeps a child that kills its worker away from a parent on its last chance", async () => {
    const { post, api, app, clock, starts, instances, replace } = setUp({
      parent: { interruptions: 1, leaseSeconds: 5, handler: inTurn },
      child: { handler: () => new Promise(() => {}) },
    });
    const { id } = (await post("parent", 1)).body;
    while (starts.length < 2) await clock.advance(10);
    await replace(instances[0], { told: false });
    await clock.advance(6000);
    await app.until(api.sweep());
    expect((await api.job("parent", id)).state).toBe("queued");
  });

  it("runs a chain of follow-ups with no message", async () => {
    const handler = (job) => job.data > 0 && job.send("next", "chain", job.data - 1);
    const { run, made, starts } = setUp({ chain: { handler } });
    await run("chain", 10);
    expect([made.messages, starts.length]).toEqual([1, 11]);
  });

  it("sends a large fan-out to every instance", async () => {
    const busy = new Set();
    const items = Array.from({ length: 200 }, (_, data) => ({ data }));
    const parent = { handler: async (job) => (await job.runMany("all", "child", items)).length };
    const child = {
      handler: (_, { instances }) =>
        instances.forEach((one, i) => one.engine.attempts.size > 0 && busy.add(i)),
    };
    expect((await setUp({ parent, child }, 3).run("parent", 0)).result).toBe(200);
    expect(busy.size).toBe(3);
  });
});
