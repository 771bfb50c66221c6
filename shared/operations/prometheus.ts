/** Every figure is the whole app's, so it does not matter which instance a scrape reaches. */
import type { Engine } from "../engine/engine.js";
import { flushActivity, OUTCOMES, outcomeTotals, requestTotals } from "../records/activity.js";
import { forEachStatus } from "./status.js";

export const PROMETHEUS_TYPE = "text/plain; version=0.0.4; charset=utf-8";

/** Labels hold only queue names and fixed words, so none needs escaping. */
function family(name: string, help: string, samples: [labels: string, value: number][]): string {
  const type = name.endsWith("_total") ? "counter" : "gauge";
  const lines = samples.map(([labels, value]) => `quayside_${name}{${labels}} ${value}\n`);
  return `# HELP quayside_${name} ${help}\n# TYPE quayside_${name} ${type}\n${lines.join("")}`;
}

export async function prometheusText(engine: Engine): Promise<string> {
  await flushActivity(engine);
  const queues = await forEachStatus(engine, async (status, queue) => ({
    label: `queue="${queue.name}"`,
    status,
    totals: await outcomeTotals(engine, queue),
  }));
  const gauge = (
    name: string,
    help: string,
    value: (status: (typeof queues)[0]["status"]) => number,
  ): string =>
    family(
      name,
      help,
      queues.map(({ label, status }) => [label, value(status)]),
    );
  const requests = await requestTotals(engine);
  return [
    gauge("queue_depth", "Queued jobs, delayed ones included.", (q) => q.counts.queued),
    gauge("jobs_running", "Running jobs.", (q) => q.counts.running),
    gauge("dead_letters", "Dead jobs.", (q) => q.counts.dead),
    gauge(
      "oldest_queued_seconds",
      "How long the oldest due job has waited.",
      (q) => q.oldestQueuedSeconds,
    ),
    gauge("queue_paused", "1 while the queue is paused.", (q) => Number(q.paused)),
    gauge("queue_retired", "1 while the queue holds jobs but is not in the code.", (q) =>
      Number(q.kind === "retired"),
    ),
    family(
      "outcomes_total",
      "Attempts that failed or were interrupted, and jobs that ended.",
      queues.flatMap(({ label, totals }) =>
        OUTCOMES.map((outcome): [string, number] => [
          `${label},outcome="${outcome}"`,
          totals[outcome] ?? 0,
        ]),
      ),
    ),
    family(
      "storage_requests_total",
      "Requests by Quayside to storage, without the host's own polling and deletes.",
      ["table", "queue", "blob"].map((service) => [`service="${service}"`, requests[service] ?? 0]),
    ),
  ].join("");
}
