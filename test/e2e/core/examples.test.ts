import { createRequire } from "node:module";
import { describe, expect, test } from "vitest";
import { commandForTest } from "../../host/helpers.js";
import { tempFolder } from "../../support/folder.js";
import { root } from "../../support/host.js";
import { until } from "../../support/wait.js";
import { expectProblem, inParallel, JSON_TYPE, messages, sha256, times, useRig } from "./rig.js";

const rig = useRig({ app: root, hosts: 2, inProcess: true });
const order = (card: string) => ({
  id: "A-1",
  items: [{ sku: "rope", quantity: 2, cents: 1250 }],
  card,
});
const download = (container: string, name: string) =>
  rig.container(container).getBlobClient(name).downloadToBuffer();

/** One of each kind of event, or with WHOLE_IMPORT=1 all. test/flow/races.test.ts always sends all. */
test("real webhooks, each sent twice to two instances, are archived once and exactly", async () => {
  const bodies = createRequire(import.meta.url)("@octokit/webhooks-examples")
    .flatMap(({ examples }) => (process.env.WHOLE_IMPORT ? examples : examples[0]))
    .map((example, n) => JSON.stringify(example, null, n % 3));
  expect(bodies.length).toBeGreaterThan(50);

  const ids = await inParallel([...bodies.entries()], 8, async ([n, body]) => {
    const headers = { ...JSON_TYPE, "idempotency-key": `delivery-${n}` };
    const replies = await Promise.all(
      rig.hosts.map(({ api }) => api.post("/queues/archive/jobs", body, headers)),
    );
    expect(replies.map(({ status }) => status)).toEqual([202, 202]);
    expect(replies.map((reply) => reply.body.duplicate).sort()).toEqual([false, true]);
    return replies[0].body.id;
  });
  await until(async () => (await rig.depth("quayside-archive")) === 0, { interval: 300 });
  expect(await rig.drained("archive")).toMatchObject({ done: bodies.length, dead: 0 });

  // Every run logs one line, however it ends.
  const runs = () =>
    rig.hosts.flatMap((host) => host.output().match(/(?<= archive )[0-9a-f]{32}/g) ?? []);
  await until(() => runs().length >= bodies.length);
  expect(runs().sort()).toEqual(ids.toSorted());

  expect(await rig.blobNames("archive")).toHaveLength(bodies.length);
  const results = new Map((await rig.list("archive", "done")).map((job) => [job.id, job.result]));
  await inParallel([...bodies.entries()], 8, async ([n, body]) => {
    const { name, ...facts } = results.get(ids[n]);
    expect(facts).toEqual({ size: Buffer.byteLength(body), sha256: sha256(body) });
    expect(sha256(await download("archive", name))).toBe(sha256(body));
  });
}, 300_000);

test("with no storage given, the request that start-up suggests ends in a finished job", async () => {
  const host = await commandForTest({ app: root, args: ["--data", tempFolder().dir] });
  const [, url, body] = await until(() => /(http:\S+\/jobs)[^]*-d '(.*)'/.exec(host.output()));
  const headers = { ...JSON_TYPE, prefer: "wait=60" };
  const job = await (await fetch(url, { method: "POST", body, headers })).json();
  expect(job.state).toBe("done");
});

describe.concurrent("an order", () => {
  test("with a flaky card is retried, and charged once", async () => {
    const job = await rig.run("orders", order("flaky"));
    expect(job).toMatchObject({ state: "done", attempt: 2, result: { cents: 2500 } });
    const charge = JSON.parse((await download("orders", job.result.charge)).toString());
    expect(charge).toEqual({ order: "A-1", cents: 2500 });
  });

  test("that fails its attempts shows each error, is redriven and completes", async () => {
    const dead = await rig.run("orders", order("outage"));
    expect(dead).toMatchObject({ state: "dead", reason: "exhausted" });
    expect(messages(dead)).toEqual(times(3, () => "The payment provider did not answer."));
    const [reserved] = (await rig.api.job("orders", dead.id)).steps;

    const redrive = await rig.manage("orders", "redrive", { errorContains: "provider" });
    expect(redrive).toEqual({ count: 1 });
    expect(await rig.api.ended("orders", dead.id)).toMatchObject({
      state: "done",
      errors: dead.errors,
    });
    const { steps } = await rig.api.job("orders", dead.id);
    expect(steps).toMatchObject([reserved, { name: "charge" }, { name: "ship" }]);
  });

  test("that is large ships through a child once it has been approved", async () => {
    const id = await rig.submit("orders", {
      ...order("good"),
      items: [{ sku: "anchor", quantity: 1, cents: 150_000 }],
    });
    await until(async () => (await rig.api.job("orders", id)).waitingFor?.name === "approval");
    await rig.api.post(`/queues/orders/jobs/${id}/events/approval`, { by: "finance" });
    expect(await rig.api.ended("orders", id)).toMatchObject({
      result: { shipment: expect.stringMatching(/shipment\.json$/) },
      children: [{ name: "ship", counts: { done: 1 } }],
    });
  });

  test("with a declined card is dead at once", async () => {
    const job = await rig.run("orders", order("declined"));
    expect(job).toMatchObject({ state: "dead", reason: "permanent", attempt: 1 });
  });

  test("with no items is refused", async () => {
    const reply = await rig.api.post("/queues/orders/jobs", { ...order("good"), items: [] });
    expectProblem(reply, 422, "schema_failed", /items/);
  });
});
