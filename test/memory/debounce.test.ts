import { describe, expect, it } from "vitest";
import { send } from "../../shared/app/send.js";
import { createTestApp, defineQueue, PermanentError } from "../../shared/memory/index.js";
import { items, range } from "../support/lists.js";
import { inMemoryApp, inTestApp } from "./one-queue.js";
import { working } from "./working.js";

const quiet = (seconds, more = {}) => ({ debounce: { key: "doc", seconds, ...more } });
const dataOf = (runs) => runs.map(({ data }) => data);

describe("debounced sends", () => {
  it("become one job, which runs with the last payload once they stop", async () => {
    const { app, work, runs, seconds, clock } = working({}, { instances: 3 });
    let messages = 0;
    app.store.onSend(() => messages++);
    const ids = new Set();
    for (const n of range(20)) {
      await seconds(1);
      ids.add((await work.send(n, quiet(30))).id);
    }
    const lastAt = clock.now();
    await seconds(60);
    expect([ids.size, dataOf(runs), messages]).toEqual([1, [19], 2]);
    expect(Math.floor((runs[0].start - lastAt) / 1000)).toBe(30);
  });

  it.for([
    [{}, 50],
    [{ maxSeconds: 12 }, 12],
  ])("that never stop run all the same, with %j", async ([more, after]) => {
    const { work, runs, seconds, clock } = working({});
    const firstAt = clock.now();
    for (let n = 0; runs.length === 0; n++)
      await work.send(n, quiet(5, more)).then(() => seconds(1));
    expect(Math.floor((runs[0].start - firstAt) / 1000)).toBe(after);
  });

  it("from several instances at once make one job for each key and tenant", async () => {
    const { app, runs, seconds, instances } = working({}, { instances: 3 });
    const sends = range(60).map((n) =>
      send(instances[n % 3].engine, "work", n, { ...quiet(5), tenant: `t${n % 2}` }),
    );
    const ids = (await app.until(Promise.all(sends))).map(({ id }) => id);
    await seconds(10);
    expect([new Set(ids).size, runs.length]).toEqual([2, 2]);
  });

  it("in a batch keep the last of each key, though the batch has a key", async () => {
    const { api, runs, seconds } = working({});
    const batch = items(1000, (n) => quiet(5, { key: `${n % 10}`, maxSeconds: null }));
    expect((await api.post("/queues/work/batch?key=import", batch)).body.accepted).toBe(1000);
    await seconds(10);
    expect(dataOf(runs).sort()).toEqual(range(10).map((n) => 990 + n));
  });

  it("after the start make a new job, which waits for the first", async () => {
    const { work, runs, seconds } = working({ workMs: 20_000 }, { instances: 3 });
    await work.send(0, quiet(1));
    await seconds(5);
    await work.send(1, quiet(1));
    await seconds(5);
    await work.send(2, quiet(1));
    await seconds(60);
    expect(dataOf(runs)).toEqual([0, 2]);
    expect(runs[1].start).toBeGreaterThanOrEqual(runs[0].end);
  });

  it("put off a job that is due and waits for a limit", async () => {
    const { work, runs, seconds, pause } = working({});
    await pause(true);
    await work.send(0, quiet(5));
    await seconds(10);
    await work.send(1, quiet(5));
    await pause(false);
    await seconds(4);
    expect(runs).toEqual([]);
    await seconds(2);
    expect(dataOf(runs)).toEqual([1]);
  });

  it("keep their place in a backlog once maxSeconds have passed", async () => {
    const { work, runs, seconds } = working({ concurrency: 1, workMs: 1000 });
    await work.sendMany(range(20).map(() => ({ data: "other" })));
    for (let second = 0; second < 40; second++) {
      await Promise.all([work.send("other"), work.send("debounced", quiet(2, { maxSeconds: 5 }))]);
      await seconds(1);
    }
    expect(dataOf(runs)).toContain("debounced");
  });

  it("replace a payload of any size, and leave no blob behind", async () => {
    const { app, work, runs, seconds } = working({});
    const [small, large] = [3, 70_000].map((length) => new Uint8Array(length).fill(7));
    const lengths = [];
    for (const payloads of [
      [small, large],
      [large, large, small],
    ]) {
      for (const payload of payloads) await work.send(payload, quiet(1));
      await seconds(3);
      lengths.push(runs.at(-1).data.length);
    }
    expect([lengths, app.store.blobs.all().length]).toEqual([[70_000, 3], 1]);
  });

  it("merge in a full queue, and are refused only for a new job", async () => {
    const { work } = working({ maxLength: 1 });
    await work.send(0, quiet(5));
    expect(await work.send(1, quiet(5))).toMatchObject({ duplicate: false, debounceKey: "doc" });
    const another = work.send(2, quiet(5, { key: "other" }));
    await expect(another).rejects.toMatchObject({ code: "queue_full" });
  });

  it("reach a pull queue through a topic", async () => {
    const { app, api } = working({});
    await api.put("/manage/queues/pull", { kind: "pull" });
    await api.put("/manage/topics/docs/bindings/pull", { patterns: ["#"] });
    const publish = (n) => api.post("/topics/docs?debounceKey=a&debounceSeconds=2", { n });
    for (const n of range(3)) expect((await publish(n)).status).toBe(202);
    const { body } = await app.until(api.post("/consume/pull/receive", { max: 5, waitSeconds: 9 }));
    expect(body.jobs.map(({ bodyBase64 }) => atob(bodyBase64))).toEqual(['{"n":2}']);
  });

  it("move to another queue, and go on merging there", async () => {
    const { api, work, other, runs, seconds, pause } = working({ other: {} });
    await work.send(0, { ...quiet(30), tenant: "a" });
    await pause(true);
    expect((await api.post("/manage/queues/work/move", { to: "other" })).body.count).toBe(1);
    await other.send(1, { ...quiet(30), tenant: "a" });
    await seconds(40);
    expect(runs).toMatchObject([{ queue: "other", data: 1 }]);
  });
});

describe("a dead debounced job", () => {
  const failOnce = ({ data, attempt }) => {
    if (data.startsWith("bad") && attempt === 1) throw new PermanentError("No.");
  };

  it("holds up nothing, and a redrive by its id puts it after the others", async () => {
    const { started, work, app } = inTestApp(failOnce);
    const { id } = await app.run(work, "bad", quiet(1));
    await app.run(work, "good", quiet(1));
    await work.send("later", quiet(60));
    await app.redrive(work, { ids: [id] });
    await app.drain();
    expect(started).toEqual(["bad", "good", "later", "bad"]);
  });

  it.for([
    ["has run", "good", quiet(1), { count: 0, skipped: 1 }, ["bad", "good"]],
    ["waits", "good", quiet(30), { count: 0, skipped: 1 }, ["bad", "good"]],
    ["is dead too", "bad 2", quiet(1), { count: 1, skipped: 1 }, ["bad", "bad 2", "bad 2"]],
    [
      "is another tenant's",
      "good",
      { ...quiet(1), tenant: "a" },
      { count: 1 },
      ["bad", "good", "bad"],
    ],
  ])("in a redrive of all, when a newer job %s", async ([, data, options, reply, expected]) => {
    const started = [];
    const { work, app } = inMemoryApp((job) => (started.push(job.data), failOnce(job)));
    app.listen();
    await work.send("bad", quiet(1));
    await app.clock.advance(5000);
    await work.send(data, options);
    await app.clock.advance(5000);
    expect((await app.api.post("/manage/queues/work/redrive", { all: true })).body).toEqual(reply);
    await app.clock.advance(60_000);
    expect(started).toEqual(expected);
  });

  it("is not superseded by an older job, nor by one that was cancelled before it ran", async () => {
    const { started, work, app } = inTestApp(failOnce);
    const { id } = await app.run(work, "bad 1", quiet(1));
    await app.run(work, "bad 2", quiet(1));
    await work.cancel((await work.send("unwanted", quiet(1))).id);
    await app.redrive(work, { ids: [id] });
    expect(await app.redrive(work)).toBe(1);
    await app.drain();
    expect(started).toEqual(["bad 1", "bad 2", "bad 1", "bad 2"]);
  });
});

it("follow-ups are debounced", async () => {
  const seen = [];
  const index = defineQueue({ name: "index", handler: ({ data }) => seen.push(data) });
  const edits = defineQueue({
    name: "edits",
    handler: (job) => job.send("index", index, job.data, quiet(10)),
  });
  const app = createTestApp({ queues: [edits, index] });
  for (const n of range(3)) await app.run(edits, n);
  await app.drain();
  expect(seen).toEqual([2]);
});
