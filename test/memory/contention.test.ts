import { describe, expect, it } from "vitest";
import { sleep } from "../../shared/base/clock.js";
import { requestOf } from "../../shared/enqueue/new-job.js";
import { submitBatch } from "../../shared/enqueue/submit.js";
import { commit } from "../../shared/records/commit.js";
import { updateDocument } from "../../shared/records/documents.js";
import { requireQueue } from "../../shared/records/queues.js";
import { ConflictError } from "../../shared/storage/store.js";
import { flexCluster } from "../benchmark/cluster-rig.js";
import { range } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";
import { seeded } from "../support/seeded.js";

const AT = { partition: "app", key: "number" };

async function setUp() {
  const app = memoryApp({ queues: [] });
  await app.api.put("/manage/queues/work", { kind: "pull" });
  const queue = await requireQueue(app.engine, "work");
  const send = async (engine, item = {}) =>
    (await submitBatch(engine, queue, [requestOf({ data: 1, ...item })], {})).jobs[0];
  const { id } = await send(app.engine);
  const { table } = app.store;

  /** An instance whose table calls go through `around`. */
  function instance(around) {
    const methods = ["get", "list", "commit"].map((method) => [
      method,
      (...args) => around(method, args, () => table[method](...args)),
    ]);
    const store = { ...app.store, table: { ...table, ...Object.fromEntries(methods) } };
    return app.addInstance(undefined, { store }).engine;
  }

  /** Each writes one row, and gives a value that no other write gives. */
  const writes = {
    document: async (engine) =>
      (await updateDocument(engine, AT, ({ n } = { n: 0 }) => ({ n: n + 1 }))).n,
    job: async (engine) => {
      const decide = (job) => ({ ...job, runs: job.runs + 1 });
      return (await commit(engine, queue, { id, decide })).current.job.runs;
    },
    "order key": async (engine) => (await send(engine, { orderKey: "k" })).id,
  };
  return { app, instance, writes };
}

describe.each(["document", "job", "order key"])("writes to one %s", (row) => {
  it("all land when 40 instances make one after another", async () => {
    const { app, instance, writes } = await setUp();
    const random = seeded(1);
    const travel = () => sleep(app.clock, 3 + Math.floor(5 * random()));
    let tries = 0;
    const writers = range(40).map(async () => {
      const engine = instance(async (method, _args, call) => {
        if (method === "commit") tries++;
        await travel();
        return call().finally(travel);
      });
      const values = [];
      while (values.length < 5) values.push(await writes[row](engine));
      return values;
    });
    expect(new Set((await app.until(Promise.all(writers))).flat()).size).toBe(200);
    expect(tries / 200).toBeLessThan(7);
  });

  it("pause before they read, and give up on a row that never stops changing", async () => {
    const { app, instance, writes } = await setUp();
    const ages = [];
    let readAt;
    const engine = instance((method, [, operations], call) => {
      if (method !== "commit") readAt = app.clock.now();
      if (method !== "commit" || operations[0].key.startsWith("active|")) return call();
      ages.push(app.clock.now() - readAt);
      return Promise.reject(new ConflictError(0));
    });
    const startedAt = app.clock.now();
    await expect(app.until(writes[row](engine))).rejects.toThrow("too contended");
    expect(app.clock.now() - startedAt).toBeGreaterThan(5000);
    expect(new Set(ages)).toEqual(new Set([0]));
  });
});

it.each([
  [5000, 3, 100],
  [1000, 40, 3000],
])("%i children on %i instances do not delay their parent", async (count, size, mostMs) => {
  const random = seeded(2);
  const children = range(count).map(() => ({ data: { ms: Math.floor(mostMs * random()) } }));
  let resumedAt;
  async function handler(job) {
    await job.runMany("all", "work", children);
    resumedAt = cluster.now();
  }
  const cluster = flexCluster(size, { parent: { handler }, work: {} });
  await cluster.finish(cluster.call("POST", "/queues/parent/jobs", {}));
  await cluster.until(() => resumedAt !== undefined);
  expect(cluster.failures).toEqual([]);
  expect(cluster.runs).toHaveLength(count);
  expect(resumedAt - Math.max(...cluster.runs.map(({ end }) => end))).toBeLessThan(3000);
});
