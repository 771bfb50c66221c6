/** What operators see of a queue and of a group. */
import { isoTime } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { openNamespace } from "../migration/namespace.js";
import type { Counts, GroupStatus, JobState, QueueStatus } from "../model/api.js";
import type { Log } from "../model/host.js";
import { JOB_STATES } from "../model/job-states.js";
import { settingsOf, type Queue } from "../model/queue.js";
import { readIdleness, type Idleness } from "../records/idle.js";
import { readFigures } from "../records/figures.js";
import { visitRows } from "../records/indexes.js";
import { forEachQueue } from "../records/queues.js";
import { groupRange } from "../records/rows.js";

/** An idle queue's figures are those that the sweep last found. `now` is from before `idleness` was read. */
async function statusOf(
  engine: Engine,
  queue: Queue,
  { idle }: Idleness,
  now: number,
): Promise<QueueStatus> {
  const { migration } = await openNamespace(engine);
  const { counts, firstRunAt = now } = idle?.figures ?? (await readFigures(engine, queue));
  const {
    queued = 0,
    blocked = 0,
    waiting = 0,
    running = 0,
    done = 0,
    dead = 0,
    cancelled = 0,
  } = counts;
  return {
    ...settingsOf(queue),
    counts: { queued: queued + blocked + waiting, running, done, dead, cancelled },
    waiting,
    bindings: queue.record.bindings?.length || undefined,
    lowerBounds: migration?.isPartial ? [...JOB_STATES] : [],
    oldestQueuedSeconds: Math.max(0, now - firstRunAt) / 1000,
    asOf: isoTime(now),
  };
}

export async function queueStatus(engine: Engine, queue: Queue): Promise<QueueStatus> {
  const now = engine.clock.now();
  return statusOf(engine, queue, await readIdleness(engine, queue), now);
}

/** Gives every queue and its status to `use`, a few at a time. */
export async function forEachStatus<T>(
  engine: Engine,
  use: (status: QueueStatus, queue: Queue) => T | Promise<T>,
): Promise<T[]> {
  await openNamespace(engine);
  const now = engine.clock.now();
  return forEachQueue(engine, async (queue, idleness) =>
    use(await statusOf(engine, queue, idleness, now), queue),
  );
}

/** Logs a line for each queue that has queued or dead jobs. The alerts in `infra/` read them. */
export async function logDepths(engine: Engine, log: Log): Promise<void> {
  await forEachStatus(engine, ({ name, kind, counts, waiting, oldestQueuedSeconds, paused }) => {
    const { dead } = counts;
    const queued = counts.queued - waiting;
    const retired = kind === "retired" || undefined;
    const depth = { queue: name, queued, dead, oldestQueuedSeconds, paused, retired };
    if (queued + dead > 0) log.log(`quayside.queue ${JSON.stringify(depth)}`);
  });
}

/** Exact, at one page for each 1,000 jobs of the group. */
export async function groupStatus(
  engine: Engine,
  queue: Queue,
  group: string,
): Promise<GroupStatus> {
  const counts: Counts = { queued: 0, running: 0, done: 0, dead: 0, cancelled: 0 };
  await visitRows(engine, queue, groupRange(group), Infinity, ({ fields }) => {
    counts[fields.state as JobState]++;
  });
  return { group, counts };
}
