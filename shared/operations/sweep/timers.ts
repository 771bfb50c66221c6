/** The sweep's two parts in a job's timer, which model/timer.ts draws. */
import { PACK_JOBS } from "../../base/limits.js";
import { all, chunks, groupBy, inRounds } from "../../base/tasks.js";
import { DELAYED_LANE, PLAIN_LANE } from "../../model/lanes.js";
import { NEARLY_DUE_MS } from "../../model/timer.js";
import { sendPack, type PackTask } from "../../notify/wake.js";
import { tend } from "../../outbox/tend.js";
import { rangeAfter, scanShard } from "../../records/indexes.js";
import {
  idOf,
  indexRange,
  laneOf,
  laneRange,
  readJobs,
  sortable,
  timeOf,
} from "../../records/rows.js";
import type { KeyRange } from "../../storage/scan.js";
import type { Row } from "../../storage/store.js";
import { combine, type Pass, type Progress } from "./pass.js";

const OVERDUE_PER_SHARD = 100;

/** Tends the jobs whose lease has ended, or whose next look has passed. */
export async function tendOverdue(
  { engine, queue, shardsWith }: Pass,
  index: "running" | "timer",
): Promise<Progress> {
  const shards = shardsWith(index).map(async (shard): Promise<Progress> => {
    const rows = await scanShard(engine, queue, shard, indexRange(index), OVERDUE_PER_SHARD);
    const due = rows.filter((row) => timeOf(row) <= engine.clock.now());
    // Reading first lets the changes to one shard share transactions.
    const jobs = await readJobs(engine, queue, [...new Set(due.map(idOf))]);
    const outcomes = await all(jobs.map((known) => tend(engine, queue, known)));
    // A job that has been moved is gone.
    const count = outcomes.filter(({ changed, current }) => changed || !current).length;
    const more = count > 0 && due.length === OVERDUE_PER_SHARD;
    return { count, more, nextAt: rows[0] ? timeOf(rows[0]) : Infinity };
  });
  return combine(await all(shards));
}

const DISTANT_PER_SHARD = 64;

/** Jobs that are due within the same half second share a message, and start at the last of their times. */
const SHARED_MS = 500;

/** Sends the wake-ups of distant jobs once they are nearly due. Their writers sent none. */
export async function wakeDistant(pass: Pass): Promise<Progress> {
  const { queue, shardsWith } = pass;
  const lanes = queue.record.hasLanes ? [PLAIN_LANE, DELAYED_LANE] : [PLAIN_LANE];
  const parts = [wakeIn(pass, "look", "timer", indexRange("timer"), shardsWith("timer"))];
  for (const lane of queue.handler ? lanes : [])
    parts.push(wakeIn(pass, "run", lane, laneRange(lane), shardsWith("queued")));
  return combine(await all(parts));
}

/** Goes on in a range from where the last sweep got to, which it remembers under `name`. */
async function wakeIn(
  { engine, queue, memory }: Pass,
  task: PackTask,
  name: string,
  range: KeyRange,
  shards: string[],
): Promise<Progress> {
  const end = range.from + sortable(Math.floor(engine.clock.now()) + NEARLY_DUE_MS + 1);
  const reads = shards.map(async (shard) => {
    const rest = rangeAfter(range, memory.woken[shard + name]);
    const rows = await scanShard(engine, queue, shard, rest, DISTANT_PER_SHARD);
    const reached = rows.filter(({ key }) => key < end);
    const distant = reached.filter(({ fields }) => fields.distant);
    const more = reached.length === DISTANT_PER_SHARD;
    const next = rows[reached.length];
    const nextAt = next ? timeOf(next) - NEARLY_DUE_MS : Infinity;
    const woken = { [shard + name]: more ? reached.at(-1)?.key : end };
    return { distant, woken, count: distant.length, more, nextAt };
  });
  const pages = await all(reads);
  // The jobs are read at their time. Reading minutes' worth of them here would hold up those that are due.
  const groups = groupBy(
    pages.flatMap(({ distant }) => distant),
    (row) => (row.fields.distant === "alone" ? row : Math.ceil(timeOf(row) / SHARED_MS)),
  );
  const send = (pack: Row[]): Promise<void> => {
    const jobs = pack.map((row) => ({ id: idOf(row), lane: laneOf(row) }));
    return sendPack(engine, queue, jobs, Math.max(...pack.map(timeOf)), task);
  };
  const packs = [...groups.values()].flatMap((group) => chunks(group, PACK_JOBS));
  await inRounds(packs, PACK_JOBS, send);
  for (const { woken } of pages) Object.assign(memory.woken, woken);
  return combine(pages);
}
