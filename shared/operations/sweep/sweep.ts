/** The sweep runs each minute, and finishes whatever a crash or a lost message left undone. */
import { all, Tasks } from "../../base/tasks.js";
import type { Engine } from "../../engine/engine.js";
import { runSchedules } from "../../features/schedules/run.js";
import { openNamespace } from "../../migration/namespace.js";
import { continueMigration, restartMigration } from "../../migration/pass.js";
import type { Log } from "../../model/host.js";
import { sendWakeUp } from "../../notify/wake.js";
import { readIdleness } from "../../records/idle.js";
import { readQueue } from "../../records/queue-records.js";
import { forEachQueue } from "../../records/queues.js";
import { forgetGone, takeInventory } from "../../records/retired.js";
import { mendTopics } from "../../records/topics.js";
import { collectBlobs, purgeDeletedQueues } from "./garbage.js";
import { sweepQueue, type Sweep, type SweepReport } from "./queue.js";

function begin(engine: Engine, isFull = false): Sweep {
  const report = { interrupted: 0, woken: 0, chores: 0, poisoned: 0, removed: 0 };
  const deadline = engine.clock.now() + Math.min(5000, engine.host.timeoutSeconds * 100);
  return { engine, report, deadline, isFull };
}

/** One task's failure stops no other. The first is thrown at the end. */
export async function sweep(engine: Engine, log: Log, { full = false } = {}): Promise<SweepReport> {
  await openNamespace(engine);
  if (full) await restartMigration(engine);
  const run = begin(engine, full);
  const tasks = new Tasks();
  const settled = (task: Promise<unknown>): Promise<unknown> => {
    tasks.add(task);
    return Promise.allSettled([task]);
  };
  const sweepQueues = async (): Promise<void> => {
    // The migration goes first, so that the counts which it corrects hide no job.
    await settled(continueMigration(engine));
    const inventory = await takeInventory(engine);
    tasks.add(forgetGone(engine, inventory));
    await forEachQueue(
      engine,
      (queue, idleness) => settled(sweepQueue(run, queue, idleness)),
      inventory,
    );
  };
  tasks.add(runSchedules(engine));
  tasks.add(collectGarbage(run));
  tasks.add(mendTopics(engine));
  tasks.add(sweepQueues());
  await tasks.wait();
  logReport(log, run.report);
  return run.report;
}

export async function continueSweep(
  engine: Engine,
  name: string | undefined,
  log: Log,
): Promise<void> {
  if (name === undefined) return collectGarbage(begin(engine));
  const queue = await readQueue(engine, name);
  if (!queue) return;
  const idleness = await readIdleness(engine, queue);
  const run = begin(engine);
  await sweepQueue(run, queue, idleness);
  logReport(log, run.report);
}

function logReport(log: Log, { interrupted, woken, poisoned }: SweepReport): void {
  if (interrupted + woken + poisoned === 0) return;
  log.warn(
    `sweep: ${interrupted} leases expired, ${woken} jobs woken, ${poisoned} poison messages kept`,
  );
}

async function collectGarbage({ engine, deadline }: Sweep): Promise<void> {
  while ((await all([purgeDeletedQueues(engine), collectBlobs(engine)])).includes(true)) {
    if (engine.clock.now() >= deadline) return sendWakeUp(engine, undefined, { task: "sweep" });
  }
}
