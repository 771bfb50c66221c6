/** Reads the due jobs of the `queued` index: the first few of each lane. */
import { all } from "../base/tasks.js";
import { EVERY_RANK, type DueRead } from "../engine/due-jobs.js";
import { stateOf, type Engine } from "../engine/engine.js";
import { orderAt, type DueJob } from "../engine/lane-list.js";
import { shardOf, SHARDS } from "../model/ids.js";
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
import {
  filedLane,
  idOf,
  indexRange,
  isResumedRow,
  laneRange,
  laneStart,
  timeOf,
} from "../records/rows.js";
import type { KeyRange } from "../storage/scan.js";
import type { Row } from "../storage/store.js";

export const PAGE_JOBS = 64;

/** The most that follow a full lane. With several deep lanes, each needs only its first few jobs. */
const SHORT_PAGE_JOBS = 16;

/**
 * In each shard and priority, a read takes about this many lanes from the start, and as many from the
 * one whose turn it is. So its cost has a bound, however many tenants wait. Parked lanes do not count.
 */
const RUN_LANES = 12;

/** Ends the name of a stand-in for lanes that were skipped. It sorts after "|" and every digit, and so just before them. */
export const GAP = "}";

export interface IndexRead extends DueRead {
  /** The jobs of the delayed lane that have fallen due, and whether there may be more. */
  fallenDue: string[];
  hasMoreFallenDue: boolean;
  /** When the first job that is not due yet will be. */
  nextAt: number;
}

/** The lanes whose rank is below `ranks`. */
export function rangeOfRanks(ranks: number): KeyRange {
  const whole = indexRange("queued");
  if (ranks === EVERY_RANK) return whole;
  const to = ranks === 1 ? laneStart(laneName(1, "")) : whole.to;
  return { from: laneStart(laneName(0, "")), to };
}

export async function readDue(
  engine: Engine,
  queue: Queue,
  pageJobs: number,
  range = indexRange("queued"),
  shards: readonly string[] = SHARDS,
): Promise<IndexRead> {
  const reader = new LaneReader(engine, queue, pageJobs);
  await all(shards.map((shard) => reader.read(shard, range)));
  return reader.result();
}

const orderOfRow = (row: Row): number => orderAt(timeOf(row), isResumedRow(row));

class LaneReader {
  readonly #now: number;
  readonly #rows: Row[] = [];
  readonly #unread = new Map<string, string[]>();
  /** For a lane that was cut short, the order up to which none of its jobs is missing. */
  readonly #cut = new Map<string, number>();

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
    private readonly pageJobs: number,
  ) {
    this.#now = engine.clock.now();
  }

  #leave(lane: string, shard: string, order: number): void {
    this.#unread.set(lane, [...(this.#unread.get(lane) ?? []), shard]);
    this.#cut.set(lane, Math.min(order, this.#cut.get(lane) ?? order));
  }

  /** Reads a page, and goes on after the last lane that it has whole or that fills it. */
  async read(shard: string, { from, to }: KeyRange): Promise<void> {
    const { engine, queue, pageJobs } = this;
    const { list, parked } = stateOf(engine, queue).due;
    const turnAt = (lane: string): string =>
      laneRange(laneName(rankOf(lane), list.turns[rankOf(lane)] ?? "")).to;
    /** The lanes read so far in each run. */
    const counts = new Map<string, number>();
    const runOf = (lane: string): string => `${rankOf(lane)} ${laneStart(lane) < turnAt(lane)}`;
    for (let size = pageJobs; from < to;) {
      const page = await scanShard(engine, queue, shard, { from, to }, size);
      if (page.length < size) return void this.#rows.push(...page);
      const lanes = [...new Set(page.map(filedLane))];
      const isFilled = lanes.length === 1;
      const unfinished = isFilled ? undefined : lanes.pop();
      this.#rows.push(...page.filter((row) => filedLane(row) !== unfinished));
      const last = lanes.at(-1) as string;
      const order = orderOfRow(page.at(-1) as Row);
      if (isFilled && order <= this.#now) this.#leave(last, shard, order);
      if (lanes.length > 1) size = Math.max(pageJobs, Math.min(4 * size, PAGE_JOBS));
      else
        size = isFilled && last !== DELAYED_LANE ? Math.min(pageJobs, SHORT_PAGE_JOBS) : pageJobs;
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
      this.#leave(last + GAP, shard, 0);
      from = next;
    }
  }

  result(): IndexRead {
    const now = this.#now;
    const unread = this.#unread;
    const rows = this.#rows.sort((a, b) => (a.key < b.key ? -1 : 1));
    const due = rows
      .filter((row) => timeOf(row) <= now)
      .map((row): DueJob => ({ id: idOf(row), lane: filedLane(row), order: orderOfRow(row) }));
    const isRead = ({ lane, order }: DueJob): boolean => order <= (this.#cut.get(lane) ?? now);
    for (const { id, lane } of due.filter((job) => !isRead(job)))
      if (!unread.get(lane)?.includes(shardOf(id))) unread.get(lane)?.push(shardOf(id));
    return {
      jobs: due.filter((job) => job.lane !== DELAYED_LANE && isRead(job)),
      hasMoreFallenDue: unread.delete(DELAYED_LANE),
      unread,
      fallenDue: due.flatMap(({ id, lane }) => (lane === DELAYED_LANE ? id : [])),
      nextAt: rows
        .map(timeOf)
        .reduce((first, at) => (at > now && at < first ? at : first), Infinity),
    };
  }
}
