import { describe, expect, test } from "vitest";
import { MemoryRig, messages, MiB, sha256, times } from "./rig.js";

const rig = new MemoryRig({
  doubling: { attempts: 4, backoffs: [0.5, 1, 2] },
  patient: { backoffSeconds: 4 },
  jobs: { leaseSeconds: 6 },
  listed: {},
  once: { attempts: 1 },
  hasty: { attempts: 2, backoffSeconds: 0, timeoutSeconds: 2 },
});

/** The milliseconds between a job's runs. */
function gaps(id: string) {
  const starts = rig.events(id).map(({ at }) => at);
  return starts.slice(1).map((at, n) => at - starts[n]);
}

describe("a failed attempt", () => {
  test("is retried on its queue's schedule, and stays in the history", async () => {
    const job = await rig.run("doubling", { do: "fail", errors: ["E1", "E2", "E3"] });
    expect(job).toMatchObject({ state: "done", attempt: 4, result: "recovered" });
    expect(messages(job)).toEqual(["E1", "E2", "E3"]);
    expect(gaps(job.id).map((gap, n) => gap >= 500 * 2 ** n)).toEqual([true, true, true]);
    expect(rig.events(job.id).map(({ attempt }) => attempt)).toEqual([1, 2, 3, 4]);
    expect(new Set(rig.events(job.id).map((run) => run.idempotencyKey)).size).toBe(1);
  });

  test("on another queue waits for that queue's back-off", async () => {
    const job = await rig.run("patient", { do: "fail", errors: ["E1"] });
    expect(job.state).toBe("done");
    expect(gaps(job.id)[0]).toBeGreaterThanOrEqual(4000);
  });

  test("by a PermanentError is the last", async () => {
    const job = await rig.run("patient", { do: "reject", message: "No such customer." });
    expect(job).toMatchObject({ state: "dead", reason: "permanent", attempt: 1 });
    expect(messages(job)).toEqual(["No such customer."]);
  });

  test("is not what RetryAfter costs", async () => {
    const { gate, open } = rig.gate();
    const id = await rig.submit("once", { do: "postpone", seconds: 1, gate });
    await rig.until(() => rig.events(id).length >= 3);
    open();
    const job = await rig.api.ended("once", id);
    expect(job).toMatchObject({ state: "done", attempt: 1, errors: [] });
    expect(Math.min(...gaps(id))).toBeGreaterThanOrEqual(1000);
  });

  test.for([
    ["undefined", /undefined/],
    ["null", /null/],
    ["text", /^just text$/],
    ["object", /"code":7/],
    ["circular", /threw/],
    ["cause", /fetch failed: connection refused/],
    ["long", /^語{100,2000}…$/],
  ])("has a message after a throw of %s", async ([value, message]) => {
    const job = await rig.run("once", { do: "throwOdd", value });
    expect(job).toMatchObject({ state: "dead", reason: "exhausted" });
    expect(messages(job)).toEqual([expect.stringMatching(message)]);
  });
});

describe("a job that outlasts its timeout", () => {
  test("is aborted and retried, while its neighbours finish once", async () => {
    const hanging = { do: "hold", gate: "never" };
    const [id, ...healthy] = await rig.submitAll("hasty", [hanging, ...times(5, (n) => ({ n }))]);
    const job = await rig.api.ended("hasty", id);
    expect(job).toMatchObject({ state: "done", result: "attempt 2" });
    expect(messages(job)).toEqual(["Timed out after 2 s."]);
    expect(rig.events(id, "abort")).toMatchObject([{ attempt: 1, detail: "TimeoutError" }]);
    for (const other of healthy) {
      expect((await rig.api.ended("hasty", other)).state).toBe("done");
      expect(rig.events(other)).toHaveLength(1);
    }
  });

  test("and ignores the signal is retried too, and its late result is dropped", async () => {
    const { gate, open } = rig.gate();
    const job = await rig.run("hasty", { do: "hold", gate, deaf: true });
    expect(job.result).toBe("attempt 2");
    open();
    await rig.until(() => rig.events(job.id, "end").length === 2);
    expect(await rig.api.ended("hasty", job.id)).toEqual(job);
  });
});

test("operators count each state, and page through it with no gap or repeat", async () => {
  const submit = (count, payloadOf) => rig.submitAll("listed", times(count, payloadOf));
  const done = await submit(25, (n) => ({ n }));
  const dead = await submit(7, () => ({ do: "reject", message: "No." }));
  const later = times(12, (n) => ({ data: n, key: `later-${n}`, delay: 7200 - 60 * n }));
  const { jobs } = (await rig.api.post("/queues/listed/batch", later)).body;
  const [cancelled, ...queued] = jobs.map(({ id }) => id);
  await rig.api.delete(`/queues/listed/jobs/${cancelled}`);
  const running = await rig.submit("listed", { do: "wait", gate: "never" });
  await rig.noted(running);
  await Promise.all([...done, ...dead].map((id) => rig.api.ended("listed", id)));

  const idsOf = async (state) =>
    (await rig.list("listed", state, { limit: 5 })).map(({ id }) => id);
  expect((await idsOf("done")).sort()).toEqual(done.sort());
  expect((await idsOf("dead")).sort()).toEqual(dead.sort());
  expect(await idsOf("queued")).toEqual(queued.reverse());
  expect(await idsOf("running")).toEqual([running]);
  expect(await idsOf("cancelled")).toEqual([cancelled]);
  const { queues } = (await rig.api.get("/manage/queues")).body;
  expect(queues.find(({ name }) => name === "listed")).toMatchObject({
    counts: { queued: 11, running: 1, done: 25, dead: 7, cancelled: 1 },
    oldestQueuedSeconds: 0,
    attempts: 15,
    timeoutSeconds: 240,
    leaseSeconds: 30,
    retentionSeconds: 604_800,
  });
});

describe("a handler", () => {
  test("has its signal aborted by a cancel, even from another instance", async () => {
    const id = await rig.submit("jobs", { do: "hold", gate: "never" });
    await rig.noted(id);
    expect((await rig.apis[1].delete(`/queues/jobs/jobs/${id}`)).body.state).toBe("cancelled");
    expect((await rig.noted(id, "abort")).detail).toBe("AbortError");
    await rig.until(() => rig.app.logs.join().includes(`${id} cancelled`));
    expect(await rig.api.job("jobs", id)).toMatchObject({ state: "cancelled", errors: [] });
    expect(rig.events(id)).toHaveLength(1);
  });

  test("that outlasts its lease renews it, and runs once", async () => {
    const job = await rig.run("jobs", { do: "sleep", ms: 10_000 });
    expect(job).toMatchObject({ state: "done", attempt: 1, errors: [] });
    expect(rig.events(job.id)).toHaveLength(1);
  });
});

describe("at the limit of 32 MiB", () => {
  test("a result is stored whole", async () => {
    const { result } = await rig.run("once", { do: "returnBytes", bytes: 32 * MiB });
    expect(sha256(result)).toBe(sha256("x".repeat(32 * MiB - 2)));
  });

  test("a result one byte longer is left out, and the job says so", async () => {
    const job = await rig.run("once", { do: "returnBytes", bytes: 32 * MiB + 1 });
    expect(job).toMatchObject({ state: "done", attempt: 1 });
    expect(job.resultOmitted).toContain("33554432 bytes");
  });

  test("a step value is stored whole, and one past it is an error to use", async () => {
    const job = await rig.run("once", { do: "steps", bytes: 32 * MiB - 200 });
    expect(rig.events(job.id, "saw")[0].detail).toBe(`${job.result} bigint ${32 * MiB - 200}`);
    const over = await rig.run("once", { do: "steps", bytes: 32 * MiB });
    expect(messages(over)).toEqual([expect.stringMatching(/step "first".*33554432 bytes/)]);
  });
});

test("no handler's failure was a failed invocation", () => expect(rig.app.failures).toEqual([]));
