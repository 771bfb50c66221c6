import { describe, expect, it, vi } from "vitest";
import { z } from "zod";
import {
  ChildFailed,
  createTestApp,
  defineQueue,
  PermanentError,
} from "../../shared/memory/index.js";
import { tend } from "../../shared/outbox/tend.js";
import { collectFamilies } from "../../shared/records/family.js";
import { findQueue } from "../../shared/records/queue-records.js";
import { readJob } from "../../shared/records/rows.js";
import { StorageError } from "../../shared/storage/store.js";
import { items, range } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";
import { inTestApp } from "./one-queue.js";

/** The queues "parents" and "kids". A child fails while its payload is among `failing`. */
function family(handler, kidOptions = {}, appOf = (queues) => createTestApp({ queues })) {
  const seen = { parentRuns: 0, kidRuns: [], failing: new Set() };
  const kids = defineQueue({
    name: "kids",
    handler({ data }) {
      seen.kidRuns.push(data);
      if (seen.failing.has(data)) throw new PermanentError(`No ${data}.`);
      return { twice: 2 * data };
    },
    ...kidOptions,
  });
  const parents = defineQueue({
    name: "parents",
    handler: (job) => (seen.parentRuns++, handler(job, kids)),
  });
  return { parents, kids, seen, app: appOf([parents, kids]) };
}
const withRoutes = (queues) => memoryApp({ queues });
const familiesOf = ({ store }) =>
  store.table.partitions().filter((name) => name.startsWith("family"));

describe("job.run", () => {
  it("gives its child's result, and each links to the other", async () => {
    const { parents, kids, seen, app } = family((job, kids) =>
      job.run("double", kids, 21, { delay: 1 }),
    );
    const parent = await app.run(parents, {});
    expect([parent.result, seen.parentRuns, seen.kidRuns]).toEqual([{ twice: 42 }, 2, [21]]);
    expect(parent.children).toMatchObject([{ name: "double", counts: { done: 1, unfinished: 0 } }]);
    expect(await app.list(kids, "done")).toMatchObject([
      { parent: { queue: "parents", id: parent.id } },
    ]);
  });

  it("goes several generations deep in one queue with one slot and one place", async () => {
    const handler = async (job) =>
      job.data === 0 ? 0 : 1 + (await job.run("next", "work", job.data - 1));
    const work = defineQueue({ name: "work", concurrency: 1, maxLength: 1, handler });
    expect((await createTestApp({ queues: [work] }).run(work, 4)).result).toBe(4);
  });

  it.for([
    ["an ancestor's order key", { orderKey: "k" }, /orderKey of a job that waits for it/],
    ["debounce", { debounce: { key: "k", seconds: 1 } }, /cannot have debounce/],
    ["another job's key", { key: "taken" }, /is not this child/],
  ])("refuses a child with %s", async ([, options, message]) => {
    const handler = (job) =>
      job.data > 0 && job.run("next", "work", job.data - 1, job.data === 1 ? options : {});
    const { work, app } = inTestApp(handler);
    await work.send(0, { key: "taken", delay: 60 });
    expect((await app.run(work, 2, { orderKey: "k" })).errors[0].message).toMatch(message);
  });

  it("dies of its child, and a redrive redrives that too", async () => {
    const { parents, seen, app } = family((job, kids) => job.run("double", kids, 1));
    seen.failing.add(1);
    const { id, errors } = await app.run(parents, {});
    expect(errors[0].message).toContain('The child "double" is dead. ');
    await app.redrive(parents);
    expect((await app.wait(parents, id)).errors).toHaveLength(2);
    seen.failing.clear();
    await app.redrive(parents);
    expect([(await app.wait(parents, id)).result, seen.kidRuns]).toEqual([{ twice: 2 }, [1, 1, 1]]);
  });

  it.for(["returns", "rethrows"])(
    "never ships what was refunded, when the parent then %s",
    async (ending) => {
      let caught;
      const { parents, kids, seen, app } = family(async (job, kids) => {
        try {
          await job.run("ship", kids, 1);
        } catch (error) {
          caught = error;
          await job.step("refund", () => {});
          if (ending === "rethrows") throw error;
        }
      });
      seen.failing.add(1);
      await app.run(parents, {});
      seen.failing.clear();
      const [child] = await app.list(kids, "dead");
      expect(caught).toBeInstanceOf(ChildFailed);
      expect(caught).toBeInstanceOf(PermanentError);
      expect(caught.job.id).toBe(child.id);
      expect([child.parentWentOn, await app.redrive(kids)]).toEqual([true, 0]);
      await app.redrive(parents);
      await app.drain();
      expect(seen.kidRuns).toEqual([1]);
      expect(await app.redrive(kids, { ids: [child.id] })).toBe(1);
    },
  );
});

describe("job.runMany", () => {
  it("gives every outcome by position, though retention and a discard have removed the children", async () => {
    const large = "x".repeat(100_000);
    const { parents, kids, seen, app } = family(
      (job, kids) =>
        job.runMany("all", kids, [
          { data: 0 },
          { data: 1 },
          { data: "a" },
          { data: new Map() },
          { data: 4, expiresAt: new Date(0) },
          { data: 5, delay: 3600 },
        ]),
      {
        schema: z.number(),
        retentionSeconds: 60,
        handler: ({ data }) => (data === 1 ? Promise.reject(new PermanentError("No.")) : large),
      },
    );
    const { id } = await parents.send({});
    await app.advance(600);
    expect([await app.discard(kids), await app.list(kids, "done")]).toEqual([1, []]);
    const { result } = await app.wait(parents, id);
    expect(result.map(({ state }) => state).join()).toBe(
      "done,dead,refused,refused,cancelled,done",
    );
    expect(result[0].result === large).toBe(true);
    expect(result[1].error).toContain("No.");
    expect([result[2].id, seen.parentRuns]).toEqual([undefined, 2]);
  });

  it("of nothing gives nothing at once", async () => {
    const { parents, seen, app } = family((job, kids) => job.runMany("all", kids, []));
    expect([(await app.run(parents, {})).result, seen.parentRuns]).toEqual([[], 1]);
  });

  it("delays the children that find their queue full, and the parent still runs twice", async () => {
    const { parents, seen, app } = family((job, kids) => job.runMany("all", kids, items(100)), {
      maxLength: 7,
    });
    const { result } = await app.run(parents, {});
    expect(result.map((outcome) => outcome.result.twice)).toEqual(range(100).map((n) => 2 * n));
    expect([seen.parentRuns, seen.kidRuns.length]).toEqual([2, 100]);
  });

  it.each([{ orderKey: "a" }, { debounce: { key: "a", seconds: 0.5 } }])(
    "is not kept from its children by a job behind it, with %j",
    async (options) => {
      async function handler(job) {
        if (job.data !== "parent") return;
        await job.sleep("nap", 10);
        await job.runMany("all", "work", items(5));
      }
      const work = defineQueue({ name: "work", maxLength: 1, handler });
      const app = createTestApp({ queues: [work] });
      await work.send("parent", options);
      await app.advance(2);
      await work.send("follower", options);
      await app.advance(120);
      expect((await app.status(work)).counts.done).toBe(7);
    },
  );

  it("waits for a dead child that is redriven in time", async () => {
    const { parents, kids, seen, app } = family((job, kids) =>
      job.runMany("all", kids, [{ data: 0 }, { data: 1, delay: 600 }]),
    );
    seen.failing.add(0);
    const { id } = await parents.send({});
    await app.advance(60);
    seen.failing.clear();
    await app.configure(kids, { paused: true });
    expect(await app.redrive(kids)).toBe(1);
    await app.configure(kids, { paused: false });
    const { result } = await app.wait(parents, id);
    expect(result).toMatchObject([{ state: "done" }, { state: "done" }]);
  });

  it("takes far fewer writes than it has children", async () => {
    const { parents, app } = family(
      (job, kids) => job.runMany("all", kids, items(1000)).then(({ length }) => length),
      {},
      withRoutes,
    );
    let writes = 0;
    app.store.table.onChange((partition) => (writes += partition.startsWith("family|")));
    const { id } = await parents.send({});
    await app.advance(3);
    expect([(await parents.get(id)).result, writes < 200]).toEqual([1000, true]);
  });
});

describe("a parent", () => {
  it("that is cancelled cancels its children and theirs, however many", async () => {
    const handler = (job) =>
      job.data === "root"
        ? job.runMany("all", "work", [{ data: "middle" }, ...items(1100, { delay: 3600 })])
        : job.run("one", "work", 0, { delay: 3600 });
    const { work, app } = inTestApp(handler);
    const { id } = await work.send("root");
    await app.advance(5);
    await work.cancel(id);
    await app.advance(5);
    expect((await app.status(work)).counts).toMatchObject({ queued: 0, running: 0, done: 0 });
  });

  it("that is cancelled while a wake-up and the sweep both send its children cancels them all", async () => {
    const { parents, app } = family(
      (job, kids) => job.runMany("all", kids, items(3)),
      { maxLength: 1 },
      withRoutes,
    );
    await app.api.patch("/manage/queues/kids", { paused: true });
    const { id } = await parents.send({});
    await app.advance(1);
    await app.clock.advance(5000);
    const queue = await findQueue(app.engine, "parents");
    const read = await readJob(app.engine, queue, id);
    await parents.cancel(id);
    // Both have read the parent before the cancel. The first makes room for the second.
    await app.until(tend(app.engine, queue, read));
    await app.until(tend(app.engine, queue, read));
    await app.clock.advance(120_000);
    await app.until(app.api.sweep());
    expect(await app.api.counts("kids")).toMatchObject({ queued: 0 });
  });

  it("is told by a pull consumer, and when its child's queue is deleted", async () => {
    const { parents, app } = family((job) => job.runMany("all", "pull", items(2)), {}, withRoutes);
    await app.api.put("/manage/queues/pull", { kind: "pull" });
    const { id } = await parents.send({});
    await app.advance(1);
    const [{ receipt }] = (await app.api.post("/consume/pull/receive", {})).body.jobs;
    await app.api.post("/consume/pull/finish", { receipt, result: "pulled" });
    const children = async (query) =>
      (await app.api.get(`/manage/queues/parents/jobs/${id}/children?name=all${query}`)).body;
    expect(await children("&state=done")).toMatchObject({
      jobs: [{ queue: "pull", state: "done" }],
    });
    expect(await children("&limit=1")).toMatchObject({ jobs: [{ position: 0 }], cursor: "1" });
    await app.until(app.api.delete("/manage/queues/pull?force=true"));
    await app.api.sweep();
    await app.advance(1);
    expect(
      (await parents.get(id)).result.map(({ state, result }) => result ?? state).sort(),
    ).toEqual(["cancelled", "pulled"]);
  });

  it("and its child find each other after both have moved, and retention leaves nothing of them", async () => {
    const handler = (job) =>
      job.data === "parent"
        ? job.run("one", job.queue, "child", { delay: 60 })
        : "x".repeat(70_000);
    const [work, next] = ["work", "next"].map((name) =>
      defineQueue({ name, handler, retentionSeconds: 600 }),
    );
    const app = memoryApp({ queues: [work, next] });
    await work.send("parent", { key: "p" });
    await app.advance(1);
    await app.api.patch("/manage/queues/work", { paused: true });
    expect((await app.api.post("/manage/queues/work/move", { to: "next" })).body.count).toBe(2);
    await app.advance(62);
    const parent = await next.get({ key: "p" });
    const [child] = (await app.api.get(`/manage/queues/next/jobs/${parent.id}/children?name=one`))
      .body.jobs;
    expect(parent.result).toHaveLength(70_000);
    expect((await next.get(child.id)).parent).toEqual({ queue: "next", id: parent.id });
    await app.clock.advance(700_000);
    await app.api.sweep();
    expect([familiesOf(app), app.store.blobs.all()]).toEqual([[], []]);
  });
});

describe("a redrive", () => {
  it.for(["waits on", "dies"])("leaves a child that lost a race, whose parent %s", async (then) => {
    const { parents, kids, seen, app } = family(async (job, kids) => {
      await Promise.race([job.run("ship", kids, 1, { delay: 120 }), job.sleep("late", 60)]);
      await job.step("refund", () => {});
      await job.sleep("after", then === "dies" ? 100 : 9000);
      throw new PermanentError("Too late.");
    });
    seen.failing.add(1);
    await parents.send({});
    await app.advance(600);
    expect([await app.redrive(kids), await app.redrive(parents)]).toEqual([0, +(then === "dies")]);
    await app.drain();
    expect(seen.kidRuns).toEqual([1]);
  });

  it("leaves a grandchild whose grandparent has made up for it", async () => {
    const { parents, kids, seen, app } = family((job, kids) =>
      job.data.top
        ? job.run("middle", "parents", {}).catch(() => job.step("refund", () => {}))
        : job.run("label", kids, 1),
    );
    seen.failing.add(1);
    await app.run(parents, { top: true });
    expect(await app.redrive(kids)).toBe(0);
  });

  it("mends a parent that died of one child while another branch went on", async () => {
    const { parents, seen, app } = family((job, kids) =>
      Promise.all(
        [1, 2].map(async (n) => {
          const { twice } = await job.run(`run ${n}`, kids, n);
          return job.step(`save ${n}`, () => twice);
        }),
      ),
    );
    seen.failing.add(1);
    const { id } = await app.run(parents, {});
    seen.failing.clear();
    await app.redrive(parents);
    expect((await app.wait(parents, id)).result).toEqual([2, 4]);
  });
});

describe("a child", () => {
  it("that fails early is caught where its parent awaits it", async () => {
    const { parents, seen, app } = family(async (job, kids) => {
      const early = job.run("early", kids, 1);
      await job.sleep("one", 60);
      await job.sleep("two", 60);
      return early.catch(() => "caught");
    });
    seen.failing.add(1);
    expect((await app.run(parents, {})).result).toBe("caught");
  });

  it("whose result was left out fails its parent only if that uses it", async () => {
    const { parents, app } = family(
      async (job, kids) => {
        const result = await job.run("ping", kids, 1);
        return job.data.uses && result.status;
      },
      { handler: () => new Response() },
    );
    expect((await app.run(parents, {})).state).toBe("done");
    expect((await app.run(parents, { uses: true })).errors[0].message).toContain(
      'The result of the child "ping" was not stored.',
    );
  });

  it("is cancelled with its grandparent, though its parent is dead", async () => {
    const { parents, seen, app } = family((job, kids) =>
      job.data.top
        ? job.runMany("middles", "parents", [{ data: {} }, { data: {}, delay: 9000 }])
        : Promise.all([job.run("a", kids, 1), job.run("b", kids, 2, { delay: 600 })]),
    );
    seen.failing.add(1);
    const { id } = await parents.send({ top: true });
    await app.advance(10);
    await parents.cancel(id);
    await app.drain();
    expect(seen.kidRuns).toEqual([1]);
  });

  it("of many that end one by one costs the same however many there are", async () => {
    const readsEach = async (count) => {
      const { parents, app } = family(
        (job, kids) => Promise.all(range(count).map((n) => job.run(`${n}`, kids, n, { delay: n }))),
        {},
        withRoutes,
      );
      app.listen();
      const get = vi.spyOn(app.store.table, "get");
      const { id } = await parents.send({});
      await app.clock.advance(1000 * count + 5000);
      expect((await parents.get(id)).state).toBe("done");
      return get.mock.calls.length / count;
    };
    expect(await readsEach(40)).toBeLessThan(1.2 * (await readsEach(10)));
  });
});

it("a discard of a parent that a sweep overtakes and a failure cuts short is finished within a day", async () => {
  const { parents, seen, app } = family((job, kids) => job.run("one", kids, 1), {}, withRoutes);
  seen.failing.add(1);
  await parents.send({});
  await app.advance(5);

  const { commit } = app.store.table;
  vi.spyOn(app.store.table, "commit").mockImplementation(async (partition, operations) => {
    const etags = await commit.call(app.store.table, partition, operations);
    if (operations[0].key.startsWith("discarded|")) await collectFamilies(app.engine);
    return etags;
  });
  const list = vi.spyOn(app.store.blobs, "list").mockRejectedValue(new StorageError("Down."));
  const { status } = await app.until(app.api.post("/manage/queues/parents/discard", { all: true }));
  list.mockRestore();
  expect([status, (await app.api.counts("parents")).dead, familiesOf(app).length]).toEqual([
    503, 0, 1,
  ]);
  await app.clock.advance(86_400_000);
  await app.api.sweep();
  expect(familiesOf(app)).toEqual([]);
});
