import { readFileSync } from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { chunks, groupBy } from "../../shared/base/tasks.js";
import { root } from "../support/host.js";
import { Cluster, mostAtOnce, mostInWindow, timesOf } from "./cluster.js";

/** With WHOLE_IMPORT=1 all 10,000 flights go in. */
const WHOLE = Boolean(process.env.WHOLE_IMPORT);
const LIMITS = { concurrency: 24, perTenant: { concurrency: 2 } };
const RATE = { limit: 200, perSeconds: 1 };

const cluster = new Cluster(3, {
  limits: [{ name: "provider", rate: RATE }],
  queues: { flights: { ...LIMITS, sharedLimit: "provider", leaseSeconds: 10 } },
});

const file = path.join(root, "node_modules/vega-datasets/data/flights-10k.json");
const flights = JSON.parse(readFileSync(file, "utf8")).slice(0, WHOLE ? undefined : 600);
const priorityOf = ({ delay }) => (delay > 30 ? "high" : delay < -10 ? "low" : "normal");

test("real flights run by priority and by airport in turn, within every limit, through a killed host", async () => {
  await cluster.api.patch("/manage/queues/flights", { paused: true });
  // Reading a queue's status also makes an instance read its settings.
  await Promise.all(cluster.apis.map((api) => api.get("/manage/queues/flights")));
  const items = flights.map((flight, row) => ({
    data: { row },
    key: `${row}`,
    tenant: flight.origin,
    priority: priorityOf(flight),
  }));
  for (const batch of chunks(items, 1000))
    expect((await cluster.api.post("/queues/flights/batch", batch)).status).toBe(202);
  await cluster.api.patch("/manage/queues/flights", { paused: false });

  const calls = () => cluster.calls("flights");
  const victim = await cluster.until(
    () => calls().length > items.length / 2 && cluster.open("flights")[0],
  );
  await cluster.kill(victim.host);
  const beforeKill = calls();
  await cluster.counted("flights", { done: items.length }, { sweep: true });

  const all = calls();
  const ofTenant = ({ tenant, beside }) => beside.filter((call) => call.tenant === tenant).length;
  expect(new Set(all.map(({ data }) => data.row)).size).toBe(items.length);
  expect(mostAtOnce(all)).toBeLessThanOrEqual(LIMITS.concurrency);
  expect(Math.max(...all.map(ofTenant))).toBeLessThanOrEqual(LIMITS.perTenant.concurrency);
  expect(mostInWindow(timesOf(all), 1000)).toBeLessThanOrEqual(RATE.limit);
  // Only the jobs that the killed host was running may run twice.
  expect(all.length - items.length).toBeLessThanOrEqual(LIMITS.concurrency);
  for (const { data, tenant, priority } of all)
    expect(items[data.row]).toMatchObject({ tenant, priority });

  // A tenant's jobs start by priority. The two that it may run at once can swap places.
  const ranks = ["high", "normal", "low"];
  for (const runs of groupBy(beforeKill, ({ tenant }) => tenant).values()) {
    const waiting = items
      .filter(({ tenant }) => tenant === runs[0].tenant)
      .map(({ priority }) => ranks.indexOf(priority))
      .sort();
    const early = runs.filter(({ priority }, i) => ranks.indexOf(priority) > (waiting[i + 2] ?? 2));
    expect(early).toEqual([]);
  }
  // By the time that the busiest airport has run ten normal flights, most others have run one.
  const normal = all.filter(({ priority }) => priority === "normal");
  const airports = [...groupBy(normal, ({ tenant }) => tenant).values()];
  const tenth = Math.min(...airports.map((runs) => runs[9]?.at ?? Infinity));
  const served = airports.filter(([first]) => first.at <= tenth).length;
  expect([tenth < Infinity, served / airports.length > 0.9]).toEqual([true, true]);
});
