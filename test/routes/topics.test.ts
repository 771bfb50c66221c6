import { expect, it } from "vitest";
import { bytesOf, problemOf, memoryMessaging } from "./messaging.js";

const app = memoryMessaging();

const publish = (topic, query, data: unknown = {}, headers?) =>
  app.api.post(`/topics/${topic}?${new URLSearchParams(query)}`, data, headers);
const reached = async (topic, routingKey) =>
  (await publish(topic, { routingKey, mandatory: "false" })).body.jobs.map(({ queue }) => queue);
it("joins bindings in code and at run time, with one copy for each queue", async () => {
  const name = await app.pullQueue();
  expect((await app.bind("shop", name, "order.paid", "*.paid", "注文.#")).status).toBe(201);
  await app.bind("shop", "audit", "order.paid");
  const { status, body } = await publish("shop", { routingKey: "order.paid" }, { n: 1 });
  expect([status, body.jobs.map(({ queue }) => queue)]).toEqual([202, ["audit", name]]);
  expect((await app.api.ended("audit", body.jobs[0].id)).result.routingKey).toBe("order.paid");
  const job = await app.take(name, { max: 10 });
  expect([job.routingKey, String(bytesOf(job))]).toEqual(["order.paid", '{"n":1}']);

  expect(await reached("shop", "order.sent")).toEqual(["audit"]);
  expect(await reached("shop", "注文")).toEqual([name]);
  expect(await reached("shop", "order.sent.late")).toEqual([]);
});

it("replaces and removes a binding at once, but not one made in code", async () => {
  const [name] = await app.channels("news", {});
  expect(await reached("news", "")).toEqual([name]);
  expect((await app.bind("news", name, "sport")).status).toBe(200);
  expect([await reached("news", "arts"), await reached("news", "sport")]).toEqual([[], [name]]);
  const unbind = (topic, queue) => app.api.delete(`/manage/topics/${topic}/bindings/${queue}`);
  expect([(await unbind("news", name)).status, (await unbind("news", name)).status]).toEqual([
    200, 200,
  ]);
  expect(await reached("news", "sport")).toEqual([]);
  expect(await app.queued([name])).toEqual([2]);
  expect(problemOf(await unbind("github", "audit"))).toEqual([409, "queue_conflict"]);
});

it("removes a topic only if its bindings are as the operator saw them", async () => {
  const etag = async () =>
    (await app.api.get("/manage/topics")).body.topics.find(({ name }) => name === "old").etag;
  const remove = (tag) =>
    app.api.call("DELETE", "/manage/topics/old", undefined, { "if-match": tag });
  const [first] = await app.channels("old", {});
  const seen = await etag();
  await app.bind("old", "audit", "#");
  expect(problemOf(await remove(seen))).toEqual([412, "edit_conflict"]);
  expect(await reached("old", "")).toEqual(["audit", first]);
  expect((await remove(await etag())).status).toBe(200);
});

it("names what is wrong with a publish or a binding", async () => {
  const unknown = await publish("typo", { mandatory: "false" });
  expect(problemOf(unknown)).toEqual([404, "unknown_topic"]);
  expect(problemOf(await publish("shop", { routingKey: "x" }))).toEqual([422, "unroutable"]);
  expect(problemOf(await app.bind("typo", "nowhere", "#"))).toEqual([404, "unknown_queue"]);
  for (const reply of [
    await publish("shop", { routingKey: "x".repeat(256) }),
    await publish("shop", { routing_key: "x" }),
    await app.bind("typo", "audit"),
    await app.bind("two%20words", "audit", "#"),
  ]) {
    expect(problemOf(reply)).toEqual([400, "invalid_request"]);
  }
  expect((await app.api.get("/manage/topics")).text).not.toContain("typo");
});

it("gives no queue a copy when one refuses", async () => {
  const names = await app.channels("picky", {}, { maxLength: 1 });
  await app.bind("picky", "strict", "#");
  const invalid = await publish("picky", {}, { n: "one" });
  expect([invalid.status, invalid.body.detail]).toEqual([422, expect.stringContaining('"strict"')]);
  expect((await publish("picky", { key: "k" }, { n: 1 })).status).toBe(202);
  expect(problemOf(await publish("picky", { key: "k" }, { n: 2 }))).toEqual([422, "key_reused"]);
  expect(problemOf(await publish("picky", {}, { n: 3 }))).toEqual([429, "queue_full"]);
  expect(await app.queued(names)).toEqual([1, 1]);
});

it("gives each queue its own copy of a payload too large for a row", async () => {
  const [first, second] = await app.channels("large", {}, {});
  const bytes = Buffer.alloc(200_000, Buffer.from([0, 255, 128]));
  await publish("large", {}, bytes);
  await app.api.delete(`/manage/queues/${first}?force=true`);
  await app.api.sweep();
  expect(bytesOf(await app.take(second)).equals(bytes)).toBe(true);
});
