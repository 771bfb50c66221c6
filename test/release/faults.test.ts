import { expect, test } from "vitest";
import { inParallel, messages, times, useRig } from "../e2e/core/rig.js";
import { until } from "../support/wait.js";

const rig = useRig({
  hosts: 3,
  proxied: true,
  queues: { jobs: { leaseSeconds: 4, backoffSeconds: 0, interruptions: 50 } },
  // The test sweeps when the faults are over, since a lost sweep is repeated only after minutes.
  env: { "AzureWebJobs.quayside_sweep.Disabled": "true" },
});

const ROUNDS = 3;
const BATCH_JOBS = 12;
const KINDS = [
  { do: "sleep", ms: 300 },
  { do: "fail", errors: ["E1"] },
  { do: "steps", failures: 1 },
  { do: "return", value: 1, pad: "x".repeat(70_000) },
  { do: "return", value: 2 },
];

let turn = 0;

/** Submits as a producer should: with one key, to any instance, until it is accepted. */
async function send(key: string, payloads: unknown[]): Promise<string[]> {
  const [route, body] =
    payloads.length > 1 ? ["batch", payloads.map((data) => ({ data }))] : ["jobs", payloads[0]];
  const reply = await until(async () => {
    const { api } = rig.hosts[turn++ % rig.hosts.length];
    const answer = await api.post(`/queues/jobs/${route}?key=${key}`, body);
    return answer.status !== 503 && answer;
  });
  expect(reply.status, reply.text).toBe(202);
  return (reply.body.jobs ?? [reply.body]).map(({ id }) => id);
}

async function sendRound(round: number) {
  const requests = times(24, (n) => n);
  const ids = await inParallel(requests, 4, (n) => {
    const payloads = times(n % 3 === 0 ? BATCH_JOBS : 1, (i) => KINDS[(n + i) % KINDS.length]);
    return send(`${round}-${n}`, payloads);
  });
  return ids.flat();
}

/** Kills a host once it is in the middle of a job, and starts another. */
async function killBusyHost(round: number, gate: string) {
  const ids = [];
  // One job may not do: a lost reply to the host's receive hides its wake-up for ten minutes.
  const started = async () => {
    ids.push(...(await send(`held-${round}-${ids.length}`, [{ do: "wait", gate }])));
    return ids.flatMap((id) => rig.events(id))[0];
  };
  const { hostPid } = await until(started, { interval: 500 });
  await rig.kill(rig.hosts.find(({ pid }) => pid === hostPid));
  await rig.addHost();
  return ids;
}

test("through lost replies, 503s and killed hosts, no job is lost or runs again once done", async () => {
  const faults = { drop: 0, 503: 0, pass: 0 };
  let requests = 0;
  rig.proxy.rule = () => {
    const fault = ++requests % 13 === 0 ? "drop" : requests % 17 === 0 ? "503" : "pass";
    faults[fault]++;
    return fault;
  };
  const accepted: string[] = [];
  const doneEarly = [];
  for (let round = 0; round < ROUNDS; round++) {
    const { gate, open } = rig.gate();
    const ids = await Promise.all([sendRound(round), killBusyHost(round, gate)]);
    accepted.push(...ids.flat());
    open();
    doneEarly.push(...(await until(() => rig.list("jobs", "done", { limit: 20 }))));
  }
  expect(Math.min(faults.drop, faults[503])).toBeGreaterThan(50);
  expect(doneEarly).not.toEqual([]);

  rig.proxy.rule = () => "pass";
  await rig.drained("jobs", { sweeping: true, timeout: 200_000 });
  const done = new Map((await rig.list("jobs", "done")).map((job) => [job.id, job]));
  expect([...done.keys()].sort()).toEqual(accepted.sort());
  for (const job of doneEarly) expect(done.get(job.id)).toEqual(job);
  const interrupted = [...done.values()].filter((job) => /Interrupted/.test(messages(job).join()));
  expect(interrupted.length).toBeGreaterThanOrEqual(ROUNDS);

  const journal = rig.journal();
  for (const { id, attempt, finishedAt, errors, result } of done.values()) {
    const events = (name: string) => journal.filter((e) => e.id === id && e.event === name);
    const attempts = events("start").map((run) => run.attempt);
    // Every run has its own attempt, each but the last is explained, and none follows the outcome.
    expect(new Set(attempts).size).toBe(attempts.length);
    expect([Math.max(...attempts), errors.length]).toEqual([attempt, attempt - 1]);
    expect(events("start").filter(({ at }) => at > Date.parse(finishedAt))).toEqual([]);
    for (const { detail } of events("saw")) expect(detail).toContain(result);
  }
});
