/** Reads the due jobs of the `queued` index: the first few of each lane. */
import { all } from "../base/tasks.js";
import { EVERY_RANK, type DueRead } from "../engine/due-jobs.js";
import { stateOf, type Engine } from "../engine/engine.js";
import type { DueJob } from "../engine/lane-list.js";
import { SHARDS } from "../model/ids.js";
import {
  DELAYED_LANE,
  laneName,
  NO_TENANT,
  PLAIN_LANE,
  rankOf,
  tenantIdOf,
} from "../model/lanes.js";
import type { Queue } from "../model/queue.js";
import { scanShard } from "../records/indexes.js";
import { idOf, indexRange, filedLane, laneRange, laneStart, timeOf } from "../records/rows.js";
import type { KeyRange } from "../storage/scan.js";
import type { Row } from "../storage/store.js";

export const PAGE_JOBS = 64;

/** The page that follows a full lane. With several deep lanes, each needs only its first few jobs. */
const SHORT_PAGE_JOBS = 16;

/**
 * In each shard and priority, a read takes about this many lanes from the start, and as many from the
 * one whose turn it is. So its cost has a bound, however many tenants wait. Parked lanes do not count.
 */
const RUN_LANES = 12;

export interface IndexRead extends DueRead {
  /** The jobs of the delayed lane that have fallen due, and whether there may be more. */
  fallenDue: string[];
  hasMoreFallenDue: boolean;
  /** When the first job that is not due yet will be. */
  nextAt: number;
}

/** Reads the lanes whose rank is below `ranks`. */
export async function readDue(
  engine: Engine,
  queue: Queue,
  { ranks = EVERY_RANK, pageJobs = PAGE_JOBS } = {},
): Promise<IndexRead> {
  const whole = indexRange("queued");
  const from = ranks === EVERY_RANK ? whole.from : laneStart(laneName(0, ""));
  const to = ranks === 1 ? laneStart(laneName(1, "")) : whole.to;
  const reader = new LaneReader(engine, queue, pageJobs);
  await all(SHARDS.map((shard) => reader.read(shard, { from, to })));
  return reader.result();
}

class LaneReader {
  readonly #now: number;
  readonly #rows: Row[] = [];
  readonly #cut = new Map<string, number>();
  readonly #skipped: (KeyRange & { shard: string; gap: string })[] = [];

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
    private readonly pageJobs: number,
  ) {
    this.#now = engine.clock.now();
  }

  /** Reads a page, and goes on after the last lane that it has whole or that fills it. */
  async read(shard: string, { from, to }: KeyRange): Promise<void> {
    const { engine, queue } = this;
    const { list, parked } = stateOf(engine, queue).due;
    const turnAt = (lane: string): string =>
      laneRange(laneName(rankOf(lane), list.turns[rankOf(lane)] ?? "")).to;
    /** The lanes read so far in each run. */
    const counts = new Map<string, number>();
    const runOf = (lane: string): string => `${rankOf(lane)} ${laneStart(lane) < turnAt(lane)}`;
    for (let size = this.pageJobs; from < to;) {
      const page = await scanShard(engine, queue, shard, { from, to }, size);
      if (page.length < size) return void this.#rows.push(...page);
      const lanes = [...new Set(page.map(filedLane))];
      const isFilled = lanes.length === 1;
      const unfinished = isFilled ? undefined : lanes.pop();
      this.#rows.push(...page.filter((row) => filedLane(row) !== unfinished));
      const last = lanes.at(-1) as string;
      const time = timeOf(page.at(-1) as Row);
      if (isFilled && time <= this.#now)
        this.#cut.set(last, Math.min(time, this.#cut.get(last) ?? time));
      size = isFilled && last !== DELAYED_LANE ? SHORT_PAGE_JOBS : this.pageJobs;
      from = laneRange(last).to;
      if (last === PLAIN_LANE) return;
      if (last === DELAYED_LANE) continue;

      for (const lane of lanes)
        if (!parked.has(tenantIdOf(lane)))
          counts.set(runOf(lane), (counts.get(runOf(lane)) ?? 0) + 1);
      if ((counts.get(runOf(last)) ?? 0) < RUN_LANES) continue;
      // The lane without a tenant is the last of its priority, and is always read.
      const runEnd = laneStart(laneName(rankOf(last), NO_TENANT));
      const next = laneStart(last) < turnAt(last) && turnAt(last) < runEnd ? turnAt(last) : runEnd;
      if (next <= from) continue;
      // The stand-in for the skipped lanes sorts just after `last`, since "}" follows "|" and every digit.
      this.#skipped.push({ shard, from, to: next, gap: `${last}}` });
      from = next;
    }
  }

  result(): IndexRead {
    const now = this.#now;
    const cut = this.#cut;
    const rows = this.#rows
      .sort((a, b) => (a.key < b.key ? -1 : 1))
      .map((row) => ({ id: idOf(row), lane: filedLane(row), runAt: timeOf(row) }));
    const due = rows.filter(({ runAt }) => runAt <= now);
    const hasMoreFallenDue = cut.delete(DELAYED_LANE);
    const isRead = ({ lane, runAt }: DueJob): boolean => runAt <= (cut.get(lane) ?? now);
    const isSkipped = ({ id, lane }: DueJob): boolean =>
      this.#skipped.some(
        ({ shard, from, to }) =>
          id.startsWith(shard) && from <= laneStart(lane) && laneStart(lane) < to,
      );
    return {
      jobs: due.filter((job) => job.lane !== DELAYED_LANE && isRead(job)),
      cut,
      gaps: this.#skipped.map(({ gap }) => gap),
      covers: (job) => isRead(job) && !isSkipped(job) && !hasMoreFallenDue,
      fallenDue: due.flatMap(({ id, lane }) => (lane === DELAYED_LANE ? id : [])),
      hasMoreFallenDue,
      nextAt: rows.reduce((at, { runAt }) => (runAt > now ? Math.min(at, runAt) : at), Infinity),
    };
  }
}
