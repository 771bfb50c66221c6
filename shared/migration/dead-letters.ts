/** Up to format 2, a dead job's index row has only its last error's message. Any write to the job adds the rest. */
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import type { Job } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { commit } from "../records/commit.js";
import { rangeAfter, scanShard } from "../records/indexes.js";
import { idOf, indexRange } from "../records/rows.js";
import { saveProgress, type ShardProgress } from "./recount.js";

const PAGE_JOBS = 100;

const decide = (job: Job | undefined): Job | undefined => (job?.stale ? job : undefined);

/** Does the page of dead letters that follows the key `after`. */
export async function addCauses(
  engine: Engine,
  queue: Queue,
  shard: string,
  after: string | undefined,
): Promise<ShardProgress> {
  const range = rangeAfter(indexRange("dead"), after);
  const rows = await scanShard(engine, queue, shard, range, PAGE_JOBS);
  const old = rows.filter(({ fields }) => !fields.cause);
  await all(old.map((row) => commit(engine, queue, { id: idOf(row), decide })));
  const deadAfter = rows.length < PAGE_JOBS ? range.to : rows.at(-1)?.key;
  return saveProgress(engine, queue, shard, { deadAfter });
}
