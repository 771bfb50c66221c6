import { describe, expect, it } from "vitest";
import { problemOf, range, memoryMessaging } from "./messaging.js";

const app = memoryMessaging();
const declare = (name, options = {}) =>
  app.api.put(`/manage/queues/${name}`, { kind: "pull", ...options });
const remove = (name, query = "") => app.api.delete(`/manage/queues/${name}${query}`);

describe("declaring", () => {
  it("is usable at once on every instance, and harmless to repeat", async () => {
    const other = app.apis[1];
    expect(problemOf(await other.post("/queues/mail/jobs", {}))).toEqual([404, "unknown_queue"]);
    const first = await declare("mail", { attempts: 3 });
    expect(first.status).toBe(201);
    expect(first.headers.get("location")).toMatch(/\/api\/manage\/queues\/mail$/);
    expect((await other.post("/queues/mail/jobs", {})).status).toBe(202);
    const again = await declare("mail", { attempts: 3 });
    expect([again.status, again.body]).toEqual([200, first.body]);
    expect((await declare("mail", { attempts: 4 })).body.attempts).toBe(4);
    expect((await app.api.counts("mail")).queued).toBe(1);
  });

  it("refuses a clash with code, another kind or exclusiveness", async () => {
    const name = await app.pullQueue();
    for (const reply of [
      await declare("audit"),
      await remove("audit", "?force=true"),
      await declare(name, { kind: "webhook", url: "https://example.com/hook" }),
      await declare(name, { exclusive: true }),
    ]) {
      expect(problemOf(reply)).toEqual([409, "queue_conflict"]);
    }
  });

  it("generates names", async () => {
    const replies = await Promise.all(
      range(2).map(() => app.api.post("/manage/queues", { kind: "pull" })),
    );
    const names = replies.map(({ body }) => body.name);
    expect(new Set(names).size).toBe(2);
    expect((await app.send(names[0])).status).toBe(202);
  });

  it.each([
    ["quayside-x", {}, "reserved"],
    ["mail-poison", {}, "reserved"],
    ["ab", {}, "3 to 40"],
    ["Mail", {}, "lower-case"],
    ["a--b", {}, "single hyphens"],
    ["a".repeat(41), {}, "3 to 40"],
    ["fine", { kind: "fanout" }, "kind"],
    ["fine", { maxLenght: 1 }, "maxLenght"],
    ["fine", { deadLetterQueue: "nowhere" }, "nowhere"],
    ["fine", { deadLetterQueue: "fine" }, "leads back"],
  ])("refuses %s with %j", async (name, options, cause) => {
    const { status, body } = await declare(name, options);
    expect([status, body.detail]).toEqual([400, expect.stringContaining(cause)]);
  });
});

describe("deleting", () => {
  it("removes a queue whose jobs are done, and ends a long poll on it", async () => {
    const name = await app.pullQueue();
    await app.send(name);
    await app.consume(name, "finish", { receipt: (await app.take(name)).receipt });
    const poll = app.consume(name, "receive", { waitSeconds: 60 }, 1);
    expect((await remove(name)).status).toBe(200);
    const submit = await app.apis[1].post(`/queues/${name}/jobs`, {});
    for (const reply of [await poll, submit, await remove(name)]) {
      expect(problemOf(reply)).toEqual([404, "unknown_queue"]);
    }
  });

  it("refuses while a job is delayed, running or dead", async () => {
    const name = await app.pullQueue();
    const refused = async () =>
      expect(problemOf(await remove(name))).toEqual([409, "queue_not_empty"]);
    const { id } = (await app.send(name, {}, "?delay=3600")).body;
    await refused();
    await app.api.delete(`/queues/${name}/jobs/${id}`);
    await app.send(name);
    const { receipt } = await app.take(name);
    await refused();
    await app.consume(name, "fail", { receipt, error: "no", permanent: true });
    await refused();
    await app.api.post(`/manage/queues/${name}/discard`, { all: true });
    expect((await remove(name)).status).toBe(200);
  });

  it("with force, leaves nothing to a queue declared under the same name", async () => {
    const name = await app.pullQueue();
    await app.bind("past", name, "#");
    await app.send(name, { old: true }, "?key=k");
    const { receipt } = await app.take(name);
    await app.api.patch(`/manage/queues/${name}`, { paused: true });
    expect((await remove(name, "?force=true")).status).toBe(200);

    expect((await declare(name)).body.paused).toBe(false);
    expect((await app.send(name, { old: false }, "?key=k")).body.duplicate).toBe(false);
    expect(problemOf(await app.consume(name, "finish", { receipt }))).toEqual([409, "lease_lost"]);
    expect(problemOf(await app.api.post("/topics/past", {}))).toEqual([422, "unroutable"]);
    await app.api.sweep();
    expect(await app.api.counts(name)).toMatchObject({ queued: 1, running: 0 });
  });
});

describe("a temporary queue", () => {
  const isGone = async (name) => {
    await app.api.sweep();
    return (await app.api.get(`/manage/queues/${name}`)).status === 404;
  };

  it("goes with its jobs and bindings, unless a consumer polls it or holds a job", async () => {
    const temporary = () => app.pullQueue({ autoDeleteAfterIdleSeconds: 3 });
    const held = await temporary();
    await app.send(held);
    const { receipt } = await app.take(held, { leaseSeconds: 600 });
    const polled = await temporary();
    const poll = app.take(polled, { waitSeconds: 60 }, 1);
    const idle = await temporary();
    await app.bind("fleeting", idle, "#");
    await app.api.post("/topics/fleeting", {});

    await app.until(() => isGone(idle), { interval: 500 });
    const { topics } = (await app.api.get("/manage/topics")).body;
    expect(topics).toContainEqual({
      name: "fleeting",
      inCode: false,
      etag: expect.any(String),
      bindings: [],
    });
    const { id } = (await app.send(polled)).body;
    expect((await poll).id).toBe(id);
    expect((await app.consume(held, "finish", { receipt })).status).toBe(200);
  });
});

it("an exclusive queue takes jobs from anyone, and gives them only to its declarer", async () => {
  const { consumerToken } = (await declare("mine", { exclusive: true })).body;
  expect((await declare("mine", { exclusive: true })).body.consumerToken).toBeUndefined();
  expect((await app.api.get("/manage/queues")).text).not.toContain(consumerToken);
  await app.send("mine");
  const as = (token) => ({ "quayside-consumer": token });
  const [{ receipt }] = (await app.apis[1].post("/consume/mine/receive", {}, as(consumerToken)))
    .body.jobs;
  for (const reply of [
    await app.consume("mine", "receive"),
    await app.api.post("/consume/mine/receive", {}, as("0".repeat(32))),
    await app.api.get("/consume/mine/peek"),
    await app.consume("mine", "finish", { receipt }),
  ]) {
    expect(problemOf(reply)).toEqual([403, "exclusive_queue"]);
  }
  const finished = await app.api.post("/consume/mine/finish", { receipt }, as(consumerToken));
  expect(finished.body.state).toBe("done");
});
