import { describe, expect, test } from "vitest";
import { messages, times, MemoryRig } from "./rig.js";

const rig = new MemoryRig({
  jobs: { attempts: 2, backoffSeconds: 0 },
  payments: { schema: true },
});
const batch = (body, headers?, queue = "jobs") =>
  rig.api.post(`/queues/${queue}/batch`, body, headers);
const ended = (ids: string[]) => Promise.all(ids.map((id) => rig.api.ended("jobs", id)));
const codesOf = ({ body }) => body.jobs.map(({ error }) => error?.code);

describe("a batch", () => {
  test("with some bad items is a 207 that names each fault by position", async () => {
    const text = [
      '{"data":{"amount":1}}',
      '{"data":{"amount":"x"}}',
      "",
      '{"data":',
      '{"amount":1}',
      '{"data":{"amount":1},"dealy":5}',
      '{"data":{"amount":1},"key":7}',
      '{"data":{"amount":2},"key":null}',
    ];
    const reply = await batch(text.join("\n"), {}, "payments");
    expect(reply.status).toBe(207);
    expect(reply.body).toMatchObject({ accepted: 2, duplicates: 0, refused: 5 });
    const details = [/amount/, /^Line 4/, /"data"/, /dealy/, /key/].map((d) =>
      expect.stringMatching(d),
    );
    expect(reply.body.jobs.map(({ error }) => error?.detail)).toEqual([
      undefined,
      ...details,
      undefined,
    ]);
    expect((await rig.drained("payments")).done).toBe(2);
  });

  test("with only bad items is a 422", async () => {
    const reply = await batch([{ data: {} }, 5, [{ data: 1 }]], {}, "payments");
    expect([reply.status, reply.body.accepted]).toEqual([422, 0]);
    expect(codesOf(reply)).toEqual(["schema_failed", "invalid_request", "invalid_request"]);
  });

  test("shares keys within itself and with single submits", async () => {
    const single = await rig.submit("jobs", { a: 1, b: 2 }, "?key=shared");
    await ended([single]);
    const reply = await batch([
      { data: { b: 2, a: 1 }, key: "shared" },
      { data: 1, key: "twice" },
      { data: 1, key: "twice" },
      { data: 2, key: "twice" },
    ]);
    expect(reply.body).toMatchObject({ accepted: 1, duplicates: 2, refused: 1 });
    const [first, second, third, fourth] = reply.body.jobs;
    expect(first).toEqual({ id: single, duplicate: true, state: "done" });
    expect([second.duplicate, third]).toEqual([
      false,
      { id: second.id, duplicate: true, state: "queued" },
    ]);
    expect(fourth.error.code).toBe("key_reused");
    await ended([second.id]);
    expect(rig.events(second.id)).toHaveLength(1);
  });
});

test("a slow, failing or dead job harms no neighbour in its pack", async () => {
  const { gate, open } = rig.gate();
  const [slow, flaky, dead, ...plain] = await rig.submitAll("jobs", [
    { do: "wait", gate },
    { do: "fail", errors: ["E1"] },
    { do: "reject", message: "No." },
    ...times(29, (n) => ({ n })),
  ]);
  expect(await ended(plain)).toMatchObject(times(29, () => ({ state: "done", attempt: 1 })));
  const [retried, rejected] = await ended([flaky, dead]);
  expect([retried.state, messages(retried)]).toEqual(["done", ["E1"]]);
  expect([rejected.state, messages(rejected)]).toEqual(["dead", ["No."]]);
  await rig.noted(slow);
  expect((await rig.api.job("jobs", slow)).state).toBe("running");
  open();
  expect(await ended([slow])).toMatchObject([{ state: "done", attempt: 1 }]);
});
