/**
 * The due jobs of one queue that this instance knows of, in the order that they should start. They
 * come from two places: wake-ups give hints, often with a copy of the row, and the `queued` index
 * gives the rest. This also decides when the index must be read again.
 */
import { payloadSize, type Candidate } from "../model/job.js";
import { laneName, PLAIN_LANE, tenantIdOf } from "../model/lanes.js";
import { PRIORITIES } from "../model/priorities.js";
import type { Grant } from "../model/limiter-rules.js";
import { LaneList, type DueJob, type Lane } from "./lane-list.js";
import { ParkedTenants } from "./parked-tenants.js";

/** What a read of the index found. */
export interface DueRead {
  jobs: DueJob[];
  /** The lanes that have more due jobs than were read, each with the time up to which none is missing. */
  cut: Map<string, number>;
  /** Stand-ins for runs of lanes that were not read at all. Each sorts just before its run. */
  gaps: string[];
  /** Whether the read would have found this job if it were still due. */
  covers(job: DueJob): boolean;
}

/** A read covers the lanes whose rank is below this. */
export const EVERY_RANK: number = PRIORITIES.length;

/** In all lanes together. Half of that is left for hints after a read. */
const MOST_JOBS = 16_384;

/** Past this many jobs, only the copies of small rows are kept. */
const MOST_LARGE_COPIES = 64;
const SMALL_BYTES = 1024;

/** A job can reach the index this long after its `runAt`, as a large batch is being stored. */
const ARRIVAL_MS = 1000;
const STALE_MS = 60_000;

/** How soon a new lane is noticed. With many lanes, a new tenant's turn is further off anyway. */
const NEW_LANE_MS = 1000;
const MS_PER_LANE = 20;

/** After this many jobs in a row that others had taken, reading the index again is cheaper. */
const MOST_MISSES = 8;

const longerThan = (lanes: Lane[], length: number): Lane[] =>
  lanes.filter(({ jobs }) => jobs.length > length);

export class DueJobs {
  /** Whether the index may hold due jobs that are not in this list. */
  more = false;
  /** Whether some of the jobs may have no wake-up anywhere, so that a scheduler must send one as it leaves. */
  lacksWakeUps = false;
  /** Whether the queue has jobs with a priority or a tenant. */
  hasLanes = false;
  readAt = -Infinity;
  /** The jobs whose wake-up is still open. It sends them back itself if they are not claimed. */
  readonly awaited = new Set<string>();
  readonly parked = new ParkedTenants();
  readonly list: LaneList;
  /** The jobs that have left the list, and whose claims have yet to end. */
  readonly #taken = new Set<string>();
  /** While the index is read: the jobs that this list knows better than that read does. */
  #changed: Set<string> | undefined;
  /** The tenants that may have jobs which another instance parked. The index is read once the list has none of their jobs. */
  readonly #expected = new Set<string>();
  #isExpired = false;
  /** The last read has every due job of the plain lane up to this time. */
  #completeUntil = -Infinity;
  /** How many lanes the last read found, and how many jobs have started since. */
  #laneCount = 0;
  #starts = 0;
  #higherReadAt = -Infinity;
  /** The highest rank that has been dropped from the list since that read, and left to the index. */
  #droppedRank = EVERY_RANK;
  #misses = 0;

  constructor(firstTurn: string) {
    this.list = new LaneList(firstTurn);
  }

  get size(): number {
    return this.list.size;
  }

  /** Whether there is nothing to start, to read or to come back for. */
  get isEmpty(): boolean {
    const waits = this.more || this.#expected.size > 0 || this.parked.nextEnd < Infinity;
    return !waits && this.list.lanes.length === 0;
  }

  /** Whether there may be jobs whose tenant is not at its limit. */
  get hasUnparked(): boolean {
    return this.more || this.list.lanes.some(({ tenantId }) => !this.parked.has(tenantId));
  }

  get hasUnread(): boolean {
    return this.more || this.list.lanes.some(({ more }) => more);
  }

  get hasTaken(): boolean {
    return this.#taken.size > 0;
  }

  /** Whether the job is in the list, or on its way from there to a claim. */
  has(id: string): boolean {
    return this.list.job(id) !== undefined || this.#taken.has(id);
  }

  /** A job without a copy of its row counts as due since `now`. */
  add(hints: Candidate[], now: number, isListed?: boolean): void {
    const jobs: DueJob[] = [];
    for (const { id, known, lane = known?.job.lane ?? PLAIN_LANE } of hints) {
      this.#changed?.add(id);
      this.hasLanes ||= lane !== PLAIN_LANE;
      // Whoever parked the tenant may have gone, and does not know of this job.
      this.parked.lift([tenantIdOf(lane)]);
      const present = this.list.job(id);
      const size = this.size + jobs.length;
      const isKept = known && (size < MOST_LARGE_COPIES || payloadSize(known.job) <= SMALL_BYTES);
      const copy = isKept ? known : undefined;
      // A job's later wake-up may be for another state of it, so neither copy is trusted.
      if (present) Object.assign(present, { known: present.isListed ? copy : undefined, isListed });
      else if (size >= MOST_JOBS) this.more = this.lacksWakeUps = true;
      else jobs.push({ id, lane, runAt: known?.job.runAt ?? now, known: copy, isListed });
    }
    this.list.insert(jobs);
  }

  /** Adds a job that this instance has just stored, if jobs wait here and none is of its lane. Its wake-up would come too late. */
  notice(hint: Candidate, now: number): void {
    const { lane = PLAIN_LANE, runAt = Infinity } = hint.known?.job ?? {};
    if (this.size > 0 && runAt <= now && !this.list.hasLane(lane)) this.add([hint], now, true);
  }

  /** Takes note of what the limiters say about jobs that wait. */
  learn({ backlog, parked, marked }: Pick<Grant, "backlog" | "parked" | "marked">): void {
    if (backlog) this.more = this.lacksWakeUps = true;
    this.parked.add(parked);
    for (const id of marked) this.#expected.add(id);
  }

  /**
   * The next jobs to start: by priority, then one from each lane in turn, and `perLane` at most from
   * each. They end early at a lane of which the index may have an older job, and that is `unread`.
   */
  upcoming(count: number, perLane = Infinity): { jobs: DueJob[]; unread?: Lane } {
    const jobs: DueJob[] = [];
    // With several lanes the index is read by the clock, and a hint need not wait for that.
    const until = this.more && !this.hasLanes ? this.#completeUntil : Infinity;
    for (let rank = 0; rank < EVERY_RANK; rank++) {
      let ring = this.list.ring(rank).filter(({ tenantId }) => !this.parked.has(tenantId));
      for (let round = 0; round < perLane && ring.length > 0; round++) {
        const before = jobs.length;
        for (const lane of ring) {
          const job = lane.jobs[round];
          if (jobs.length === count) return { jobs };
          if (job ? job.runAt > Math.min(lane.until, until) : lane.more)
            return { jobs, unread: lane };
          if (job) jobs.push(job);
        }
        if (jobs.length - before < ring.length) ring = longerThan(ring, round);
      }
    }
    return { jobs };
  }

  /** Takes the `upcoming` jobs. End each with `putBack` or `settle`. */
  take(count: number, perLane?: number): DueJob[] {
    const { jobs } = this.upcoming(count, perLane);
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
  settle({ id }: DueJob, claimed: boolean): void {
    this.#taken.delete(id);
    this.#misses = claimed ? 0 : this.#misses + 1;
    this.#starts += Number(claimed);
  }

  /** Has each row of a lane read again before it is used, since other instances are at work on it. */
  dropCopies(lane: string): void {
    if (this.list.hasLane(lane)) for (const job of this.list.lane(lane).jobs) job.known = undefined;
  }

  /** Removes the chosen jobs from the list, and returns them. */
  remove(chooses: (id: string) => boolean): DueJob[] {
    return this.list.remove(({ id }) => chooses(id));
  }

  /** As `remove`, and forgets what is known of the index and of the tenants' limits. */
  clear(chooses: (id: string) => boolean = () => true): DueJob[] {
    this.more = this.lacksWakeUps = this.#isExpired = false;
    this.#completeUntil = -Infinity;
    this.#expected.clear();
    this.parked.clear();
    this.#droppedRank = Math.min(this.#droppedRank, ...this.list.lanes.map(({ rank }) => rank));
    for (const lane of this.list.lanes) Object.assign(lane, { more: false, until: Infinity });
    return this.remove(chooses);
  }

  /** Has the next `take` read the index first. */
  expire(): void {
    this.more = this.lacksWakeUps = this.#isExpired = true;
    this.#completeUntil = -Infinity;
    this.parked.clear();
  }

  get #rereadMs(): number {
    return Math.max(NEW_LANE_MS, MS_PER_LANE * this.#laneCount);
  }

  /** When the index is read again while every lane is parked, if it may have others. */
  get rereadAt(): number {
    return this.more ? this.readAt + Math.min(this.#rereadMs, 2 * NEW_LANE_MS) : Infinity;
  }

  /**
   * Unparks the tenants whose time has come, and says how much of the index to read before the next
   * `take`: the lanes whose rank is below the number returned, so 0 for none. `isContended` says whether starting a job may make another wait.
   */
  planRead(now: number, isContended: boolean): number {
    for (const id of this.parked.end(now)) this.#expected.add(id);
    for (const id of this.#expected) {
      if (PRIORITIES.some((_, rank) => this.list.hasLane(laneName(rank, id)))) continue;
      this.#expected.delete(id);
      this.more = true;
    }
    const { jobs, unread } = this.upcoming(1);
    const [first] = jobs;
    // The turn has come to lanes that the last read skipped, so the next read begins with them.
    if (unread?.until === -Infinity) this.list.hadTurn(unread.name);
    if (unread || this.#isExpired) return EVERY_RANK;
    if (!first) return this.more && (this.size === 0 || now >= this.rereadAt) ? EVERY_RANK : 0;

    const age = now - this.readAt;
    const { more, rank } = this.list.lane(first.lane);
    const wasArriving = first.runAt > this.readAt - ARRIVAL_MS && age > ARRIVAL_MS;
    const isDoubtful = wasArriving || age > STALE_MS || this.#misses >= MOST_MISSES;
    if ((this.more || more) && isDoubtful) return EVERY_RANK;
    if (!this.hasLanes || !isContended) return 0;
    // A read costs about a request for each lane, so with many lanes it also waits for some starts.
    const isDue = age > this.#rereadMs && this.#starts >= this.#laneCount / 4 - 2;
    const mayBeOutranked = now - this.#higherReadAt > NEW_LANE_MS || this.#droppedRank < rank;
    return isDue ? EVERY_RANK : mayBeOutranked ? rank : 0;
  }

  /**
   * Brings the lanes below a rank up to date with one read of the index. If every job has a wake-up
   * somewhere, `hasWakeUps`, a lane keeps to the hints that it has: its older jobs are other instances'.
   */
  async refresh(
    now: number,
    { ranks, hasWakeUps }: { ranks: number; hasWakeUps: boolean },
    read: () => Promise<DueRead>,
  ): Promise<void> {
    const changed = (this.#changed = new Set(this.#taken));
    const isWhole = ranks === EVERY_RANK;
    if (isWhole) {
      // These are cleared before the read, so that one that is set during the read outlasts it.
      this.more = this.#isExpired = false;
      this.#expected.clear();
    }
    let found: DueRead;
    try {
      found = await read();
    } catch (error) {
      this.more = this.#isExpired = true;
      throw error;
    } finally {
      this.#changed = undefined;
    }
    this.#merge(found, changed, ranks, hasWakeUps);
    this.#higherReadAt = now;
    if (this.#droppedRank < ranks) this.#droppedRank = EVERY_RANK;
    if (!isWhole) return;
    this.readAt = now;
    this.#completeUntil = Math.min(now, found.cut.get(PLAIN_LANE) ?? now);
    this.#laneCount = new Set(found.jobs.map(({ lane }) => lane)).size;
    this.#misses = this.#starts = 0;
  }

  #merge(found: DueRead, changed: Set<string>, ranks: number, hasWakeUps: boolean): void {
    const { list } = this;
    const lanes = list.lanes.filter(({ rank }) => rank < ranks);
    const hinted = new Set(
      hasWakeUps
        ? lanes.flatMap(({ name, jobs }) =>
            jobs.some(({ id }) => this.awaited.has(id)) ? name : [],
          )
        : [],
    );
    const fresh = found.jobs
      .filter(({ id, lane }) => !changed.has(id) && !hinted.has(lane))
      .map((job) => {
        const { known, isListed } = list.job(job.id) ?? { isListed: true };
        return { ...job, known: job.known ?? known, isListed };
      });
    const listed = new Set(fresh.map(({ id }) => id));
    const stays = (job: DueJob): boolean =>
      changed.has(job.id) ||
      (!listed.has(job.id) && (this.awaited.has(job.id) || (!job.isListed && !found.covers(job))));
    for (const lane of lanes) Object.assign(lane, { more: false, until: Infinity });
    const before = list.remove(() => true, lanes);
    // Within a millisecond the plain lane's index is in no order, so its hints keep the order they came in.
    const places = new Map(
      before.map(({ id, lane }, i) => [id, lane === PLAIN_LANE ? i : Infinity]),
    );
    const placeOf = ({ id }: DueJob): number => Math.min(places.get(id) ?? Infinity, before.length);
    fresh.sort((a, b) => placeOf(a) - placeOf(b));
    // A hint without a lane may lie in another lane than its job does.
    list.remove(({ id }) => listed.has(id));
    list.insert([...fresh, ...before.filter(stays)]);

    for (const { lane } of found.jobs) {
      this.hasLanes ||= lane !== PLAIN_LANE;
      if (hinted.has(lane) && list.hasLane(lane)) list.lane(lane).more = true;
    }
    for (const [name, until] of found.cut) {
      // A lane whose listed jobs are all taken or skipped must not keep the others waiting.
      if (!list.hasLane(name)) this.more = true;
      else if (!hinted.has(name)) list.lane(name).cut(until);
    }
    const longest = Math.max(2, Math.floor(MOST_JOBS / 2 / list.lanes.length));
    const dropped = list.lanes.flatMap((lane) =>
      hinted.has(lane.name) ? [] : list.shorten(lane, longest),
    );
    this.lacksWakeUps ||= dropped.some(({ isListed }) => !isListed);
    for (const name of found.gaps) list.lane(name).cut(-Infinity);
  }
}
