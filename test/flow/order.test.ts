import { describe, expect, test } from "vitest";
import { Cluster, latch, mostAtOnce, numbered } from "./cluster.js";

const cluster = new Cluster(2, {
  queues: { retry: {}, fifo: {}, blocked: { attempts: 1 }, cancel: {}, racing: {}, scope: {} },
});

const submit = async (queue: string, query: string, data: unknown) =>
  (await cluster.api.post(`/queues/${queue}/jobs?${query}`, { name: data })).body;
/** Sends A, B and C, one by one, with one order key. */
async function lineUp(queue: string) {
  const jobs = [];
  for (const name of "ABC") jobs.push(await submit(queue, "orderKey=k", name));
  return jobs;
}
const names = (queue: string) => cluster.calls(queue).map(({ data }) => data.name);

describe("order keys", () => {
  test("a retry keeps its place, and other keys are not held up", async () => {
    const other = latch();
    cluster.on("retry", async ({ data, attempt }) => {
      if (data.name === "other") other.open();
      if (data.name === "A" && attempt === 1) return other.opened.then(() => 500);
    });
    await lineUp("retry");
    await submit("retry", "orderKey=c2", "other");
    await cluster.counted("retry", { done: 4 });
    expect(names("retry").filter((name) => name !== "other")).toEqual(["A", "A", "B", "C"]);
  });

  test("one constant key is a FIFO queue, through batches to different instances", async () => {
    const items = numbered(120, () => ({ orderKey: "all" }));
    await cluster.api.post("/queues/fifo/batch", items.slice(0, 70));
    await cluster.api.post("/queues/fifo/batch", items.slice(70));
    await cluster.counted("fifo", { done: 120 });
    const calls = cluster.calls("fifo");
    expect(calls.map(({ data }) => data)).toEqual(items.map(({ data }) => data));
    expect(mostAtOnce(calls)).toBe(1);
  });

  test("a dead job blocks its key until it is redriven or discarded", async () => {
    cluster.on("blocked", ({ data, attempt }) =>
      data.name === "B" || (data.name === "A" && attempt === 1) ? 500 : 200,
    );
    const [a, b, c] = await lineUp("blocked");
    await cluster.counted("blocked", { dead: 1, queued: 2 });
    const status = await cluster.api.get(`/queues/blocked/jobs/${c.id}`);
    expect(status.body).toMatchObject({ state: "queued", attempt: 0, blockedBy: a.id });
    const listed = (await cluster.api.get("/manage/queues/blocked/jobs?state=queued")).body.jobs;
    expect(listed).toMatchObject([b, c].map(({ id }) => ({ id, blockedBy: a.id })));

    await cluster.api.post("/manage/queues/blocked/redrive", { ids: [a.id] });
    await cluster.until(async () => (await cluster.api.job("blocked", c.id)).blockedBy === b.id);
    await cluster.api.post("/manage/queues/blocked/discard", { all: true });
    expect((await cluster.api.ended("blocked", c.id)).state).toBe("done");
    expect(names("blocked")).toEqual(["A", "A", "B", "C"]);
  });

  test("cancelling a follower leaves the rest in order", async () => {
    const held = latch();
    cluster.on("cancel", () => held.opened);
    const jobs = await lineUp("cancel");
    await cluster.api.delete(`/queues/cancel/jobs/${jobs[1].id}`);
    held.open();
    await cluster.counted("cancel", { done: 2, cancelled: 1 });
    expect(names("cancel")).toEqual(["A", "C"]);
  });

  test("submits that race on one key all run, one at a time", async () => {
    const replies = await Promise.all(
      numbered(40).map((_, n) => submit("racing", "orderKey=hot", n)),
    );
    expect(replies.every(({ duplicate }) => duplicate === false)).toBe(true);
    await cluster.counted("racing", { done: 40 });
    expect(new Set(names("racing")).size).toBe(40);
    expect(mostAtOnce(cluster.calls("racing"))).toBe(1);
  });

  test("a key's scope is its order key", async () => {
    const first = await submit("scope", "key=1&orderKey=a", "x");
    const again = await submit("scope", "key=1&orderKey=a", "x");
    expect(again).toMatchObject({ id: first.id, duplicate: true });
    expect(await submit("scope", "key=1&orderKey=b", "y")).toMatchObject({ duplicate: false });
  });
});
