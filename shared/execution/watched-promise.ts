type Callback = ((value: never) => unknown) | null | undefined;

interface Use {
  /** The callbacks, if a combinator such as `Promise.race` made this use. It gives the same ones to all its promises. */
  shared: Callback[];
  next: WatchedPromise<unknown>;
}

/** The callbacks that some watched promise has called. */
const called = new WeakSet<object>();

/**
 * A promise that knows whether any code is waiting for it. `await` shows itself by reading the
 * promise's `constructor`. `Promise.race` and its like read that too, and then call `then`.
 */
export class WatchedPromise<T> extends Promise<T> {
  /** Watches a promise that is chained to this one, and so inherits its failure. */
  watch!: <Next>(next: Promise<Next>) => WatchedPromise<Next>;
  onUse: (() => void) | undefined;
  /** Set once it has settled. Resolves when those that settled before it have had their turns. */
  awaitTurn: (() => Promise<unknown>) | undefined;
  #awaits = 0;
  /** Whether `constructor` was read in this same microtask. */
  #wasJustRead = false;
  #isInternal = false;
  readonly #uses: Use[] = [];

  static {
    void Object.defineProperty(this.prototype, "constructor", {
      get(this: WatchedPromise<unknown>) {
        if (#awaits in this && !this.#isInternal) {
          this.#awaits++;
          this.#wasJustRead = true;
          queueMicrotask(() => (this.#wasJustRead = false));
          this.onUse?.();
        }
        return Promise;
      },
    });
  }

  /** Whether anything has ever waited for it. */
  get awaited(): boolean {
    return this.#awaits > 0 || this.#uses.length > 0;
  }

  /** Whether anything still does. A race that another promise has won does not. */
  get isBlocking(): boolean {
    const blocks = ({ shared, next }: Use): boolean =>
      !shared.some((callback) => callback && called.has(callback)) &&
      (!next.awaited || next.isBlocking);
    return this.#awaits > 0 || this.#uses.some(blocks);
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
    const noted = <In, Out>(
      callback: ((value: In) => Out) | null | undefined,
    ): ((value: In) => Out) | undefined =>
      typeof callback === "function"
        ? (value) => (called.add(callback), callback(value))
        : undefined;
    const observe = (): Promise<A | B> => this.observe(noted(onValue), noted(onError));
    // Among promises that have settled already, a race would go to the first in its list.
    const next = this.watch(
      isCombined && this.awaitTurn ? this.awaitTurn().then(observe) : observe(),
    );
    next.onUse = this.onUse;
    this.#uses.push({ shared: isCombined ? [onValue, onError] : [], next });
    this.onUse?.();
    return next;
  }
}
