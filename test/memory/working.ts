import { sleep } from "../../shared/base/clock.js";
import { defineQueue } from "../../shared/memory/index.js";
import { mostInWindow } from "../support/downstream.js";
import { memoryCluster } from "../support/memory-cluster.js";

export const range = (length) => Array.from({ length }, (_, i) => i);

export const items = (count, extra = () => ({})) =>
  range(count).map((data) => ({ data, ...extra(data) }));

/** A cluster with the queue "work", whose handler takes `workMs` and records its runs. With `other`, it has a second queue. */
export function working(
  { workMs = 0, other: otherOptions = undefined, ...options },
  clusterOptions = {},
) {
  const runs = [];
  async function handler({ queue, data, attempt, tenant, priority }) {
    const run = {
      queue,
      data,
      attempt,
      tenant,
      priority,
      start: cluster.clock.now(),
      end: Infinity,
    };
    runs.push(run);
    if (workMs) await sleep(cluster.clock, workMs);
    run.end = cluster.clock.now();
  }
  const work = defineQueue({ name: "work", handler, ...options });
  const other = defineQueue({ name: "other", handler, ...otherOptions });
  const cluster = memoryCluster({ queues: otherOptions ? [work, other] : [work] }, clusterOptions);
  const pause = (paused) => cluster.api.patch("/manage/queues/work", { paused });
  return {
    ...cluster,
    work,
    other,
    runs,
    handler,
    pause,
    seconds: (count) => cluster.clock.advance(count * 1000),
  };
}

export const mostAtOnce = (runs) =>
  Math.max(
    ...runs.map(({ start }) => runs.filter((run) => run.start <= start && start < run.end).length),
  );

export const spanOf = (runs) => runs.at(-1).start - runs[0].start;

export const mostInSecond = (runs) =>
  mostInWindow(
    runs.map(({ start }) => start),
    1000,
  );
