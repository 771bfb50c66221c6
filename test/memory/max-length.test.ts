import { describe, expect, it } from "vitest";
import { defineQueue } from "../../shared/app/define-queue.js";
import { shutDown } from "../../shared/app/shutdown.js";
import { sleep } from "../../shared/base/clock.js";
import { changeJob } from "../../shared/outbox/tend.js";
import { requestOf } from "../../shared/enqueue/new-job.js";
import { submitBatch } from "../../shared/enqueue/submit.js";
import { cancel, claim, settle } from "../../shared/model/transitions.js";
import { sweep } from "../../shared/operations/sweep/sweep.js";
import { queueLength } from "../../shared/records/counters.js";
import { requireQueue } from "../../shared/records/queues.js";
import { decodeJob } from "../../shared/records/rows.js";
import { StorageError } from "../../shared/storage/store.js";
import { flexCluster } from "../benchmark/cluster-rig.js";
import { range, sum } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";
import { seeded } from "../support/seeded.js";

const never = () => new Promise(() => {});
const storesJobs = (method, [, operations]) =>
  method === "commit" && operations[0].key.startsWith("job|");

/** Each call takes effect at some moment within 40 ms. */
const slow = (clock, random) => async (_method, _args, call) => {
  await sleep(clock, Math.floor(20 * random()));
  return call().finally(() => sleep(clock, Math.floor(20 * random())));
};

async function setUp(maxLength) {
  const app = memoryApp({ queues: [] });
  const declare = (options) => app.api.put("/manage/queues/work", { kind: "pull", ...options });
  await declare({ maxLength });
  const { table } = app.store;

  /** Another instance on the same storage. Its table calls go through `around`. */
  async function instance(around = (_method, _args, call) => call(), settings = {}) {
    const calls = [];
    const methods = ["get", "list", "commit"].map((method) => [
      method,
      (...args) => (calls.push(method), around(method, args, () => table[method](...args))),
    ]);
    const store = { ...app.store, table: { ...table, ...Object.fromEntries(methods) } };
    const { engine } = app.addInstance(undefined, { store });
    const queue = { ...(await requireQueue(app.engine, "work")), ...settings };
    const submit = (count, item = {}, options = {}) => {
      const items = range(count).map((n) => requestOf({ data: n, ...item }));
      return submitBatch(engine, queue, items, options);
    };
    return {
      engine,
      queue,
      calls,
      submit,
      /** Returns how many were accepted. */
      send: async (...args) => (await submit(...args)).accepted,
      change: (id, decide) => changeJob(engine, queue, { id, decide }),
    };
  }

  const unfinished = () =>
    table
      .partitions()
      .flatMap((partition) => table.rows(partition))
      .filter(({ key }) => key.startsWith("job|"))
      .map(({ fields }) => decodeJob(fields))
      .filter(({ state }) => state === "queued" || state === "running");
  return { app, declare, instance, unfinished };
}

describe("a flood from four instances", () => {
  it.each([1, 7, 50, 120])("fills a maxLength of %i exactly", async (maxLength) => {
    const { app, instance, unfinished } = await setUp(maxLength);
    const random = seeded(maxLength);
    const instances = await Promise.all(range(4).map(() => instance(slow(app.clock, random))));
    const sends = range(200).map(async (n) => {
      await sleep(app.clock, Math.floor(1000 * random()));
      return instances[n % 4].send(n % 10 === 0 ? 9 : 1);
    });
    expect(sum(await app.until(Promise.all(sends)))).toBe(maxLength);
    expect(unfinished()).toHaveLength(maxLength);
  });

  it.each([1, 2])("never passes it while jobs retry and end, run %i", async (seed) => {
    const { app, instance, unfinished } = await setUp(10);
    const random = seeded(seed);
    const instances = await Promise.all(range(4).map(() => instance(slow(app.clock, random))));
    let most = 0;
    app.store.table.onChange(() => (most = Math.max(most, unfinished().length)));
    const work = instances.flatMap(({ queue, submit, change }) => {
      const produce = async () => {
        for (const round of range(10)) {
          for (const { id } of (await submit(2)).jobs.filter((job) => job.id)) {
            const lease = { holder: "h", leaseEnd: app.clock.now() + 60_000 };
            const retry = { type: "postponed", seconds: 0 };
            await change(id, (job, now) => claim(job, lease, now));
            await change(id, (job, now) => settle(job, "h", retry, queue, now));
            if (round < 9) await change(id, cancel);
          }
        }
      };
      return [produce(), produce()];
    });
    await app.until(Promise.all(work));
    expect(most).toBe(10);
    const { engine, queue } = await instance();
    expect((await queueLength(engine, queue)).length).toBe(unfinished().length);
  });
});

describe("capacity", () => {
  it("is free on every instance as soon as a job ends", async () => {
    const { instance, unfinished } = await setUp(3);
    const [a, b] = [await instance(), await instance()];
    expect([await a.send(5), await b.send(1)]).toEqual([3, 0]);
    await a.change(unfinished()[0].id, cancel);
    expect([await b.send(5), await a.send(1)]).toEqual([1, 0]);
  });

  it("is taken by delayed, blocked and unrefusable jobs", async () => {
    const { send } = await (await setUp(10)).instance();
    await send(2, { delay: 60 });
    await send(3, { orderKey: "k" });
    await send(4, {}, { unrefusable: true });
    expect([await send(5), await send(2, {}, { unrefusable: true })]).toEqual([1, 2]);
  });

  it("is shared out on one instance while the clock stands still", async () => {
    const { send } = await (await setUp(5)).instance();
    const sends = range(20).map(async (n) => {
      for (let turn = 0; turn < 20 * n; turn++) await Promise.resolve();
      return send(1);
    });
    expect(sum(await Promise.all(sends))).toBe(5);
  });

  it("leaves space in a transaction of grouped jobs that expire", async () => {
    const { send } = await (await setUp(100)).instance();
    expect(await send(120, { group: "g", expiresAt: "2040-01-01T00:00:00Z" })).toBe(100);
  });
});

describe("far from full", () => {
  /** An instance that has sent two jobs, and has spare places left. */
  async function busy(instance, around?) {
    const made = await instance(around);
    await made.send(1);
    await made.send(1);
    return made;
  }

  it("a busy instance sends with no request for capacity", async () => {
    const { send, calls } = await busy((await setUp(1000)).instance);
    calls.length = 0;
    expect(await send(1)).toBe(1);
    expect(calls).toEqual(["commit", "commit"]);
  });

  it("a send waits for the spare places of an instance that has gone quiet", async () => {
    const { app, instance } = await setUp(200);
    const quiet = await busy(instance);
    expect(await app.until((await instance()).send(200))).toBe(198);
    expect(await quiet.send(1)).toBe(0);
  });

  it("a send that fits gets the spare places of an instance that stays busy", async () => {
    const { app, instance, unfinished } = await setUp(200);
    const { submit, change } = await busy(instance);
    let isOver = false;
    const trickle = async () => {
      for (; !isOver; await sleep(app.clock, 900))
        await change((await submit(1)).jobs[0].id, cancel);
    };
    const large = (await instance()).send(197).finally(() => (isOver = true));
    await app.until(Promise.all([large, trickle()]));
    expect(unfinished()).toHaveLength(199);
  });

  it("a crash keeps its block for two minutes", async () => {
    const { app, instance } = await setUp(200);
    let hasCrashed = false;
    await busy(instance, (_method, _args, call) => (hasCrashed ? never() : call()));
    hasCrashed = true;
    const { send } = await instance();
    expect(await app.until(send(200))).toBe(194);
    await app.clock.advance(120_000);
    expect(await send(200)).toBe(4);
  });

  it("a shutdown gives spare places back", async () => {
    const { instance } = await setUp(200);
    await shutDown((await busy(instance)).engine);
    expect(await (await instance()).send(200)).toBe(198);
  });

  it("spare places go when maxLength is lowered", async () => {
    const { queue, send } = await busy((await setUp(1000)).instance);
    queue.maxLength = 3;
    expect(await send(5)).toBe(1);
  });

  it("jobs that cannot be refused are noticed within seconds", async () => {
    const { app, instance } = await setUp(200);
    const { send } = await busy(instance);
    await send(198, {}, { unrefusable: true });
    await app.clock.advance(2000);
    expect(await send(1)).toBe(0);
  });
});

describe("on many instances", () => {
  async function stream(size, options, count, perSecond, query = "") {
    const cluster = flexCluster(size, { work: options });
    const replies = await cluster.stream(count, perSecond, () =>
      cluster.call("POST", `/queues/work/jobs${query}`, { ms: 50 }),
    );
    expect(cluster.failures).toEqual([]);
    const accepted = replies.filter(({ status }) => status === 202).length;
    return { accepted, ...cluster.takeUsage() };
  }

  it.each([
    [8, 200, 400],
    [40, 100, 1000],
  ])("%i of them take %i sends a second at little cost", async (size, perSecond, count) => {
    const without = await stream(size, {}, count, perSecond);
    const bounded = await stream(size, { maxLength: 100_000 }, count, perSecond);
    expect(bounded.accepted).toBe(count);
    expect((bounded.requests - without.requests) / count).toBeLessThanOrEqual(1);
    expect((bounded.scanned - without.scanned) / count).toBeLessThanOrEqual(2);
  });

  it("40 of them fill a queue exactly, and share their counts", async () => {
    const { accepted, scanned } = await stream(40, { maxLength: 300 }, 600, 200, "?delay=3600");
    expect(accepted).toBe(300);
    expect(scanned / 600).toBeLessThan(40);
  });
});

describe("a submit that goes wrong", () => {
  it("keeps its capacity for two minutes after a crash, and no more than its own", async () => {
    const { app, instance } = await setUp(10);
    const crashing = await instance((method, args, call) =>
      storesJobs(method, args) ? never() : call(),
    );
    void crashing.send(4);
    await app.clock.advance(0);
    const { send } = await instance();
    expect(await app.until(send(10))).toBe(6);
    await app.clock.advance(110_000);
    expect(await send(10)).toBe(0);
    await app.clock.advance(10_000);
    expect(await send(10)).toBe(4);
  });

  it("keeps the capacity of a write that storage applies late", async () => {
    const { app, instance, unfinished } = await setUp(3);
    let late;
    const failing = await instance(async (method, args, call) => {
      if (!storesJobs(method, args)) return call();
      late = call;
      throw new StorageError("No reply.");
    });
    await expect(app.until(failing.send(1, { key: "a" }))).rejects.toThrow("No reply.");
    // This key has another shard, so these jobs do not make the late write fail.
    const { send } = await instance();
    expect(await send(3, { orderKey: "k" })).toBe(2);
    await late();
    expect(unfinished()).toHaveLength(3);
  });

  it("stores nothing once its hold may have expired", async () => {
    const { app, instance, unfinished } = await setUp(2);
    await (await instance()).send(1);
    const frozen = await instance((method, [partition], call) =>
      method === "commit" && partition.startsWith("control|")
        ? call().finally(() => sleep(app.clock, 130_000))
        : call(),
    );
    const outcome = frozen.send(1).catch((error) => error.message);
    await app.clock.advance(125_000);
    expect(await (await instance()).send(1)).toBe(1);
    expect(await app.until(outcome)).toMatch(/took too long/);
    expect(unfinished()).toHaveLength(2);
  });

  it("counts each job once when every reply to a write is lost", async () => {
    const { app, instance } = await setUp(10);
    const { send } = await instance(async (method, _args, call) => {
      const reply = await call();
      if (method === "commit") throw new StorageError("No reply.");
      return reply;
    });
    await app.until(send(4));
    expect(await (await instance()).send(10)).toBe(6);
  });
});

describe("jobs that were written without a count", () => {
  it("count when maxLength is set, and when it is set again", async () => {
    const { declare, instance, unfinished } = await setUp(undefined);
    await (await instance()).send(70);
    await declare({ maxLength: 75 });
    expect(await (await instance()).send(10)).toBe(5);
    await declare({});
    const { change } = await instance();
    for (const { id } of unfinished().slice(0, 8)) await change(id, cancel);
    await declare({ maxLength: 75 });
    expect(await (await instance()).send(10)).toBe(8);
  });
});

describe("storage requests", () => {
  async function requestsAt(depth) {
    const { send, calls } = await (await setUp(depth + 2)).instance();
    await send(depth);
    await send(1);
    const measure = async (accepted) => {
      calls.length = 0;
      expect(await send(1)).toBe(accepted);
      return [...calls].sort();
    };
    return { accepted: await measure(1), refused: await measure(0) };
  }

  it("are the same at a depth of 100 and of 10,000", async () => {
    const shallow = await requestsAt(100);
    const counts = Array(16).fill("list");
    expect(shallow.refused).toEqual(["get", "get", ...counts]);
    const holding = [...Array(4).fill("commit"), ...Array(3).fill("get")];
    expect(shallow.accepted).toEqual([...holding, ...counts]);
    expect(await requestsAt(10_000)).toEqual(shallow);
  });

  it("are only the job and its notice to consumers without maxLength", async () => {
    const { send, calls } = await (await setUp(undefined)).instance();
    await send(1);
    calls.length = 0;
    await send(1);
    expect(calls).toEqual(["commit", "commit"]);
  });
});

describe("the count", () => {
  it("goes with a deleted queue", async () => {
    const { app, instance } = await setUp(5);
    await (await instance()).send(2);
    await app.until(app.api.delete("/manage/queues/work?force=true"));
    await sweep(app.engine, app.log);
    expect(app.store.table.partitions()).toEqual(["app"]);
  });

  it("does not make a queue that left the code empty look retired", async () => {
    const queues = [defineQueue({ name: "old", handler() {}, maxLength: 5, retentionSeconds: 1 })];
    const app = memoryApp({ queues });
    await app.api.post("/queues/old/jobs", {});
    await app.advance(3);
    await sweep(app.engine, app.log);
    app.deploy({ queues: [] });
    expect((await app.api.get("/manage/queues/old")).status).toBe(404);
    expect((await app.api.put("/manage/queues/old", { kind: "pull" })).status).toBe(201);
  });
});
