/**
 * The queues that wait for a shared limit stand in a line, by the priority of their next job and then
 * by arrival. Only the first gets starts, and after a turn of a few it goes to the back.
 *
 *     first, second    keep a leader awake, so that a turn begins with no delay
 *     the rest         cost nothing, until a request finds that they have moved up, and calls them
 *
 * A pull queue has no leader. It is called when its turn has come, and stays only until it is served.
 */
import type { Limits, Rate } from "./api.js";
import { pacing, type SharedLimiter, type WaitingQueue } from "./limiter.js";

const AWAKE = 2;

/** Under a rate, a turn is the starts of this much time. */
const TURN_MS = 250;

/** How long a called queue has to ask. A pull queue may have no consumer at the moment. */
export const ANSWER_MS = 10_000;
export const PULL_ANSWER_MS = 1500;

export function waitingQueues({ line = [] }: SharedLimiter, now: number): WaitingQueue[] {
  return line.filter(({ until = now }) => until >= now);
}

/** The line, as one request of the queue `name` sees and changes it. */
export class SharedLine {
  readonly #line: WaitingQueue[];
  readonly #turnStarts: number;

  constructor(
    shared: SharedLimiter,
    { concurrency = Infinity, rate }: Limits,
    private readonly name: string,
    private readonly now: number,
  ) {
    this.#line = shared.line = waitingQueues(shared, now);
    const perTurn = rate ? Math.ceil(TURN_MS / pacing(rate).intervalMs) : Infinity;
    this.#turnStarts = Math.min(concurrency, perTurn);
  }

  get own(): WaitingQueue | undefined {
    return this.#line.find(({ name }) => name === this.name);
  }

  get hasOthers(): boolean {
    return this.#line.some(({ name }) => name !== this.name);
  }

  /** The queues that go before this one's job of that rank. */
  ahead(rank: number): WaitingQueue[] {
    const place = this.own ? this.#line.indexOf(this.own) : Infinity;
    return this.#line.filter(
      (other, i) => i !== place && (other.rank < rank || (other.rank === rank && i < place)),
    );
  }

  staysAwake(rank: number): boolean {
    return this.ahead(rank).filter(({ isPull }) => !isPull).length < AWAKE;
  }

  countStart(): void {
    const { own } = this;
    if (!own || ++own.starts < this.#turnStarts) return;
    this.leave();
    this.#line.push({ ...own, starts: 0 });
  }

  /** Joins the line, or keeps its place there. */
  wait(place: Pick<WaitingQueue, "rank" | "until" | "isPull">): void {
    if (this.own) Object.assign(this.own, place);
    else this.#line.push({ name: this.name, starts: 0, ...place });
  }

  leave(): void {
    if (this.own) this.#line.splice(this.#line.indexOf(this.own), 1);
  }

  get first(): string | undefined {
    return this.#inOrder()[0]?.name;
  }

  /** Notes that the queues which should be awake, and are not, have been called. Returns their names. */
  call(hasRoom: boolean): string[] {
    const called: string[] = [];
    let leaders = 0;
    for (const other of this.#inOrder()) {
      const isDue = other.isPull ? hasRoom && leaders === 0 : leaders++ < AWAKE;
      if (!isDue || other.until !== undefined || other.name === this.name) continue;
      other.until = this.now + (other.isPull ? PULL_ANSWER_MS : ANSWER_MS);
      called.push(other.name);
    }
    return called;
  }

  #inOrder(): WaitingQueue[] {
    return this.#line.toSorted((a, b) => a.rank - b.rank);
  }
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
