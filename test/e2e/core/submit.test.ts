/** The submits that need a real host or real storage. The rest are in test/routes/. */
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { until } from "../../support/wait.js";
import { expectProblem, JSON_TYPE, MiB, times, useRig } from "./rig.js";

const rig = useRig({
  inProcess: true,
  queues: { jobs: {}, payments: { schema: true }, hasty: { attempts: 1, timeoutSeconds: 1 } },
});
const post = (body, key: string) =>
  rig.api.post("/queues/jobs/jobs", body, { ...JSON_TYPE, "idempotency-key": key });
const batch = (body, headers?) => rig.api.post("/queues/jobs/batch", body, headers);
const ended = (ids: string[]) => Promise.all(ids.map((id) => rig.api.ended("jobs", id)));
const idsOf = ({ body }) => body.jobs.map(({ id }) => id);
const codesOf = ({ body }) => body.jobs.map(({ error }) => error?.code);

describe.concurrent("a submit", () => {
  test("answers 202 with the job, whose Location leads to its result", async () => {
    const reply = await post({ do: "identify" }, "first");
    const { id } = reply.body;
    expect(reply.status).toBe(202);
    expect(reply.body).toMatchObject({ queue: "jobs", key: "first", state: "queued", errors: [] });
    expect(reply.body.duplicate).toBe(false);

    const location = new URL(reply.headers.get("location"), rig.hosts[0].url);
    const job = await (await fetch(location, { headers: { prefer: "wait=60" } })).json();
    expect(job).toMatchObject({ id, state: "done", attempt: 1, errors: [] });
    expect(job.result).toEqual({ id, queue: "jobs", key: "first", attempt: 1 });
    expect(new Date(job.createdAt).toISOString()).toBe(job.createdAt);
    expect(job.finishedAt >= job.createdAt).toBe(true);
  });

  test("takes a delay longer than Storage can hide a message, and a time in the past", async () => {
    const { body } = await rig.api.post(`/queues/jobs/jobs?delay=${30 * 86_400}`, { n: 1 });
    expect((Date.parse(body.runAt) - Date.parse(body.createdAt)) / 86_400_000).toBeCloseTo(30, 2);
    const late = await rig.submit("jobs", { n: 2 }, "?runAt=2001-01-01T00:00:00Z");
    expect((await rig.api.ended("jobs", late)).state).toBe("done");
    expect(await rig.api.job("jobs", body.id)).toMatchObject({ state: "queued", attempt: 0 });
  });
});

describe.concurrent("a submit is refused", () => {
  test("for a chunked body, which the host drops, with both remedies", async () => {
    const response = await fetch(`${rig.hosts[0].url}/api/queues/jobs/jobs`, {
      method: "POST",
      body: new Blob(["lost"]).stream(),
      duplex: "half",
    });
    const { status, headers } = response;
    const reply = { status, headers, body: await response.json() };
    expectProblem(reply, 411, "length_required", /buffer.*Content-Length.*enableHttpStream/);
  });

  test("for an empty key header, which the host passes on", async () => {
    expectProblem(await post({}, ""), 400, "invalid_request", /Idempotency-Key/);
  });

  test("for a body over 32 MiB, which the host passes on", async () => {
    const reply = await rig.api.post("/queues/jobs/jobs", Buffer.alloc(32 * MiB + 1));
    expectProblem(reply, 413, "too_large", /32 MiB/);
  });

  test("for a key that is not UTF-8, which the host leaves escaped", async () => {
    const reply = await rig.api.post("/queues/jobs/jobs?key=caf%E9", { n: 1 });
    expectProblem(reply, 400, "invalid_request", /key.*UTF-8/);
  });

  test("for a queue whose name holds an escaped slash", async () => {
    expectProblem(await rig.api.post("/queues/a%2Fb/jobs", "x"), 404, "unknown_queue", /queue/);
  });
});

describe.concurrent("a key", () => {
  test("may hold any text, and finds its own job", async () => {
    const keys = ["a/b", "a_b", "a#b", "A_B", "it's", "注文:7", "\0\t\u2028?\\", "\ufffd"];
    for (const key of [...keys, "k".repeat(1024), "語".repeat(800)]) {
      const query = `?key=${encodeURIComponent(key)}`;
      const id = await rig.submit("jobs", { do: "identify", key }, query);
      const found = (await rig.api.get(`/manage/queues/jobs/jobs${query}`)).body.jobs;
      expect(found).toMatchObject([{ id, key }]);
    }
  });
});

describe.concurrent("a batch", () => {
  const values = [
    '{"id":9007199254740993}',
    "1.10",
    "1e400",
    '"12e4"',
    "null",
    '"\\u0000語\u2028"',
    "[]",
  ];
  const lines = values.map((value) => `{"data":${value}}`);

  test.each([
    ["an array", `[\n${lines.join(",\n")}\n]`, { "content-type": "application/json" }],
    ["NDJSON", lines.join("\n"), { "content-type": "application/x-ndjson" }],
    ["NDJSON from Windows, with no type", `\ufeff${lines.join("\r\n")}\r\n\r\n`, {}],
    ["NDJSON with carriage returns", lines.join("\r"), {}],
    ["gzip", gzipSync(lines.join("\n")), { "content-encoding": "gzip" }],
  ])("sent as %s gives each job its exact value", async (_, body, headers) => {
    const reply = await batch(body, headers);
    expect(reply.status).toBe(202);
    expect(reply.body).toMatchObject({ accepted: values.length, duplicates: 0, refused: 0 });
    const results = (await ended(idsOf(reply))).map(({ result }) => result);
    expect(results.map(({ text }) => text)).toEqual(values);
    expect(results[0].idType).toBe("bigint");
  });

  test("takes keys of 1,024 characters in any script", async () => {
    const key = "🚚".repeat(1024);
    const reply = await batch([key, `${key}🚚`].map((key) => ({ data: 1, key })));
    expect(codesOf(reply)).toEqual([undefined, "invalid_request"]);
    expect(await ended([idsOf(reply)[0]])).toMatchObject([{ state: "done", key }]);
  });

  test("gives each item its own delay, and takes large items", async () => {
    const large = times(40, (n) => ({ data: `${n}`.padEnd(n % 2 ? 60_000 : 150_000) }));
    const [later, ...ids] = idsOf(await batch([{ data: 1, delay: 3600 }, ...large]));
    const sizes = (await ended(ids)).map(({ result }) => result.size - 2);
    expect(sizes).toEqual(large.map(({ data }) => data.length));
    expect(await rig.api.job("jobs", later)).toMatchObject({ state: "queued", attempt: 0 });
  });
});

describe.concurrent("another function of the app", () => {
  const shop = async (send) => (await rig.api.post("/shop/payments", send)).body;

  test("sends with queue.send, under the keys that HTTP uses", async () => {
    const send = { data: { amount: 3 }, options: { key: "shop-1" } };
    const { id, duplicate } = await shop(send);
    expect(duplicate).toBe(false);
    expect((await rig.api.ended("payments", id)).result.data.amount).toBe(3);
    expect(await shop(send)).toMatchObject({ id, duplicate: true });
    expect(await rig.submit("payments", { amount: 3 }, "?key=shop-1")).toBe(id);
  });

  test("is thrown a refusal that names the cause", async () => {
    expect(await shop({ data: { amount: "3" } })).toMatchObject({
      name: "Refusal",
      code: "schema_failed",
      message: expect.stringContaining("amount"),
    });
    expect((await shop({})).code).toBe("empty_payload");
    const misspelt = await shop({ data: { amount: 1 }, options: { dealy: 5 } });
    expect(misspelt.message).toMatch(/dealy/);
  });

  test("sends many, and hears of each by position", async () => {
    const items = [{ data: { amount: 1 }, key: "many-1" }, { data: {} }, { data: { amount: 2 } }];
    const body = await shop({ items });
    expect(body).toMatchObject({ accepted: 2, duplicates: 0, refused: 1 });
    expect(body.jobs[1].error.code).toBe("schema_failed");
    const ended = await rig.api.ended("payments", body.jobs[2].id);
    expect(ended.result.data.amount).toBe(2);
  });
});

test("a handler writes to the invocation's log, and its failure is no failed invocation or crash", async () => {
  const odd = ["undefined", "null", "text", "object", "circular", "cause", "long"];
  const failing = [
    { do: "hold", gate: "never" },
    ...odd.map((value) => ({ do: "throwOdd", value })),
  ];
  for (const id of await rig.submitAll("hasty", failing))
    expect((await rig.api.ended("hasty", id)).state).toBe("dead");
  await rig.run("jobs", { do: "log", line: "counted the crates" });
  await until(() => rig.hosts[0].output().includes("counted the crates"));
  expect(rig.hosts[0].output()).not.toMatch(/^error /m);
  expect(new Set(rig.journal().map(({ pid }) => pid)).size).toBe(1);
});
