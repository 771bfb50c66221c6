/**
 * How the queues under one shared limit take turns. A queue that the limit turns away is listed as
 * waiting. Another gives way to it if its job has a higher priority, or has the same and the other
 * is a share of starts ahead. Whoever leaves capacity unused calls the queues that it is kept for.
 */
import type { Limits, Rate } from "./api.js";
import { pacing, type SharedLimiter, type WaitingQueue } from "./limiter.js";

/** Under a rate, a share is the starts of this much time. */
const SHARE_MS = 250;

/** A queue that said when it would ask again is called once it is this late. */
const LATE_MS = 1000;

/** How long a called queue has to ask. A pull queue may have no consumer at the moment. */
const ANSWER_MS = 10_000;
const PULL_ANSWER_MS = 1500;

/** The waiting queues, as one request of the queue `name` sees and changes them. */
export class SharedTurns {
  readonly #queues: Record<string, WaitingQueue>;
  readonly #others: [string, WaitingQueue][];
  readonly #share: number;
  #starts: number | undefined;

  constructor(
    shared: SharedLimiter,
    { concurrency = Infinity, rate }: Limits,
    private readonly name: string,
    private readonly now: number,
  ) {
    const listed = Object.entries(shared.queues ?? {}).filter(
      ([other, { calledUntil = now }]) => other === name || now <= calledUntil,
    );
    this.#queues = shared.queues = Object.fromEntries(listed);
    this.#others = listed.filter(([other, { isAway }]) => other !== name && !isAway);
    const perShare = rate ? Math.ceil(SHARE_MS / pacing(rate).intervalMs) : Infinity;
    this.#share = Math.min(concurrency, perShare);
    this.#starts = listed.find(([other]) => other === name)?.[1].starts;
  }

  get #own(): WaitingQueue | undefined {
    const own = Object.hasOwn(this.#queues, this.name) ? this.#queues[this.name] : undefined;
    return own?.isAway ? undefined : own;
  }

  get isListed(): boolean {
    return this.#own !== undefined;
  }

  get hasOthers(): boolean {
    return this.#others.length > 0;
  }

  /** This queue's count, kept within a share of its equals'. A newcomer begins level with them. */
  #startsAt(rank: number): number {
    const equals = this.#others.filter(([, other]) => other.rank === rank);
    if (equals.length === 0) return 0;
    const least = Math.min(...equals.map(([, { starts }]) => starts));
    return Math.max(least - this.#share, Math.min(this.#starts ?? least, least + this.#share));
  }

  /** The queues that must go before this one's job of that rank. */
  ahead(rank: number): WaitingQueue[] {
    const behind = this.#startsAt(rank) - this.#share;
    return this.#others
      .map(([, other]) => other)
      .filter((other) => other.rank < rank || (other.rank === rank && other.starts <= behind));
  }

  countStart(rank: number): void {
    this.#starts = this.#startsAt(rank) + 1;
  }

  /** Lists this queue as waiting. */
  wait(place: Pick<WaitingQueue, "rank" | "comesAt" | "isPull">): void {
    this.#queues[this.name] = { ...place, starts: this.#startsAt(place.rank) };
  }

  /** The better of `rank` and the one listed, since another instance may know of a job that we do not. */
  bestRank(rank: number): number {
    return Math.min(rank, this.#own?.rank ?? rank);
  }

  raise(rank: number): void {
    if (this.#own) this.#own.rank = this.bestRank(rank);
  }

  leave(): void {
    if (this.hasOthers && this.#starts !== undefined) {
      this.#queues[this.name] = { rank: 0, starts: this.#starts, isAway: true };
    } else {
      for (const name of this.hasOthers ? [this.name] : Object.keys(this.#queues))
        delete this.#queues[name];
    }
  }

  /** Marks the queues that go next as called, unless they will come anyway, and returns their names. */
  call(): string[] {
    const { now } = this;
    const own = this.#own?.isPull ? undefined : this.#own;
    const best = Math.min(own?.rank ?? Infinity, ...this.#others.map(([, { rank }]) => rank));
    const called = this.#others.filter(
      ([, { rank, calledUntil, comesAt = -Infinity }]) =>
        rank === best && calledUntil === undefined && now >= comesAt + LATE_MS,
    );
    for (const [, other] of called)
      other.calledUntil = now + (other.isPull ? PULL_ANSWER_MS : ANSWER_MS);
    return called.map(([name]) => name);
  }
}

/** When to look again whether these queues still wait. A scheduler says so itself when it stops. */
export function recheckAt(queues: WaitingQueue[]): number {
  const times = queues.map(({ calledUntil, isPull, comesAt = Infinity }) =>
    calledUntil === undefined ? (isPull ? comesAt + LATE_MS : Infinity) : calledUntil + 1,
  );
  return Math.min(...times);
}

/** The counts of recent starts, moved on to the period that `now` is in. */
export function recentStarts(
  { recent }: SharedLimiter,
  { perSeconds }: Rate,
  now: number,
): NonNullable<SharedLimiter["recent"]> {
  const periodMs = 1000 * perSeconds;
  if (!recent || now >= recent.at + 2 * periodMs) return { at: now, starts: 0, before: 0 };
  if (now < recent.at + periodMs) return recent;
  return { at: recent.at + periodMs, starts: 0, before: recent.starts };
}
