import { createHmac } from "node:crypto";
import { setImmediate as turn } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { defineQueue } from "../../shared/app/define-queue.js";
import { MAX } from "../../shared/base/limits.js";
import { settle } from "../../shared/base/manual-clock.js";
import { jsonPayload } from "../../shared/base/payload.js";
import { submit } from "../../shared/enqueue/submit.js";
import { serverFor } from "../../shared/http/index.js";
import { createTestApp, PermanentError } from "../../shared/memory/index.js";
import { requireQueue } from "../../shared/records/queues.js";
import { StorageError } from "../../shared/storage/store.js";
import { memoryApp } from "../support/memory-app.js";
import { JSON_TYPE, MiB } from "../support/rig.js";
import { until } from "../support/wait.js";

const queue = (name, handler = () => {}, options = {}) =>
  defineQueue({ name, handler, ...options });
const TOO_MANY = `[${"[],".repeat(MAX.jsonContainers)}{}]`;

/** One server, whose requests share its budget. */
function serverOf(app, role = "producers", hooks?) {
  const serve = serverFor(app.engine, "", role, [role], hooks);
  return (path, body, headers = {}) => {
    const url = new URL(path, "http://127.0.0.1");
    const read = async () => body;
    return serve({ method: "POST", url, headers: new Headers(headers), read }, app.log);
  };
}

/** How often the event loop turns during `work`. */
async function turnsDuring(work) {
  let turns = 0;
  let pending = true;
  const watched = work.finally(() => (pending = false));
  for (await turn(); pending; await turn()) turns++;
  await watched;
  return turns;
}

const event = (data) => `{"specversion":"1.0","id":"1","source":"s","type":"t","data":${data}}`;

test.for([
  ["a payload", "/queues/jobs/jobs", (data) => data],
  ["a batch", "/queues/jobs/batch", (data) => `[{"data":${data}}]`],
  ["a CloudEvent", "/queues/jobs/jobs", event, "application/cloudevents+json"],
  ["a consumer's result", "/consume/jobs/finish", (data) => `{"receipt":"r","result":${data}}`],
])("%s with too many values gets a 413", async ([, path, wrap, type = "application/json"]) => {
  const { api } = memoryApp({ queues: [queue("jobs")] });
  const body = gzipSync(wrap(TOO_MANY), { level: 1 });
  const reply = await api.post(path, body, { "content-type": type, "content-encoding": "gzip" });
  expect(reply.body).toMatchObject({
    status: 413,
    detail: "JSON may have 5000000 objects and arrays at most.",
  });
  expect((await api.counts("jobs")).queued).toBe(0);
});

test("a hook's event with too many values is refused, and not kept as a dead letter", async () => {
  const app = memoryApp({ queues: [queue("jobs")] });
  const hooks = new Map([["gh", { name: "gh", verify: "github", secrets: ["s"], queue: "jobs" }]]);
  const reply = await serverOf(app, "hooks", hooks)("/hooks/gh", Buffer.from(TOO_MANY), {
    ...JSON_TYPE,
    "x-github-delivery": "1",
    "x-hub-signature-256": `sha256=${createHmac("sha256", "s").update(TOO_MANY).digest("hex")}`,
  });
  expect(reply.status).toBe(413);
  expect((await app.api.counts("jobs")).dead).toBe(0);
});

test("a command, an option and an event's attributes have far lower limits", async () => {
  const { api } = memoryApp({ queues: [queue("jobs")] });
  const ids = Array(MAX.commandValues).fill(0);
  expect((await api.post("/manage/queues/jobs/redrive", { ids })).status).toBe(413);
  const { jobs } = (await api.post("/queues/jobs/batch", [{ data: 1, key: ids }])).body;
  expect(jobs[0].error.detail).toBe('"key" is too large to be an option.');
  const structured = { "content-type": "application/cloudevents+json" };
  expect((await api.post("/queues/jobs/jobs", { ...ids }, structured)).status).toBe(413);
});

test("a stored payload runs, however many values it has", async () => {
  const app = memoryApp({ queues: [queue("jobs", ({ data }) => data.length)] });
  const payload = jsonPayload(`[${"0,".repeat(MAX.jsonValues)}0]`);
  const target = await requireQueue(app.engine, "jobs");
  const [{ job }] = await submit(app.engine, [target], { payload }, { checked: true });
  await app.advance(1);
  await until(async () => (await app.api.job("jobs", job.id)).state === "done");
  expect((await app.api.job("jobs", job.id)).result).toBe(MAX.jsonValues + 1);
});

test("a publish reads its payload no more often for more queues", async () => {
  const turnsWith = async (count) => {
    const schema = z.array(z.number());
    const queues = Array.from({ length: count }, (_, i) =>
      queue(`queue${i}`, undefined, i % 2 && { schema }),
    );
    const bindings = queues.map(({ name }) => ({ queue: name, patterns: ["#"] }));
    const app = memoryApp({ queues, topics: [{ name: "all", bindings }] });
    const body = Buffer.from(JSON.stringify(Array(MiB / 16).fill(1e14)));
    const reply = serverOf(app)("/topics/all?key=k", body, JSON_TYPE);
    const turns = await turnsDuring(reply);
    expect(JSON.parse((await reply).body).jobs).toHaveLength(count);
    return turns;
  };
  const few = await turnsWith(2);
  expect(few).toBeGreaterThan(4);
  expect(await turnsWith(20)).toBe(few);
});

test("a batch of many small payloads lets the event loop turn, and one small submit does not", async () => {
  const post = serverOf(memoryApp({ queues: [queue("jobs")] }));
  const line = `${JSON.stringify({ data: "x".repeat(8192) })}\n`;
  expect(await turnsDuring(post("/queues/jobs/jobs?key=k", Buffer.from(line), JSON_TYPE))).toBe(0);
  const batch = post("/queues/jobs/batch", Buffer.from(line.repeat(256)));
  expect(await turnsDuring(batch)).toBeGreaterThanOrEqual(7);
});

/** An app whose blob writes wait until the test settles them. */
function withHeldWrites() {
  const app = memoryApp({ queues: [queue("jobs")] });
  const writes = [];
  vi.spyOn(app.store.blobs, "put").mockImplementation(
    () => new Promise((resolve, reject) => writes.push({ resolve, reject })),
  );
  return { app, writes, post: serverOf(app) };
}

test("large bodies take turns, small ones pass, and a reply that waits holds up none", async () => {
  const { app, writes, post } = withHeldWrites();
  const large = Buffer.alloc(30 * MiB);
  const waiting = post("/queues/jobs/jobs", large, { prefer: "wait=5" });
  await until(() => writes.length === 1);
  const plain = post("/queues/jobs/jobs", large);
  await settle();
  const zipped = post("/queues/jobs/jobs", gzipSync(large, { level: 1 }), {
    "content-encoding": "gzip",
  });
  const small = await post("/queues/jobs/jobs", gzipSync("small"), { "content-encoding": "gzip" });
  expect([small.status, writes.length]).toEqual([202, 1]);
  for (const [i, reply] of [plain, zipped].entries()) {
    writes[i].resolve();
    await until(() => writes.length === i + 2);
    writes[i + 1].resolve();
    expect((await reply).status).toBe(202);
  }
  expect((await app.until(waiting)).status).toBe(202);
});

test("when storage fails, the large bodies that wait fail too, and the next goes ahead", async () => {
  const { writes, post } = withHeldWrites();
  const send = async () => (await post("/queues/jobs/jobs", Buffer.alloc(30 * MiB))).status;
  const statuses = Promise.all([send(), send(), send()]);
  await until(() => writes.length === 1);
  writes[0].reject(new StorageError("Down."));
  expect(await statuses).toEqual([503, 503, 503]);
  const next = send();
  (await until(() => writes[1])).resolve();
  expect(await next).toBe(202);
});

test("a page of large jobs ends early, and its cursor leads to the rest", async () => {
  const app = memoryApp({ queues: [queue("jobs", () => "x".repeat(60_000))] });
  const sent = await app.api.post("/queues/jobs/batch", Array(160).fill({ data: 1 }));
  await app.advance(2);
  const ids = [];
  let cursor = "";
  do {
    const page = await app.api.get(`/manage/queues/jobs/jobs?state=done&limit=1000${cursor}`);
    expect(page.bytes.length).toBeLessThan(MAX.pageBytes + 70_000);
    ids.push(...page.body.jobs.map(({ id }) => id));
    cursor = page.body.cursor && `&cursor=${page.body.cursor}`;
  } while (cursor);
  expect(ids.sort()).toEqual(sent.body.jobs.map(({ id }) => id).sort());
});

test("a test app lists all its jobs, however large", async () => {
  const jobs = queue("jobs", () => "x".repeat(60_000));
  const app = createTestApp({ queues: [jobs] });
  for (let i = 0; i < 80; i++) await app.run(jobs, i);
  expect(await app.list(jobs, "done")).toHaveLength(80);
});

test("a test app waits for a large payload to reach its dead letter queue", async () => {
  const fail = () => Promise.reject(new PermanentError("No."));
  const queues = [queue("jobs", fail, { deadLetterQueue: "dead" }), queue("dead")];
  const app = createTestApp({ queues });
  await app.run("jobs", "x".repeat(MiB));
  await app.drain();
  expect((await app.status("dead")).counts.done).toBe(1);
});

test("a repeated publish answers with as many results as fit one reply", async () => {
  const result = ["$&".repeat(9 * MiB), 2n ** 64n];
  const queues = ["one", "two"].map((name) => queue(name, () => result));
  const bindings = queues.map(({ name }) => ({ queue: name, patterns: ["#"] }));
  const app = memoryApp({ queues, topics: [{ name: "all", bindings }] });
  await app.api.post("/topics/all?key=k", {});
  await app.advance(1);
  const { body, text } = await app.api.post("/topics/all?key=k", {});
  expect(text.includes(`"result":["${result[0]}",18446744073709551616]`)).toBe(true);
  expect(body.jobs[1]).not.toHaveProperty("result");
  expect(body.jobs[1].resultOmitted).toMatch(/Read this job by its id/);
});
