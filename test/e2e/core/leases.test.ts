import { expect, test } from "vitest";
import { until } from "../../support/wait.js";
import { EAGER_SWEEP, messages, times, useRig } from "./rig.js";

const rig = useRig({
  env: EAGER_SWEEP,
  queues: {
    jobs: { attempts: 1, leaseSeconds: 4 },
    risky: { attempts: 1, leaseSeconds: 2 },
  },
});
const INTERRUPTED = expect.stringMatching(/^Interrupted/);

test("a job that kills its worker ends dead, and its bystanders do not", async () => {
  const [started, killed] = [rig.gate(), rig.gate()];
  const [killer, ...bystanders] = await rig.submitAll("risky", [
    { do: "crash", after: started.gate },
    ...times(8, () => ({ do: "wait", gate: killed.gate })),
  ]);
  await Promise.all(bystanders.map((id) => rig.noted(id)));
  started.open();
  await until(() => rig.events(killer).length >= 2);
  killed.open();

  expect(await rig.drained("risky")).toMatchObject({ done: 8, dead: 1 });
  const job = await rig.api.job("risky", killer);
  expect(job).toMatchObject({ state: "dead", reason: "interrupted" });
  expect(messages(job)).toEqual(times(5, () => INTERRUPTED));
  for (const id of bystanders)
    expect(messages(await rig.api.job("risky", id))[0]).toEqual(INTERRUPTED);
});

test("a job whose host is killed resumes after its last step, and spends no attempt", async () => {
  const id = await rig.submit("jobs", { do: "steps", gate: "never" }, "?key=inv-7");
  await rig.noted(id, "saw");
  await rig.kill(rig.hosts[0]);
  await rig.addHost();
  await rig.drained("jobs", { sweeping: true });
  const job = await rig.api.job("jobs", id);
  expect(job).toMatchObject({ state: "done", attempt: 2 });
  expect(messages(job)).toEqual([INTERRUPTED]);
  expect(rig.events(id, "step first")).toHaveLength(1);
});

test.skipIf(process.platform === "win32")("a frozen worker's late result is refused", async () => {
  const { gate, open } = rig.gate();
  const [frozen] = rig.hosts;
  const id = await rig.submit("jobs", { do: "hold", gate, deaf: true });
  const pids = [frozen.pid, (await rig.noted(id)).pid];
  let job;
  for (const pid of pids) process.kill(pid, "SIGSTOP");
  try {
    const { api } = await rig.addHost();
    await until(async () => (await api.sweep()) && rig.events(id).length === 2, { interval: 300 });
    job = await api.ended("jobs", id);
    open();
  } finally {
    for (const pid of pids) process.kill(pid, "SIGCONT");
  }
  expect(job).toMatchObject({ state: "done", result: "attempt 2" });
  await until(() => frozen.output().includes(`${id} lost its lease`));
  expect(rig.events(id, "end")).toHaveLength(2);
  expect(await rig.api.ended("jobs", id)).toEqual(job);
});
