/** Which jobs get a reservation, as functions of the limiters, a request and time. */
import { PLAIN_LANE, rankOf, tenantIdOf } from "./lanes.js";
import { follows, lead, lookAtFor, resign, type Scheduler } from "./lead.js";
import {
  levelsOf,
  longestWaitMs,
  nextFreeTime,
  pacing,
  QUEUE_LEVEL,
  slotsInUse,
  TENANT_LEVEL,
  type Level,
  type Limiters,
  type QueueLimits,
  type Reservation,
} from "./limiter.js";
import { ANSWER_MS, PULL_ANSWER_MS, recentStarts, SharedLine } from "./shared-line.js";

export interface LimiterRequest {
  /** The jobs that could start, in the order that they should, each with a new token. */
  jobs: { holder: string; lane: string }[];
  /** The rank of the job that could start after these, if there is one. */
  nextRank?: number;
  /** Whether the due jobs are in several lanes. */
  hasTurns?: boolean;
  leaseEnd: number;
  /** Reservations that have ended. One that still has its `startAt` was never used. */
  released: Reservation[];
  /** The slots of the asker's running jobs. They are in use even if a renewal is late. */
  held: string[];
  /** How long it takes to get from a reservation to the job's start. */
  leadMs: number;
  /** Without one the asker is a pull consumer, whose jobs all start with one reply. */
  scheduler?: Scheduler;
}

export interface Grant {
  /** By the position of each job. */
  reservations: (Reservation | undefined)[];
  /** Set if the queue's or the shared limit lets no further job start. Under a rate, it says when to ask again. */
  stop?: { retryAt?: number };
  /** The tenants that are at their limits, each with the time to ask again, or `Infinity` for a slot. */
  parked: Map<string, number>;
  role?: "leader" | "follower";
  /** The asker gets nothing until it has read the index, which may have jobs that go first. */
  mustRead?: boolean;
  /** The asker must send a message for this time. */
  lookAt?: number;
  /** The other queues of the shared limit that the asker must wake. */
  calls: string[];
  /** The queue whose turn it is at the shared limit, and whether that has a free slot. */
  turn?: { queue: string | undefined; hasRoom: boolean };
}

/** A start may be reserved at most `AHEAD_MS`, plus `LEADS_AHEAD` times `leadMs`, ahead. */
const AHEAD_MS = 350;
const LEADS_AHEAD = 3.5;
const LONGEST_LEAD_MS = 500;

/** How often a queue asks while it is another's turn at a shared rate. */
const TURN_POLL_MS = 100;

/** A tenant's limiter outlasts its rate's interval by this, for clocks that are behind. */
const KEPT_MS = 2000;

const NORMAL_RANK = rankOf(PLAIN_LANE);

function aheadMs(leadMs: number): number {
  return LEADS_AHEAD * Math.min(leadMs, LONGEST_LEAD_MS) + AHEAD_MS;
}

/** When to ask for a time that is now too far ahead. */
export function askAt(freeAt: number, leadMs: number): number {
  return Math.ceil(freeAt - aheadMs(leadMs) + (AHEAD_MS * 2) / 3);
}

/** How late a job under these levels may start, or nothing if none has a rate. */
function lateMsOf(levels: Level[]): number | undefined {
  const late = levels.flatMap(({ limits: { rate } }) => (rate ? pacing(rate).lateMs : []));
  return late.length > 0 ? Math.min(...late) : undefined;
}

function hasFreeSlot(
  { limits: { concurrency }, limiter }: Omit<Level, "id">,
  now: number,
): boolean {
  return concurrency === undefined || slotsInUse(limiter, now) < concurrency;
}

/** For a request, which has dropped the slots that ended, and kept those whose renewal is only late. */
const isFull = (level: Level): boolean => !hasFreeSlot(level, -Infinity);

function reserveTime(levels: Level[], holder: string, startAt: number): void {
  for (const { limits, limiter } of levels)
    if (limits.rate) Object.assign(limiter, { lastStart: startAt, lastHolder: holder });
}

/** An unused time can be taken back only while it is the latest. */
function returnTime(
  levels: Level[],
  { holder, startAt }: Pick<Reservation, "holder" | "startAt">,
): void {
  for (const { limits, limiter } of levels) {
    if (!limits.rate || startAt === undefined) continue;
    if (limiter.lastHolder !== holder || limiter.lastStart !== startAt) continue;
    limiter.lastStart = startAt - pacing(limits.rate).intervalMs;
    limiter.lastHolder = undefined;
  }
}

/** Why a job gets no reservation. */
interface Denial {
  level: Level;
  retryAt?: number;
}

/** Takes back what has ended, and then serves the request's jobs in order. */
export function reserve(
  limiters: Limiters,
  queue: QueueLimits,
  request: LimiterRequest,
  now: number,
): Grant {
  return new Reserver(limiters, queue, request, now).serve();
}

class Reserver {
  /** The levels that all of the queue's jobs are under. */
  readonly #wide: Level[];
  readonly #line: SharedLine | undefined;
  readonly #grant: Grant = { reservations: [], parked: new Map(), calls: [] };
  #firstStart: number | undefined;

  constructor(
    private readonly limiters: Limiters,
    private readonly queue: QueueLimits,
    private readonly request: LimiterRequest,
    private readonly now: number,
  ) {
    this.#wide = levelsOf(limiters, queue);
    const { limits } = this.#wide[0] as Level;
    this.#line = limiters.shared && new SharedLine(limiters.shared, limits, queue.name, now);
  }

  serve(): Grant {
    const { scheduler } = this.request;
    this.#release();
    if (!scheduler) this.#serveConsumer();
    else if (follows(this.limiters.queue, scheduler, this.now)) this.#follow(scheduler);
    else this.#serveScheduler(scheduler);
    this.#dropUnusedTenants();
    return this.#grant;
  }

  #release(): void {
    const { limiters, queue, now } = this;
    const { jobs, released, held } = this.request;
    // An earlier try of this very request may have stored its slots and times.
    const dropped = new Set([...jobs, ...released].map(({ holder }) => holder));
    const kept = new Set(held);
    const wide = this.#wide.map(({ limiter }) => limiter);
    for (const { slots } of [...wide, ...Object.values(limiters.tenants)]) {
      for (const [holder, end] of Object.entries(slots))
        if (dropped.has(holder) || (end <= now && !kept.has(holder))) delete slots[holder];
    }
    for (const { holder, lane } of jobs.toReversed()) {
      for (const level of levelsOf(limiters, queue, tenantIdOf(lane)))
        returnTime([level], { holder, startAt: level.limiter.lastStart });
    }
    for (const ended of released) returnTime(levelsOf(limiters, queue, ended.tenantId), ended);
  }

  /** The rank of the first job that this request has not dealt with. */
  get #rank(): number | undefined {
    const job = this.request.jobs[this.#grant.reservations.length];
    return job ? rankOf(job.lane) : this.request.nextRank;
  }

  #serveConsumer(): void {
    const { reservations } = this.#grant;
    const stop = this.#reserveAll();
    const rank = this.#rank;
    if (stop) {
      const ends = Object.values(stop.level.limiter.slots);
      this.#grant.stop = { retryAt: stop.retryAt ?? Math.min(...ends) };
    }
    // A consumer that got a job may be busy with it for long.
    if (rank !== undefined && this.#isShared(stop) && !reservations.some(Boolean)) {
      const until = stop?.retryAt ? stop.retryAt + PULL_ANSWER_MS : this.#line?.own?.until;
      this.#line?.wait({ rank, until, isPull: true });
    } else if (this.request.jobs.length > 0) this.#line?.leave();
    this.#callOthers();
  }

  /** The leader watches the queue's own slots, but must be told of jobs and of tenants' slots. */
  #follow({ hasJobs, intent }: Scheduler): void {
    const { jobs, released } = this.request;
    this.#grant.role = "follower";
    if (
      hasJobs ||
      intent === "reads" ||
      jobs.length > 0 ||
      (this.queue.perTenant && released.length > 0)
    )
      this.limiters.queue.backlog = true;
    const place = this.#line?.own;
    if (place) place.rank = Math.min(place.rank, this.#rank ?? Infinity);
  }

  #serveScheduler(scheduler: Scheduler): void {
    const { now } = this;
    const { intent, isListed, hasJobs, isContended } = scheduler;
    const grant = this.#grant;
    const own = this.limiters.queue;
    // Another instance may have put the queue in the shared line for a job that this one has not seen.
    const listedRank = this.#line?.own?.rank ?? Infinity;
    const isOutranked = listedRank < (this.#rank ?? -Infinity);
    const isBehind = own.backlog === true && (isOutranked || (!own.lead && !isListed));
    let stop = isBehind ? undefined : this.#reserveAll();
    let rank = this.#rank;
    if (isBehind || intent === "reads") {
      rank = Math.min(rank ?? Infinity, listedRank);
      if (rank === Infinity) rank = NORMAL_RANK;
    }
    if (rank !== undefined && (intent === "starts" || intent === "rests")) {
      const answer = stop ?? this.#decide(this.#wide, rank);
      if ("level" in answer) stop = answer;
      else grant.mustRead = isBehind;
    }

    const waitMs = longestWaitMs(stop?.level.limits.rate);
    const farAt = stop?.retryAt && lookAtFor(stop.retryAt, waitMs, now);
    const isInLine = rank !== undefined && intent !== "leaves" && (!stop || this.#isShared(stop));
    const isAsleep =
      farAt || (stop && isInLine && this.#line?.staysAwake(rank as number) === false);
    const mayGo = intent === "leaves" || (intent === "rests" && !own.backlog);
    const hasCause = own.lead ?? (rank !== undefined || grant.parked.size > 0 || isContended);
    if (hasCause && !isAsleep && !mayGo) {
      lead(own, scheduler, stop?.retryAt ?? now);
      grant.role = "leader";
    } else {
      grant.lookAt = resign(own, now, farAt ?? scheduler.lookAt);
      if (stop ?? (hasJobs && intent !== "rests")) own.backlog = true;
    }
    grant.stop = stop && { retryAt: stop.retryAt };

    const until = farAt ? (stop?.retryAt as number) + ANSWER_MS : own.lead?.until;
    if (isInLine) this.#line?.wait({ rank: rank as number, until });
    else this.#line?.leave();
    this.#callOthers();
  }

  #isShared(stop: Denial | undefined): boolean {
    return !!stop && stop.level.limiter === this.limiters.shared;
  }

  #callOthers(): void {
    if (!this.#line) return;
    const hasRoom = !isFull(this.#wide[0] as Level);
    this.#grant.calls = this.#line.call(hasRoom);
    this.#grant.turn = { queue: this.#line.first, hasRoom };
  }

  /** Goes on past a job whose tenant is at its limit, and stops at any other denial. */
  #reserveAll(): Denial | undefined {
    const { limiters, queue } = this;
    const { reservations, parked } = this.#grant;
    for (const { holder, lane } of this.request.jobs) {
      const tenantId = tenantIdOf(lane);
      const levels = levelsOf(limiters, queue, tenantId);
      const answer = parked.has(tenantId) ? undefined : this.#decide(levels, rankOf(lane));
      if (answer && "level" in answer) {
        if (answer.level.id !== TENANT_LEVEL) return answer;
        parked.set(tenantId, answer.retryAt ?? Infinity);
        reservations.push(undefined);
      } else reservations.push(answer && this.#reserve(levels, holder, lane, answer.startAt));
    }
    return undefined;
  }

  #decide(levels: Level[], rank: number): { startAt?: number } | Denial {
    const full = levels.findLast(isFull);
    if (full) return { level: full };
    if (!this.#line?.ahead(rank).length) return this.#timeFor(levels);
    const level = levels[0] as Level;
    const nextAt = askAt(nextFreeTime(level), this.request.leadMs);
    return { level, retryAt: level.limits.rate && Math.max(nextAt, this.now + TURN_POLL_MS) };
  }

  /**
   * The first time that every rate allows. If a narrower rate makes that later than a wider one's next
   * time, the wider one's earlier times go unused. So while other jobs want those, this job is told
   * to come back later instead.
   */
  #timeFor(levels: Level[]): { startAt?: number } | Denial {
    const lateMs = lateMsOf(levels);
    if (lateMs === undefined) return {};
    const { now } = this;
    const { scheduler, leadMs, hasTurns } = this.request;
    const together = scheduler ? undefined : this.#firstStart;
    const latest = Math.min(now + aheadMs(leadMs), (together ?? Infinity) + lateMs / 2);
    let startAt = together ?? now + Math.min(leadMs, LONGEST_LEAD_MS) - lateMs / 2;
    let maySkip = true;
    for (const level of levels) {
      const freeAt = nextFreeTime(level);
      if (freeAt > startAt && !(maySkip && freeAt <= latest))
        return {
          level,
          retryAt: maySkip ? askAt(freeAt, leadMs) : Math.ceil(now + freeAt - startAt),
        };
      startAt = Math.max(startAt, freeAt);
      const isWanted = level.id === QUEUE_LEVEL ? hasTurns : this.#line?.hasOthers;
      if (level.limits.rate && isWanted) maySkip = false;
    }
    return { startAt };
  }

  #reserve(levels: Level[], holder: string, lane: string, startAt?: number): Reservation {
    const { now } = this;
    const { shared, queue: own } = this.limiters;
    const tenantId = tenantIdOf(lane);
    if (startAt !== undefined) reserveTime(levels, holder, startAt);
    this.#firstStart ??= startAt;
    const slotted = levels.filter(({ limits }) => limits.concurrency !== undefined);
    for (const { limiter } of slotted) limiter.slots[holder] = this.request.leaseEnd;

    const { concurrency, rate } = (levels[0] as Level).limits;
    // Under `perTenant` alone nobody waits for a turn, and consumers would only contend for the row.
    if (this.request.hasTurns && (concurrency ?? rate))
      own.turns = Object.assign(own.turns ?? ["", "", ""], { [rankOf(lane)]: tenantId });
    this.#line?.countStart();
    if (shared && rate) (shared.recent = recentStarts(shared, rate, now)).starts++;
    const slotsIn = slotted.length > 0 ? slotted.map(({ id }) => id) : undefined;
    return { holder, tenantId, slotsIn, startAt, lateMs: lateMsOf(levels), madeAt: now };
  }

  #dropUnusedTenants(): void {
    const limits = this.queue.perTenant ?? {};
    const { tenants } = this.limiters;
    for (const [id, limiter] of Object.entries(tenants)) {
      const isPaced = nextFreeTime({ limits, limiter }) + KEPT_MS > this.now;
      if (!isPaced && Object.keys(limiter.slots).length === 0) delete tenants[id];
    }
  }
}

/** The furthest that a job that has been claimed waits for a new time. */
const LONGEST_RETRY_MS = 5000;

/** Gives new times to reservations that missed theirs, or none if the next is far off. */
export function reserveAgain(
  limiters: Limiters,
  queue: QueueLimits,
  missed: Reservation[],
  leadMs: number,
  now: number,
): Reservation[] | undefined {
  const jobs = missed.map((was) => ({ was, levels: levelsOf(limiters, queue, was.tenantId) }));
  for (const { was, levels } of jobs.toReversed()) returnTime(levels, was);
  const freeAt = (levels: Level[]): number => Math.max(...levels.map(nextFreeTime));
  const first = Math.max(...jobs.map(({ levels }) => freeAt(levels)));
  if (first > now + LONGEST_RETRY_MS) return undefined;
  return jobs.map(({ was, levels }) => {
    const lateMs = lateMsOf(levels);
    if (lateMs === undefined) return { ...was, startAt: undefined };
    const startAt = Math.max(first, freeAt(levels), now + leadMs - lateMs / 2);
    reserveTime(levels, was.holder, startAt);
    return { ...was, startAt, lateMs, madeAt: now };
  });
}

/** Says whether the holder still has its slots. One that has expired is taken again if it is free. */
export function renew(
  limiters: Limiters,
  queue: QueueLimits,
  { holder, tenantId, slotsIn = [] }: Reservation,
  end: number,
  now: number,
): boolean {
  const levels = levelsOf(limiters, queue, tenantId).filter(({ id }) => slotsIn.includes(id));
  if (levels.some((level) => !(holder in level.limiter.slots) && !hasFreeSlot(level, now)))
    return false;
  for (const { limiter } of levels) limiter.slots[holder] = end;
  return true;
}
