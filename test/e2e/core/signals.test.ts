import { expect, test } from "vitest";
import { isAlive } from "../../host/helpers.js";
import { until } from "../../support/wait.js";
import { times, useRig } from "./rig.js";

/** The lease outlasts the test, so a job that runs again was given back. */
const rig = useRig({ queues: { jobs: { concurrency: 1, leaseSeconds: 600 } } });

const signal = (name) => (worker) => process.kill(worker, name);
async function stopHost() {
  await rig.hosts.pop()!.stop();
  await rig.addHost();
}

test.skipIf(process.platform === "win32").for([
  ["sigterm", signal("SIGTERM")],
  ["sigint", signal("SIGINT")],
  ["terminate", stopHost],
])("at %s the worker gives its job back, starts no other, and ends", async ([, stop]) => {
  const { gate, open } = rig.gate();
  const ids = await rig.submitAll("jobs", Array(4).fill({ do: "wait", gate }));
  const starts = () => ids.flatMap((id) => rig.events(id)).sort((a, b) => a.at - b.at);
  const { pid: first } = await until(() => starts()[0]);
  await stop(first);
  await until(() => !isAlive(first));
  open();
  await Promise.all(ids.map((id) => rig.noted(id, "end")));
  for (const id of ids) expect((await rig.api.ended("jobs", id)).state).toBe("done");
  expect(starts().map(({ attempt, pid }) => [attempt, pid === first])).toEqual([
    [1, true],
    ...times(4, () => [1, false]),
  ]);
});
