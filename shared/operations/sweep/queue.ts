/** The sweep of one queue. It costs no table request while the queue is idle. */
import { all } from "../../base/tasks.js";
import type { Engine } from "../../engine/engine.js";
import { drainPoison } from "../../features/sources.js";
import { openNamespace } from "../../migration/namespace.js";
import { etagOf } from "../../model/etags.js";
import { controlPartition } from "../../model/ids.js";
import type { Queue } from "../../model/queue.js";
import { sendSweep } from "../../notify/wake.js";
import {
  FULL_SWEEP_MS,
  hasRunOut,
  noteIdle,
  SWEPT_KEY,
  type Idleness,
} from "../../records/idle.js";
import { putDocument, readDocument } from "../../records/documents.js";
import { readFigures } from "../../records/figures.js";
import { foldCounters, readAllCounts } from "../../records/counters.js";
import { forgetIfEmpty } from "../../records/retired.js";
import { LIMITS } from "../../storage/store.js";
import { deleteIfUnused, isUnused, reopen } from "../delete.js";
import { combine, NOTHING, type Pass, type Progress, type SweepMemory } from "./pass.js";
import { removePastRetention } from "./retention.js";
import { wakeStalled } from "./stalled.js";
import { tendOverdue, wakeDistant } from "./timers.js";

/** What one sweep did. Work beyond its share of time continues by message, and is not counted. */
export interface SweepReport {
  interrupted: number;
  woken: number;
  /** Timers that fired: expiries, copies for a `deadLetterQueue`, moves, and the wake-ups of distant jobs. */
  chores: number;
  poisoned: number;
  removed: number;
}

export interface Sweep {
  engine: Engine;
  report: SweepReport;
  /** Work that is left by then continues by message. */
  deadline: number;
  /** Whether to look at idle queues too. */
  isFull: boolean;
}

/** A delete takes seconds. One that began this long ago has died. */
const ABANDONED_DELETE_MS = 60_000;

/** A change to any of these may give the sweep work, with no job written. */
function settingsTag(queue: Queue): string {
  const { kind, paused, retentionSeconds, record, rate, perTenant, sharedLimit } = queue;
  return etagOf([kind, paused, retentionSeconds, record.revision, rate, perTenant, sharedLimit]);
}

function hasJobWork({ engine, isFull }: Sweep, queue: Queue, { idle }: Idleness): boolean {
  if (isFull || idle?.settings !== settingsTag(queue)) return true;
  const waitMs = idle.nextAt - engine.clock.now();
  // A longer wait than any sweep sets means that the clock which set it was wrong.
  return waitMs <= 0 || waitMs > FULL_SWEEP_MS + queue.leaseSeconds * 1000;
}

export async function sweepQueue(sweep: Sweep, queue: Queue, idleness: Idleness): Promise<void> {
  const { engine } = sweep;
  const { name, source, record } = queue;
  const hasWork = hasJobWork(sweep, queue, idleness);
  const isLate = engine.clock.now() >= sweep.deadline && !sweep.isFull;
  if (isLate && (hasWork || source || record.closing || isUnused(queue, engine.clock.now())))
    return sendSweep(engine, name);
  if (record.closing && engine.clock.now() - record.closing.at > ABANDONED_DELETE_MS) {
    await reopen(engine, name, record.closing.by);
  } else if (!record.closing && (await deleteIfUnused(engine, queue))) return;

  const drain = async (): Promise<Progress> => {
    const count = source ? await drainPoison(engine, queue, source) : 0;
    return { ...NOTHING, count, more: count === LIMITS.messagesPerReceive };
  };
  const { more } = combine(
    await all([
      hasWork ? sweepJobs(sweep, queue, idleness) : Promise.resolve(NOTHING),
      repeat(sweep, "poisoned", drain),
    ]),
  );
  if (more) await sendSweep(engine, name);
}

async function repeat(
  { engine, report, deadline }: Sweep,
  field: keyof SweepReport,
  task: () => Promise<Progress>,
): Promise<Progress> {
  for (;;) {
    const progress = await task();
    report[field] += progress.count;
    if (!progress.more || engine.clock.now() >= deadline) return progress;
  }
}

/** Reads the queue's counts, to tell the tasks which indexes they can skip. */
async function findShards(engine: Engine, queue: Queue): Promise<Pass["shardsWith"]> {
  const { migration } = await openNamespace(engine);
  const shards = await readAllCounts(engine, queue);
  await all(shards.map((counts) => foldCounters(engine, queue, counts)));
  // A count that a migration has yet to correct may be too low, and must not hide a job that needs recovery.
  const isInDoubt = migration?.isUncounted && migration.id !== queue.record.migratedBy;
  return (index) =>
    shards.flatMap(({ shard, counts }) => (isInDoubt || counts[index] ? shard : []));
}

async function sweepJobs(sweep: Sweep, queue: Queue, { mark }: Idleness): Promise<Progress> {
  const { engine } = sweep;
  const startedAt = engine.clock.now();
  const address = { partition: controlPartition(queue), key: SWEPT_KEY };
  const memory = (await readDocument<SweepMemory>(engine, address)) ?? {
    heads: {},
    woken: {},
  };
  const before = JSON.stringify(memory);
  if (mark && memory.mark?.token !== mark.token)
    memory.mark = { token: mark.token, seenAt: engine.clock.now() };
  const isIdle = !mark || hasRunOut(engine, queue, mark, memory.mark?.seenAt ?? Infinity);
  let progress: Progress;
  try {
    const shardsWith = await findShards(engine, queue);
    const pass: Pass = { engine, queue, memory, shardsWith };
    const tasks = await all([
      repeat(sweep, "interrupted", () => tendOverdue(pass, "running")),
      repeat(sweep, "chores", () => tendOverdue(pass, "timer")),
      repeat(sweep, "chores", () => wakeDistant(pass)),
      repeat(sweep, "removed", () => removePastRetention(pass)),
      repeat(sweep, "woken", () => wakeStalled(pass)),
    ]);
    progress = combine(tasks);
  } finally {
    // One task that keeps failing must not make the others start over each time.
    if (JSON.stringify(memory) !== before) await putDocument(engine, address, memory);
  }
  if (queue.kind === "retired" && (await forgetIfEmpty(engine, queue))) return NOTHING;
  if (isIdle) {
    const figures = await readFigures(engine, queue);
    const nextAt = progress.more ? 0 : Math.min(progress.nextAt, startedAt + FULL_SWEEP_MS);
    await noteIdle(engine, queue, {
      mark: mark?.token,
      settings: settingsTag(queue),
      nextAt,
      figures,
    });
  }
  return progress;
}
