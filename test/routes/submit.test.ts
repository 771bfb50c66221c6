import { describe, expect, test } from "vitest";
import { expectProblem, JSON_TYPE, times, MemoryRig } from "./rig.js";

const rig = new MemoryRig({ jobs: {}, payments: { schema: true } });
const post = (body, key: string) =>
  rig.api.post("/queues/jobs/jobs", body, { ...JSON_TYPE, "idempotency-key": key });

describe("a submit", () => {
  test("with Prefer: wait answers 200 when the job ends in time, however it ends", async () => {
    const wait = (body) => rig.api.post("/queues/jobs/jobs", body, { prefer: "wait=60" });
    const done = await wait({ do: "return", value: 7 });
    expect([done.status, done.body.state, done.body.result]).toEqual([200, "done", 7]);
    const dead = await wait({ do: "reject", message: "No." });
    expect([dead.status, dead.body.state]).toEqual([200, "dead"]);
  });

  test("with Prefer: wait answers 202 once the wait is over", async () => {
    const startedAt = rig.now();
    const prefer = "respond-async, wait=1";
    const reply = await rig.api.post("/queues/jobs/jobs?delay=3600", { n: 1 }, { prefer });
    expect([reply.status, reply.body.state]).toEqual([202, "queued"]);
    expect(rig.now() - startedAt).toBeGreaterThanOrEqual(990);
  });

  test("with a delay or a time does not run early", async () => {
    const due = rig.now() + 2500;
    const inKathmandu = new Date(due + 345 * 60_000).toISOString().replace("Z", "+05:45");
    const ids = [
      await rig.submit("jobs", { n: 1 }, "?delay=2.5"),
      await rig.submit("jobs", { n: 2 }, `?runAt=${inKathmandu}`),
    ];
    for (const id of ids) {
      expect((await rig.api.ended("jobs", id)).state).toBe("done");
      expect(rig.events(id).map(({ at }) => at >= due)).toEqual([true]);
    }
  });

  test("gives a handler its schema's output, whatever the content type", async () => {
    const form = { "content-type": "application/x-www-form-urlencoded" };
    const { result } = await rig.run("payments", '{"amount": 5}', form);
    expect(result).toMatchObject({ data: { amount: 5, currency: "EUR" }, text: '{"amount": 5}' });
  });
});

describe("a key", () => {
  test("repeated gives the first job and its result; with another payload it is refused", async () => {
    const { id } = (await post({ amount: 10 }, "pay-9")).body;
    const done = await rig.api.ended("jobs", id);
    expectProblem(await post({ amount: 11 }, "pay-9"), 422, "key_reused", /pay-9.*another payload/);
    expect((await post({ amount: 10 }, "pay-9")).body).toEqual({ ...done, duplicate: true });
    expect(rig.events(id)).toHaveLength(1);
  });

  test.each([
    [
      "property order and spacing",
      '{"x":1,"y":{"a":1,"b":2}}',
      '{ "y": {"b":2,"a":1},\n"x":1 }',
      202,
    ],
    ["escapes", '"é/"', '"\\u00e9\\/"', 202],
    ["array order", "[1,2]", "[2,1]", 422],
    ["the last digit of a long id", '{"id":9007199254740993}', '{"id":9007199254740992}', 422],
  ])("compares JSON that differs in %s", async (key, first, second, status) => {
    expect((await post(first, key)).status).toBe(202);
    const reply = await post(second, key);
    expect([reply.status, reply.body.duplicate]).toEqual([status, status === 202 || undefined]);
  });

  test("is the same bare, quoted and in the query, and belongs to one queue", async () => {
    const payload = { amount: 1 };
    const id = await rig.submit("jobs", payload, "?key=a%22b");
    expect((await post(payload, 'a"b')).body).toMatchObject({ id, duplicate: true });
    expect((await post(payload, '"a\\"b"')).body).toMatchObject({ id, duplicate: true });
    const elsewhere = await rig.api.post("/queues/payments/jobs?key=a%22b", payload);
    expect(elsewhere.body.duplicate).toBe(false);
  });

  test("is optional: two keyless submits are two jobs", async () => {
    const jobs = await Promise.all(times(2, () => rig.run("jobs", { same: true })));
    const downstream = jobs.map(({ id }) => rig.events(id)[0].idempotencyKey);
    expect(new Set(jobs.map(({ id }) => id)).size).toBe(2);
    expect(new Set(downstream).size).toBe(2);
  });
});
