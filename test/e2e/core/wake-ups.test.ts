import { afterEach, expect, test } from "vitest";
import { FORMAT } from "../../../shared/model/format.js";
import { messagingCalls, problemOf } from "../../support/messaging.js";
import { latch, until } from "../../support/wait.js";
import { expectProblem, messages, useRig } from "./rig.js";

const rig = useRig({
  proxied: true,
  inProcess: true,
  queues: { jobs: { attempts: 1 }, unserved: {} },
  env: {
    "AzureWebJobs.quayside_run_unserved.Disabled": "true",
    "AzureWebJobs.quayside_sweep.Disabled": "true",
  },
});
const { channels, payloadOf, pullQueue, queued, send } = messagingCalls(() => rig.api);
afterEach(() => void (rig.proxy.rule = () => "pass"));

const isWakeUp = ({ operation, url }) => operation === "send" && url.includes("/quayside-jobs/");
const textOf = ({ body }) => /<MessageText>(.*)<\/MessageText>/.exec(body.toString())[1];
const delayOf = ({ url }) => Number(/visibilitytimeout=(\d+)/.exec(url)?.[1] ?? 0);
const deliver = async (text: string, to = "quayside-jobs") =>
  (await rig.storageQueue(to)).sendMessage(text);
const delivered = () => until(async () => (await rig.depth("quayside-jobs")) === 0);

/** Records the wake-ups that the app sends from now on, and gives them this fate. */
function watchWakeUps(fate = "pass") {
  const sent = [];
  rig.proxy.rule = (request) => (isWakeUp(request) ? (sent.push(request), fate) : "pass");
  return sent;
}

test("a wake-up never expires, and a backlog shows its age", async () => {
  await rig.submit("unserved", { n: 1 });
  const { peekedMessageItems } = await (await rig.storageQueue("quayside-unserved")).peekMessages();
  expect(peekedMessageItems[0].expiresOn.getUTCFullYear()).toBe(9999);
  const { body } = await rig.api.get("/manage/queues/unserved");
  expect(body.oldestQueuedSeconds).toBeGreaterThan(0);
});

test("a wake-up delivered again does nothing to a job that runs, or is done", async () => {
  const sent = watchWakeUps();
  const { gate, open } = rig.gate();
  const id = await rig.submit("jobs", { do: "hold", gate });
  await rig.noted(id);
  for (let copy = 0; copy < 6; copy++) await deliver(textOf(sent[0]));
  await until(async () => (await rig.depth("quayside-jobs")) === 1);
  open();
  const job = await rig.api.ended("jobs", id);
  expect(job).toMatchObject({ state: "done", attempt: 1, errors: [] });

  await deliver(textOf(sent[0]));
  await delivered();
  expect(await rig.api.ended("jobs", id)).toEqual(job);
  expect(rig.events(id)).toHaveLength(1);
});

test("the wake-up of a cancelled job dies out", async () => {
  const sent = watchWakeUps("503");
  const id = await rig.submit("jobs", { n: 1 });
  await rig.api.delete(`/queues/jobs/jobs/${id}`);
  await deliver(textOf(sent[0]));
  await delivered();
  expect((await rig.api.job("jobs", id)).state).toBe("cancelled");
  expect(rig.events(id)).toEqual([]);
});

test.each(["?key=lost", ""])("an insert whose reply is lost still runs once: %j", async (query) => {
  let transactions = 0;
  rig.proxy.rule = ({ operation }) =>
    operation === "transaction" && ++transactions === 1 ? "drop" : "pass";
  const { status, body } = await send("jobs", { n: 1 }, query);
  expect([status, body.duplicate]).toEqual([202, false]);
  expect((await rig.api.ended("jobs", body.id)).state).toBe("done");
  expect(rig.events(body.id)).toHaveLength(1);
});

test("a keyed submit whose wake-up fails is a 503, and its repeat runs once", async () => {
  watchWakeUps("503");
  const submit = () => rig.api.post("/queues/jobs/jobs?key=unsent", { n: 1 });
  expectProblem(await submit(), 503, "storage_unavailable", /safe to repeat/);
  watchWakeUps();
  const { id } = (await submit()).body;
  expect((await rig.api.ended("jobs", id)).state).toBe("done");
  expect(rig.events(id)).toHaveLength(1);
});

test("a keyless submit whose wake-up fails is accepted, and the sweep wakes it", async () => {
  watchWakeUps("503");
  const id = await rig.submit("jobs", { n: 1 });
  watchWakeUps();
  await rig.drained("jobs", { sweeping: true });
  expect(await rig.api.job("jobs", id)).toMatchObject({ state: "done", attempt: 1 });
});

test("maxLength counts a job once while its submit has yet to be answered", async () => {
  const name = await pullQueue({ maxLength: 2 });
  const held = latch();
  rig.proxy.rule = ({ body }) => (body.includes("bell") ? held.opened.then(() => "pass") : "pass");
  const first = send(name);
  await until(async () => (await rig.api.counts(name)).queued === 1);
  let answered = false;
  const batch = rig.api.post(`/queues/${name}/batch`, [{ data: 1 }, { data: 2 }]);
  void batch.then(() => (answered = true));
  await until(async () => answered || (await rig.api.counts(name)).queued === 2);
  held.open();
  expect([(await first).status, (await batch).body.accepted]).toEqual([202, 1]);
});

test.each(["503", "drop"] as const)(
  "a publish completes a fan-out that a storage fault (%s) cut short",
  async (fault) => {
    const topic = `broken-${fault}`;
    const names = await channels(topic, {}, {}, {});
    const publish = () => rig.api.post(`/topics/${topic}?key=k`, {});
    let writing = false;
    // From its first write on, every request about the second queue fails.
    rig.proxy.rule = ({ operation, url, body }) => {
      if (!`${url}${body}`.includes(`${names[1]}.`)) return "pass";
      writing ||= operation === "transaction" && `${body}`.includes("job|");
      return writing ? fault : "pass";
    };
    const failed = await publish();
    expect(problemOf(failed)).toEqual([503, "storage_unavailable"]);
    rig.proxy.rule = () => "pass";
    expect(await queued(names)).toEqual([1, fault === "drop" ? 1 : 0, 1]);

    const { jobs } = (await publish()).body;
    expect(jobs.filter(({ duplicate }) => !duplicate)).toHaveLength(fault === "drop" ? 0 : 1);
    expect(await queued(names)).toEqual([1, 1, 1]);
  },
);

test("a message that is no wake-up is kept as a dead letter, from the poison queue too", async () => {
  await deliver('{"n":1}');
  await deliver("stray", "quayside-jobs-poison");
  await until(async () => (await rig.api.counts("jobs")).dead === 2);
  const payloads = [];
  for (const job of await rig.list("jobs", "dead")) {
    expect([job.reason, messages(job)[0]]).toEqual(["poisoned", expect.stringMatching(/source/)]);
    payloads.push((await payloadOf("jobs", job.id)).text);
  }
  expect(payloads.sort()).toEqual(["stray", '{"n":1}']);
});

test("a wake-up that the host poisons in an outage goes back, and costs no attempt", async () => {
  const sent = watchWakeUps("503");
  const id = await rig.submit("jobs", { n: 1 });
  const back = [];
  rig.proxy.rule = (request) => {
    if (isWakeUp(request)) back.push(request);
    return request.service === "table" ? "503" : "pass";
  };
  const env = { AzureFunctionsJobHost__extensions__queues__maxDequeueCount: "1" };
  await rig.kill(rig.hosts[0]);
  const host = await rig.addHost({ env });
  await deliver(textOf(sent[0]));
  await until(() => back[0]);
  await until(() => host.output().includes("moved to quayside-jobs-poison"));
  expect(delayOf(back[0])).toBeGreaterThan(0);
  expect(back[0].url).toContain("messagettl=-1");

  watchWakeUps();
  await deliver(textOf(back[0]));
  expect(await rig.api.ended("jobs", id)).toMatchObject({ state: "done", attempt: 1, errors: [] });
});

test("a wake-up of a newer format goes back unchanged, delayed", async () => {
  const sent = watchWakeUps();
  const newer = Buffer.from(`quayside:${FORMAT + 1}:who knows`).toString("base64");
  await deliver(newer);
  await until(() => sent[0]);
  expect(textOf(sent[0])).toBe(newer);
  expect(delayOf(sent[0])).toBeGreaterThan(0);
});
