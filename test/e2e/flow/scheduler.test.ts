import { once } from "node:events";
import http from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { isAlive } from "../../host/helpers.js";
import { until } from "../../support/wait.js";
import { latch, numbered, useCluster } from "./cluster.js";

/** The lease outlasts the test, so a job that runs again was given back. */
const single = { concurrency: 1, leaseSeconds: 600 };
const cluster = useCluster(1, {
  queues: { sigterm: single, sigint: single, terminate: single, ticks: {} },
  schedules: [{ name: "tick", cron: "*/2 * * * * *", queue: "ticks" }],
});

const signal = (name) => (call) => process.kill(call.worker, name);
async function stopHost() {
  await cluster.instances.pop()!.stop();
  await cluster.add();
}

test.skipIf(process.platform === "win32").for([
  ["sigterm", signal("SIGTERM")],
  ["sigint", signal("SIGINT")],
  ["terminate", stopHost],
])("at %s the worker gives its job back, starts no other, and ends", async ([queue, stop]) => {
  const calls = () => cluster.downstream.calls(queue);
  cluster.downstream.on(queue, () => (calls().length === 1 ? latch().opened : 200));
  await cluster.api.post(`/queues/${queue}/batch`, numbered(4));
  const first = await until(() => calls()[0]);
  await stop(first);
  await until(() => !isAlive(first.worker));
  await cluster.counted(queue, { done: 4 });
  expect(calls().map(({ attempt, worker }) => [attempt, worker === first.worker])).toEqual([
    [1, true],
    ...numbered(4).map(() => [1, false]),
  ]);
});

test("500 deliveries that hang hold up neither another receiver nor a schedule", async () => {
  const seen = { "/silent": 0, "/healthy": 0, ended: 0 };
  const server = http.createServer((request, response) => {
    seen[request.url]++;
    if (request.url === "/healthy") response.end();
    else response.once("close", () => seen.ended++);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  for (const name of ["silent", "healthy"]) {
    const url = `http://127.0.0.1:${server.address().port}/${name}`;
    await cluster.api.put(`/manage/queues/${name}`, { kind: "webhook", url, timeoutSeconds: 200 });
  }
  // Each of these has a wake-up of its own, and there are more than the host runs at once.
  for (const { data } of numbered(40)) await cluster.api.post("/queues/silent/jobs", data);
  await cluster.api.post("/queues/silent/batch", numbered(460));
  await until(() => seen["/silent"] === 64);

  await cluster.api.sweep();
  const ticks = cluster.downstream.calls("ticks").length;
  await cluster.api.post("/queues/healthy/jobs", {});
  await until(() => seen["/healthy"] > 0 && cluster.downstream.calls("ticks").length > ticks + 1);
  expect(seen).toEqual({ "/silent": 64, "/healthy": 1, ended: 0 });
});
