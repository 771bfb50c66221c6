/**
 * The due jobs of one queue that this instance knows of, in the order that they should start.
 *
 * Where jobs are parked or pulled, the `queued` index is the source, and each read of it replaces the
 * list. A wake-up only saves that read while nothing else is known to wait.
 *
 * In any other queue the wake-ups are the source, and they spread its jobs over the instances. The
 * index only lends the jobs that should go before those at hand. Each still has its own wake-up.
 */
import { groupBy } from "../base/tasks.js";
import { shardOf } from "../model/ids.js";
import { payloadSize, type Candidate, type Job } from "../model/job.js";
import { PLAIN_LANE } from "../model/lanes.js";
import { PRIORITIES } from "../model/priorities.js";
import { LaneList, orderAt, type DueJob, type Lane } from "./lane-list.js";

/** What a read of the index found. */
export interface DueRead {
  jobs: DueJob[];
  /** The lanes that have more due jobs than were read, each with the shards that hold them. */
  unread: Map<string, string[]>;
}

export const EVERY_RANK: number = PRIORITIES.length;

/** Past this many jobs, wake-ups are left to the index. */
const MOST_JOBS = 8192;

/** Past this many jobs, only the copies of small rows are kept. */
const MOST_LARGE_COPIES = 64;
const SMALL_BYTES = 1024;
const SMALL_LOG_BYTES = 2048;

function isSmall(job: Job): boolean {
  return payloadSize(job) <= SMALL_BYTES && (job.log?.bytes ?? 0) <= SMALL_LOG_BYTES;
}

/** A tenant's slot can come free with no news: its lease ends, or it is given back during the request that is denied it. */
const SLOT_RECHECK_MS = 2000;

export class DueJobs {
  /** Whether the index is the source. */
  usesIndex = false;
  /** Whether the index may have due jobs that came after it was read, and whether it must be read before the next start. */
  more = false;
  isExpired = false;
  /**
   * The last read of the whole index: when it began, when its next job falls due, how many lanes it
   * found, and how the claims have gone since.
   */
  read = { at: -Infinity, nextAt: Infinity, lanes: 0, starts: 0, missesInARow: 0 };
  /** When the higher priorities were last read. */
  probedAt = -Infinity;
  /** When a job that the index had lent last proved to be taken. */
  lostAt = -Infinity;
  /** The jobs whose wake-up is still open. It sends them back itself if they are not claimed. */
  readonly awaited = new Set<string>();
  /** The tenants that are at their own limits, each until a time, or until `Infinity` for a slot. Their lanes are passed over. */
  readonly parked = new Map<string, number>();
  #recheckAt = -Infinity;
  readonly list: LaneList;
  /** The jobs that have left the list, and whose claims have yet to end. */
  readonly #taken = new Set<string>();
  /** While the index is read: the jobs that this list knows better than that read does. */
  #changed: Set<string> | undefined;

  constructor(firstTurn: string) {
    this.list = new LaneList(firstTurn);
  }

  get size(): number {
    return this.list.jobs.size;
  }

  /** Whether there is nothing to start, to read or to come back for. */
  get isEmpty(): boolean {
    return this.usesIndex ? !this.more && this.list.lanes.size === 0 : this.list.woken === 0;
  }

  get hasTaken(): boolean {
    return this.#taken.size > 0;
  }

  /** The rank of the next job that is known to wait. */
  get nextRank(): number | undefined {
    const { jobs, unread } = this.upcoming(1);
    return jobs[0] ? this.list.lane(jobs[0].lane).rank : unread?.rank;
  }

  /** Whether the job is on its way from the list to a claim. */
  isTaken(id: string): boolean {
    return this.#taken.has(id);
  }

  /** Whether the job is in the list, or on its way from there to a claim. */
  has(id: string): boolean {
    return this.list.jobs.has(id) || this.#taken.has(id);
  }

  /** A job without a copy of its row counts as due since `now`. */
  add(hints: Candidate[], now: number, source: Pick<DueJob, "isListed" | "wokenAt"> = {}): void {
    const { list } = this;
    const jobs: DueJob[] = [];
    for (const { id, known, lane = known?.job.lane ?? PLAIN_LANE } of hints) {
      const size = this.size + jobs.length;
      const isKept = known && (size < MOST_LARGE_COPIES || isSmall(known.job));
      const order = orderAt(known?.job.runAt ?? now, known?.job.isResumed);
      const present = list.jobs.get(id);
      if (present?.isListed && !this.usesIndex) list.delete(present);
      // A job's later wake-up may be for another state of it, so neither copy is trusted.
      if (present && list.jobs.has(id)) present.known = undefined;
      else if (this.usesIndex && (size >= MOST_JOBS || this.#mayPass(lane, order)))
        this.more = true;
      else {
        jobs.push({ id, lane, order, known: isKept ? known : undefined, ...source });
        this.#changed?.add(id);
      }
    }
    list.insert(jobs);
  }

  /** Whether a job at the end of its lane might pass some that only the index has. */
  #mayPass(name: string, order: number): boolean {
    const lane = this.list.lanes.get(name);
    if (!lane || (!this.more && lane.unread.length === 0)) return false;
    return order >= (lane.jobs.at(-1)?.order ?? 0);
  }

  /** Adds a job that this instance has just stored, if jobs wait here and none is of its lane. Its wake-up would come too late. */
  notice(hint: Candidate, now: number): void {
    const { lane = PLAIN_LANE, runAt = Infinity } = hint.known?.job ?? {};
    if (this.size > 0 && runAt <= now && !this.list.lanes.has(lane))
      this.add([hint], now, { isListed: !this.usesIndex });
  }

  /** Has those of the tenants that wait for a slot asked for again. */
  unpark(tenantIds: Iterable<string> = this.parked.keys()): void {
    for (const id of tenantIds) if (this.parked.get(id) === Infinity) this.parked.delete(id);
  }

  /** Unparks the tenants whose time has come, and now and then all that wait for a slot. */
  unparkDue(now: number): void {
    for (const [id, until] of this.parked) if (until <= now) this.parked.delete(id);
    if (now < this.#recheckAt) return;
    this.#recheckAt = now + SLOT_RECHECK_MS;
    this.unpark();
  }

  /**
   * The next jobs to start: by priority, then one from each lane in turn, and `perLane` at most from
   * each. They end early at a lane whose next job only the index has, and that is `unread`.
   */
  upcoming(
    count: number,
    perLane = Infinity,
    passesUnread = false,
  ): { jobs: DueJob[]; unread?: Lane } {
    const jobs: DueJob[] = [];
    for (let rank = 0; rank < EVERY_RANK; rank++) {
      let ring = this.list.ring(rank).filter(({ tenantId }) => !this.parked.has(tenantId));
      for (let round = 0; round < perLane && ring.length > 0; round++) {
        for (const lane of ring) {
          const job = lane.jobs[round];
          if (jobs.length === count) return { jobs };
          if (job) jobs.push(job);
          else if (lane.unread.length > 0 && !passesUnread) return { jobs, unread: lane };
        }
        ring = ring.filter((lane) => lane.jobs.length > round);
      }
    }
    return { jobs };
  }

  /** Every job in the list, in the order of `upcoming`. */
  inOrder(): DueJob[] {
    return this.upcoming(Infinity, Infinity, true).jobs;
  }

  /** Takes jobs out of the list. End each with `putBack` or `settle`. */
  take<Taken extends DueJob>(jobs: Taken[]): Taken[] {
    for (const job of jobs) {
      this.#taken.add(job.id);
      this.#changed?.add(job.id);
      this.list.delete(job);
    }
    return jobs;
  }

  putBack(jobs: DueJob[]): void {
    for (const { id } of jobs) this.#taken.delete(id);
    this.list.insert(jobs, { first: true });
  }

  /** A job that was not `claimed` had been taken by another instance, or had ended. */
  settle({ id, lane: name, isListed }: DueJob, claimed: boolean, now: number): void {
    const { list, read } = this;
    this.#taken.delete(id);
    read.missesInARow = claimed ? 0 : read.missesInARow + 1;
    read.starts += Number(claimed);
    const lane = list.lanes.get(name);
    if (claimed || !isListed || this.usesIndex || !lane) return;
    // Others serve this lane. It is left to them, unless it outranks all that was woken here.
    const lent = lane.jobs.filter((job) => job.isListed);
    const isWoken = ({ rank, jobs }: Lane): boolean =>
      rank <= lane.rank && jobs.some((job) => !job.isListed);
    const isLeft = [...list.lanes.values()].some(isWoken);
    if (!isLeft) this.lostAt = now;
    for (const job of lent) list.delete(job);
    const shards = new Set([...lane.unread, ...lent.map((job) => shardOf(job.id))]);
    list.setUnread(list.lane(name), isLeft ? [] : [...shards]);
  }

  /** Has each row of a lane read again before it is used, since other instances are at work on it. */
  dropCopies(lane: string): void {
    for (const job of this.list.lanes.get(lane)?.jobs ?? []) job.known = undefined;
  }

  /** Removes the chosen jobs from the list, and returns them. */
  remove(chooses: (id: string) => boolean): DueJob[] {
    return this.list.remove(({ id }) => chooses(id));
  }

  /** As `remove`, and forgets what is known of the index and of the tenants' limits. */
  clear(chooses: (id: string) => boolean = () => true): DueJob[] {
    this.usesIndex = this.more = this.isExpired = false;
    if (this.list.lanes.size > 0) this.probedAt = -Infinity;
    this.parked.clear();
    for (const lane of this.list.lanes.values()) this.list.setUnread(lane, []);
    return this.remove(chooses);
  }

  /** Has the next `take` read the index first. */
  expire(): void {
    this.usesIndex = this.more = this.isExpired = true;
  }

  /** Replaces what the index had said of the lanes that a read `covers`. */
  async refresh(covers: (lane: Lane) => boolean, read: () => Promise<DueRead>): Promise<void> {
    const { list, usesIndex } = this;
    const changed = (this.#changed = new Set(this.#taken));
    const found = await read().finally(() => (this.#changed = undefined));

    const places = new Map([...list.jobs.keys()].map((id, i) => [id, i]));
    const placeOf = ({ id, lane }: DueJob): number =>
      (lane === PLAIN_LANE ? places.get(id) : undefined) ?? places.size;
    const fresh = found.jobs
      .filter(({ id }) => !changed.has(id))
      .map((job) => {
        const { known, wokenAt } = list.jobs.get(job.id) ?? {};
        return { ...job, known: job.known ?? known, wokenAt, isListed: true };
      })
      // Within a millisecond the plain lane's index is in no order, so its jobs keep the order they came in.
      .sort((a, b) => a.order - b.order || placeOf(a) - placeOf(b));
    const isStale = (job: DueJob): boolean | undefined =>
      usesIndex ? !changed.has(job.id) || found.unread.has(job.lane) : job.isListed;
    for (const lane of [...list.lanes.values()].filter(covers)) {
      for (const job of lane.jobs.filter(isStale)) list.delete(job);
      list.setUnread(lane, []);
    }

    // A lane keeps to the wake-ups that it has, since its older jobs are other instances'.
    const woken = new Set(usesIndex ? [] : list.lanes.keys());
    const lanes = groupBy(fresh, ({ lane }) => lane);
    const longest = Math.max(2, Math.floor(MOST_JOBS / 2 / lanes.size));
    for (const [name, jobs] of lanes) {
      const kept = woken.has(name) ? jobs.filter(({ order }) => order < 0) : jobs;
      list.insert(kept.slice(0, longest));
      const left = jobs.flatMap(({ id }) => (list.jobs.has(id) ? [] : shardOf(id)));
      if (left.length > 0)
        found.unread.set(name, [...new Set([...(found.unread.get(name) ?? []), ...left])]);
    }
    for (const [name, shards] of found.unread) {
      const isTaken = !list.lanes.has(name) && found.jobs.some(({ lane }) => lane === name);
      // A lane whose listed jobs are all being claimed must not keep the others waiting.
      if (isTaken) this.more = true;
      else list.lane(name).unread = shards;
    }
  }
}
