import type { Engine } from "../engine/engine.js";
import type { Activity, AppActivity } from "../model/api.js";
import { RANGES, type PlotRange } from "../model/activity.js";
import { activityOf } from "../records/activity.js";
import { forEachQueue } from "../records/queues.js";

type Outcome = "done" | "failed" | "dead";

const RECENT_MINUTES = 5;

function totalsOf(points: (Activity["points"][number] | undefined)[]): Record<Outcome, number> {
  const sum = (outcome: Outcome): number =>
    points.reduce((total, point) => total + (point?.[outcome] ?? 0), 0);
  return { done: sum("done"), failed: sum("failed"), dead: sum("dead") };
}

/** The outcomes of all queues together, at one read for each. */
export async function appActivity(engine: Engine, range: PlotRange): Promise<AppActivity> {
  const now = engine.clock.now();
  const queues = await forEachQueue(engine, async (queue) => {
    const plots = await activityOf(engine, queue, now);
    return { name: queue.name, ...plots[range], recent: plots.hour.points.slice(-RECENT_MINUTES) };
  });
  const points = (queues[0]?.points ?? []).map(({ at }, i) => {
    const step = queues.map((queue) => queue.points[i]);
    return { at, ...totalsOf(step) };
  });
  return {
    stepSeconds: RANGES[range].stepMs / 1000,
    points,
    queues: queues.map(({ name, points: own, recent }) => {
      return {
        name,
        ...totalsOf(own),
        done: own.map(({ done }) => done),
        recent: totalsOf(recent),
      };
    }),
  };
}
