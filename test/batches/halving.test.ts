/** A call that fails costs its jobs nothing, unless it has only one. */
import { describe, expect, it } from "vitest";
import { PermanentError, RetryAfter } from "../../shared/memory/index.js";
import { numbers, refusing, startRows } from "./rig.js";

const never = () => new Promise(() => {});

/** Expects the `bad` jobs to be dead, and the others done in their first attempt. */
async function expectOnlyDead(rig, ids, bad) {
  const jobs = await rig.jobs(ids);
  const ends = jobs.map((job) => (job.state === "done" ? [job.attempt, job.errors] : job.state));
  expect(ends).toEqual(ids.map((_, n) => (bad.includes(n) ? "dead" : [1, []])));
  return jobs;
}

describe.each([
  ["no limit", {}],
  ["one worker", { workers: 1 }],
  ["concurrency 1", { concurrency: 1 }],
  ["a rate", { rate: { limit: 2, perSeconds: 1 } }],
])("with %s", (_, limits) => {
  it("finds one bad job in 500 with no back-off", async () => {
    const bad = 321;
    const options = { batch: { size: 500 }, handler: refusing(bad), workMs: 50, attempts: 1 };
    const rig = startRows({ ...options, backoffSeconds: 600, ...limits });
    const ids = await rig.send(numbers(500));
    await rig.drain();
    await expectOnlyDead(rig, ids, [bad]);
    expect(rig.calls.length).toBeLessThanOrEqual(19);
    expect(rig.calls.at(-1).at - rig.calls[0].at).toBeLessThan(15_000);
  });

  it("finds many on three instances, and retries each alone", async () => {
    const bad = numbers(6).map((n) => 29 * n);
    const rig = startRows({ handler: refusing(...bad), attempts: 3, ...limits }, { instances: 3 });
    const ids = await rig.send(numbers(150));
    await rig.drain();
    const jobs = await expectOnlyDead(rig, ids, bad);
    const alone = (n) => rig.calls.filter(({ data }) => `${data}` === `${n}`).length;
    expect(bad.map((n) => [jobs[n].attempt, alone(n)])).toEqual(bad.map(() => [3, 3]));
  });
});

it("says in a job's history and in one line that its call was halved", async () => {
  const rig = startRows({ handler: refusing(0), attempts: 1 });
  const ids = await rig.send(numbers(4));
  await rig.drain();
  const [, job] = await rig.jobs(ids);
  expect(job.history).toMatchObject([{ type: "halved", times: 2, message: "A row is bad." }]);
  expect(rig.app.logs.filter((line) => line.includes("halves"))).toEqual(
    [4, 2].map((size) => `rows: a call of ${size} jobs failed, retrying in halves in 0 s`),
  );
});

it.each([
  ["a PermanentError", () => Promise.reject(new PermanentError("No.")), "permanent"],
  ["a timeout", never, "exhausted"],
])("halves after %s", async (_, fail, reason) => {
  const handler = (jobs) => (jobs.some(({ data }) => data === 5) ? fail() : undefined);
  const rig = startRows({ handler, attempts: 1, timeoutSeconds: 3 });
  const ids = await rig.send(numbers(16));
  await rig.drain();
  expect((await expectOnlyDead(rig, ids, [5]))[5].reason).toBe(reason);
});

it("finds a job that crashes its worker", async () => {
  const rig = startRows({
    leaseSeconds: 2,
    interruptions: 2,
    workMs: 100,
    handler(jobs) {
      if (!jobs.some(({ data }) => data === 11)) return;
      void rig.replace(rig.instances[0], { told: false });
      return never();
    },
  });
  const ids = await rig.send(numbers(40));
  await rig.drain(5);
  expect((await expectOnlyDead(rig, ids, [11]))[11].reason).toBe("interrupted");
});

it("postpones a whole call for a RetryAfter", async () => {
  const errors = [new RetryAfter(30)];
  const rig = startRows({ handler: () => errors.length && Promise.reject(errors.pop()) });
  const ids = await rig.send(numbers(100));
  await rig.drain();
  await expectOnlyDead(rig, ids, []);
  expect(rig.sizes()).toEqual([100, 100]);
  expect(rig.calls[1].at - rig.calls[0].at).toBeGreaterThanOrEqual(30_000);
});

describe("in an outage", () => {
  async function startOutage(options, settings?) {
    const outage = { isOn: true };
    const handler = () => (outage.isOn ? Promise.reject(new Error("Down.")) : undefined);
    const rig = startRows({ batch: { size: 256 }, handler, workMs: 20, ...options }, settings);
    return { ...rig, outage, ids: await rig.send(numbers(256)) };
  }

  it.each([{}, { concurrency: 1 }])("backs off before each halving, with %j", async (limits) => {
    const rig = await startOutage({ backoffSeconds: (n) => 20 * n, ...limits });
    await rig.pass(100);
    const start = rig.calls[0].at;
    const calls = rig.calls.map(
      ({ data, at }) => `${data.length} ${Math.floor((at - start) / 20_000)}`,
    );
    expect([...new Set(calls)]).toEqual(["256 0", "128 0", "64 1", "32 3"]);
  });

  it("uses no attempt in half a minute, on three instances", async () => {
    const rig = await startOutage({}, { instances: 3 });
    await rig.pass(30);
    rig.outage.isOn = false;
    await rig.drain();
    await expectOnlyDead(rig, rig.ids, []);
  });

  it("merges the calls again afterwards", async () => {
    const rig = await startOutage({ backoffSeconds: 30, concurrency: 2 });
    await rig.pass(200);
    expect(rig.sizes().at(-1)).toBeLessThanOrEqual(2);
    rig.outage.isOn = false;
    const before = rig.calls.length;
    await rig.drain();
    expect(await rig.counts()).toMatchObject({ done: 256 });
    expect(rig.calls.length - before).toBeLessThan(20);
  });
});
