/** Reads a queue's counts and the time of its oldest job, in a bounded number of requests. */
import { all, groupBy } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { SHARDS } from "../model/ids.js";
import { addCounts, type ByIndex, type Figures } from "../model/counts.js";
import { PLAIN_LANE } from "../model/lanes.js";
import type { Queue } from "../model/queue.js";
import { LIMITS, type Row } from "../storage/store.js";
import { readCountsAndQueued } from "./counters.js";
import { scanShard } from "./indexes.js";
import { filedLane, idOf, indexRange, laneRange, readJobs, timeOf } from "./rows.js";

/** The reads that may follow the first of each shard, to look for older jobs. */
const FURTHER_READS = 20;

/** How many shards have their further lanes read at once. Shards tend to have the same lanes. */
const PARALLEL_SHARDS = 4;
const LANE_ROWS = 200;

export async function readFigures(engine: Engine, queue: Queue): Promise<Figures> {
  const shards = await all(SHARDS.map((shard) => readCountsAndQueued(engine, queue, shard)));
  const counts = shards.reduce<ByIndex>((sum, shard) => addCounts(sum, shard.counts), {});
  const withBlocked = shards.filter((shard) => shard.counts.blocked).map(({ shard }) => shard);
  const deep = shards.flatMap(({ shard, queued, hasMore }) =>
    hasMore ? lanesAfter(shard, queued) : [],
  );
  const share = withBlocked.length > 0 && deep.length > 0 ? FURTHER_READS / 2 : FURTHER_READS;
  const times = await all([
    firstInLanes(engine, queue, deep, share),
    firstBlocked(engine, queue, withBlocked, share),
  ]);
  const first = Math.min(...times, ...shards.map(({ queued }) => firstOf(queued)));
  return {
    counts,
    firstRunAt: first < Infinity ? first : undefined,
  };
}

function firstOf(rows: Row[]): number {
  return rows.reduce((first, row) => Math.min(first, timeOf(row)), Infinity);
}

interface Unread {
  shard: string;
  from: string;
}

/** A lane's first job is its oldest, so a full page is followed by the next lane. */
function lanesAfter(shard: string, page: Row[]): Unread[] {
  const lane = filedLane(page.at(-1) as Row);
  return lane === PLAIN_LANE ? [] : [{ shard, from: laneRange(lane).to }];
}

async function firstInLanes(
  engine: Engine,
  queue: Queue,
  unread: Unread[],
  reads: number,
): Promise<number> {
  const { to } = indexRange("queued");
  let first = Infinity;
  while (unread.length > 0 && reads > 0) {
    const round = unread.splice(0, Math.min(reads, PARALLEL_SHARDS));
    reads -= round.length;
    const pages = round.map(async ({ shard, from }) => {
      const page = await scanShard(engine, queue, shard, { from, to }, LANE_ROWS);
      first = Math.min(first, firstOf(page));
      return page.length === LANE_ROWS ? lanesAfter(shard, page) : [];
    });
    unread.unshift(...(await all(pages)).flat());
  }
  return first;
}

/** A blocked job's index row holds no time, so the first jobs of the longest order keys are read. */
async function firstBlocked(
  engine: Engine,
  queue: Queue,
  shards: string[],
  reads: number,
): Promise<number> {
  // Most of the reads go to the index, and the rest to jobs.
  const pages = shards
    .slice(0, 0.8 * reads)
    .map((shard) => scanShard(engine, queue, shard, indexRange("blocked"), LIMITS.pageRows));
  const rows = (await all(pages)).flat().filter(({ fields }) => fields.state !== "dead");
  const ids = [...groupBy(rows, ({ key }) => key.split("|")[1]).values()]
    .sort((a, b) => b.length - a.length)
    .slice(0, reads - pages.length)
    .map(([row]) => idOf(row as Row));
  return Math.min(...(await readJobs(engine, queue, ids)).map(({ job }) => job.runAt));
}
