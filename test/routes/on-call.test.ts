import { describe, expect, it, vi } from "vitest";
import { z } from "zod";
import { defineQueue } from "../../shared/app/define-queue.js";
import { PermanentError, RetryAfter } from "../../shared/base/errors.js";
import { SHARDS } from "../../shared/model/ids.js";
import { countOutcomes } from "../../shared/records/activity.js";
import { commitCounted } from "../../shared/records/counters.js";
import { requireQueue } from "../../shared/records/queues.js";
import { writeOperations } from "../../shared/records/rows.js";
import { items, pagesOf, range } from "../support/lists.js";
import { memoryApp } from "../support/memory-app.js";
import { JSON_TYPE } from "../support/rig.js";

const QUEUE = "/manage/queues/work";

function dieOf({ data }) {
  if (data.error) throw new PermanentError(data.error);
  return data;
}

function setUp(options = {}, code = {}) {
  const work = defineQueue({ name: "work", handler: dieOf, ...options });
  const app = memoryApp({ queues: [work], ...code });
  app.listen();
  const { api } = app;
  const pass = (seconds = 1) => app.clock.advance(seconds * 1000);
  return {
    app,
    api,
    pass,
    /** Sends the items, lets them run, and gives their ids. */
    async run(...batch) {
      const { jobs } = (await api.post("/queues/work/batch", batch)).body;
      await pass();
      return jobs.map(({ id }) => id);
    },
    job: (id) => api.job("work", id),
    groups: async (query = "") => (await api.get(`${QUEUE}/errors${query}`)).body,
    list: async (query) => (await api.get(`${QUEUE}/jobs?${query}`)).body,
  };
}

const failing = (count, errorOf) => range(count).map((n) => ({ data: { error: errorOf(n) } }));
const outage = (n) =>
  `Gateway timed out for order A-${10_000 + n} at ${new Date(2e12 + 1234 * n).toISOString()}`;
const sizes = ({ groups }) => groups.map(({ error, count }) => `${count} ${error}`);

describe("dead letters", () => {
  it("group by cause, largest first, and one cause can be redriven by itself", async () => {
    const { api, run, groups } = setUp();
    await run(
      ...failing(30, () => "HTTP 404"),
      ...failing(180, outage),
      ...failing(90, () => "HTTP 503"),
    );
    const found = await groups();
    expect(sizes(found)).toEqual([
      "180 Gateway timed out for order # at #",
      "90 HTTP 503",
      "30 HTTP 404",
    ]);
    expect(found.groups[0].example).toMatch(/order A-10\d+ at 2033/);
    expect(sizes(await groups("?search=http"))).toEqual(["90 HTTP 503", "30 HTTP 404"]);
    expect(sizes(await groups("?search=order a-10007"))).toEqual([
      "1 Gateway timed out for order # at #",
    ]);

    expect((await api.post(`${QUEUE}/discard`, { error: outage(7) })).body).toEqual({ count: 1 });
    const [{ error }] = found.groups;
    expect((await api.post(`${QUEUE}/redrive`, { error })).body).toEqual({ count: 179 });
    expect(sizes(await groups())).toEqual(["90 HTTP 503", "30 HTTP 404"]);
  });

  it("that differ in a code or a step are apart, and a cause selects only its own", async () => {
    const fail = ({ message, status }) => {
      throw Object.assign(new Error(message), { $metadata: { httpStatusCode: status } });
    };
    const handler = (job) => job.step(job.data.step ?? "call", () => fail(job.data));
    const { api, run, groups, job } = setUp({ handler, attempts: 1 });
    const some = (count, data) => range(count).map(() => ({ data }));
    const ids = await run(
      ...some(100, { message: "Stripe 503" }),
      ...some(80, { message: "Stripe 402" }),
      ...some(4, { message: "UnknownError", status: 403 }),
      ...some(3, { message: "UnknownError", status: 404 }),
      ...some(2, { message: "Unauthorized", status: 401, step: "crm" }),
      ...some(1, { message: "Unauthorized", status: 401, step: "billing" }),
    );
    const { groups: all } = await groups();
    expect(
      all.map(({ count, step, codes }) => [count, step, codes].flat().join(" ").trim()),
    ).toEqual([
      ...["100 call", "80 call", "4 call 403", "3 call 404", "2 crm 401", "1 billing 401"],
    ]);
    expect((await job(ids.at(-1))).errors[0].codes).toEqual(["401"]);
    expect((await api.get(`/queues/work/jobs/${ids.at(-1)}`)).body.errors[0].codes).toBeUndefined();
    expect(sizes(await groups("?search=Stripe 402"))).toEqual(["80 Stripe 402"]);
    expect(sizes(await groups("?search=404"))).toEqual(["3 UnknownError"]);
    for (const { cause, count } of all.toReversed())
      expect((await api.post(`${QUEUE}/discard`, { cause })).body).toEqual({ count });
  });

  it("are acted on after a search only if they matched it", async () => {
    const { api, run, groups } = setUp();
    await run(...failing(40, (n) => `No stock for order ${n < 3 ? "EU" : "US"}-${n}`));
    const [{ cause, search, ...found }] = (await groups("?search=order eu")).groups;
    expect(found).toMatchObject({ count: 3, total: 40, example: expect.stringContaining("EU") });
    expect((await api.post(`${QUEUE}/discard`, { cause, search })).body).toEqual({ count: 3 });
    expect(sizes(await groups())).toEqual(["37 No stock for order #"]);
    for (const wrong of [{ all: true, search }, { cause: "No stock" }])
      expect((await api.post(`${QUEUE}/discard`, wrong)).body.code).toBe("invalid_request");
  });

  it("that die after a search, and do not match it, are spared though all had matched", async () => {
    const { api, run, groups } = setUp();
    await run(...failing(3, (n) => `No stock for order EU-${n}`));
    const [{ cause, search }] = (await groups("?search=order eu")).groups;
    await run(...failing(2, (n) => `No stock for order US-${n}`));
    expect((await api.post(`${QUEUE}/discard`, { cause, search })).body).toEqual({ count: 3 });
  });

  it("are selected as one instance listed them, by another that has read none", async () => {
    const { app, run, groups } = setUp();
    const errorOf = (n) => `Stripe ${n % 3 ? 503 : 402} for order ${n % 5 ? "US" : "EU"}-${n}`;
    await run(...failing(3600, errorOf));
    await groups();
    await run(...failing(300, (n) => errorOf(3600 + n)));
    const other = app.addInstance().api;
    async function discard({ cause, search }, cursor?) {
      const { body } = await other.post(`${QUEUE}/discard`, { cause, search, cursor });
      return body.count + (body.cursor ? await discard({ cause, search }, body.cursor) : 0);
    }
    for (const [query, counts] of [
      ["?search=order eu", [520, 260]],
      ["", [2080, 1040]],
    ]) {
      const listed = (await groups(query)).groups;
      expect(listed.map(({ count }) => count)).toEqual(counts);
      for (const group of listed) expect(await discard(group)).toBe(group.count);
    }
  });

  it("keep their cause while a discard takes them a page at a time", async () => {
    const { api, run, groups } = setUp();
    await run(
      ...failing(1002, (n) => `Parcel ${n} is lost`),
      ...failing(2, () => "Parcel post is lost"),
    );
    const [{ cause }] = (await groups()).groups;
    const first = (await api.post(`${QUEUE}/discard`, { cause })).body;
    const second = (await api.post(`${QUEUE}/discard`, { cause, cursor: first.cursor })).body;
    expect(first.count + second.count).toBe(1002);
    expect(sizes(await groups())).toEqual(["2 Parcel post is lost"]);
  });

  it("of a rare cause are found by a search, beyond the hundred largest groups", async () => {
    const { run, groups } = setUp();
    const word = (n) => [...String(n)].map((digit) => "ghijklmnop"[digit]).join("");
    await run(...failing(240, (n) => `Failed to ${word(n % 120)}`), ...failing(1, () => "Rare"));
    expect(await groups()).toMatchObject({ groups: { length: 100 }, partial: true });
    expect(await groups("?search=rare")).toMatchObject({ groups: [{ count: 1 }], partial: false });
  });

  it("have true counts at 100,000, and are then read again only as far as they change", async () => {
    const { app, run, groups } = setUp();
    const dead = { id: "0", state: "dead", steps: [], payload: new Uint8Array() };
    const rowOf = ["Declined", "Declined", "Declined", "Expired"].map(
      (message) => writeOperations(undefined, { ...dead, errors: [{ message }] })[1],
    );
    const queue = await requireQueue(app.engine, "work");
    for (const hundred of range(1250)) {
      const shard = SHARDS[hundred % 16];
      const rows = range(80).map((n) => {
        const id = shard + String(100 * hundred + n).padStart(31, "0");
        return { ...rowOf[n % 4], key: `dead|${999e12 + hundred}|${id}|w` };
      });
      await commitCounted(app.engine, queue, shard, rows, { entered: { dead: 80 }, left: {} });
    }
    expect(await groups()).toMatchObject({
      groups: [{ count: 75_000 }, { count: 25_000 }],
      partial: false,
    });
    await run(...failing(3, () => "Expired"));
    const list = vi.spyOn(app.store.table, "list");
    expect(sizes(await groups())).toEqual(["75000 Declined", "25003 Expired"]);
    expect(list.mock.calls).toHaveLength(17);
  });
});

describe("finding a job", () => {
  const idsOf = ({ jobs }) => jobs.map(({ id }) => id).sort();

  it("takes its key alone, its id or its short id, with any spaces of a paste", async () => {
    const { run, list } = setUp();
    const labels = [{}, { orderKey: "a" }, { tenant: "t" }, { orderKey: "b", tenant: "t" }];
    const similar = { data: 1, key: "K/10", orderKey: "a" };
    const ids = await run(...labels.map((label) => ({ data: 1, key: "K/1", ...label })), similar);
    const [, ordered] = ids;
    for (const query of ["key=K/1", "find=K/1", "find=%20K/1%0A"])
      expect(idsOf(await list(query))).toEqual(ids.slice(0, 4).sort());
    const shortId = ordered.slice(0, 8).toUpperCase();
    for (const query of ["key=K/1&orderKey=a", `find=${ordered}`, `find=%20${shortId}`])
      expect(idsOf(await list(query))).toEqual([ordered]);
    for (const query of ["find=K", "key=K/1&state=dead"])
      expect(await list(query)).toEqual({ jobs: [] });
  });

  it("pages through a key's jobs and a group's", async () => {
    const { run, list } = setUp();
    const dataOf = (n) => (n % 3 ? {} : { error: "No" });
    const ids = await run(
      ...items(45, (n) => ({ data: dataOf(n), key: "k", tenant: `t${n}`, group: "g" })),
    );
    await run({ data: 1, group: "other" });
    const all = async (query) => {
      const read = (cursor = "") => list(`${query}&limit=7${cursor && `&cursor=${cursor}`}`);
      return (await pagesOf(read)).flatMap(idsOf);
    };
    expect(await all("key=k")).toEqual(ids.toSorted());
    expect(await all("group=g")).toEqual(ids.toSorted());
    expect(await all("group=g&state=dead")).toEqual(ids.filter((_, n) => n % 3 === 0).sort());
  });

  it("leaves no row behind when retention removes it", async () => {
    const { app, api, run, pass } = setUp({ retentionSeconds: 5 });
    await run(
      { data: 1, key: "k", orderKey: "a", group: "g" },
      { data: "x".repeat(70_000), key: "k", tenant: "t" },
    );
    await pass(10);
    expect((await api.sweep()).removed).toBe(2);
    const rows = SHARDS.flatMap((shard) => app.store.table.rows(`${shard}|work`));
    expect(rows.filter(({ key }) => !key.startsWith("queue-count|"))).toEqual([]);
  });
});

describe("an edited payload", () => {
  function withCharges(options = {}) {
    const charges = [];
    async function handler(job) {
      await job.step("charge", () => charges.push(job.idempotencyKey));
      return job.step("mail", () => dieOf(job));
    }
    return { charges, ...setUp({ handler, ...options }) };
  }

  it.each([0, 70_000])(
    "runs after a redrive with the job's key and steps, with %i more bytes",
    async (size) => {
      const { app, api, run, job, pass, charges } = withCharges();
      const typo = { error: "No such address", padding: "x".repeat(70_000 - size) };
      const mended = { to: "ann", padding: "x".repeat(size) };
      const [id] = await run({ data: typo, key: "A-1" });
      expect((await api.put(`${QUEUE}/jobs/${id}/payload`, mended)).body).toMatchObject({
        state: "dead",
        key: "A-1",
        steps: [{ name: "charge" }],
      });
      expect(app.store.blobs.all()).toHaveLength(size > 0 ? 1 : 0);
      await api.post(`${QUEUE}/redrive`, { ids: [id] });
      await pass();
      expect(await job(id)).toMatchObject({
        state: "done",
        result: mended,
        errors: [{ step: "mail" }],
        history: [{ type: "edited" }, { type: "redriven" }],
      });
      expect(charges).toHaveLength(1);
      const resend = async (data) => (await api.post("/queues/work/jobs?key=A-1", data)).status;
      expect([await resend(typo), await resend(mended)]).toEqual([202, 202]);
      expect(await resend({ other: 1 })).toBe(422);
    },
  );

  it("keeps its content type when it is sent as curl sends it", async () => {
    const { api, run } = withCharges();
    const [id] = await run({ data: { error: "No" } });
    const form = { "content-type": "application/x-www-form-urlencoded" };
    const { body } = await api.call("PUT", `${QUEUE}/jobs/${id}/payload`, '{"n":1}', form);
    expect(body.contentType).toBe("application/json");
  });

  it("is refused for a job that is not dead, or if it is not valid, and nothing changes", async () => {
    const { api, run } = withCharges({ schema: z.object({ error: z.string().optional() }) });
    const [dead, done] = await run({ data: { error: "No" } }, { data: {} });
    const put = async (id, body) =>
      (await api.call("PUT", `${QUEUE}/jobs/${id}/payload`, body, JSON_TYPE)).body.code;
    expect(await put(done, "{}")).toBe("job_not_dead");
    expect(await put(dead, '{"error":1}')).toBe("schema_failed");
    expect(await put(dead, "{")).toBe("invalid_json");
    expect(await put(dead, "")).toBe("empty_payload");
    expect(await put("0".repeat(32), "{}")).toBe("unknown_job");
    expect((await api.get(`${QUEUE}/jobs/${dead}/payload`)).text).toBe('{"error":"No"}');
  });
});

it("a rerun sends each ended job's payload as a new job with no key, and answers by position", async () => {
  const { api, run, job, pass } = setUp();
  const [done, dead, later] = await run(
    { data: { n: 1 }, key: "k", tenant: "t" },
    { data: { error: "No" } },
    { data: 1, delay: 60 },
  );
  const ids = [done, later, "0".repeat(32), dead];
  const { status, body } = await api.post(`${QUEUE}/rerun`, { ids });
  const codes = body.jobs.map(({ error }) => error?.code);
  expect([status, body.accepted]).toEqual([207, 2]);
  expect(codes).toEqual([undefined, "job_unfinished", "unknown_job", undefined]);
  await pass();
  const copy = await job(body.jobs[0].id);
  expect(copy).toMatchObject({ state: "done", result: { n: 1 }, rerunOf: done, tenant: "t" });
  expect([copy.key, (await job(dead)).state]).toEqual([undefined, "dead"]);
  expect((await api.post(`${QUEUE}/rerun`, { ids: [done] })).status).toBe(202);
});

it("a job that waits says for what, and its blocker says that others wait", async () => {
  const handler = (job) =>
    job.data === "sleeps" ? job.sleep("nap", 600) : Promise.reject(new Error("Down"));
  const { api, run, job } = setUp({ handler, backoffSeconds: 100 });
  const [head, second, , sleeper] = await run(...items(3, { orderKey: "a" }), { data: "sleeps" });
  expect(await job(head)).toMatchObject({ heldBy: { reason: "time" }, jobsBehind: 2 });
  const blocker = { id: head, state: "queued" };
  expect((await job(second)).heldBy).toEqual({ reason: "order", job: blocker });
  expect((await job(sleeper)).heldBy).toEqual({ reason: "wait" });
  await api.patch(QUEUE, { paused: true });
  expect((await job(head)).heldBy).toEqual({ reason: "pause" });
});

it("a pull job waits for a consumer, and for its limit only once that is reached", async () => {
  const { api } = setUp();
  await api.put("/manage/queues/pulled", { kind: "pull", concurrency: 1 });
  await api.post("/queues/pulled/batch", [{ data: 1 }, { data: 2 }]);
  const reason = async () =>
    (await api.get("/manage/queues/pulled/jobs")).body.jobs[0].heldBy.reason;
  expect(await reason()).toBe("consumer");
  await api.post("/consume/pulled/receive", {});
  expect(await reason()).toBe("limit");
});

it("an error that has only a name and a status says that status", async () => {
  const handler = () =>
    Promise.reject(Object.assign(new Error(), { name: "RestError", statusCode: 404 }));
  const { run, groups } = setUp({ handler, attempts: 1 });
  await run({ data: 1 });
  expect(sizes(await groups())).toEqual(["1 RestError with status 404"]);
});

describe("a job's history", () => {
  it("has each RetryAfter and a cancelled run", async () => {
    let runs = 0;
    const handler = () =>
      ++runs < 4 ? Promise.reject(new RetryAfter(runs)) : new Promise(() => {});
    const { api, run, job, pass } = setUp({ handler });
    const [id] = await run({ data: 1 });
    await pass(10);
    await api.delete(`/queues/work/jobs/${id}`);
    expect((await job(id)).history).toMatchObject([
      { type: "postponed", attempt: 1, times: 3, seconds: 3 },
      { type: "cancelled", attempt: 1, startedAt: "2031-03-01T00:00:06.000Z" },
    ]);
  });

  it("says how much was cut, and where", async () => {
    const { api, run, job, pass } = setUp();
    const [id] = await run({ data: { error: "x".repeat(1000) } });
    for (let left = 69; left > 0; left--)
      await api.post(`${QUEUE}/redrive`, { ids: [id] }).then(() => pass());
    const { errors, history } = await job(id);
    expect([errors[0].attempt, errors.length + errors[1].omittedBefore]).toEqual([1, 70]);
    expect([history.length, history[1].omittedBefore]).toEqual([40, 29]);
  });
});

it("a topic that was made at run time can be removed, with its bindings", async () => {
  const { api } = setUp({}, { topics: [{ name: "fixed" }] });
  for (const topic of ["shpo", "shop"])
    await api.put(`/manage/topics/${topic}/bindings/work`, { patterns: ["#"] });
  const remove = async (topic) => (await api.delete(`/manage/topics/${topic}`)).status;
  expect([await remove("shpo"), await remove("shpo")]).toEqual([200, 404]);
  expect(await remove("fixed")).toBe(409);
  await api.sweep();
  expect((await api.get("/manage/topics")).body.topics).toMatchObject([
    { name: "fixed", inCode: true },
    { name: "shop", inCode: false, bindings: [{ queue: "work" }] },
  ]);
  expect((await api.post("/topics/shpo", {})).body.code).toBe("unknown_topic");
});

it("a schedule says how its last run ended, and the app's activity names the queue", async () => {
  const schedules = [
    { name: "nightly", queue: "work", cron: "* * * * *", data: { error: "No disk" } },
  ];
  const { app, api, pass } = setUp({}, { schedules });
  countOutcomes(app.engine);
  await api.sweep();
  await pass(61);
  const { lastJob } = (await api.get("/manage/schedules")).body.schedules[0];
  expect(lastJob).toMatchObject({
    state: "dead",
    error: "No disk",
    finishedAt: "2031-03-01T00:01:00.000Z",
  });
  const { points, queues } = (await api.get("/manage/activity")).body;
  expect(points.at(-1)).toMatchObject({ dead: 1 });
  expect(queues).toMatchObject([{ name: "work", failed: 1, dead: 1 }]);
});

it("a limit shows the code's own value, and a wrong one is refused in plain words", async () => {
  const { api } = setUp({ concurrency: 4 });
  const { body } = await api.patch(QUEUE, { concurrency: 9 });
  expect(body).toMatchObject({ concurrency: 9, ownLimits: { concurrency: 4 } });
  const wrong = { concurrency: 1.5, rate: { limit: 0, perSeconds: 0 } };
  expect((await api.patch(QUEUE, wrong)).body.detail).toBe(
    "concurrency: must be a whole number; rate.limit: must be at least 1; rate.perSeconds: must be more than 0",
  );
});

it("a payload downloads with its type's extension, or only its start", async () => {
  const { api } = setUp();
  const pdf = { "content-type": "application/pdf" };
  const { id } = (await api.post("/queues/work/jobs", "%PDF-1.7", pdf)).body;
  const { headers, text } = await api.get(`${QUEUE}/jobs/${id}/payload?maxBytes=4`);
  expect(headers.get("content-disposition")).toBe(`attachment; filename="${id}.pdf"`);
  expect(text).toBe("%PDF");
});
