/**
 * Schedules: one job for each tick, whichever instances see it. Each schedule is stored under the time
 * of its next tick, whether it is in the app's code or was made at run time.
 *
 *     the code (in-code.ts) ──┐
 *                             ├──▶ stored ── its time comes ──▶ the job of the latest tick is sent
 *     a call (manage.ts) ─────┘      ▲                                         │
 *                                    └────── it moves to its next tick ◀───────┘
 *
 * A job's key is made of the schedule's name and the tick. So a crash before the move, or a race between
 * instances, only sends a duplicate. The sweep runs this each minute. A tick that comes before the next
 * sweep gets a wake-up, which runs this too. The row `next-tick` says which tick last got one.
 */
import { sleepUntil } from "../../base/clock.js";
import { all } from "../../base/tasks.js";
import type { Engine } from "../../engine/engine.js";
import { cronOf, latestTick, nextTick } from "../../model/cron.js";
import { NEVER } from "../../model/waits.js";
import { APP_PARTITION, editDocument } from "../../records/documents.js";
import { findQueue } from "../../records/queue-records.js";
import {
  dueKey,
  readSchedules,
  writeSchedules,
  type ScheduleChange,
  type StoredSchedule,
} from "../../records/schedules.js";
import { ConflictError, skipConflict } from "../../storage/store.js";
import { scheduleInCode, storeSchedulesInCode } from "./in-code.js";
import { isNear, isOrphan, jobInTheWay, sendTick, wakeAtTick, withTick } from "./ticks.js";

/** A wake-up comes early when its sender's clock is ahead, and no second one is sent. */
const EARLY_MS = 500;

/** Each takes three of a transaction's 100 operations to get its next tick. */
const PAGE_SCHEDULES = 32;

/** The longest that one call works through due schedules. A wake-up goes on from there. */
const SLICE_MS = 20_000;

export async function runSchedules(engine: Engine): Promise<void> {
  const { clock } = engine;
  await storeSchedulesInCode(engine);
  const failures: unknown[] = [];
  let nextAt = await runDue(engine, failures);
  if (nextAt - clock.now() < EARLY_MS)
    nextAt = await sleepUntil(clock, nextAt).then(() => runDue(engine, failures));
  engine.ticks.nextAt = nextAt;
  if (isNear(engine, nextAt)) await wakeOnce(engine, nextAt);
  if (failures.length > 0) throw failures[0];
}

/** One wake-up serves every schedule of a tick. */
async function wakeOnce(engine: Engine, nextAt: number): Promise<void> {
  const address = { partition: APP_PARTITION, key: "next-tick" };
  const isNew = await editDocument<{ at: number }, boolean>(engine, address, (armed) => {
    return { value: { at: nextAt }, result: armed?.at !== nextAt };
  });
  if (isNew) await wakeAtTick(engine, nextAt);
}

/**
 * Makes the jobs of the schedules that are due, and returns the time of the next tick. A schedule whose
 * job cannot be sent stays due and holds up no other. Its error is added to `failures`.
 */
async function runDue(engine: Engine, failures: unknown[]): Promise<number> {
  const now = engine.clock.now();
  let nextAt = Infinity;
  for (let limit = 1, after: string | undefined; ; limit = PAGE_SCHEDULES) {
    if (engine.clock.now() - now > SLICE_MS) return engine.clock.now();
    const page = await readSchedules(engine, "due", limit, after);
    const due = page.filter((schedule) => schedule.nextAt <= now);
    const ticks = due.map((schedule) =>
      tick(engine, schedule, now).catch((error: unknown) => void failures.push(error)),
    );
    const changes = (await all(ticks)).flatMap((change) => change ?? []);
    try {
      await writeSchedules(engine, changes);
    } catch (error) {
      if (!(error instanceof ConflictError)) throw error;
      await all(changes.map((change) => writeSchedules(engine, [change]).catch(skipConflict)));
    }
    const later = [page[due.length], ...changes.map((change) => change.after)];
    nextAt = Math.min(nextAt, ...later.map((schedule) => schedule?.nextAt ?? Infinity));
    if (due.length < limit) return nextAt;
    after = dueKey(due.at(-1) as StoredSchedule);
  }
}

/** Gives nothing if the schedule must stay due, as when it or its queue is only in other instances' code. */
async function tick(
  engine: Engine,
  before: StoredSchedule,
  now: number,
): Promise<ScheduleChange | undefined> {
  const coded = scheduleInCode(engine, before.name);
  if (before.inCode && coded?.queue !== before.queue) return undefined;
  const queue = await findQueue(engine, before.queue);
  if (isOrphan(before, queue)) return { before };
  if (!queue || queue.kind === "retired" || queue.record.closing) return undefined;
  const cron = cronOf(before);
  const after = { ...before, nextAt: nextTick(cron, now) ?? NEVER };
  // A schedule in code takes the place of one that was made at run time with the same name.
  const isHidden = coded && !before.inCode;
  if (isHidden || (await jobInTheWay(engine, queue, before))) return { before, after };
  const time = latestTick(cron, before.nextAt, now) ?? before.nextAt;
  await sendTick(engine, queue, before, time);
  return { before, after: withTick(after, time) };
}
