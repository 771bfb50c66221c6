import type { Engine } from "../engine/engine.js";
import type { Activity, AppActivity } from "../model/api.js";
import { RANGES, type PlotRange } from "../model/activity.js";
import { activityOf } from "../records/activity.js";
import { forEachQueue } from "../records/queues.js";

type Outcome = "done" | "failed" | "dead";

function sum(points: (Activity["points"][number] | undefined)[], outcome: Outcome): number {
  return points.reduce((total, point) => total + (point?.[outcome] ?? 0), 0);
}

/** The outcomes of all queues together, at one read for each. */
export async function appActivity(engine: Engine, range: PlotRange): Promise<AppActivity> {
  const now = engine.clock.now();
  const queues = await forEachQueue(engine, async (queue) => {
    return { name: queue.name, ...(await activityOf(engine, queue, range, now)) };
  });
  const points = (queues[0]?.points ?? []).map(({ at }, i) => {
    const step = queues.map((queue) => queue.points[i]);
    return { at, done: sum(step, "done"), failed: sum(step, "failed"), dead: sum(step, "dead") };
  });
  return {
    stepSeconds: RANGES[range].stepMs / 1000,
    points,
    queues: queues.map(({ name, points: own }) => {
      return {
        name,
        done: own.map(({ done }) => done),
        failed: sum(own, "failed"),
        dead: sum(own, "dead"),
      };
    }),
  };
}
