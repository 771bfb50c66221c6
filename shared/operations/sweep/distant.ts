/** Sends the wake-ups of distant jobs once they are nearly due. Their writers sent none. */
import { all } from "../../base/tasks.js";
import { followUp } from "../../enqueue/follow-up.js";
import { isRunnable, NEARLY_DUE_MS } from "../../model/job.js";
import { DELAYED_LANE, PLAIN_LANE } from "../../model/lanes.js";
import { rangeAfter, scanShard } from "../../records/indexes.js";
import { idOf, laneRange, readJobs, sortable, timeOf } from "../../records/rows.js";
import { combine, NOTHING, type Pass, type Progress } from "./pass.js";

const JOBS_PER_SHARD = 128;

export async function wakeDistant({ engine, queue, memory, shardsWith }: Pass): Promise<Progress> {
  if (!queue.handler) return NOTHING;
  const near = Math.floor(engine.clock.now()) + NEARLY_DUE_MS;
  const wakeLane = async (shard: string, lane: string): Promise<Progress> => {
    const range = laneRange(lane);
    const end = range.from + sortable(near + 1);
    const rest = rangeAfter(range, memory.woken[shard + lane]);
    const rows = await scanShard(engine, queue, shard, rest, JOBS_PER_SHARD);
    const reached = rows.filter(({ key }) => key < end);
    const jobs = await readJobs(
      engine,
      queue,
      reached.filter(({ fields }) => fields.distant).map(idOf),
    );
    const waiting = jobs.filter(({ job }) => isRunnable(job));
    await all(waiting.map((current) => followUp(engine, queue, { changed: true, current })));
    const more = reached.length === JOBS_PER_SHARD;
    memory.woken[shard + lane] = more ? reached.at(-1)?.key : end;
    const next = rows[reached.length];
    return { count: waiting.length, more, nextAt: next ? timeOf(next) - NEARLY_DUE_MS : Infinity };
  };
  const lanes = queue.record.hasLanes ? [PLAIN_LANE, DELAYED_LANE] : [PLAIN_LANE];
  return combine(
    await all(shardsWith("queued").flatMap((shard) => lanes.map((lane) => wakeLane(shard, lane)))),
  );
}
