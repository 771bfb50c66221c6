/** Due jobs by lane, and the order in which the lanes take turns. */
import { isRunnable, type Candidate, type Snapshot } from "../model/job.js";
import { rankOf, tenantIdOf } from "../model/lanes.js";
import { PRIORITIES } from "../model/priorities.js";

export interface DueJob extends Candidate {
  lane: string;
  /** Its place in the lane. See `orderAt`. */
  order: number;
  /** Whether it is known from the index, and not from a wake-up. */
  isListed?: boolean;
  /** When its wake-up came here, if it had one. */
  wokenAt?: number;
}

export type ChosenJob = DueJob & { known: Snapshot };

/** A copy that calls its job not due may be stale, so only a read may turn a job away. */
export function isDue(job: DueJob, now: number): job is ChosenJob {
  return isRunnable(job.known?.job) && job.known.job.runAt <= now;
}

/** A lane's jobs go oldest first, after the resumed parents, whose order is below zero. */
export function orderAt(runAt: number, isResumed: boolean | undefined): number {
  return isResumed ? runAt - 10 ** 15 : runAt;
}

export interface Lane {
  name: string;
  rank: number;
  tenantId: string;
  jobs: DueJob[];
  /** The shards in which the index has later jobs of the lane. */
  unread: string[];
}

export class LaneList {
  /** For each rank, the tenant that had the last turn. */
  turns: string[];
  readonly lanes = new Map<string, Lane>();
  readonly jobs = new Map<string, DueJob>();
  /** How many of the jobs came from wake-ups. */
  woken = 0;

  /** `firstTurn` is random, so that no tenant is always the first on a new instance. */
  constructor(firstTurn: string) {
    this.turns = PRIORITIES.map(() => firstTurn);
  }

  lane(name: string): Lane {
    let lane = this.lanes.get(name);
    if (!lane) {
      lane = { name, rank: rankOf(name), tenantId: tenantIdOf(name), jobs: [], unread: [] };
      this.lanes.set(name, lane);
    }
    return lane;
  }

  /** Adds the jobs that are not there yet. Among jobs of one time, they go `first` or else last. */
  insert(jobs: DueJob[], { first = false } = {}): void {
    const changed = new Set<Lane>();
    for (const job of first ? jobs.toReversed() : jobs) {
      if (this.jobs.has(job.id)) continue;
      const lane = this.lane(job.lane);
      this.jobs.set(job.id, job);
      this.woken += Number(!job.isListed);
      lane.jobs[first ? "unshift" : "push"](job);
      changed.add(lane);
    }
    // The sort is stable, so the jobs of one pack stay together and are claimed together.
    for (const lane of changed) lane.jobs.sort((a, b) => a.order - b.order);
  }

  /** A lane goes with its last job, unless the index has more. */
  delete(job: DueJob): void {
    const lane = this.lane(job.lane);
    lane.jobs.splice(lane.jobs.indexOf(job), 1);
    this.jobs.delete(job.id);
    this.woken -= Number(!job.isListed);
    this.setUnread(lane, lane.unread);
  }

  setUnread(lane: Lane, shards: string[]): void {
    lane.unread = shards;
    if (lane.jobs.length + shards.length === 0) this.lanes.delete(lane.name);
  }

  /** Removes and returns the chosen jobs. */
  remove(chooses: (job: DueJob) => boolean | undefined): DueJob[] {
    const removed = [...this.lanes.values()].flatMap(({ jobs }) => jobs.filter(chooses));
    for (const job of removed) this.delete(job);
    return removed;
  }

  /** The lanes of one rank, from the one whose turn it is. */
  ring(rank: number): Lane[] {
    const last = this.turns[rank] as string;
    const hadTurn = ({ tenantId }: Lane): number => Number(tenantId <= last);
    return [...this.lanes.values()]
      .filter((lane) => lane.rank === rank)
      .sort((a, b) => hadTurn(a) - hadTurn(b) || (a.tenantId < b.tenantId ? -1 : 1));
  }

  /** The next turn goes to the lane after this one. */
  hadTurn(lane: string): void {
    this.turns[rankOf(lane)] = tenantIdOf(lane);
  }
}
