/**
 * Today's code opens storage that 0.1.0 wrote, and finishes its work. The tests of one store are
 * one story, told in order. Never change the recording to make them pass: users hold such storage.
 */
import { Webhook } from "standardwebhooks";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { openAccount } from "../support/account.js";
import { startReceiver } from "../webhooks/receiver.js";
import { LARGE, PARTS, PAYLOADS } from "./app.js";
import { createAzureStore, createMemoryStore } from "./engine.js";
import { readRecording, wakeUpIn } from "./recording.js";
import { openRecording } from "./upgraded-app.js";

const recording = readRecording();
const { ids, idempotencyKeys, consumer, receipt, secret } = recording.notes;
const [HOUR, DAY] = [3600, 86_400];

/** 0.1.0 kept a step's value as JSON, and its handlers got that back. */
const STORED_STEPS = {
  date: "2024-02-29T12:00:00.000Z",
  big: { wei: 12345678901234567890n, safe: 42 },
  map: {},
  nothing: undefined,
  null: null,
  large: LARGE,
  flattened: [["Date", "2024-02-29T12:00:00.000Z"]],
  annotated: { json: "1", meta: { values: ["bigint"] } },
};

test("the recording has every kind of row, document and wake-up that 0.1.0 writes", () => {
  const kindOf = (key: string) =>
    key
      .split("|")
      .filter((part, i) => i === 0 || /^(pack|head|tail|expiry|handover|key)$/.test(part))
      .join(" ");
  const tasks = recording.messages.flatMap(({ text }) => wakeUpIn(text)?.split('"')[3] ?? []);
  expect(new Set(recording.rows.map(({ key }) => kindOf(key)))).toEqual(
    new Set([
      ...["job", "queued", "running", "done", "dead", "cancelled", "behind", "group"],
      ...["queued pack", "running pack", "done pack", "order head", "order tail"],
      ...["chore expiry", "chore handover", "chore key"],
      ...["queue", "topic", "schedule", "remains", "collector", "requests"],
      ...["gate", "bell", "sweep", "history"],
    ]),
  );
  expect(new Set(tasks)).toEqual(new Set(["run", "pump", "sweep", "schedules"]));
});

describe.each(["the memory store", "Azurite"])("storage of 0.1.0 in %s", (place) => {
  let azurite, receiver, app, api;

  beforeAll(async () => {
    receiver = await startReceiver();
    if (place === "Azurite") azurite = openAccount();
    const settings = { AzureWebJobsStorage: azurite?.connectionString };
    app = await openRecording(recording, ({ now }) =>
      azurite ? createAzureStore({ namespace: "quayside", settings }) : createMemoryStore({ now }),
    );
    ({ api } = app);
  });
  afterAll(() => Promise.all([azurite?.close(), receiver?.stop()]));

  const get = async (path: string) => (await api("GET", `/manage${path}`)).body;
  const post = async (path: string, body) => (await api("POST", `/manage${path}`, body)).body;
  const jobOf = (queue: string, name: string) => get(`/queues/${queue}/jobs/${ids[name]}`);
  const runsOf = (name: string) => app.runs.filter(({ id }) => id === ids[name]);
  const runsIn = (queue: string) => app.runs.filter((run) => run.queue === queue);
  const dataIn = (queue: string) => runsIn(queue).map(({ data }) => data);
  const lineOf = (key: string) => dataIn("ordered").filter((data) => data.startsWith(key));

  test("ended jobs keep their results, errors and counts", async () => {
    const done = await api("GET", `/queues/plain/jobs/${ids.done}`);
    expect(done.text).toContain('"result":{"wei":12345678901234567890}');
    expect(done.body).toMatchObject({ state: "done", key: "order-1", attempt: 1 });
    expect((await jobOf("plain", "large result")).result).toBe(LARGE);
    expect(await jobOf("plain", "dies")).toMatchObject({
      state: "dead",
      reason: "permanent",
      errors: [{ attempt: 1, message: "The account is closed." }],
    });
    expect((await get("/queues/plain/errors")).groups).toMatchObject([{ count: 1 }]);
    expect((await get("/queues/plain")).counts).toMatchObject({ queued: 12, running: 2, dead: 1 });
    expect((await get("/queues/plain/jobs?state=done")).jobs).toHaveLength(5);
    expect(await get("/queues/plain/groups?name=import")).toMatchObject({
      counts: { queued: 2, running: 2, done: 3, dead: 1, cancelled: 1 },
    });
    const { points } = await get("/queues/plain/activity?range=hour");
    expect(points.reduce((sum, { done }) => sum + done, 0)).toBe(5);
  });

  test("keys still name their jobs", async () => {
    const submit = async (key, data) =>
      (await api("POST", `/queues/plain/jobs?key=${key}`, data)).body;
    expect(await submit("order-1", "done")).toMatchObject({ id: ids.done, duplicate: true });
    expect(await submit("order-1", "another")).toMatchObject({ code: "key_reused" });
    expect(await submit("order-3", "cancelled")).toMatchObject({ code: "job_cancelled" });
    expect((await get("/queues/plain/jobs?key=order-2")).jobs).toMatchObject([{ id: ids.dies }]);
  });

  test("declared queues, overrides, bindings and schedules read as they were set", async () => {
    expect(await get("/queues/pulled")).toMatchObject({ kind: "pull", attempts: 7 });
    expect(await get("/queues/hook")).toMatchObject({ kind: "webhook", paused: true });
    expect((await get("/queues/limited")).rate).toEqual({ limit: 50, perSeconds: 1 });
    expect((await api("GET", "/manage/queues/deleted")).status).toBe(404);
    const bindings = [
      { queue: "plain", patterns: ["#.paid"] },
      { queue: "pulled", patterns: ["order.*"] },
    ];
    expect((await get("/topics")).topics).toMatchObject([{ name: "events", bindings }]);
    const [noted] = (await get("/schedules")).schedules;
    expect(noted).toMatchObject({ name: "noted", lastTickAt: "2025-03-02T00:00:00.000Z" });
  });

  test("a webhook queue signs with the secret that it was given", async () => {
    // The recording cannot know the receiver's port. Declaring again keeps the secret.
    await api("PUT", "/manage/queues/hook", { kind: "webhook", url: receiver.url });
    await api("PATCH", "/manage/queues/hook", { paused: false });
    await app.deliverAll();
    expect(receiver.deliveries.map(({ body }) => String(body))).toEqual(['"for the hook"']);
    const [{ headers, body }] = receiver.deliveries;
    const sentAt = new Date(headers["webhook-timestamp"] * 1000);
    const signature = new Webhook(secret).sign(headers["webhook-id"], sentAt, body);
    expect(headers["webhook-signature"]).toBe(signature);
  });

  test.each(Object.keys(PAYLOADS))("a wake-up in flight runs its job of %s exactly", (name) => {
    const [body, contentType] = PAYLOADS[name];
    const data = {
      json: { wei: 12345678901234567890n, price: 1.1, e: "é" },
      large: { large: LARGE },
    };
    expect(runsOf(name)).toMatchObject([{ contentType, data: data[name] ?? body }]);
    expect(Buffer.from(body).equals(runsOf(name)[0].bytes)).toBe(true);
  });

  test("a source's message that is delivered again makes no second job", () => {
    const sourced = dataIn("plain").filter((data) => data === "read once" || data === "unread");
    expect(sourced.sort()).toEqual(["read once", "unread"]);
  });

  test("a consumer's token and receipt still count, and bindings still route", async () => {
    const consume = (action, body) =>
      api("POST", `/consume/pulled/${action}`, body, { "quayside-consumer": consumer });
    expect((await api("POST", "/consume/pulled/receive", {})).status).toBe(403);
    expect((await consume("finish", { receipt })).body).toMatchObject({ state: "done" });
    const { jobs } = (await consume("receive", { max: 5 })).body;
    expect(jobs).toMatchObject([{ bodyBase64: btoa('"not yet leased"') }]);
    await consume("finish", { receipt: jobs[0].receipt });
    const copies = (await api("POST", "/topics/events?routingKey=order.paid", "event")).body.jobs;
    expect(copies.map(({ queue }) => queue)).toEqual(["plain", "pulled"]);
  });

  test("jobs that were running, or had lost their wake-up, run once more", async () => {
    await app.skip(70);
    await app.skip(70);
    for (const name of ["hangs in a pack 0", "hangs in a pack 1", "hangs in the slot"]) {
      expect(runsOf(name)).toMatchObject([
        { attempt: 2, idempotencyKey: idempotencyKeys[ids[name]] },
      ]);
    }
    for (const name of ["wake-up lost", "wake-up poisoned", "waits for the slot"]) {
      expect(runsOf(name)).toMatchObject([{ attempt: 1, data: name }]);
    }
    expect([0, 1, 2].map((n) => runsOf(`waits in a pack ${n}`).length)).toEqual([1, 0, 1]);
  });

  test.each(["fails", "hangs"])("a job that %s gets its stored steps back as JSON", (how) => {
    const name = `${how} after its steps`;
    const [run, ...more] = runsOf(name);
    expect(run.values).toStrictEqual(STORED_STEPS);
    expect([...more, ...app.worked]).toEqual([]);
    const receipts = runsIn("children").filter(({ data }) => data === `receipt for ${ids[name]}`);
    expect(receipts).toMatchObject([{ id: run.receipt }]);
  });

  test("a `job.sendMany` that was cut short sends each of its jobs once", () => {
    const parts = runsIn("children").filter(({ data }) => data.startsWith("part "));
    parts.sort((a, b) => a.data.localeCompare(b.data));
    expect(parts.map(({ data }) => data)).toEqual(PARTS.map((part) => `part ${part}`));
    expect(runsOf("parent")).toMatchObject([{ ids: parts.map(({ id }) => id) }]);
  });

  test.each(["before", "after"])("a hand-over that stopped %s its copy makes one", (when) => {
    const name = `dies ${when} its copy`;
    const headers = { "quayside-job": ids[name], "quayside-error": "The account is closed." };
    expect(runsIn("morgue").filter(({ data }) => data === name)).toMatchObject([{ headers }]);
  });

  test("each tick has one job, whether or not it had been noted", () => {
    const ticks = runsIn("ticks").map(({ data, headers }) => `${data} ${headers["quayside-tick"]}`);
    expect(ticks.sort()).toEqual([
      "armed 2025-03-02T00:02:00.000Z",
      "noted 2025-03-02T00:00:00.000Z",
      "unnoted 2025-03-02T00:00:00.000Z",
    ]);
  });

  test("order keys go on in order, and a dead job blocks its own until it is redriven", async () => {
    expect(["A", "B", "C"].map(lineOf)).toEqual([["A0 hangs", "A1", "A2"], [], ["C1", "C2"]]);
    await api("POST", "/queues/ordered/jobs?orderKey=B", "B3");
    expect((await jobOf("ordered", "B2")).blockedBy).toBe(ids["B0 dies"]);
    expect(await post("/queues/ordered/redrive", { all: true })).toMatchObject({ count: 1 });
    await app.deliverAll();
    expect(lineOf("B")).toEqual(["B0 dies", "B1", "B2", "B3"]);
  });

  test("a paused queue stays paused until it is resumed", async () => {
    expect(dataIn("paused")).toEqual([]);
    await api("PATCH", "/manage/queues/paused", { paused: false });
    await app.deliverAll();
    expect(dataIn("paused")).toEqual(["parked"]);
  });

  test("a delete that stopped half way is called off, and loses no job", async () => {
    const { jobs } = (await api("POST", "/consume/half-deleted/receive", {})).body;
    expect(jobs).toMatchObject([{ bodyBase64: btoa('"in a half-deleted queue"') }]);
  });

  test("a queue that the upgrade removed shows as retired, with its jobs", async () => {
    const retired = (await get("/queues")).queues.filter(({ kind }) => kind === "retired");
    expect(retired).toMatchObject([{ name: "old-name", counts: { queued: 5, dead: 1 } }]);
    expect(await jobOf("old-name", "old done")).toMatchObject({ state: "done" });
  });

  test("its jobs can be moved, with their order, keys, steps and due times", async () => {
    const { runAt } = await jobOf("old-name", "old delayed");
    let [count, cursor] = [0, undefined];
    do {
      const reply = await post("/queues/old-name/move", { to: "new-name", cursor });
      expect(reply).toMatchObject({ skipped: 0 });
      [count, cursor] = [count + reply.count, reply.cursor];
    } while (cursor);
    expect(count).toBe(6);
    const [dead] = (await get("/queues/new-name/jobs?key=old-1")).jobs;
    expect(dead).toMatchObject({ state: "dead", errors: [{ message: "The account is closed." }] });
    await post("/queues/new-name/redrive", { ids: [dead.id] });
    await app.deliverAll();

    const runs = runsIn("new-name");
    const line = runs.filter(({ orderKey }) => orderKey === "account").map(({ data }) => data);
    expect(line).toEqual(["old fails", "old follower 1", "old follower 2"]);
    for (const name of ["old fails", "old dies"]) {
      const run = runs.find(({ data }) => data === name);
      expect(run.values).toStrictEqual(STORED_STEPS);
      expect(run.idempotencyKey).toBe(idempotencyKeys[ids[name]]);
    }
    expect(runs.find(({ key }) => key === "old-2").data).toEqual({ large: LARGE });
    expect(runs).toHaveLength(5);
    expect((await get("/queues/new-name/jobs?state=queued")).jobs).toMatchObject([{ runAt }]);
  });

  test("delayed jobs run at their time, and one that expires first never does", async () => {
    expect([...runsOf("in an hour"), ...runsOf("in ten days")]).toEqual([]);
    await app.skip(2 * HOUR);
    expect(runsOf("in an hour")).toHaveLength(1);
    expect(await jobOf("plain", "expires")).toMatchObject({ reason: "expired", attempt: 0 });
    await app.skip(8 * DAY);
    expect(runsOf("in ten days")).toEqual([]);
    await app.skip(2 * DAY);
    expect(runsOf("in ten days")).toHaveLength(1);
  });

  test("no job ran twice, and retention clears all that has ended", async () => {
    const once = new Set(app.runs.map(({ idempotencyKey }) => idempotencyKey));
    expect(once.size).toBe(app.runs.length);
    await post("/queues/plain/discard", { all: true });
    await post("/queues/fragile/discard", { all: true });
    await app.skip(8 * DAY);

    const left = [];
    for (const partition of new Set<string>(recording.rows.map((row) => row.partition))) {
      // Schedules go on ticking, and nobody has taken the jobs that were sent to the pull queues.
      if (!/^.\|(?!ticks|pulled|half-deleted)/.test(partition)) continue;
      const { items } = await app.store.table.list(partition, { from: "", to: "~", limit: 1000 });
      const keys = items.map(({ key }) => key).filter((key) => !key.startsWith("queue-count|"));
      left.push(...keys.filter((key) => !key.includes(ids["old done"])));
    }
    expect(left).toEqual([]);
    // 0.1.0 recorded no retention for the queue that was removed, so its done job stays.
    expect(await jobOf("old-name", "old done")).toMatchObject({ state: "done" });
    const { items: blobs } = await app.store.blobs.list("jobs/");
    expect(blobs.map(({ name }) => name.split("/")[2])).toEqual([ids["old done"]]);
  });
});
