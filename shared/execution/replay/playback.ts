/**
 * Gives a handler its outcomes one at a time, in the order in which they were stored. Before each, the
 * handler gets as far as it can. So a race has the same winner in every run. The steps inside a step
 * have a playback of their own.
 *
 * An outcome is deferred while the handler may be on its way, through a plain `await`, to an entry
 * that ended before it. That is so if the two were under way together, or if this call came after a
 * plain `await` itself. An entry that is not called in time defers nothing any more.
 */
import Heap from "tinyqueue";
import type { Clock } from "../../base/clock.js";
import { afterMicrotasks } from "../../base/manual-clock.js";
import type { Begun, Ended } from "../../model/journal.js";

/** What a call gives the handler. A wait that was closed gives nothing, and never settles. */
export type Result = { value: unknown } | { error: unknown } | { isClosed: true };

/** What a playback knows of a call. See call.ts. */
interface Taker {
  name: string;
  givenAt: number | undefined;
  ended?: { isHistory?: boolean };
  failure?: { isHistory?: boolean };
}

interface Delivery<Call> extends Pick<Begun, "began" | "lagMs"> {
  position: number;
  /** Missing for a delivery that gives nothing new. */
  call?: Call;
  result: Result | Promise<Result>;
  give: (result: Result) => void;
}

export interface PlaybackOptions {
  clock: Clock;
  /** How long these entries may take to be called, in milliseconds. */
  patienceFor: (predecessors: Begun[]) => number;
  /** Called when there is nothing to give, or nothing that may be given yet. */
  onRest: () => void;
}

export class Playback<Call extends Taker> {
  /** The calls that have been made, in their order, and the last of each name. */
  readonly calls: Call[] = [];
  readonly lastOf = new Map<string, Call>();
  /** The stored entries and open waits that have not been called. */
  readonly uncalled: Set<Begun>;
  /** Set while the handler runs on from its start or from an outcome, with no plain `await` between. */
  isDelivering = true;
  /** During the delivery of a failure that nothing else was under way beside, that call. */
  loneFailure: Call | undefined;
  /** The call whose outcome was given last. */
  lastGiven: Call | undefined;
  /** How many calls had been made when the latest delivery began. */
  turnStart = 0;
  /** Set from a failure that is not stored as history, until the handler has only one call under way. */
  isAfterFailure = false;
  /** Set once the step that these calls are inside has failed. */
  hasFailed = false;
  /** Set once an abort has kept one of these calls from its work, or a step inside one. */
  isCutShort = false;
  /** Set once the handler is to be given nothing more. */
  isPaused = false;
  readonly #ready = new Heap<Delivery<Call>>([], (a, b) => a.position - b.position);
  readonly #givenUp = new Set<Begun>();
  /** The entries of `stored` before this one have been called. */
  #first = 0;
  #given = 0;
  #isRunning = false;
  #isStopped = false;
  #waitingSince: number | undefined;
  #cancelTimer: (() => void) | undefined;

  constructor(
    private readonly options: PlaybackOptions,
    private readonly stored: Ended[],
    waits: Begun[],
    /** The `began` of a call that is made now. */
    public began = 0,
    readonly within?: string,
    readonly outer?: Playback<Call>,
  ) {
    this.uncalled = new Set([...stored, ...waits]);
  }

  /** Whether it has nothing to give for now, and whether that is because an outcome is deferred. */
  get isResting(): boolean {
    return !this.#isRunning;
  }

  get isDeferring(): boolean {
    return this.#ready.length > 0;
  }

  /** How many calls have not been given their outcome. */
  get unfinished(): number {
    return this.calls.length - this.#given;
  }

  /** `stored` is the call's entry or open wait, if it has one. */
  note(call: Call, stored: Begun | undefined): void {
    this.calls.push(call);
    this.lastOf.set(call.name, call);
    if (stored && this.uncalled.delete(stored)) this.#waitingSince = undefined;
    if (this.loneFailure?.failure) this.loneFailure.failure.isHistory = true;
  }

  cutShort(): void {
    this.isCutShort = true;
    this.outer?.cutShort();
  }

  add(delivery: Delivery<Call>): void {
    this.#ready.push(delivery);
    this.run();
  }

  /** Resolves in a delivery at this position, which has been given already. */
  again(position: number): Promise<unknown> {
    if (this.#isStopped) return Promise.resolve();
    return new Promise((give) =>
      this.add({ position, began: Infinity, result: { value: 0 }, give }),
    );
  }

  /** Gives what can be given, and then calls `onRest`. */
  run(): void {
    if (this.#isRunning || this.#isStopped) return;
    this.#isRunning = true;
    this.#cancelTimer?.();
    void this.#giveAll();
  }

  stop(): void {
    this.#isStopped = true;
    this.#cancelTimer?.();
  }

  async #giveAll(): Promise<void> {
    for (await Promise.resolve(); ;) {
      await afterMicrotasks();
      this.isDelivering = false;
      this.loneFailure = undefined;
      const delivery = this.#ready.peek();
      if (this.#isStopped || this.isPaused) break;
      if (!delivery || !this.outwait(this.predecessorsOf(delivery))) break;
      if (delivery.result instanceof Promise) {
        // An earlier outcome may be called meanwhile.
        delivery.result = await delivery.result;
        continue;
      }
      this.#ready.pop();
      if (delivery.call) this.#beginDelivery(delivery.call, delivery.position);
      delivery.give(delivery.result);
    }
    this.#isRunning = false;
    if (!this.#isStopped) this.options.onRest();
  }

  #beginDelivery(call: Call, position: number): void {
    call.givenAt = this.turnStart = this.calls.length;
    if (call.failure && !call.ended?.isHistory) this.isAfterFailure = true;
    this.#given++;
    this.lastGiven = call;
    this.#waitingSince = undefined;
    this.began = Math.max(this.began, position + 1);
    this.isDelivering = true;
    if (call.failure && this.unfinished === 0) this.loneFailure = call;
  }

  /** The entries that defer the outcome of a call, which is a new one unless it has a position. */
  predecessorsOf({
    began,
    lagMs,
    position = Infinity,
  }: Pick<Begun, "began" | "lagMs"> & { position?: number }): Begun[] {
    const { stored, uncalled } = this;
    while (this.#first < stored.length && !uncalled.has(stored[this.#first] as Ended))
      this.#first++;
    const predecessors: Begun[] = [];
    for (let i = this.#first; (stored[i]?.position ?? Infinity) < position; i++) {
      const entry = stored[i] as Ended;
      const mayBeInner = entry.isVague && entry.kind === "step";
      if (!mayBeInner && (lagMs !== undefined || entry.position >= began) && this.isExpected(entry))
        predecessors.push(entry);
    }
    return predecessors;
  }

  /** Whether the handler may yet be on its way to this entry. */
  isExpected(entry: Begun): boolean {
    return this.uncalled.has(entry) && !this.#givenUp.has(entry);
  }

  /** Says whether these entries have had their time to be called. If not, it runs again when they have. */
  outwait(entries: Begun[], ms = entries[0] ? this.options.patienceFor(entries) : 0): boolean {
    if (!this.hasWaited(ms)) return false;
    for (const entry of entries) this.#givenUp.add(entry);
    return true;
  }

  /** Stops waiting for the entries that defer the next outcome. */
  release(): void {
    const delivery = this.#ready.peek();
    if (delivery) this.outwait(this.predecessorsOf(delivery), 0);
    this.run();
  }

  /** Says whether nothing stored has been called or given for this long. If not, it runs again when that is so. */
  hasWaited(ms: number): boolean {
    if (ms === 0) return true;
    const { clock } = this.options;
    const leftMs = (this.#waitingSince ??= clock.now()) + ms - clock.now();
    if (leftMs <= 0) return true;
    if (leftMs < Infinity) {
      const cancelOther = this.#cancelTimer;
      const cancel = clock.after(leftMs, () => this.run());
      this.#cancelTimer = () => (cancel(), cancelOther?.(), (this.#cancelTimer = undefined));
    }
    return false;
  }
}
