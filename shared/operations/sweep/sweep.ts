/** The sweep runs each minute, and finishes whatever a crash or a lost message left undone. */
import { all, Tasks } from "../../base/tasks.js";
import type { Engine } from "../../engine/engine.js";
import { runSchedules } from "../../features/schedules/run.js";
import { drainPoison } from "../../features/sources.js";
import { skipNewer } from "../../model/format.js";
import type { Log } from "../../model/host.js";
import type { Queue } from "../../model/queue.js";
import { sendSweep, sendWakeUp } from "../../notify/wake.js";
import { recountLength } from "../../records/lengths.js";
import { readQueue } from "../../records/queue-records.js";
import { forEachQueue } from "../../records/queues.js";
import { forgetIfEmpty } from "../../records/retired.js";
import { LIMITS } from "../../storage/store.js";
import { deleteIfIdle, reopen } from "../delete.js";
import { fireTimers, reclaimLeases, removePastRetention, type Progress } from "./due.js";
import { collectBlobs, purgeDeletedQueues } from "./garbage.js";
import { wakeStalled } from "./stalled.js";

/** What one sweep did. Work beyond its share of time continues by message, and is not counted. */
export interface SweepReport {
  interrupted: number;
  woken: number;
  /** Timers that fired: expiries, copies for a `deadLetterQueue`, and moves. */
  chores: number;
  poisoned: number;
  removed: number;
}

/** A delete takes seconds. One that began this long ago has died. */
const ABANDONED_DELETE_MS = 60_000;

function emptyReport(): SweepReport {
  return { interrupted: 0, woken: 0, chores: 0, poisoned: 0, removed: 0 };
}

function deadlineOf(engine: Engine): number {
  return engine.clock.now() + Math.min(5000, engine.host.timeoutSeconds * 100);
}

/** One task's failure stops no other. The first is thrown at the end. */
export async function sweep(engine: Engine, log: Log): Promise<SweepReport> {
  const report = emptyReport();
  const deadline = deadlineOf(engine);
  const tasks = new Tasks();
  const sweepOrDefer = async (queue: Queue): Promise<void> => {
    const task =
      engine.clock.now() < deadline
        ? sweepQueue(engine, queue, report, deadline)
        : sendSweep(engine, queue.name);
    tasks.add(task.catch(skipNewer));
    await Promise.allSettled([task]);
  };
  tasks.add(runSchedules(engine));
  tasks.add(collectGarbage(engine, deadline).catch(skipNewer));
  tasks.add(forEachQueue(engine, sweepOrDefer));
  await tasks.wait();
  logReport(log, report);
  return report;
}

export async function continueSweep(
  engine: Engine,
  name: string | undefined,
  log: Log,
): Promise<void> {
  if (name === undefined) return collectGarbage(engine, deadlineOf(engine));
  const queue = await readQueue(engine, name);
  const report = emptyReport();
  if (queue) await sweepQueue(engine, queue, report, deadlineOf(engine));
  logReport(log, report);
}

function logReport(log: Log, { interrupted, woken, poisoned }: SweepReport): void {
  if (interrupted + woken + poisoned === 0) return;
  log.warn(
    `sweep: ${interrupted} leases expired, ${woken} jobs woken, ${poisoned} poison messages kept`,
  );
}

async function sweepQueue(
  engine: Engine,
  queue: Queue,
  report: SweepReport,
  deadline: number,
): Promise<void> {
  const { name, source, record } = queue;
  if (record.closing && engine.clock.now() - record.closing.at > ABANDONED_DELETE_MS) {
    await reopen(engine, name, record.closing.by);
  } else if (!record.closing && (await deleteIfIdle(engine, queue))) return;
  if (queue.kind === "retired" && (await forgetIfEmpty(engine, queue))) return;

  let unfinished = false;
  const repeat = async (field: keyof SweepReport, task: () => Promise<Progress>): Promise<void> => {
    for (let more = true; more;) {
      const progress = await task();
      report[field] += progress.count;
      more = progress.more && engine.clock.now() < deadline;
      unfinished ||= progress.more && !more;
    }
  };
  await all([
    repeat("interrupted", () => reclaimLeases(engine, queue)),
    repeat("chores", () => fireTimers(engine, queue)),
    repeat("removed", () => removePastRetention(engine, queue, "done")),
    repeat("removed", () => removePastRetention(engine, queue, "cancelled")),
    repeat("woken", async () => ({ count: await wakeStalled(engine, queue), more: false })),
    recountLength(engine, queue),
    repeat("poisoned", async () => {
      const count = source ? await drainPoison(engine, queue, source) : 0;
      return { count, more: count === LIMITS.messagesPerReceive };
    }),
  ]);
  if (unfinished) await sendSweep(engine, name);
}

async function collectGarbage(engine: Engine, deadline: number): Promise<void> {
  while ((await all([purgeDeletedQueues(engine), collectBlobs(engine)])).includes(true)) {
    if (engine.clock.now() >= deadline) return sendWakeUp(engine, undefined, { task: "sweep" });
  }
}
