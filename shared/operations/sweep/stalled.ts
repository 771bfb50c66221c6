/**
 * Wakes due jobs whose wake-up was lost: to a crash between commit and send, or a killed host.
 *
 * It wakes a shard's oldest due jobs if the first of them has not moved since the last sweep.
 */
import { all } from "../../base/tasks.js";
import { parksJobs } from "../../model/queue.js";
import { NEARLY_DUE_MS } from "../../model/timer.js";
import { sendTake, wake } from "../../notify/wake.js";
import { scanShard } from "../../records/indexes.js";
import { readQueueLimiter } from "../../records/limiters.js";
import { dueRanges, idOf, laneOf, timeOf } from "../../records/rows.js";
import { NOTHING, type Pass, type Progress, type SweepMemory } from "./pass.js";

const JOBS_PER_SHARD = 256;
const LONGEST_PAUSE_MINUTES = 60;

export async function wakeStalled({ engine, queue, memory, shardsWith }: Pass): Promise<Progress> {
  if (queue.kind === "pull" || queue.kind === "retired" || queue.paused) return NOTHING;
  const now = engine.clock.now();
  // Reversed, the range with the plain lane is always the first, and so keeps its name in `heads`.
  const dueNow = dueRanges(queue, now).reverse();
  const reads = dueRanges(queue, now + NEARLY_DUE_MS)
    .reverse()
    .flatMap((range, i) =>
      shardsWith("queued").map(async (shard) => {
        const [row] = await scanShard(engine, queue, shard, range, 1);
        return row ? [{ shard, name: shard + i, row, range: dueNow[i] ?? range }] : [];
      }),
    );
  const firsts = (await all(reads)).flat();
  const due = firsts.filter(({ row }) => timeOf(row) <= now);
  // The queue is looked at each minute until these jobs have started.
  const progress = { ...NOTHING, nextAt: firsts.length > 0 ? 0 : Infinity };
  const { revision } = queue.record;
  const limiter = due.length > 0 ? await readQueueLimiter(engine, queue) : undefined;
  if (parksJobs(queue)) {
    if (due.length > 0) await sendTake(engine, queue);
    // Or else until the time for which a rate holds them all back.
    const isHeld = limiter?.lookAt && !limiter.lead && due.length === firsts.length;
    return isHeld ? { ...progress, nextAt: limiter.lookAt as number } : progress;
  }

  // Limits that have left the code, or were lifted by a request that then died, leave jobs parked.
  const wereParked = limiter?.backlog ?? limiter?.lead ?? limiter?.lookAt;
  if (due.length > 0 && (revision !== memory.revision || wereParked)) await sendTake(engine, queue);

  const heads: SweepMemory["heads"] = {};
  const wakes = due.map(async ({ shard, name, row: { key }, range }) => {
    const seen = memory.heads[name];
    heads[name] = seen?.key === key ? seen : { key, wakes: 0, nextWakeAt: 0 };
    if (seen?.key !== key || now < seen.nextWakeAt) return;
    const rows = await scanShard(engine, queue, shard, range, JOBS_PER_SHARD);
    await all(rows.map((row) => wake(engine, queue, { id: idOf(row), lane: laneOf(row) })));
    progress.count += rows.length;
    // Backing off keeps a queue that nobody serves from filling with wake-ups.
    const minutes = Math.min(2 ** seen.wakes, LONGEST_PAUSE_MINUTES);
    heads[name] = { key, wakes: seen.wakes + 1, nextWakeAt: now + minutes * 60_000 };
  });
  await all(wakes);
  Object.assign(memory, { heads, revision });
  return progress;
}
