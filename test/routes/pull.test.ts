import { describe, expect, it } from "vitest";
import { bytesOf, problemOf, range, memoryMessaging } from "./messaging.js";

const app = memoryMessaging();
const LOST = [409, "lease_lost"];
const VERBS = { finish: {}, touch: {}, requeue: {}, fail: { error: "late" } };

async function heldJob(options = {}, lease = { leaseSeconds: 600 }) {
  const name = await app.pullQueue(options);
  await app.send(name);
  return { name, ...(await app.take(name, lease)) };
}

async function expectSuperseded(name, receipt, verbs = Object.keys(VERBS)) {
  for (const verb of verbs) {
    const reply = await app.consume(name, verb, { receipt, ...VERBS[verb] });
    expect([verb, ...problemOf(reply)]).toEqual([verb, ...LOST]);
  }
}

describe("receive", () => {
  it("gives batches of what peek showed, oldest first", async () => {
    const name = await app.pullQueue();
    for (const n of range(5)) await app.send(name, { n });
    await app.send(name, {}, "?delay=3600");
    const peeked = (await app.api.get(`/consume/${name}/peek?max=3`)).body.jobs;
    expect(peeked.map((job) => JSON.parse(bytesOf(job)).n)).toEqual([0, 1, 2]);
    expect(peeked[0]).not.toHaveProperty("receipt");
    const receive = async () => (await app.consume(name, "receive", { max: 3 })).body.jobs;
    expect(await receive()).toMatchObject(peeked);
    expect([(await receive()).length, (await receive()).length]).toEqual([2, 0]);
  });

  it("ends a long poll when another instance takes a job in, or a delay ends", async () => {
    const name = await app.pullQueue({ leaseSeconds: 600 });
    const poll = app.take(name, { max: 10 }, 1);
    expect((await app.consume(name, "receive", { waitSeconds: 0.5 }, 1)).body.jobs).toEqual([]);
    const { id } = (await app.send(name)).body;
    expect((await poll).id).toBe(id);

    const delayed = (await app.send(name, {}, "?delay=1")).body;
    expect((await app.take(name, {}, 1)).id).toBe(delayed.id);
    expect(app.now()).toBeGreaterThanOrEqual(Date.parse(delayed.runAt));
  });

  it("keeps to order keys, concurrency and a pause", async () => {
    const name = await app.pullQueue({ concurrency: 1, leaseSeconds: 600 });
    const items = ["a", "b"].map((data) => ({ data, orderKey: "k" }));
    await app.api.post(`/queues/${name}/batch`, items);
    const first = await app.take(name, { max: 10 });
    await app.send(name, { last: true });
    expect((await app.consume(name, "receive", {}, 1)).body.jobs).toEqual([]);
    const poll = app.take(name, { max: 10 }, 1);
    await app.consume(name, "finish", { receipt: first.receipt });
    const second = await poll;
    expect(JSON.parse(bytesOf(first))).toBe("a");

    await app.api.patch(`/manage/queues/${name}`, { paused: true });
    await app.consume(name, "finish", { receipt: second.receipt });
    expect((await app.consume(name, "receive")).body.jobs).toEqual([]);
    const resumed = app.take(name);
    await app.apis[1].patch(`/manage/queues/${name}`, { paused: false });
    // Only jobs of one order key have a promised order, so either of these may come first.
    const rest = [second, await resumed].map((job) => String(bytesOf(job)));
    expect(rest.sort()).toEqual(['"b"', '{"last":true}']);
  });

  it("names what is wrong with a request", async () => {
    const name = await app.pullQueue();
    expect(problemOf(await app.consume("audit", "receive"))).toEqual([409, "not_pull_queue"]);
    expect(problemOf(await app.consume("nowhere", "receive"))).toEqual([404, "unknown_queue"]);
    for (const [verb, body, cause] of [
      ["receive", { max: 0 }, "max"],
      ["receive", { waitSeconds: 61 }, "waitSeconds"],
      ["receive", { wait: 5 }, "wait"],
      ["finish", {}, "receipt"],
      ["finish", { receipt: "mine" }, "receipt"],
      ["fail", { receipt: "mine" }, "error"],
    ]) {
      const reply = await app.consume(name, verb, body);
      expect([reply.status, reply.body.detail]).toEqual([400, expect.stringContaining(cause)]);
    }
  });
});

describe("a receipt", () => {
  it("finishes once, on any instance, and keeps the first result", async () => {
    const { name, id, receipt } = await heldJob();
    expect((await app.consume(name, "finish", { receipt, result: 1 }, 1)).status).toBe(200);
    expect((await app.consume(name, "finish", { receipt, result: 2 })).status).toBe(200);
    await expectSuperseded(name, receipt, ["touch", "requeue", "fail"]);
    expect(await app.api.ended(name, id)).toMatchObject({ state: "done", result: 1, errors: [] });
  });

  it("stays valid through a touch, which sets the lease from now", async () => {
    const { name, id, receipt } = await heldJob({}, { leaseSeconds: 0.5 });
    expect((await app.consume(name, "touch", { receipt, leaseSeconds: 600 }, 1)).status).toBe(200);
    expect((await app.consume(name, "receive", { waitSeconds: 1 })).body.jobs).toEqual([]);
    expect((await app.consume(name, "touch", { receipt, leaseSeconds: 0.1 })).status).toBe(200);
    expect(await app.take(name)).toMatchObject({ id, attempt: 2 });
  });

  it("is superseded when its lease expires, with no wait for the sweep", async () => {
    const { name, id, receipt } = await heldJob({}, { leaseSeconds: 0.5 });
    const next = await app.take(name, { leaseSeconds: 600 }, 1);
    expect(next).toMatchObject({ id, attempt: 2 });
    await expectSuperseded(name, receipt);
    await app.consume(name, "finish", { receipt: next.receipt });
    await expectSuperseded(name, receipt);
  });

  it("is superseded by a cancel, and is no good on another queue", async () => {
    const { name, id, receipt } = await heldJob();
    await expectSuperseded(await app.pullQueue(), receipt);
    await app.api.delete(`/queues/${name}/jobs/${id}`);
    await expectSuperseded(name, receipt);
  });

  it("requeues once, with its delay, at the cost of an attempt", async () => {
    const { name, id, receipt } = await heldJob();
    const first = await app.consume(name, "requeue", { receipt });
    const repeat = await app.consume(name, "requeue", { receipt, delaySeconds: 3600 }, 1);
    expect([repeat.status, repeat.body]).toEqual([200, first.body]);
    expect(Date.parse(first.body.runAt) - Date.parse(first.body.errors[0].at)).toBe(1000);
    await expectSuperseded(name, receipt, ["finish", "touch", "fail"]);
    expect(await app.take(name, {}, 1)).toMatchObject({ id, attempt: 2 });
    await expectSuperseded(name, receipt);
  });
});

describe("dead letters", () => {
  it("follow the last failed attempt, reach deadLetterQueue, and can be redriven", async () => {
    const morgue = await app.pullQueue();
    const options = { attempts: 2, backoffSeconds: 0.1, deadLetterQueue: morgue };
    const { name, id, receipt } = await heldJob(options);
    for (const i of range(2)) await app.consume(name, "fail", { receipt, error: "one" }, i);
    await app.consume(name, "fail", { receipt: (await app.take(name)).receipt, error: "two" });
    expect(await app.api.job(name, id)).toMatchObject({
      state: "dead",
      reason: "exhausted",
      errors: [{ message: "one" }, { message: "two" }],
    });
    const copy = await app.take(morgue, { max: 10 });
    expect(copy.headers).toMatchObject({ "quayside-job": id, "quayside-error": "two" });

    const poll = app.take(name, {}, 1);
    await app.api.post(`/manage/queues/${name}/redrive`, { all: true });
    expect(await poll).toMatchObject({ id, attempt: 3 });
  });

  it("come at once from a permanent failure", async () => {
    const { name, receipt } = await heldJob();
    const failure = { receipt, error: "no", permanent: true };
    for (const i of range(2)) {
      const { body } = await app.consume(name, "fail", failure, i);
      expect(body).toMatchObject({ state: "dead", reason: "permanent", errors: [{ attempt: 1 }] });
    }
  });

  it("come from a job whose consumers keep vanishing", async () => {
    const { name, id } = await heldJob({ interruptions: 2 }, { leaseSeconds: 0.1 });
    await app.take(name, { leaseSeconds: 0.1 });
    await app.until(async () => {
      await app.consume(name, "receive");
      return (await app.api.job(name, id)).state === "dead";
    });
    expect(await app.api.job(name, id)).toMatchObject({ reason: "interrupted", attempt: 2 });
  });
});
