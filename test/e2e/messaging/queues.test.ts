/** Races and faults, which need real hosts and real storage. The rest is in test/routes/. */
import { afterEach, describe, expect, it } from "vitest";
import { until } from "../../support/wait.js";
import { bytesOf, problemOf, range, useApp } from "./app.js";

const app = useApp({ instances: 2 });
afterEach(() => void (app.proxy.rule = () => "pass"));
const remove = (name, query = "") => app.api.delete(`/manage/queues/${name}${query}`);

describe("declaring", () => {
  it("creates one queue when instances race", async () => {
    const replies = await Promise.all(
      range(8).map((i) => app.apis[i % 2].put("/manage/queues/raced", { kind: "pull" })),
    );
    expect(replies.map(({ status }) => status).sort()).toEqual([...Array(7).fill(200), 201]);
  });
});

describe.concurrent("deleting", () => {
  it("succeeds for both of two callers", async () => {
    const name = await app.pullQueue();
    const replies = await Promise.all(app.apis.map((api) => api.delete(`/manage/queues/${name}`)));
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
  const flood = async (name, count, instances) => {
    const replies = await Promise.all(
      range(count).map((n) => app.apis[n % instances].post(`/queues/${name}/jobs`, { n })),
    );
    const accepted = replies.filter(({ status }) => status === 202).length;
    expect(replies.filter(({ status }) => status === 429)).toHaveLength(count - accepted);
    expect((await app.api.counts(name)).queued).toBe(accepted);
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

  it("counts a job once while its submit has yet to be answered", async () => {
    const name = await app.pullQueue({ maxLength: 2 });
    let release;
    const released = new Promise((resolve) => (release = () => resolve("pass")));
    app.proxy.rule = ({ body }) => (body.includes("bell") ? released : "pass");
    const first = app.send(name);
    await until(async () => (await app.api.counts(name)).queued === 1);
    let answered = false;
    const batch = app.api.post(`/queues/${name}/batch`, [{ data: 1 }, { data: 2 }]);
    void batch.then(() => (answered = true));
    await until(async () => answered || (await app.api.counts(name)).queued === 2);
    release();
    expect([(await first).status, (await batch).body.accepted]).toEqual([202, 1]);
  });

  it("fills exactly under concurrent submits to one instance", async () => {
    for (const maxLength of [1, 20, 50]) {
      expect(await flood(await app.pullQueue({ maxLength }), 60, 1)).toBe(maxLength);
    }
  });
});

describe("receive", () => {
  const fill = (name, count) =>
    app.api.post(
      `/queues/${name}/batch`,
      range(count).map((data) => ({ data })),
    );

  it("shares a queue among consumers on two instances, each job once", async () => {
    const name = await app.pullQueue({ leaseSeconds: 600 });
    await fill(name, 120);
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

  it.each([
    ["text/plain; charset=utf-8", Buffer.from("\ufeffnaïve 注文\r\n")],
    ["text/csv; charset=iso-8859-1", Buffer.from("café", "latin1")],
    ["application/json", Buffer.from('{ "id": 18446744073709551615 }')],
    ["image/png", Buffer.from(range(256))],
    ["application/octet-stream", Buffer.alloc(300_000, Buffer.from([255, 0, 13]))],
  ])("returns %s byte for byte", async (contentType, bytes) => {
    const name = await app.pullQueue();
    await app.api.post(`/queues/${name}/jobs`, bytes, { "content-type": contentType });
    const job = await app.take(name, {}, 1);
    expect([job.contentType, bytesOf(job).equals(bytes)]).toEqual([contentType, true]);
  });
});

describe("a publish", () => {
  const publish = (topic, query, data: unknown = {}, headers?) =>
    app.api.post(`/topics/${topic}?${new URLSearchParams(query)}`, data, headers);
  it.each(["503", "drop"] as const)(
    "completes a fan-out that a storage fault (%s) cut short",
    async (fault) => {
      const topic = `broken-${fault}`;
      const names = await app.channels(topic, {}, {}, {});
      let writing = false;
      // From its first write on, every request about the second queue fails.
      app.proxy.rule = ({ operation, url, body }) => {
        if (!`${url}${body}`.includes(`${names[1]}.`)) return "pass";
        writing ||= operation === "transaction" && `${body}`.includes("job|");
        return writing ? fault : "pass";
      };
      const failed = await publish(topic, { key: "k" });
      expect(problemOf(failed)).toEqual([503, "storage_unavailable"]);
      app.proxy.rule = () => "pass";
      expect(await app.queued(names)).toEqual([1, fault === "drop" ? 1 : 0, 1]);

      const { jobs } = (await publish(topic, { key: "k" })).body;
      expect(jobs.filter(({ duplicate }) => !duplicate)).toHaveLength(fault === "drop" ? 0 : 1);
      expect(await app.queued(names)).toEqual([1, 1, 1]);
    },
  );

  it("is not refused because one of its queues is being deleted", async () => {
    const [stays, goes] = await app.channels("busy", {}, {});
    const removal = app.api.delete(`/manage/queues/${goes}?force=true`);
    await until(async () => (await app.send(goes)).status !== 202);
    // A delete that outlasts the publish's patience is a 503, which publishers repeat.
    const reply = await until(async () => {
      const reply = await publish("busy", { key: "k" });
      return reply.status !== 503 && reply;
    });
    expect([reply.status, reply.body.jobs]).toMatchObject([202, [{ queue: stays }]]);
    expect((await removal).status).toBe(200);
  });
});
