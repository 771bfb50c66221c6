/**
 * Today's code opens the storage that each release left, and finishes its work. The tests of one
 * store are one story, told in order. They judge only what users see, and wait for it, since rows
 * may be migrated first. Never change a recording to make them pass: users hold such storage.
 */
import { Webhook } from "standardwebhooks";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createAzureStore } from "../../shared/storage/azure/index.js";
import { createMemoryStore } from "../../shared/storage/memory.js";
import { openAccount } from "../support/account.js";
import { startReceiver } from "../webhooks/receiver.js";
import { LARGE, PARTS, PAYLOADS, STEP_VALUES } from "./app.js";
import { readRecording } from "./recording.js";
import { VERSIONS } from "./releases.js";
import { openRecording } from "./upgraded-app.js";

const [HOUR, DAY] = [3600, 86_400];
const RESULT = { wei: 12345678901234567890n };
const [DECLINED, CLOSED] = ["The card was declined.", "The account is closed."];

/** The jobs after the first hours of a story. That of 0.2.0 also has those of 0.1.0. */
const COUNTS = {
  "0.1.0": {
    plain: { queued: 1, done: 19, dead: 1, cancelled: 3 },
    steps: { done: 2 },
    "fan-out": { done: 1 },
    children: { done: 13 },
    fragile: { dead: 2 },
    morgue: { done: 2 },
    limited: { done: 2 },
    ordered: { done: 9, cancelled: 1 },
    paused: { done: 1 },
    ticks: { done: 3 },
    hook: { done: 1 },
    pulled: { queued: 1, done: 2 },
    "half-deleted": { queued: 1 },
    "new-name": { done: 7 },
  },
  "0.2.0": {
    children: { done: 16 },
    paused: { done: 2, dead: 1 },
    flows: { done: 38, dead: 2, cancelled: 1 },
    leaving: {},
    parts: { done: 29, dead: 5, cancelled: 4 },
    lanes: { done: 13 },
    tenants: { done: 4 },
    narrow: { done: 7 },
  },
};

const STORIES = VERSIONS.flatMap((version) => [
  [version, "the memory store"],
  [version, "Azurite"],
]);

describe.each(STORIES)("storage of %s in %s", (version, place) => {
  const recording = readRecording(version);
  const { ids, idempotencyKeys, consumer, receipt, secret, newSecret } = recording.notes;
  const isFirst = version === "0.1.0";
  /** 0.1.0 kept a step's value as JSON, and its handlers got that back. */
  const storedSteps = {
    ...STEP_VALUES,
    ...(isFirst && { date: STEP_VALUES.date.toJSON(), map: {} }),
  };
  let azurite, app, api, eventually;

  beforeAll(async () => {
    if (place === "Azurite") azurite = openAccount();
    const settings = { AzureWebJobsStorage: azurite?.connectionString };
    app = await openRecording(version, recording, ({ now }) =>
      azurite ? createAzureStore({ namespace: "quayside", settings }) : createMemoryStore({ now }),
    );
    ({ api, eventually } = app);
  });
  afterAll(() => azurite?.close());

  const get = async (path: string) => (await api("GET", `/manage${path}`)).body;
  const post = async (path: string, body) => (await api("POST", `/manage${path}`, body)).body;
  const resume = (queue: string) => api("PATCH", `/manage/queues/${queue}`, { paused: false });
  const jobOf = (queue: string, name: string) => get(`/queues/${queue}/jobs/${ids[name]}`);
  /** A queue's jobs that have a key. The search of all queues must find them too. */
  async function withKey(queue, key) {
    const { jobs } = await get(`/queues/${queue}/jobs?key=${key}`);
    const found = (await get(`/jobs?find=${key}`)).jobs.filter((job) => job.queue === queue);
    expect(found.map(({ id }) => id)).toEqual(jobs.map(({ id }) => id));
    return jobs;
  }
  const runsOf = (name: string) => app.runs.filter(({ id }) => id === ids[name]);
  const runsIn = (queue: string) => app.runs.filter((run) => run.queue === queue);
  /** The texts that a queue's handler was given, in order, of those that begin with `start`. */
  const dataIn = (queue: string, start = "") =>
    runsIn(queue).flatMap(({ data }) => (data.startsWith?.(start) ? data : []));
  /** Runs the app until `read` gives a value that matches. */
  const becomes = (read, expected) =>
    eventually(async () => expect(await read()).toMatchObject(expected));

  async function moveAll(from: string, to: string) {
    let [count, cursor] = [0, undefined];
    do {
      const reply = await post(`/queues/${from}/move`, { to, cursor });
      expect(reply).toMatchObject({ skipped: 0 });
      [count, cursor] = [count + reply.count, reply.cursor];
    } while (cursor);
    return count;
  }

  test("keys still name their jobs, from the first request on", async () => {
    const submit = async (key, data) =>
      (await api("POST", `/queues/plain/jobs?key=${key}`, data)).body;
    expect(await submit("order-1", "done")).toMatchObject({ id: ids.done, duplicate: true });
    expect(await submit("order-1", "another")).toMatchObject({ code: "key_reused" });
    expect(await submit("order-3", "cancelled")).toMatchObject({ code: "job_cancelled" });
    await becomes(() => withKey("plain", "order-2"), [{ id: ids.dies }]);
  });

  test.each(Object.keys(PAYLOADS))("a wake-up in flight runs its job of %s", async (name) => {
    const [body, contentType] = PAYLOADS[name];
    const data = { json: { ...RESULT, price: 1.1, e: "é" }, large: { large: LARGE } };
    await becomes(() => runsOf(name), [{ contentType, data: data[name] ?? body }]);
    expect(Buffer.from(body).equals(runsOf(name)[0].bytes)).toBe(true);
  });

  test("jobs that were running, or had lost their wake-up, run once more", async () => {
    for (const name of ["hangs in a pack 0", "hangs in a pack 1", "hangs in the slot"]) {
      const idempotencyKey = idempotencyKeys[ids[name]];
      await becomes(() => runsOf(name), [{ attempt: 2, idempotencyKey }]);
    }
    for (const name of ["wake-up lost", "wake-up poisoned", "waits for the slot"])
      await becomes(() => runsOf(name), [{ attempt: 1, data: name }]);
    await becomes(
      () => dataIn("plain", "waits in").sort(),
      ["waits in a pack 0", "waits in a pack 2"],
    );
  });

  test("a source's message that is delivered again makes no second job", () =>
    becomes(
      () => [dataIn("plain", "read"), dataIn("plain", "unread")],
      [["read once"], ["unread"]],
    ));

  test("ended jobs keep their results, errors and counts", async () => {
    const done = await api("GET", `/queues/plain/jobs/${ids.done}`);
    expect(done.text).toContain('"result":{"wei":12345678901234567890}');
    expect(done.body).toMatchObject({ state: "done", key: "order-1", attempt: 1 });
    expect((await jobOf("plain", "large result")).result).toBe(LARGE);
    const errors = [{ attempt: 1, message: CLOSED }];
    expect(await jobOf("plain", "dies")).toMatchObject({ reason: "permanent", errors });
    const counts = { queued: 3, running: 0, done: 17, dead: 1, cancelled: 2 };
    await becomes(() => get("/queues/plain"), { counts });
    expect((await get("/queues/plain/jobs?state=done")).jobs).toHaveLength(17);
    expect((await get("/queues/plain/errors")).groups).toMatchObject([{ count: 1 }]);
    expect(await get("/queues/plain/groups?name=import")).toMatchObject({
      counts: { queued: 0, running: 0, done: 7, dead: 1, cancelled: 1 },
    });
    const { points } = await get("/queues/plain/activity?range=hour");
    expect(points.find(({ at }) => at === "2025-03-01T23:59:00.000Z").done).toBe(5);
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
    const { schedules } = await get("/schedules?name=noted");
    expect(schedules).toMatchObject([{ lastTickAt: "2025-03-02T00:00:00.000Z" }]);
  });

  test("a webhook queue signs with the secrets that it was given", async () => {
    const receiver = await startReceiver();
    // The recording cannot know the receiver's port. Declaring again keeps the secrets.
    await api("PUT", "/manage/queues/hook", { kind: "webhook", url: receiver.url });
    await resume("hook");
    await becomes(() => receiver.deliveries.map(({ body }) => String(body)), ['"for the hook"']);
    const [{ headers, body }] = receiver.deliveries;
    const sentAt = new Date(headers["webhook-timestamp"] * 1000);
    const sign = (key) => new Webhook(key).sign(headers["webhook-id"], sentAt, body);
    const secrets = isFirst ? [secret] : [newSecret, secret];
    expect(headers["webhook-signature"]).toBe(secrets.map(sign).join(" "));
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

  test.each(["fails", "hangs"])("a job that %s gets its stored steps back", async (how) => {
    const name = `${how} after its steps`;
    await becomes(() => runsOf(name), [{ attempt: 2 }]);
    const [run] = runsOf(name);
    expect(run.values).toStrictEqual(storedSteps);
    expect(app.worked.filter(({ data }) => data === name)).toEqual([]);
    const receipts = () => runsIn("children").filter(({ data }) => data.endsWith(ids[name]));
    await becomes(receipts, [{ id: run.receipt }]);
  });

  test("a `job.sendMany` that was cut short sends each of its jobs once", async () => {
    const parts = PARTS.map((part) => `part ${part}`);
    await becomes(() => dataIn("children", "part ").sort(), parts);
    const idOf = (part) => runsIn("children").find(({ data }) => data === part).id;
    await becomes(() => runsOf("parent"), [{ ids: parts.map(idOf) }]);
  });

  test.each(["before", "after"])("a hand-over that stopped %s its copy makes one", (when) => {
    const name = `dies ${when} its copy`;
    const headers = { "quayside-job": ids[name], "quayside-error": CLOSED };
    return becomes(() => runsIn("morgue").filter(({ data }) => data === name), [{ headers }]);
  });

  test("each tick has one job, whether or not it had been noted", () => {
    const tickOf = ({ data, headers }) => `${data} ${headers["quayside-tick"]}`;
    return becomes(
      () => runsIn("ticks").map(tickOf).sort(),
      [
        "armed 2025-03-02T00:02:00.000Z",
        "noted 2025-03-02T00:00:00.000Z",
        "unnoted 2025-03-02T00:00:00.000Z",
      ],
    );
  });

  test("order keys go on in order, and a dead job blocks its own until it is redriven", async () => {
    const lines = () => ["A", "B", "C"].map((key) => dataIn("ordered", key));
    await becomes(lines, [["A0 hangs", "A1", "A2"], [], ["C1", "C2"]]);
    await api("POST", "/queues/ordered/jobs?orderKey=B", "B3");
    expect((await jobOf("ordered", "B2")).blockedBy).toBe(ids["B0 dies"]);
    expect(await post("/queues/ordered/redrive", { all: true })).toMatchObject({ count: 1 });
    await becomes(() => dataIn("ordered", "B"), ["B0 dies", "B1", "B2", "B3"]);
  });

  test("a paused queue stays paused until it is resumed", async () => {
    expect(dataIn("paused")).toEqual([]);
    await resume("paused");
    await becomes(() => dataIn("paused"), ["parked"]);
  });

  test("a delete that stopped half way is called off, and loses no job", () => {
    const receive = async () => (await api("POST", "/consume/half-deleted/receive", {})).body;
    return becomes(receive, { jobs: [{ bodyBase64: btoa('"in a half-deleted queue"') }] });
  });

  test("a queue that the upgrade removed shows as retired, with its jobs", async () => {
    await becomes(() => get("/queues/old-name"), {
      kind: "retired",
      counts: { queued: 5, dead: 1 },
    });
    expect(await jobOf("old-name", "old done")).toMatchObject({ state: "done" });
  });

  test("its jobs can be moved, with their order, keys, steps and due times", async () => {
    const { runAt } = await jobOf("old-name", "old delayed");
    expect(await moveAll("old-name", "new-name")).toBe(6);
    const [dead] = await withKey("new-name", "old-1");
    expect(dead).toMatchObject({ state: "dead", errors: [{ message: CLOSED }] });
    await post("/queues/new-name/redrive", { ids: [dead.id] });
    await becomes(() => runsIn("new-name"), { length: 5 });

    const runs = runsIn("new-name");
    const line = runs.filter(({ orderKey }) => orderKey === "account").map(({ data }) => data);
    expect(line).toEqual(["old fails", "old follower 1", "old follower 2"]);
    for (const name of ["old fails", "old dies"]) {
      const run = runs.find(({ data }) => data === name);
      expect(run.values).toStrictEqual(storedSteps);
      expect(run.idempotencyKey).toBe(idempotencyKeys[ids[name]]);
    }
    expect(runs.find(({ key }) => key === "old-2").data).toEqual({ large: LARGE });
    expect((await get("/queues/new-name/jobs?state=queued")).jobs).toMatchObject([{ runAt }]);
  });

  const flowsOf = (name: string) => runsIn("flows").filter(({ data }) => data === name);
  const stepsOf = (name: string) =>
    app.worked.flatMap(({ data, step }) => (data === name ? step : []));
  const sendEvent = (name, data) =>
    api("POST", `/queues/flows/jobs/${ids[name]}/events/approval`, data);

  /** A job of flows.ts ends once, with this value, and today's code has run only these steps of it. */
  async function ends(name: string, value?, steps = ["after"]) {
    await becomes(() => flowsOf(name), [{ value }]);
    expect(stepsOf(name)).toEqual(steps);
  }

  function testWhatCameLater() {
    const done = (result: unknown = "upgraded") => ({ state: "done", result });
    const dead = { state: "dead", error: CLOSED };

    test.each([
      ["short sleep", undefined],
      ["event that timed out", undefined],
      ["event that came early", LARGE],
      ["event that was taken", "yes"],
      ["event that has just come", "yes"],
      ["race that a sleep won", undefined],
      ["race that a child lost", undefined],
      ["one child", "upgraded"],
      ["child that is done", RESULT],
      ["child of its own", "upgraded"],
      ["half reported", [done(RESULT), done(LARGE), dead, done(), done()]],
      ["children without room", PARTS.map(() => done())],
      ["children half sent", PARTS.map(() => ({ state: "done" }))],
      ["report owed", RESULT],
      ["report not counted", RESULT],
      ["parent not told", RESULT],
      ["redriven parent", "upgraded"],
      ["caught step", DECLINED],
      ["caught permanent step", CLOSED],
      ["caught child", expect.stringContaining(CLOSED)],
      ["nested steps", "outer"],
      ["nested steps half done", "outer", ["second hangs", "outer", "after"]],
      ["step after a plain await", [undefined, "late"]],
      ["thirty steps", Array.from({ length: 30 }, (_, n) => `step ${n}`)],
    ])("a job goes on where it stopped: %s", ends);

    test.each(["event", "event with a timeout", "open race"])(
      "a wait is open: %s",
      async (name) => {
        expect(await jobOf("flows", name)).toMatchObject({
          state: "queued",
          waitingFor: { type: expect.any(String) },
        });
        await sendEvent(name, "now");
        await ends(name, "now");
      },
    );

    test("a job whose caught failure was erased stops, and does not ship after its refund", async () => {
      const name = "failure erased";
      await becomes(() => jobOf("flows", name), { state: "dead", reason: "diverged" });
      expect(stepsOf(name)).toEqual([]);
    });

    // Its row cannot be told from that of a job whose list of steps has shrunk.
    test("a job that never waited, and whose caught failure was never stored, is retried", async () => {
      const name = "failure never stored";
      await becomes(() => jobOf("flows", name), { state: "done" });
      expect(stepsOf(name)).toEqual(["ship fails", "mail fails", "after"]);
    });

    test("a redrive of a parent that died of its child redrives both", async () => {
      const children = [{ counts: { done: 1, dead: 1 } }];
      expect(await jobOf("flows", "threw over its children")).toMatchObject({
        state: "dead",
        children,
      });
      await post("/queues/flows/redrive", { ids: [ids["died of a child"]] });
      await ends("died of a child", "upgraded");
      expect(dataIn("parts", "died of a child")).toHaveLength(1);
    });

    test("a cancel that had not reached the children does", () =>
      becomes(() => jobOf("flows", "cancelled parent"), {
        children: [{ counts: { cancelled: 2 } }],
      }));

    test("no job of a half-cancelled group starts", async () => {
      for (const name of ["G1", "G2"])
        await becomes(() => jobOf("parts", name), { state: "cancelled", attempt: 0 });
    });

    test("moves that were cut short finish, and no job runs in both queues", async () => {
      await ends("moving parent", "upgraded");
      for (const name of ["marked", "copied", "head is marked"])
        await ends(name, undefined, ["before", "after"]);
      expect(await moveAll("leaving", "flows")).toBe(1);
      await ends("not yet marked", undefined, ["before", "after"]);
      expect(await withKey("flows", "copy is done")).toMatchObject([{ state: "done" }]);
      expect([...stepsOf("copy is done"), ...runsIn("leaving")]).toEqual([]);
    });

    test("the slots of an instance that died come free", async () => {
      const names = ["acme hangs", "globex hangs", "acme waits", "initech waits"];
      await becomes(
        () => names.map(runsOf),
        [2, 2, 1, 1].map((attempt) => [{ attempt }]),
      );
      await becomes(() => get("/limits/vendor"), { concurrency: 2, running: 0 });
    });

    test("a shutdown and a `RetryAfter` cost no attempt", () =>
      becomes(
        () => ["hangs in a shutdown", "postpones"].flatMap(runsOf),
        [{ attempt: 1 }, { attempt: 1 }],
      ));

    test("a hold that was never dropped ends, and `maxLength` is exact", async () => {
      const items = PARTS.map((data) => ({ data }));
      expect((await api("POST", "/queues/narrow/batch", items)).body).toMatchObject({
        accepted: 3,
      });
    });

    test("priorities and tenants keep their order", async () => {
      const { tenants } = await get("/queues/lanes/tenants");
      expect(tenants[0]).toMatchObject({ tenant: "acme", queued: 9 });
      await resume("lanes");
      await becomes(() => dataIn("lanes"), { length: 12, 0: "high", 11: "low" });
      expect(dataIn("lanes").slice(1, 3)).toContain("normal");
      expect(dataIn("lanes", "acme")).toEqual(Array.from({ length: 9 }, (_, n) => `acme ${n}`));
      await becomes(() => runsOf("has a priority"), [{ priority: "high" }]);
    });

    test("a key alone finds a job with a tenant or an order key, whichever release stored it", async () => {
      await becomes(() => withKey("lanes", "urgent"), [{ id: ids.high, tenant: "globex" }]);
      await becomes(() => withKey("children", "first"), [{ id: ids["from 0.1.0"] }]);
      await becomes(() => withKey("children", "last"), [{ id: ids["not counted"] }]);
    });

    test("a debounced job has its last payload, and still takes a later one", async () => {
      await becomes(() => dataIn("parts", "soon"), ["soon v2"]);
      const path = "/queues/parts/jobs?debounceKey=distant&debounceSeconds=7200";
      expect((await api("POST", path, "distant v3")).body.id).toBe(ids["distant v1"]);
    });

    test("an edited dead letter runs with its new payload, and both are repeats", async () => {
      for (const data of ["dies and is edited", "mended"])
        expect((await api("POST", "/queues/parts/jobs?key=edited", data)).body.duplicate).toBe(
          true,
        );
      await post("/queues/parts/redrive", { ids: [ids["dies and is edited"]] });
      await becomes(() => runsOf("dies and is edited"), [{ data: "mended" }]);
    });

    test("a queue that was retired already stays so, and its jobs can be moved", async () => {
      const counts = { queued: 1, dead: 1 };
      expect(await get("/queues/oldest-name")).toMatchObject({ kind: "retired", counts });
      expect(await moveAll("oldest-name", "paused")).toBe(2);
      await becomes(() => dataIn("paused", "retired"), ["retired waits"]);
    });
  }
  if (!isFirst) describe("what 0.2.0 added", testWhatCameLater);

  test("all that is distant comes due, and a job that expires first never runs", async () => {
    expect([...runsOf("in an hour"), ...flowsOf("distant sleep")]).toEqual([]);
    await app.skip(2 * HOUR);
    await becomes(() => runsOf("in an hour"), [{ attempt: 1 }]);
    await becomes(() => jobOf("plain", "expires"), { reason: "expired", attempt: 0 });
    if (isFirst) return;
    await ends("distant sleep");
    await ends("event that never comes");
    await becomes(() => dataIn("parts", "distant"), ["distant v3"]);
    await becomes(() => dataIn("parts", "later"), ["later"]);
    await becomes(() => runsOf("high and delayed"), [{ priority: "high" }]);
  });

  test("every queue's counts are exact", async () => {
    const expected = { ...COUNTS["0.1.0"], ...COUNTS[version] };
    const withJobs = (counts) => Object.fromEntries(Object.entries(counts).filter(([, n]) => n));
    await eventually(async () => {
      const counts = (await get("/queues")).queues.map(({ name, counts }) => [
        name,
        withJobs(counts),
      ]);
      expect(Object.fromEntries(counts)).toEqual(expected);
    });
  });

  test("no job ran twice", () => {
    expect(new Set(app.runs.map((run) => run.idempotencyKey)).size).toBe(app.runs.length);
  });

  // Each sweep is some 2,000 requests, so the last days are told only in memory.
  if (place === "Azurite") return;

  test("a job runs after ten days, and retention leaves nothing of those that ended", async () => {
    for (const { name, counts } of (await get("/queues")).queues)
      if (counts.dead > 0) await post(`/queues/${name}/discard`, { all: true });
    await app.skip(9 * DAY);
    expect(runsOf("in ten days")).toEqual([]);
    await app.skip(DAY);
    await becomes(() => runsOf("in ten days"), [{ attempt: 1 }]);

    // Nobody has finished the job of the pull queue.
    const kept = ["in ten days", "in a half-deleted queue"];
    await eventually(async () => {
      const names = (await app.store.blobs.list("")).items.map(({ name }) => name);
      for (const partition of new Set<string>(recording.rows.map((row) => row.partition))) {
        const { items } = await app.store.table.list(partition, { from: "", to: "~", limit: 1000 });
        names.push(...items.map(({ key }) => `${partition} ${key}`));
      }
      const text = names.join();
      const isLeft = (name) =>
        [ids[name], idempotencyKeys[ids[name]]].some((id) => id && text.includes(id));
      expect(Object.keys(ids).filter(isLeft).sort()).toEqual(kept.sort());
    });
  });
});
