/** Requests that race, on one instance or on several. */
import { createRequire } from "node:module";
import { describe, expect, it } from "vitest";
import { bytesOf, problemOf, range } from "../support/messaging.js";
import { inParallel, JSON_TYPE } from "../support/rig.js";
import { Cluster, latch } from "./cluster.js";

const app = new Cluster(4, { queues: { jobs: {} } });
const remove = (name, query = "") => app.api.delete(`/manage/queues/${name}${query}`);

describe("declaring", () => {
  it("creates one queue when instances race", async () => {
    const replies = await Promise.all(
      range(8).map((i) => app.apis[i % 2].put("/manage/queues/raced", { kind: "pull" })),
    );
    expect(replies.map(({ status }) => status).sort()).toEqual([...Array(7).fill(200), 201]);
  });
});

describe("deleting", () => {
  it("succeeds for both of two callers", async () => {
    const name = await app.pullQueue();
    const replies = await Promise.all([remove(name), remove(name)]);
    expect(replies.map(({ status }) => status)).toEqual([200, 200]);
  });

  it("never both deletes a queue and accepts a job for it", async () => {
    const race = async () => {
      const name = await app.pullQueue();
      // The other instance now holds settings in which the queue is open.
      await app.consume(name, "receive", {}, 1);
      const [removed, sent] = await Promise.all([
        remove(name),
        app.apis[1].post(`/queues/${name}/jobs`, {}),
      ]);
      expect([removed.status, sent.status]).not.toEqual([200, 202]);
      if (removed.status !== 200) expect((await app.send(name)).status).toBe(202);
    };
    await Promise.all(range(3).map(race));
  });
});

describe("maxLength", () => {
  /** Gives how many were accepted. With `key`, each submit has a key that starts with it. */
  const flood = async (name, count, instances, key?) => {
    const { queued } = await app.api.counts(name);
    const submit = (n) =>
      app.apis[n % instances].post(`/queues/${name}/jobs${key ? `?key=${key}${n}` : ""}`, { n });
    const replies = await Promise.all(range(count).map(submit));
    const accepted = replies.filter(({ status }) => status === 202).length;
    expect(replies.filter(({ status }) => status === 429)).toHaveLength(count - accepted);
    expect((await app.api.counts(name)).queued).toBe(queued + accepted);
    return accepted;
  };

  it("refuses with 429, knows a duplicate, and frees room when a job ends", async () => {
    const name = await app.pullQueue({ maxLength: 2 });
    await app.send(name, {}, "?key=a");
    const batch = await app.api.post(`/queues/${name}/batch`, [{ data: 1 }, { data: 2 }]);
    expect([batch.status, batch.body.jobs[1].error.code]).toEqual([207, "queue_full"]);
    const { receipt } = await app.take(name);
    const full = await app.send(name);
    expect(problemOf(full)).toEqual([429, "queue_full"]);
    expect(full.headers.get("retry-after")).toMatch(/^\d+$/);
    expect((await app.send(name, {}, "?key=a")).body.duplicate).toBe(true);
    await app.consume(name, "finish", { receipt }, 1);
    expect((await app.send(name)).status).toBe(202);
  });

  it.for([1, 20, 50])(
    "of %i fills exactly under concurrent submits to one instance",
    async (max) => {
      expect(await flood(await app.pullQueue({ maxLength: max }), 60, 1)).toBe(max);
    },
  );

  it("fills exactly when four instances are flooded, and again as jobs end", async () => {
    const name = await app.pullQueue({ maxLength: 50 });
    expect(await flood(name, 100, 4, "first")).toBe(50);
    for (const instance of range(3)) {
      const { receipt } = await app.take(name, {}, instance);
      await app.consume(name, "finish", { receipt }, instance);
    }
    expect(await flood(name, 100, 4, "second")).toBe(3);
  });
});

describe("receive", () => {
  it("shares a queue among consumers on two instances, each job once", async () => {
    const name = await app.pullQueue({ leaseSeconds: 600 });
    await app.submitAll(name, range(120));
    const seen = [];
    const consumer = async (i) => {
      for (;;) {
        const { jobs } = (await app.consume(name, "receive", { max: 7 }, i % 2)).body;
        if (jobs.length === 0) return;
        seen.push(...jobs.map((job) => Number(bytesOf(job))));
      }
    };
    await Promise.all(range(6).map(consumer));
    expect(seen.sort((a, b) => a - b)).toEqual(range(120));
  });
});

describe("a publish", () => {
  it("is not refused because one of its queues is being deleted", async () => {
    const [stays, goes] = await app.channels("busy", {}, {});
    const removal = app.api.delete(`/manage/queues/${goes}?force=true`);
    await app.until(async () => (await app.send(goes)).status !== 202);
    // A delete that outlasts the publish's patience is a 503, which publishers repeat.
    const reply = await app.until(async () => {
      const reply = await app.api.post("/topics/busy?key=k", {});
      return reply.status !== 503 && reply;
    });
    expect([reply.status, reply.body.jobs]).toMatchObject([202, [{ queue: stays }]]);
    expect((await removal).status).toBe(200);
  });
});

describe("a key", () => {
  const runsOf = (data) => app.calls("jobs").filter((call) => call.data === data);

  it("sent 20 times at once to two instances makes one job and one run", async () => {
    const replies = await Promise.all(
      range(20).map((n) => app.apis[n % 2].post("/queues/jobs/jobs?key=evt-42", 42)),
    );
    expect(replies.map(({ status }) => status)).toEqual(Array(20).fill(202));
    expect(replies.filter(({ body }) => !body.duplicate)).toHaveLength(1);
    const { id } = replies[0].body;
    expect(new Set(replies.map(({ body }) => body.id))).toEqual(new Set([id]));
    expect(await app.api.ended("jobs", id)).toMatchObject({ state: "done", attempt: 1 });
    expect(runsOf(42)).toHaveLength(1);
  });

  it.each(["import-1", "k".repeat(1024)])(
    "lets any instance take a batch again (%#)",
    async (key) => {
      const batch = (items) =>
        app.api.post("/queues/jobs/batch", items, { "idempotency-key": key });
      const items = Array(70).fill({ data: key });
      const replies = await Promise.all([batch(items), batch(items)]);
      const [ids, again] = replies.map(({ body }) => body.jobs.map(({ id }) => id));
      expect(again).toEqual(ids);
      expect(replies[0].body.accepted + replies[1].body.accepted).toBe(70);
      await Promise.all(ids.map((id) => app.api.ended("jobs", id)));
      const runs = runsOf(key).map(({ idempotencyKey }) => idempotencyKey);
      expect([runs.length, new Set(runs).size]).toEqual([70, 70]);
      const { jobs } = (await batch([{ data: key }, { data: "other" }])).body;
      expect(jobs.map(({ error }) => error?.code)).toEqual([undefined, "key_reused"]);
    },
  );
});

it("runs each of GitHub's 329 examples once and exactly, though two instances are sent it", async () => {
  const two = new Cluster(2, { queues: { archive: { handler: ({ text }) => runs.push(text) } } });
  const runs = [];
  const bodies = createRequire(import.meta.url)("@octokit/webhooks-examples")
    .flatMap(({ examples }) => examples)
    .map((example, n) => JSON.stringify(example, null, n % 3));
  await inParallel([...bodies.entries()], 8, async ([n, body]) => {
    const send = (api) => api.post(`/queues/archive/jobs?key=${n}`, body, JSON_TYPE);
    const replies = await Promise.all(two.apis.map(send));
    expect(replies.map((reply) => reply.body.duplicate).sort()).toEqual([false, true]);
  });
  await two.counted("archive", { done: 329 });
  expect(runs.sort()).toEqual(bodies.sort());
});

it("spreads the slow jobs of one batch across instances, where they wait at no cost", async () => {
  const two = new Cluster(2, { queues: { narrow: { workers: 4 } } });
  const { open, opened } = latch();
  two.on("narrow", () => opened);
  // These are more than one host takes messages, even if each job comes to have its own.
  const ids = await two.submitAll("narrow", range(48));
  await two.until(() => two.calls("narrow").length >= 8);
  const hosts = two.calls("narrow").map(({ host }) => host);
  expect(hosts.sort()).toEqual([0, 0, 0, 0, 1, 1, 1, 1]);
  open();
  const jobs = await Promise.all(ids.map((id) => two.api.ended("narrow", id)));
  expect(jobs).toMatchObject(Array(48).fill({ state: "done", attempt: 1 }));
});
