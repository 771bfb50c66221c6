/** The steps and sends that a handler has started. Its attempt lasts until they have settled. */
import { sleep, type Clock } from "../base/clock.js";
import { watchRejections } from "../base/scope.js";
import { Turns } from "./turns.js";
import { WatchedPromise } from "./watched-promise.js";

interface Failure {
  error: unknown;
  promise: { awaited: boolean };
}

export class StartedWork {
  readonly turns: Turns;
  /** The work under way, with its name if it is a step. */
  readonly #pending = new Map<Promise<unknown>, string | undefined>();
  readonly #failures: Failure[] = [];
  #started = 0;

  constructor(private readonly clock: Clock) {
    this.turns = new Turns(clock);
  }

  get pendingNames(): string[] {
    return [...this.#pending.values()].filter((name) => name !== undefined);
  }

  /** Returns the promise to give the handler. */
  add<T>(name: string, work: Promise<T>): Promise<T> {
    return this.watch(this.#track(work, name));
  }

  #track<T>(work: Promise<T>, name?: string): Promise<T> {
    const forget = (): void => void this.#pending.delete(settled);
    const settled = work.then(forget, forget);
    this.#pending.set(settled, name);
    this.#started++;
    return work;
  }

  /** Waits for all the work, and for any that its end starts in turn. */
  async settle(): Promise<void> {
    for (let seen = 0; seen < this.#started;) {
      seen = this.#started;
      await Promise.all(this.#pending.keys());
      await sleep(this.clock, 0);
    }
  }

  /** The errors that no code was waiting for. */
  unawaitedErrors(): unknown[] {
    return this.#failures.filter(({ promise }) => !promise.awaited).map(({ error }) => error);
  }

  /** The errors that came after this one, if it was a step's. */
  errorsAfter(first: unknown): unknown[] {
    const errors = this.#failures.map(({ error }) => error);
    return errors.includes(first) ? errors.slice(errors.indexOf(first) + 1) : [];
  }

  /**
   * Takes charge of an unhandled rejection that began as a step's failure. That happens when the
   * step was awaited by a function that nobody awaits, as in `items.forEach(async …)`.
   */
  adoptRejection(error: unknown): boolean {
    if (!this.#failures.some((failure) => failure.error === error)) return false;
    this.#failures.push({ error, promise: { awaited: false } });
    return true;
  }

  /** As `add`, for a promise that the attempt need not wait for. */
  watch<T>(work: Promise<T>): WatchedPromise<T> {
    const promise = new WatchedPromise<T>((resolve, reject) => void work.then(resolve, reject));
    promise.watch = (next) => this.watch(next);
    const onSettled = (): void => {
      const { position } = this.turns;
      promise.awaitTurn = () => this.#track(this.turns.take(position, () => {}));
    };
    // This keeps the failure from ending the process.
    void promise.observe(onSettled, (error: unknown) => {
      onSettled();
      this.#failures.push({ error, promise });
      watchRejections();
    });
    return promise;
  }
}
