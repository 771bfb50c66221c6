import { once } from "node:events";
import { expect, it, onTestFinished } from "vitest";
import { createClient } from "../../shared/client/index.js";
import { latch, until } from "../support/wait.js";
import { KEY, useApp } from "./app.js";

const app = useApp();
const connect = (options = {}) => createClient({ url: app.url, key: KEY, ...options });

/** Subscribes for the length of a test, and records the events. */
function subscribe(queue, handler, options = {}, client = connect()) {
  const subscription = client.subscribe(queue, handler, { waitSeconds: 1, ...options });
  const events = { error: [], disconnected: [], reconnected: [] };
  for (const name in events) subscription.on(name, (event) => events[name].push(event));
  onTestFinished(() => subscription.close());
  return { subscription, events };
}

async function outcome(queue, data) {
  const client = connect();
  return client.wait(queue, (await client.send(queue, data)).id);
}

it("finishes with what the callback returns, and fails with what it throws", async () => {
  const queue = await app.pullQueue({ attempts: 1 });
  const { events } = subscribe(queue, ({ data }) => {
    if (data === "throw") throw new Error("no paper");
    if (data === "nothing") throw undefined;
    if (data === "permanent") throw Object.assign(new Error("never"), { name: "PermanentError" });
    if (data === "circular") return ((loop) => (loop.self = loop))({});
    return data;
  });
  const dead = (reason, text) => ({
    state: "dead",
    reason,
    errors: [{ message: expect.stringContaining(text) }],
  });
  expect(await outcome(queue, [2n ** 70n])).toMatchObject({ state: "done", result: [2n ** 70n] });
  expect(await outcome(queue, "throw")).toMatchObject(dead("exhausted", "no paper"));
  expect(await outcome(queue, "nothing")).toMatchObject(dead("exhausted", "threw undefined"));
  expect(await outcome(queue, "permanent")).toMatchObject(dead("permanent", "never"));
  expect(events.error).toEqual([]);
  expect(await outcome(queue, "circular")).toMatchObject({
    state: "done",
    resultOmitted: expect.stringContaining("circular"),
  });
});

it.each([
  [Uint8Array.of(0x80, 0x93), "text/plain; charset=windows-1252", "€“"],
  [Uint8Array.of(0x41), "application/pdf; charset=binary", "A"],
  ["é", "text/plain; charset=iso-8859-1", "é"],
])("gives the text that was sent: %s as %s", async (data, contentType, result) => {
  const queue = await app.pullQueue({ attempts: 1 });
  subscribe(queue, (job) => job.text, { waitSeconds: 0 });
  const { id } = await connect().send(queue, data, { contentType });
  expect(await connect().wait(queue, id)).toMatchObject({ result });
});

it("lets the callback touch, requeue and finish by itself", async () => {
  const queue = await app.pullQueue();
  const { events } = subscribe(queue, async ({ attempt, touch, requeue, finish }) => {
    await touch(60);
    if (attempt === 1) return void requeue(0);
    await finish("mine");
    throw new Error("too late to matter");
  });
  expect(await outcome(queue, 1)).toMatchObject({ state: "done", attempt: 2, result: "mine" });
  expect(events.error).toEqual([]);
});

it("keeps a job for longer than its lease", async () => {
  const queue = await app.pullQueue();
  let touches = 0;
  const client = connect({
    fetch: (url, init) => fetch(url, init).finally(() => url.href.endsWith("/touch") && touches++),
  });
  // The free slot keeps polling, and would take the job if its lease ran out.
  subscribe(queue, () => until(() => touches >= 4), { leaseSeconds: 4, maxInFlight: 2 }, client);
  expect(await outcome(queue, 1)).toMatchObject({ state: "done", attempt: 1 });
});

it("aborts the signal of a job that was cancelled", async () => {
  const queue = await app.pullQueue();
  const { events } = subscribe(
    queue,
    async ({ id, signal }) => {
      await connect().cancel(queue, id);
      await until(() => signal.aborted);
    },
    { leaseSeconds: 3 },
  );
  expect((await outcome(queue, 1)).state).toBe("cancelled");
  await until(() => events.error.length);
  expect(events.error).toMatchObject([{ code: "lease_lost" }]);
});

it("changes its limit while it runs, and drains when closed", async () => {
  const queue = await app.pullQueue();
  await app.sendItems(queue, Array(6).fill({ data: 1 }));
  const release = latch();
  const { subscription } = subscribe(queue, () => release.opened, { maxInFlight: 2 });
  await until(() => subscription.inFlight === 2);
  expect(await app.api.counts(queue)).toMatchObject({ running: 2, queued: 4 });
  subscription.setMaxInFlight(5);
  await until(() => subscription.inFlight === 5);

  const closed = subscription.close();
  release.open();
  await closed;
  expect(await app.api.counts(queue)).toMatchObject({ done: 5, running: 0, queued: 1 });
});

it("starts nothing while paused, even from a poll that was open", async () => {
  const queue = await app.pullQueue();
  const [polling, sent, answered] = [latch(), latch(), latch()];
  const client = connect({
    async fetch(url, init) {
      polling.open();
      await sent.opened;
      return fetch(url, init).finally(answered.open);
    },
  });
  const seen = [];
  const { subscription } = subscribe(queue, (job) => void seen.push(job.attempt), {}, client);
  await polling.opened;
  subscription.setMaxInFlight(0);
  const { id } = await connect().send(queue, 1);
  sent.open();
  await answered.opened;
  expect((await connect().get(queue, id)).state).not.toBe("done");
  expect(seen).toEqual([]);
  subscription.setMaxInFlight(1);
  await connect().wait(queue, id);
  expect(seen).toEqual([1]);
});

it("needs an exclusive queue's token, and does not retry without it", async () => {
  const declaration = { kind: "pull", exclusive: true };
  const { name, consumerToken } = (await app.api.post("/manage/queues", declaration)).body;
  const { subscription, events } = subscribe(name, () => "stranger");
  await subscription.closed;
  expect(events).toMatchObject({
    error: [{ code: "exclusive_queue" }],
    disconnected: [{ willReconnect: false }],
  });
  subscribe(name, () => "owner", { consumerToken });
  expect((await outcome(name, 1)).result).toBe("owner");
});

it("stores an outcome after an outage that outlasts its retries, and the host's own 404s", async () => {
  const queue = await app.pullQueue({ leaseSeconds: 600 });
  const outage = [404, 503, 404];
  const client = connect({
    retrySeconds: 0,
    fetch: async (url, init) =>
      url.href.endsWith("/finish") && outage.length > 0
        ? new Response("", { status: outage.shift() })
        : fetch(url, init),
  });
  const { events } = subscribe(queue, () => "kept", {}, client);
  expect(await outcome(queue, 1)).toMatchObject({ state: "done", attempt: 1, result: "kept" });
  expect([outage, events.error]).toEqual([[], []]);
});

it("renews again when a renewal gets no answer", async () => {
  const queue = await app.pullQueue({ leaseSeconds: 3 });
  const renewed = latch();
  let touches = 0;
  const client = connect({
    requestTimeoutSeconds: 3600,
    async fetch(url, init) {
      if (!url.href.endsWith("/touch")) return fetch(url, init);
      if (++touches > 1) return fetch(url, init).finally(renewed.open);
      await once(init.signal, "abort");
      throw init.signal.reason;
    },
  });
  subscribe(queue, () => renewed.opened, {}, client);
  expect((await outcome(queue, 1)).state).toBe("done");
});
