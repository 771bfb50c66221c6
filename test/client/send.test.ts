import { randomBytes } from "node:crypto";
import { describe, expect, it } from "vitest";
import { createClient, QuaysideError } from "../../shared/client/index.js";
import { KEY, useApp } from "./app.js";

const app = useApp("jobs");
const connect = (options = {}) =>
  createClient({ url: app.url, key: KEY, routePrefix: "jobs", ...options });

/** A `fetch` that reaches the server every time, but loses the replies that `lose` picks. */
function lossy(lose) {
  let calls = 0;
  return async (url, init) => {
    const response = await fetch(url, init);
    if (lose(++calls)) throw new TypeError("fetch failed");
    return response;
  };
}

const expectRefusal = (call, code) => expect(call).rejects.toMatchObject({ code });

describe("send", () => {
  it.each([
    ["an object", { id: 9007199254740993n, text: "ñ🚚\0" }],
    ["a string that looks like a number", "12e4"],
    ["null", null],
  ])("carries %s to the handler and back", async (_, data) => {
    const client = connect();
    const { id } = await client.send("echo", data);
    expect((await client.wait({ name: "echo" }, id)).result).toEqual(data);
  });

  it.each(['it\'s "a" \\ key ', "注文:7 &#", "語".repeat(1024)])(
    "sends one job for a key (%#)",
    async (key) => {
      const client = connect();
      const first = await client.send("echo", 1, { key });
      expect(first).toMatchObject({ key, duplicate: false });
      const again = await client.send("echo", 1, { key });
      expect(again).toMatchObject({ id: first.id, duplicate: true });
      await expectRefusal(client.send("echo", 2, { key }), "key_reused");
    },
  );

  it("makes one job when replies are lost", async () => {
    const queue = await app.pullQueue();
    await connect({ fetch: lossy((call) => call < 3) }).send(queue, "once");
    expect((await app.api.counts(queue)).queued).toBe(1);
  });

  it("passes its options on, and cancels", async () => {
    const client = connect();
    const [runAt, expiresAt] = [1, 2].map((hours) => new Date(Date.now() + hours * 3_600_000));
    const labels = { group: "a b", priority: "low", tenant: "Åse & Co" };
    const { id } = await client.send("echo", 1, { runAt, expiresAt, ...labels });
    expect(await client.get("echo", id)).toMatchObject({
      runAt: runAt.toISOString(),
      expiresAt: expiresAt.toISOString(),
      ...labels,
    });
    await expectRefusal(client.wait("echo", id, { timeoutSeconds: 0.2 }), "wait_timeout");
    await client.cancel("echo", id);
    expect((await client.wait("echo", id)).state).toBe("cancelled");
  });

  it("takes an option that is null for one left out", async () => {
    const options = { tenant: null, priority: null, debounce: null, orderKey: null };
    const { tenant, priority, orderKey, key } = await connect().send("echo", 1, options);
    expect({ tenant, priority, orderKey }).toEqual({ priority: "normal" });
    expect(key).toMatch(/^[0-9a-f]{32}$/);
  });

  it("compresses a large body, and the limit holds for the inflated one", async () => {
    const sizes = [];
    const client = connect({
      fetch: (url, init) => (sizes.push(init.body?.length), fetch(url, init)),
    });
    const text = "語".repeat(100_000);
    const { id } = await client.send("echo", text, { contentType: "text/plain" });
    expect(sizes[0]).toBeLessThan(1000);
    expect((await client.wait("echo", id)).result).toBe(text);
    const tooLarge = client.send("echo", new Uint8Array(33 * 1024 * 1024));
    await expect(tooLarge).rejects.toMatchObject({ code: "too_large", status: 413 });
  });

  it("throws the problem's code and detail", async () => {
    const error = await connect()
      .send("rows", { amount: "x" })
      .catch((error) => error);
    expect(error).toBeInstanceOf(QuaysideError);
    expect(error).toMatchObject({ code: "schema_failed", status: 422 });
    expect(error.message).toContain("amount");
    await expectRefusal(connect().send("nowhere", 1), "unknown_queue");
    await expectRefusal(connect({ key: "wrong" }).send("echo", 1), "unauthorized");
    await expect(connect({ routePrefix: "" }).send("echo", 1)).rejects.toThrow("route prefix");
  });
});

describe("a debounced send", () => {
  const debounce = { key: "doc", seconds: 3600 };

  it.each(["doc 7", "語".repeat(1024)])(
    "merges with its retries and with the later sends of its tenant (%#)",
    async (key) => {
      const queue = await app.pullQueue();
      const options = { tenant: key, priority: "high", debounce: { ...debounce, key } };
      const first = await connect({ fetch: lossy((call) => call === 1) }).send(queue, 1, options);
      expect(first).toMatchObject({ tenant: key, priority: "high", debounceKey: key });
      const merged = { id: first.id, duplicate: false };
      expect(await connect().send(queue, 2, options)).toMatchObject(merged);
      const items = [
        { data: 3, ...options },
        { data: 4, ...options, tenant: "other" },
        { data: 5 },
      ];
      const { jobs, accepted } = await connect().sendMany(queue, items, { key: "list" });
      expect([jobs[0], accepted]).toEqual([merged, 3]);
      expect((await connect().get(queue, jobs[2].id)).key).toBe("list:2");
      expect((await app.api.counts(queue)).queued).toBe(3);
      expect((await app.payloadOf(queue, first.id)).body).toBe(3);
    },
  );

  it("merges when it is published, and is due by maxSeconds", async () => {
    const queue = await app.pullQueue();
    await app.bind("edits", queue, "#");
    const options = { tenant: "acme", debounce: { ...debounce, maxSeconds: 3600 } };
    const [first] = (await connect().publish("edits", 1, options)).jobs;
    expect((await connect().publish("edits", 2, options)).jobs).toMatchObject([
      { id: first.id, tenant: "acme", runAt: first.runAt },
    ]);
  });

  it("leaves no key on its error, so the advised repeat is accepted", async () => {
    const queue = await app.pullQueue();
    const error = await connect({ retrySeconds: 0, fetch: lossy(() => true) })
      .send(queue, 1, { debounce })
      .catch((error) => error);
    expect(error).toMatchObject({ code: "network_error", key: undefined });
    await connect().send(queue, 1, { debounce, key: error.key });
    expect((await app.api.counts(queue)).queued).toBe(1);
  });

  it.each([
    [{ debounce, key: "mine" }, /key/],
    [{ debounce, key: "語".repeat(1024) }, /key/],
    [{ debounce: {} }, /debounce/],
    [{ debounce: 30 }, /debounce/],
    [{ debounce: { seconds: 30 } }, /debounce/],
    [{ debounce: { key: "", seconds: 30 } }, /debounce/],
    [{ debounce: { ...debounce, maxSeconds: NaN } }, /maxSeconds/i],
  ])("is refused, alone or in a list, with bad options (%#)", async (options, cause) => {
    const queue = await app.pullQueue();
    await expect(connect().send(queue, 1, options)).rejects.toThrow(cause);
    const { jobs } = await connect().sendMany(queue, [{ data: 1, ...options }]);
    expect(jobs[0].error).toMatchObject({ status: 400, detail: expect.stringMatching(cause) });
    expect((await app.api.counts(queue)).queued).toBe(0);
  });
});

describe("sendMany", () => {
  it("holds back an order key that met a full queue, but not another tenant's of that name", async () => {
    const queue = await app.pullQueue({ maxLength: 1 });
    const client = connect();
    const { id } = await client.send(queue, "fills the queue");
    const ordered = (tenant, data) => ({ data, tenant, orderKey: "customer" });
    async function* items() {
      // These two do not fit in one request, so the first has been refused when the queue gets room.
      yield ordered("a", "x".repeat(4 << 20));
      yield ordered("a", "second");
      await client.cancel(queue, id);
      yield ordered("b", "first");
    }
    const { jobs } = await client.sendMany(queue, items());
    expect(jobs.map((job) => job.error?.code)).toEqual(["queue_full", "queue_full", undefined]);
  });

  it("splits a large batch, and resumes it by the error's key", async () => {
    const queue = await app.pullQueue();
    const items = Array.from({ length: 1050 }, (_, data) => ({ data }));
    const error = await connect({ retrySeconds: 0, fetch: lossy(() => true) })
      .sendMany(queue, items, { group: "g" })
      .catch((error) => error);
    const reply = await connect().sendMany(queue, items, { key: error.key, group: "g" });
    expect(reply).toMatchObject({ accepted: 50, duplicates: 1000, refused: 0 });
    expect(new Set(reply.jobs.map(({ id }) => id)).size).toBe(1050);
    expect((await app.api.get(`/manage/queues/${queue}/groups/g`)).body.counts.queued).toBe(1050);
  });

  it("takes a numeric key as send does, and names what is wrong with an item", async () => {
    const { id } = await connect().send("echo", 1, { key: 7 });
    const items = [
      { data: 1, key: 7 },
      { sku: "A" },
      null,
      { data: 1, delay: NaN },
      { data: 1, key: {} },
    ];
    const refused = (text) => ({ error: { detail: expect.stringContaining(text) } });
    expect((await connect().sendMany("echo", items)).jobs).toMatchObject([
      { id, duplicate: true },
      ...["`data`", "`data`", "delay", "key"].map(refused),
    ]);
  });

  it("reports each refusal in its item's place", async () => {
    const deep = JSON.parse("[".repeat(300) + "]".repeat(300));
    const amounts = ["1", "x", "2"].map((amount) => ({ amount }));
    const all = [amounts[0], undefined, amounts[1], "x".repeat(33 << 20), deep, amounts[2]];
    const items = all.map((data) => ({ data }));
    const { jobs, ...counts } = await connect().sendMany("rows", items);
    const statuses = jobs.map((job) => job.error?.status);
    expect(statuses).toEqual([undefined, 400, 422, 413, 400, undefined]);
    expect(jobs[4].error.detail).not.toMatch(/^Line/);
    expect(counts).toEqual({ accepted: 2, duplicates: 0, refused: 4 });
    expect(await connect().sendMany("rows", [{ data: 1 }])).toMatchObject({ refused: 1 });
    expect(await connect().sendMany("rows", [])).toMatchObject({ accepted: 0, jobs: [] });
  });
});

it("publishes once to each matching queue, bytes intact", async () => {
  const queues = [await app.pullQueue(), await app.pullQueue()];
  for (const queue of queues) await app.bind("files", queue, "image.*");
  const client = connect({ fetch: lossy((call) => call === 1) });
  const bytes = randomBytes(40_000).subarray(7);
  const labels = { routingKey: "image.png", priority: "high", tenant: "acme" };
  const { jobs } = await client.publish("files", bytes, labels);
  expect(jobs.map(({ queue }) => queue).sort()).toEqual(queues.sort());
  for (const queue of queues) expect((await app.api.counts(queue)).queued).toBe(1);

  let subscription;
  const job = await new Promise((resolve) => {
    subscription = client.subscribe(queues[0], resolve, { waitSeconds: 1 });
  });
  await subscription.close();
  expect(job).toMatchObject(labels);
  expect(bytes.equals(job.data)).toBe(true);

  const unmatched = { routingKey: "text" };
  await expectRefusal(client.publish("files", 1, unmatched), "unroutable");
  expect(await client.publish("files", 1, { ...unmatched, mandatory: false })).toEqual({
    jobs: [],
  });
});

describe("sendEvent", () => {
  it.each([
    [{ id: 9007199254740993n }, { id: 9007199254740993n }],
    [undefined, null],
  ])("stores an event once though a reply is lost (%#)", async (data, result) => {
    const client = connect();
    const { id } = await client.send("echo", { event: "go" });
    await expect(client.sendEvent("echo", id, "go", { at: new Map() })).rejects.toThrow(/data\.at/);
    const retrying = connect({ fetch: lossy((call) => call === 1) });
    expect(await retrying.sendEvent({ name: "echo" }, id, "go", data)).toEqual({ duplicate: true });
    expect((await client.wait("echo", id)).result).toEqual(result);
    await expectRefusal(client.sendEvent("echo", id, "go", 2), "event_reused");
  });
});

it("finds a job by its key and labels, and says what a batch's duplicate became", async () => {
  const client = connect();
  const job = { key: "注文 7/&", orderKey: "customer", tenant: "acme" };
  const { id } = await client.send("echo", { event: "go" }, job);
  expect((await client.get("echo", job)).id).toBe(id);
  await client.sendEvent("echo", job, "go", 1);
  expect((await client.wait("echo", job)).result).toBe(1);
  await expectRefusal(client.cancel("echo", job), "job_finished");
  await expectRefusal(client.get("echo", { key: job.key }), "unknown_job");
  await expect(client.cancel("echo", { key: job.key, tennant: "acme" })).rejects.toThrow(TypeError);
  const { jobs } = await client.sendMany("echo", [{ data: { event: "go" }, ...job }]);
  expect(jobs).toEqual([{ id, duplicate: true, state: "done" }]);
});

describe("run", () => {
  it("gives the ended job of one request, which waits as long as a server allows", async () => {
    const asked = [];
    const spy = (url, init) => (asked.push(init.headers.get("prefer")), fetch(url, init));
    const job = await connect({ fetch: spy }).run("quick", 7, { group: "g" });
    expect(job).toMatchObject({ state: "done", result: 7, group: "g" });
    expect(asked).toEqual(["wait=60"]);
  });

  it("goes on waiting after an early reply, and fails past its timeout", async () => {
    const impatient = (url, init) => {
      if (init.method === "POST") init.headers.delete("prefer");
      return fetch(url, init);
    };
    expect((await connect({ fetch: impatient }).run("echo", 7)).result).toBe(7);
    const waiting = connect().run("echo", { event: "never" }, { timeoutSeconds: 0.05 });
    await expectRefusal(waiting, "wait_timeout");
  });
});
