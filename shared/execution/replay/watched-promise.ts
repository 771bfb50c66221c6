import { watchRejections } from "../../base/scope.js";

type Callback = ((value: never) => unknown) | null | undefined;

interface Use {
  /** The callbacks, if a combinator such as `Promise.race` made this use. It gives the same ones to all its promises. */
  shared: Callback[];
  /** Whether this promise reached the combinator before any other had settled it. */
  isFirst?: boolean;
  next: WatchedPromise<unknown>;
}

/** Hears what becomes of a promise, and of those that are chained to it. */
export interface Watcher {
  onUse(): void;
  onFailure(error: unknown, promise: WatchedPromise<unknown>): void;
  /** Resolves when the promises that settled before this one have been delivered. */
  awaitDelivery(): Promise<unknown>;
}

/** The callbacks that some watched promise has called. */
const called = new WeakSet<object>();
/** By a combinator's callback for values, the use whose value settled it. */
const winners = new WeakMap<object, Use>();
const isCalled = (callback: Callback): boolean => !!callback && called.has(callback);

/**
 * A promise that knows whether any code is waiting for it. `await` shows itself by reading the
 * promise's `constructor`. `Promise.race` and its like read that too, and then call `then`.
 */
export class WatchedPromise<T> extends Promise<T> {
  readonly #watcher: Watcher;
  readonly #resolve: (value: never) => void;
  readonly #fail: (error: unknown) => void;
  #isSettled = false;
  #awaits = 0;
  /** Whether `constructor` was read in this same microtask. */
  #wasJustRead = false;
  #isInternal = false;
  #uses: Use[] | undefined;

  static {
    void Object.defineProperty(this.prototype, "constructor", {
      get(this: WatchedPromise<unknown>) {
        if (#awaits in this && !this.#isInternal) {
          this.#awaits++;
          this.#wasJustRead = true;
          void Promise.resolve().then(() => (this.#wasJustRead = false));
          this.#watcher.onUse();
        }
        return Promise;
      },
    });
  }

  constructor(watcher: Watcher) {
    let settlers!: [(value: T) => void, (error: unknown) => void];
    super((...both) => (settlers = both));
    [this.#resolve, this.#fail] = settlers;
    this.#watcher = watcher;
  }

  resolve(value: T): void {
    this.#isSettled = true;
    this.#resolve(value as never);
  }

  fail(error: unknown): void {
    this.#isSettled = true;
    this.#watcher.onFailure(error, this);
    watchRejections();
    // `Promise.resolve` looks like an `await`. If that is all there was, Node reports the rejection.
    if (!this.isAwaited) void this.observe(undefined, () => {});
    this.#fail(error);
  }

  /** Call this if Node has reported its rejection as unhandled. */
  forgetAwaits(): void {
    this.#awaits = 0;
  }

  /** Has it count as used, by something that will not show itself. */
  markUsed(): void {
    this.#uses ??= [];
  }

  /** Whether an `await` has ever had it directly. */
  get isAwaited(): boolean {
    return this.#awaits > 0;
  }

  /** Whether anything has ever waited for it. */
  get isUsed(): boolean {
    return this.isAwaited || !!this.#uses;
  }

  /** Whether anything still waits for its outcome, or has taken it. A race that another promise has won has not. */
  get isWanted(): boolean {
    const wants = ({ shared, isFirst, next }: Use): boolean =>
      (isFirst ?? !shared.some(isCalled)) && (!next.isUsed || next.isWanted);
    return this.isAwaited || !!this.#uses?.some(wants);
  }

  /** For one that has failed, whether `Promise.race` or `any` has given another's value instead. */
  get isPassedOver(): boolean {
    return !!this.#uses?.some((use) => {
      const [onValue] = use.shared;
      const winner = onValue && winners.get(onValue);
      return (winner && winner !== use) || use.next.isPassedOver;
    });
  }

  /** As `then`, but it does not count as waiting. */
  observe<A, B>(
    onValue?: (value: T) => A | PromiseLike<A>,
    onError?: (reason: unknown) => B | PromiseLike<B>,
  ): Promise<A | B> {
    this.#isInternal = true;
    try {
      return super.then(onValue, onError);
    } finally {
      this.#isInternal = false;
    }
  }

  override then<A = T, B = never>(
    onValue?: ((value: T) => A | PromiseLike<A>) | null,
    onError?: ((reason: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    const isCombined = this.#wasJustRead;
    // That read was not an `await` after all.
    if (isCombined) this.#awaits--;
    this.#wasJustRead = false;
    const next = new WatchedPromise<A | B>(this.#watcher);
    const use: Use = { shared: isCombined ? [onValue, onError] : [], next };
    const noted = <In, Out>(
      callback: ((value: In) => Out) | null | undefined,
    ): ((value: In) => Out) | undefined =>
      typeof callback === "function"
        ? (value) => {
            use.isFirst = !use.shared.some(isCalled);
            if (isCombined) called.add(callback);
            if (isCombined && use.isFirst && callback === use.shared[0]) winners.set(callback, use);
            return callback(value);
          }
        : undefined;
    const observe = (): Promise<A | B> => this.observe(noted(onValue), noted(onError));
    // Among promises that have settled already, a race would go to the first in its list.
    const outcome =
      isCombined && this.#isSettled ? this.#watcher.awaitDelivery().then(observe) : observe();
    outcome.then(
      (value) => next.resolve(value),
      (error: unknown) => next.fail(error),
    );
    (this.#uses ??= []).push(use);
    this.#watcher.onUse();
    return next;
  }
}
