/** Wakes due jobs whose wake-up was lost: to a crash between commit and send, or a killed host. */
import { all } from "../../base/tasks.js";
import type { Engine } from "../../engine/engine.js";
import { controlPartition, SHARDS } from "../../model/ids.js";
import { parksJobs, type Queue } from "../../model/queue.js";
import { sendTake, wake } from "../../notify/wake.js";
import { putDocument, readDocument } from "../../records/documents.js";
import { scanShard } from "../../records/indexes.js";
import { dueRanges, idOf, laneOf } from "../../records/rows.js";
import { hasBacklog } from "../../scheduler/limiter.js";

const JOBS_PER_SHARD = 256;
const LONGEST_PAUSE_MINUTES = 60;

/** The first due job of a range in one shard, as the last sweep saw it. */
interface Head {
  key: string;
  wakes: number;
  nextWakeAt: number;
}

interface Memory {
  heads: (Head | null)[];
  /** The settings for which parked jobs have been woken. */
  revision?: string;
}

/** Returns how many jobs it woke. */
export async function wakeStalled(engine: Engine, queue: Queue): Promise<number> {
  if (queue.kind === "pull" || queue.kind === "retired" || queue.paused) return 0;
  const now = engine.clock.now();
  const parts = dueRanges(queue, now)
    .reverse()
    .flatMap((range) =>
      SHARDS.map((shard) => (limit: number) => scanShard(engine, queue, shard, range, limit)),
    );
  const oldest = await all(parts.map(async (read) => ({ read, key: (await read(1))[0]?.key })));
  const waiting = oldest.some(({ key }) => key !== undefined);
  if (parksJobs(queue)) {
    if (waiting) await sendTake(engine, queue);
    return 0;
  }

  const address = { partition: controlPartition(queue), key: "sweep" };
  const before = (await readDocument<Memory>(engine, address)) ?? { heads: SHARDS.map(() => null) };
  const { revision } = queue.record;
  // Limits that have left the code, or were lifted by a request that then died, leave jobs parked.
  if (waiting && (revision !== before.revision || (await hasBacklog(engine, queue))))
    await sendTake(engine, queue);

  let woken = 0;
  const heads = oldest.map(async ({ read, key }, part): Promise<Head | null> => {
    const seen = before.heads[part];
    if (key === undefined) return null;
    if (seen?.key !== key) return { key, wakes: 0, nextWakeAt: 0 };
    if (now < seen.nextWakeAt) return seen;
    const rows = await read(JOBS_PER_SHARD);
    await all(rows.map((row) => wake(engine, queue, { id: idOf(row), lane: laneOf(row) })));
    woken += rows.length;
    // Backing off keeps a queue that nobody serves from filling with wake-ups.
    const minutes = Math.min(2 ** seen.wakes, LONGEST_PAUSE_MINUTES);
    return { key, wakes: seen.wakes + 1, nextWakeAt: now + minutes * 60_000 };
  });
  const after: Memory = { heads: await all(heads), revision };
  if (JSON.stringify(after) !== JSON.stringify(before)) await putDocument(engine, address, after);
  return woken;
}
