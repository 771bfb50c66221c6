import { expect, it } from "vitest";
import { defineQueue } from "../../shared/app/define-queue.js";
import { PermanentError } from "../../shared/base/errors.js";
import { bulk, checkout, fanOut, saga, slowToUndo, talker, twoWaits } from "../dashboard/app.js";
import { memoryApp } from "../support/memory-app.js";
import { serve } from "../support/served-app.js";
import { failure, runCommand, success } from "./run.js";

/** Serves the queue, and lets one job with the key A-1 run until it waits or ends. */
async function setUp(queue, ...others) {
  const memory = memoryApp({ queues: [queue, ...others] });
  memory.listen();
  const { url, api, fault } = await serve(memory);
  const pass = (seconds = 5) => memory.clock.advance(seconds * 1000);
  const { id } = (await api.post(`/queues/${queue.name}/jobs?key=A-1`, { id: "A-1" })).body;
  await pass();
  /** Runs a command, and then lets the jobs run. */
  async function quayside(line, options?) {
    const result = await runCommand([...line.split(" "), "--url", url], options);
    await pass();
    return result;
  }
  return { id, api, fault, pass, quayside, deploy: (next) => memory.deploy({ queues: [next] }) };
}

const APPROVE = 'event sagas A-1 approval {"by":"Ann"}';

/** The first command that `status` suggests. */
const suggested = ({ out }) => /^ +quayside (.*)/m.exec(out)[1].split(" ");

it("tells a job's whole history, and gives the command that retries its failed step", async () => {
  const effects = [];
  const { id, quayside, deploy, pass } = await setUp(saga(effects, { isCarrierDown: true }));
  await quayside('event sagas A-1 approval {"bye":"Ann"}');
  expect(await quayside(`${APPROVE} --event-key søknad-1`)).toEqual(
    success(`Sent the event "approval" with the key "søknad-1" to job ${id}.`),
  );
  const status = await quayside("status sagas A-1");
  expect(status.out).toMatch(/^version +2$/m);
  expect(status.out.match(/(?<=^ {2}2031\S+ {2}).*/gm)).toEqual(
    expect.arrayContaining([
      'Step "card" stored inside "charge"',
      expect.stringMatching(/^Event "approval" set aside: .*by/),
      'Event "approval" with the key "søknad-1" received',
      'Sleep "deadline" closed. Another wait won its race.',
      'Try 1 of step "ship" failed: The carrier is down.',
      'Step "ship" failed, and the handler went on: The carrier is down.',
    ]),
  );
  expect(status.out).toMatch(/Try 2 of step "ship" failed: [^]*and the handler went on: /);
  expect((await quayside("redrive sagas A-1")).err).toContain("may need --retry-steps");

  deploy(saga(effects));
  expect(await runCommand(suggested(status))).toMatchObject({
    ...failure(0, 'these will run again:\n  the step "ship"\n'),
    out: "Redrove 1 dead letter in sagas.\n",
  });
  await pass(40);
  expect(effects).toEqual(["charge", "release", "ship"]);
});

it("says that a queue has a batch handler, and that a job's call was halved", async () => {
  const { api, pass, quayside } = await setUp(bulk);
  await api.post("/queues/bulk/jobs?key=good&delay=1", {});
  await api.post("/queues/bulk/jobs?key=bad&delay=1", { isBad: true });
  await pass();
  expect((await quayside("status")).out).toMatch(/^bulk .* calls of up to 50 jobs$/m);
  expect((await quayside("status bulk good")).out).toMatch(
    /Its call failed.*, and is retried in halves: A row is bad\./,
  );
});

it("shows a job's log in its history, a line each", async () => {
  const { quayside } = await setUp(talker);
  const { out } = await quayside("status sagas A-1");
  const history = out.match(/(?<=^ {2}2031\S+ {2}).*/gm);
  expect(history.slice(2, 4)).toEqual(["(1 earlier log line not kept)", 'Logged "line 1"']);
  expect(history.slice(-2)).toEqual([
    `Logged "<img src=x> \\u001b[2J ${"long".repeat(100)}"`,
    'Step "charge" stored',
  ]);
  expect(out).not.toMatch(/^logs/m);
});

it("gives the command that accepts changes, which asks first at a terminal", async () => {
  const effects = [];
  const { id, api, quayside, deploy, pass } = await setUp(saga(effects));
  deploy(saga(effects, { charge: "bill" }));
  await quayside(APPROVE);
  await pass(40);
  expect((await quayside("errors sagas")).out).toContain("It may need --accept-changes");
  const command = suggested(await quayside("status sagas A-1"));
  expect(await runCommand(command, { answer: (input) => input.end("n\n") })).toMatchObject(
    failure(1, "Nothing was redriven."),
  );
  expect((await api.job("sagas", id)).reason).toBe("diverged");
  await runCommand(command);
  await pass(40);
  expect((await api.job("sagas", id)).state).toBe("done");
});

it("redrives from a wait, and says which jobs have none of that name", async () => {
  const { id, api, quayside } = await setUp(saga([], { isCarrierDown: true }));
  await quayside(APPROVE);
  expect(await quayside("redrive sagas A-1 --from aproval")).toMatchObject(failure(3, "aproval"));
  expect((await quayside("redrive sagas --all --from aproval")).err).toContain(
    'Left 1 job with no step or wait named "aproval", or whose parent',
  );
  const { count, steps } = JSON.parse(
    (await quayside("redrive sagas A-1 --from approval --json")).out,
  );
  expect(count).toBe(1);
  expect(steps.map(({ name }) => name)).toEqual(
    expect.arrayContaining(["approval", "ship", "release"]),
  );
  expect((await api.job("sagas", id)).waitingFor).toEqual({ type: "event", name: "approval" });
});

const NO = { answer: (input) => input.end("n\n") };

it("says what a cancel will undo, what could not be undone, and what a redrive has left to do", async () => {
  const [effects, bank] = [[], { isDown: true }];
  const { id, quayside, pass } = await setUp(checkout(effects, bank));
  const undos =
    'in this order:\n  the undo of the step "charge"\n  the undo of the step "reserve"\n';
  expect((await quayside("status sagas A-1")).out).toMatch(/^pendingUndos +charge, reserve$/m);
  expect(await quayside("cancel sagas A-1", NO)).toMatchObject(failure(1, `${undos}Cancel 1 job`));
  await quayside("pause sagas");
  expect(await quayside("cancel sagas A-1")).toMatchObject(failure(0, undos));
  const undoing = "being undone, and will then be cancelled";
  expect(await quayside("cancel sagas A-1")).toMatchObject(failure(0, `is already ${undoing}`));
  expect((await quayside("jobs sagas")).out).toContain(undoing);
  expect((await quayside("status sagas A-1")).out).toContain(`It is ${undoing}.`);

  await quayside("resume sagas");
  await pass(60);
  const status = await quayside("status sagas A-1");
  expect(status.out.match(/(?<=^ {2}2031\S+ {2}).*ndo.*/gm)).toEqual([
    'Undoing failed in step "charge": The bank is <down>.',
    'Undoing failed in step "charge": The bank is <down>.',
    'Step "charge" could not be undone: The bank is <down>.',
    'Step "reserve" undone',
  ]);
  expect(status.out).not.toContain("--from");
  expect((await quayside("dead sagas")).out).toContain("not fully undone");
  expect(await quayside("redrive sagas --all", NO)).toMatchObject(
    failure(1, "undos that are left"),
  );
  bank.isDown = false;
  expect(await runCommand(suggested(status))).toMatchObject({
    err: `In job ${id}, these will run in this order:\n  the undo of the step "charge"\n`,
  });
  await pass(40);
  expect(effects).toEqual(["reserve", "charge", "release", "refund"]);
});

it("says that the undos of a retired queue's job wait for a move, and runs them after it", async () => {
  const effects = [];
  const { quayside, deploy, pass } = await setUp(checkout(effects));
  deploy(defineQueue({ name: "renamed", handler: checkout(effects).options.handler }));
  await pass(120);
  expect(await quayside("cancel sagas A-1")).toMatchObject(failure(0, "queue is retired"));
  expect((await quayside("status sagas A-1")).out).toContain("It is being undone");
  expect(effects).toEqual(["reserve", "charge"]);
  await quayside("move sagas renamed");
  await pass(60);
  expect(effects).toEqual(["reserve", "charge", "refund", "release"]);
});

it("says that a plain redrive starts an undone job again, though it threw a failure that it had gone on from", async () => {
  const { id, api, quayside, pass } = await setUp(checkout([]));
  await quayside(APPROVE);
  await pass(60);
  expect((await api.job("sagas", id)).errors.at(-1).fromHistory).toBe(true);
  const { out } = await quayside("status sagas A-1");
  expect(out).toContain("Its steps were undone");
  expect(out).not.toContain("--retry-steps");
  const redrive = await quayside("redrive sagas A-1 --json");
  expect(redrive.err).toContain('run again, under new keys:\n  the step "reserve"\n');
  expect(JSON.parse(redrive.out)).toMatchObject({ count: 1, newKeys: true });
});

it("says that a job that `send --wait` waits for is being undone, and that a group's cancel runs undos", async () => {
  const { quayside } = await setUp(checkout([]));
  const send = "send sagas --key-field id --group night";
  const input = '{"id":"A-2"}';
  await quayside(send, { input });
  await quayside("pause sagas");
  expect(await quayside("cancel sagas --group night")).toMatchObject(failure(0, "have undos runs"));
  expect((await quayside(`${send} --wait --timeout 1`, { input })).err).toContain(
    "is being undone",
  );
});

it("lists each use of a name's children, and says that a record's earlier job is dead", async () => {
  const part = defineQueue({ name: "part", handler() {} });
  const rounds = defineQueue({
    name: "rounds",
    async handler(job) {
      await job.runMany("parts", part, [{ data: 1 }]);
      await job.runMany("parts", part, [{ data: 1 }, { data: 2 }]);
      throw new PermanentError("No ink.");
    },
  });
  const { id, quayside, pass } = await setUp(rounds, part);
  await pass(10);
  const { out } = await quayside("status rounds A-1");
  expect(out.match(/(?<=^children +)\S.*/gm)).toEqual(["parts: 1 done", "parts (use 2): 2 done"]);

  const input = '{"id":"A-2"}\n{"id":"A-1"}\n';
  const sent = await quayside("send rounds --key-field id --json", { input });
  expect(sent.err).toContain(`line 2: It was sent before, and its job ${id} is dead.`);
  expect(JSON.parse(sent.out).failedBefore).toEqual({ dead: 1, cancelled: 0 });
});

it("takes the retry of an event for a duplicate, though the job waits for that name again", async () => {
  const handler = async (job) => [await job.waitForEvent("go"), await job.waitForEvent("go")];
  const { id, quayside, fault, pass } = await setUp(defineQueue({ name: "twice", handler }));
  fault(({ method }) => method === "POST" && (fault(), pass));
  expect(await quayside(`event twice ${id} go 1`)).toMatchObject({
    out: `Job ${id} already has the event "go".\n`,
  });
  expect(await quayside(`event twice ${id} go 1`)).toMatchObject(failure(3, "add a key"));
});

it("gives each wait its own deadline, and warns of an event that none awaits", async () => {
  const { id, api, quayside } = await setUp(twoWaits);
  const [hour, day] = ["2031-03-01T01:00:00.000Z", "2031-03-02T00:00:00.000Z"];
  expect((await api.get(`/queues/sagas/jobs/${id}`)).body).toMatchObject({
    waitingFor: { name: "signed" },
    runAt: hour,
    waits: [
      { type: "event", name: "signed", until: hour },
      { type: "event", name: "paid", until: day },
    ],
  });
  expect((await quayside("status sagas A-1")).out).toContain(
    `the event "signed", until ${hour}; the event "paid", until ${day}\n`,
  );
  expect(await quayside("event sagas A-1 singed")).toMatchObject({
    ...failure(0, 'not waiting for the event "singed", but for "signed" and "paid".'),
    out: `Stored the event "singed" for a later wait of job ${id}.\n`,
  });
});

it("counts the children of many waits together, and names the dead", async () => {
  function handler({ data }) {
    if (data.error) throw new PermanentError(data.error);
  }
  const { id, api, quayside } = await setUp(fanOut, defineQueue({ name: "orders", handler }));
  const { out } = await quayside("status sagas A-1");
  expect(out.match(/(?<=^children +)\S.*/gm)).toEqual(["197 done, 3 dead"]);
  expect(out.match(/(?<=^deadChild +orders \w{32}: ).*/gm)).toEqual(
    [50, 120, 190].map((n) => `No page ${n}.`),
  );
  const path = `/manage/queues/sagas/jobs/${id}/children`;
  const first = (await api.get(`${path}?limit=150`)).body;
  const last = (await api.get(`${path}?cursor=${first.cursor}`)).body;
  expect(new Set([...first.jobs, ...last.jobs].map(({ name }) => name)).size).toBe(200);
  expect(last.cursor).toBeUndefined();
  expect((await api.get(`${path}?use=2`)).body.detail).toContain("needs the wait's name");
});

it("says that a parent's undo waits for its children, and that theirs waits for its retry", async () => {
  const { id, api, quayside } = await setUp(slowToUndo);
  await quayside("cancel sagas A-1 --yes");
  expect((await quayside("status sagas A-1")).out).toMatch(/^waitingFor +its children to end/m);
  const [child] = (await api.get(`/manage/queues/sagas/jobs/${id}/children`)).body.jobs;
  expect((await api.job("sagas", child.id)).heldBy).toEqual({ reason: "time" });
});
