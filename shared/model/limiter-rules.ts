/** Which jobs get a reservation, as functions of the limiters, a request and time. */
import { rankOf, tenantIdOf } from "./lanes.js";
import {
  groupOf,
  levelsOf,
  longestWaitMs,
  nextFreeTime,
  pacing,
  QUEUE_LEVEL,
  slotsInUse,
  TENANT_LEVEL,
  type Level,
  type Limiter,
  type Limiters,
  type QueueLimits,
  type Reservation,
  type TenantGroup,
} from "./limiter.js";
import { recentStarts, recheckAt, SharedTurns } from "./shared-turns.js";

export interface Asker {
  /** How long it takes to get from a reservation to the job's start. */
  leadMs: number;
  /**
   * A scheduler, which waits for the rate by itself. `takesOver` means that a message has asked it
   * to. Without one the asker is a pull consumer, whose jobs all start with one reply.
   */
  scheduler?: { id: string; takesOver: boolean };
}

export interface LimiterRequest extends Asker {
  /** The jobs that could start, in the order that they should, each with a new token. */
  jobs: { holder: string; lane: string }[];
  /** Whether other jobs could start after these. */
  more: boolean;
  /** Whether the due jobs are in several lanes. */
  hasTurns?: boolean;
  /** The asker has no job to wait for, or cannot start one. */
  withdraws?: boolean;
  leaseEnd: number;
  /** Reservations that have ended. One that still has its `startAt` was never used. */
  released: Reservation[];
  /** The slots of the asker's running jobs. They are in use even if a renewal is late. */
  held: string[];
}

export interface Grant {
  /** By the position of each job. */
  reservations: (Reservation | undefined)[];
  /** Set if the queue's or the shared limit turned a job away, and with it all later ones. */
  stop?: {
    /** When to ask again, if the asker is the one to do so, and the most of that wait to spend awake. */
    retryAt?: number;
    waitMs: number;
  };
  /** The tenants that are at their limits, each with the time to ask again, or `Infinity`. */
  parked: Map<string, number>;
  /** Whether jobs were known to be waiting, before this request or because of it. */
  backlog: boolean;
  /** The tenants for which jobs were left waiting. The asker must now look for those. */
  marked: string[];
  /** Whether others count on the asker to ask again, or else to withdraw. */
  isAwaited: boolean;
  /** The other queues of the shared limit that the asker must wake. */
  calls: string[];
  /** When the first slot in use would be free if its holder had died. */
  slotEndsAt: number;
}

/** How late the waiter may be before another scheduler takes its place. */
const WAITER_GRACE_MS = 3000;

/** A start may be reserved at most `AHEAD_MS`, plus `LEADS_AHEAD` times `leadMs`, ahead. */
const AHEAD_MS = 350;
const LEADS_AHEAD = 3.5;
const LONGEST_LEAD_MS = 500;

/** How often a queue asks while it is another's turn at a shared rate. */
const TURN_POLL_MS = 100;

/** The tenants that fit in one row. Past that, a newcomer waits for another's limiter to go. */
const GROUP_TENANTS = 3000;

/** A tenant's limiter outlasts its rate's interval by this, for clocks that are behind. */
const KEPT_MS = 2000;

function aheadMs({ leadMs }: Asker): number {
  return LEADS_AHEAD * Math.min(leadMs, LONGEST_LEAD_MS) + AHEAD_MS;
}

/** When to ask for a time that is now too far ahead. */
function askAt(freeAt: number, asker: Asker): number {
  return Math.ceil(freeAt - aheadMs(asker) + (AHEAD_MS * 2) / 3);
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

/** Whether another scheduler will come back for this tenant's next time. */
function hasTenantWaiter({ waiter }: Limiter, { scheduler }: Asker, now: number): boolean {
  return (
    !!waiter && !!scheduler && !scheduler.takesOver && waiter.by !== scheduler.id && now < waiter.at
  );
}

/** Why a job gets no reservation. */
interface Denial {
  level: Level;
  /** Under a rate, its next free time. */
  freeAt?: number;
  retryAt?: number;
  /** The shared limit is kept for other queues. */
  givesWay?: boolean;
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
  readonly #turns: SharedTurns | undefined;
  readonly #parked = new Map<string, number>();
  readonly #reservations: (Reservation | undefined)[] = [];
  #firstStart: number | undefined;

  constructor(
    private readonly limiters: Limiters,
    private readonly queue: QueueLimits,
    private readonly request: LimiterRequest,
    private readonly now: number,
  ) {
    this.#wide = levelsOf(limiters, queue);
    const { limits } = this.#wide[0] as Level;
    this.#turns = limiters.shared && new SharedTurns(limiters.shared, limits, queue.name, now);
  }

  serve(): Grant {
    const { jobs, more, scheduler, withdraws } = this.request;
    const own = this.limiters.queue;
    const marked = this.#release();
    const yields = this.#hasOtherWaiter();
    if (scheduler && !yields && (jobs.length > 0 || withdraws)) own.waiter = undefined;

    let stop: Denial | undefined;
    for (const { holder, lane } of yields ? [] : jobs) {
      const outcome = this.#reserve(holder, lane);
      if (outcome && "level" in outcome) stop = outcome;
      else this.#reservations.push(outcome);
      if (stop) break;
    }
    const isStopped = this.#reservations.length < jobs.length;
    if (scheduler && (more || isStopped)) own.backlog = true;
    if (scheduler && stop?.freeAt !== undefined) own.waiter = { at: stop.freeAt, by: scheduler.id };
    if (yields && jobs[0]) this.#turns?.raise(rankOf(jobs[0].lane));
    const calls = yields ? [] : this.#passTurn(stop);
    this.#dropUnusedTenants();
    const ends = this.#wide.flatMap(({ limiter }) => Object.values(limiter.slots));
    return {
      reservations: this.#reservations,
      stop: isStopped
        ? {
            retryAt: stop?.retryAt,
            waitMs: longestWaitMs(stop?.freeAt ? stop.level.limits.rate : undefined),
          }
        : undefined,
      parked: this.#parked,
      backlog: own.backlog === true,
      marked,
      isAwaited:
        !!scheduler && !yields && (own.waiter?.by === scheduler.id || !!this.#turns?.isListed),
      calls,
      slotEndsAt: ends.reduce((first, end) => Math.min(first, end), Infinity),
    };
  }

  /** Returns the tenants of this request whose `backlog` was set, and clears that. */
  #release(): string[] {
    const { limiters, queue, now } = this;
    const { jobs, released, held } = this.request;
    // An earlier try of this very request may have stored its slots and times.
    const dropped = new Set([...jobs, ...released].map(({ holder }) => holder));
    const kept = new Set(held);
    const tenants = Object.values(limiters.tenants).flatMap((group) => Object.values(group));
    for (const { slots } of [...this.#wide.map(({ limiter }) => limiter), ...tenants]) {
      for (const [holder, end] of Object.entries(slots))
        if (dropped.has(holder) || (end <= now && !kept.has(holder))) delete slots[holder];
    }
    for (const { holder, lane } of jobs.toReversed()) {
      for (const level of levelsOf(limiters, queue, tenantIdOf(lane)))
        returnTime([level], { holder, startAt: level.limiter.lastStart });
    }
    for (const ended of released) returnTime(levelsOf(limiters, queue, ended.tenantId), ended);
    const ids = [...jobs.map(({ lane }) => tenantIdOf(lane)), ...released.map((r) => r.tenantId)];
    return ids.filter((id) => {
      const limiter = limiters.tenants[groupOf(id)]?.[id];
      return limiter?.backlog && delete limiter.backlog;
    });
  }

  /** Whether another scheduler waits for the rate. It is left to that one, which has the oldest jobs. */
  #hasOtherWaiter(): boolean {
    const { now } = this;
    const { scheduler } = this.request;
    const { waiter } = this.limiters.queue;
    if (!scheduler || !waiter || waiter.by === scheduler.id) return false;
    if (now > waiter.at + WAITER_GRACE_MS || lateMsOf(this.#wide) === undefined) return false;
    // A delayed message is on its way for a time that is far off, unless the rate has changed since.
    const isFar = (level: Level): boolean =>
      waiter.at === nextFreeTime(level) &&
      waiter.at - now > longestWaitMs(level.limits.rate) + aheadMs({ leadMs: Infinity });
    return !scheduler.takesOver || this.#wide.some(isFar);
  }

  /** Gives nothing if only the job's tenant is at its limit, since the next job may still start. */
  #reserve(holder: string, lane: string): Reservation | Denial | undefined {
    const { limiters, queue, request, now } = this;
    const [rank, tenantId] = [rankOf(lane), tenantIdOf(lane)];
    if (this.#parked.has(tenantId)) return undefined;
    const group = limiters.tenants[groupOf(tenantId)];
    if (group && !group[tenantId] && Object.keys(group).length >= GROUP_TENANTS)
      return void this.#parked.set(tenantId, now + KEPT_MS);

    const levels = levelsOf(limiters, queue, tenantId);
    const lateMs = lateMsOf(levels);
    const full = levels.findLast(isFull);
    const answer =
      (full && { level: full }) ?? this.#giveWay(rank) ?? this.#timeFor(levels, lateMs);
    if ("level" in answer)
      return answer.level.id === TENANT_LEVEL ? void this.#park(tenantId, answer) : answer;
    const { startAt } = answer;

    if (startAt !== undefined) reserveTime(levels, holder, startAt);
    this.#firstStart ??= startAt;
    const slotted = levels.filter(({ limits }) => limits.concurrency !== undefined);
    for (const { limiter } of slotted) limiter.slots[holder] = request.leaseEnd;
    for (const { id, limiter } of levels) if (id === TENANT_LEVEL) limiter.waiter = undefined;
    this.#countStart(rank, tenantId);
    const slotsIn = slotted.length > 0 ? slotted.map(({ id }) => id) : undefined;
    return { holder, tenantId, slotsIn, startAt, lateMs, madeAt: now };
  }

  #giveWay(rank: number): Denial | undefined {
    const ahead = this.#turns?.ahead(rank) ?? [];
    if (ahead.length === 0) return undefined;
    const level = this.#wide[0] as Level;
    // An equal's turn at a rate is soon over, and it would take too long to be called back.
    const polls = level.limits.rate && ahead.every((other) => other.rank === rank);
    if (!polls) return { level, givesWay: true };
    const freeAt = Math.max(nextFreeTime(level), this.now + TURN_POLL_MS);
    const retryAt = Math.max(askAt(freeAt, this.request), this.now + TURN_POLL_MS);
    return { level, givesWay: true, freeAt, retryAt };
  }

  /**
   * The first time that every rate allows. If a narrower rate makes that later than a wider one's next
   * time, the wider one's earlier times go unused. So while other jobs want those, this job is told
   * to come back later instead.
   */
  #timeFor(levels: Level[], lateMs: number | undefined): { startAt?: number } | Denial {
    if (lateMs === undefined) return {};
    const { request, now } = this;
    const together = request.scheduler ? undefined : this.#firstStart;
    const latest = Math.min(now + aheadMs(request), (together ?? Infinity) + lateMs / 2);
    let startAt = together ?? now + Math.min(request.leadMs, LONGEST_LEAD_MS) - lateMs / 2;
    let maySkip = true;
    for (const level of levels) {
      const freeAt = nextFreeTime(level);
      if (freeAt > startAt && !(maySkip && freeAt <= latest)) {
        const retryAt = maySkip ? askAt(freeAt, request) : Math.ceil(now + freeAt - startAt);
        return { level, freeAt, retryAt };
      }
      startAt = Math.max(startAt, freeAt);
      const isWanted = level.id === QUEUE_LEVEL ? request.hasTurns : this.#turns?.hasOthers;
      if (level.limits.rate && isWanted) maySkip = false;
    }
    return { startAt };
  }

  #park(tenantId: string, { level: { limiter }, freeAt, retryAt = Infinity }: Denial): void {
    const { request, now } = this;
    const yields = hasTenantWaiter(limiter, request, now);
    this.#parked.set(tenantId, yields ? Infinity : retryAt);
    if (!request.scheduler) return;
    limiter.backlog = true;
    if (freeAt !== undefined && !yields) limiter.waiter = { at: freeAt, by: request.scheduler.id };
  }

  #countStart(rank: number, tenantId: string): void {
    const { shared, queue: own } = this.limiters;
    const { concurrency, rate } = (this.#wide[0] as Level).limits;
    // Under `perTenant` alone nobody waits for a turn, and instances would only contend for the row.
    if (this.request.hasTurns && (concurrency ?? rate))
      own.turns = Object.assign(own.turns ?? ["", "", ""], { [rank]: tenantId });
    this.#turns?.countStart(rank);
    if (shared && rate) (shared.recent = recentStarts(shared, rate, this.now)).starts++;
  }

  /** Updates this queue's place among those that wait for a shared limit. Returns whom to wake. */
  #passTurn(stop: Denial | undefined): string[] {
    const turns = this.#turns;
    if (!turns) return [];
    const { jobs, more, scheduler, withdraws } = this.request;
    const shared = this.#wide[0] as Level;
    const last = jobs[this.#reservations.length] ?? jobs.at(-1);
    const rank = last && rankOf(last.lane);
    const hasStarted = this.#reservations.some(Boolean);
    const waits = stop?.level.limiter === shared.limiter;
    // A consumer that got a job may be busy with it for long.
    if (rank !== undefined && waits && (scheduler || !hasStarted)) {
      const best = hasStarted || stop.givesWay ? rank : turns.bestRank(rank);
      turns.wait({ rank: best, comesAt: stop.retryAt, isPull: !scheduler || undefined });
    } else if (rank !== undefined && scheduler && more && !stop) {
      turns.wait({ rank, comesAt: this.now });
    } else if (rank !== undefined || withdraws) turns.leave();

    if (isFull(shared) || (waits && !stop.givesWay)) return [];
    const calls = turns.call();
    if (rank !== undefined && stop?.givesWay && stop.retryAt === undefined) {
      const at = recheckAt(turns.ahead(rank));
      if (at < Infinity) stop.retryAt = at;
    }
    return calls;
  }

  #dropUnusedTenants(): void {
    const limits = this.queue.perTenant ?? {};
    for (const group of Object.values(this.limiters.tenants)) {
      for (const [id, limiter] of Object.entries(group)) {
        const isPaced = nextFreeTime({ limits, limiter }) + KEPT_MS > this.now;
        if (!isPaced && Object.keys(limiter.slots).length === 0) delete group[id];
      }
    }
  }
}

/** The tenants that a request need not ask for now, as in `Grant.parked`. */
export function parkedTenants(
  groups: TenantGroup[],
  { perTenant: limits = {} }: QueueLimits,
  asker: Asker,
  now: number,
): Map<string, number> {
  const parked = new Map<string, number>();
  for (const [id, limiter] of groups.flatMap((group) => Object.entries(group))) {
    // A scheduler must still ask once, to set `backlog`.
    if (asker.scheduler && !limiter.backlog) continue;
    const retryAt = askAt(nextFreeTime({ limits, limiter }), asker);
    if (!hasFreeSlot({ limits, limiter }, now)) parked.set(id, Infinity);
    else if (retryAt > now)
      parked.set(id, hasTenantWaiter(limiter, asker, now) ? Infinity : retryAt);
  }
  return parked;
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
