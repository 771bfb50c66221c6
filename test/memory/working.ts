import { sleep } from "../../shared/base/clock.js";
import { defineQueue } from "../../shared/memory/index.js";
import { mostInWindow } from "../support/downstream.js";
import { memoryCluster } from "../support/memory-cluster.js";

/** A cluster with the queue "work", whose handler takes `workMs` and records its runs. With `other`, it has a second queue. */
export function working(
  { workMs = 0, other: otherOptions = undefined, ...options },
  clusterOptions = {},
) {
  const runs = [];
  async function handler({ queue, data, attempt, tenant, priority }) {
    const start = cluster.clock.now();
    const run = { queue, data, attempt, tenant, priority, start, end: Infinity };
    runs.push(run);
    if (workMs) await sleep(cluster.clock, workMs);
    run.end = cluster.clock.now();
  }
  const work = defineQueue({ name: "work", handler, ...options });
  const other = defineQueue({ name: "other", handler, ...otherOptions });
  const cluster = memoryCluster({ queues: otherOptions ? [work, other] : [work] }, clusterOptions);
  const pause = (paused) => cluster.api.patch("/manage/queues/work", { paused });
  const seconds = (count) => cluster.clock.advance(count * 1000);
  return { ...cluster, work, other, runs, handler, pause, seconds };
}

export const mostAtOnce = (runs) =>
  Math.max(
    ...runs.map(({ start }) => runs.filter((run) => run.start <= start && start < run.end).length),
  );

export const spanOf = (runs) => runs.at(-1).start - runs[0].start;

export const mostInSecond = (runs) => mostInWindow(runs, 1000, ({ start }) => start);
