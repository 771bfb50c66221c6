import { sleep, type Clock } from "../base/clock.js";

/**
 * Gives a handler the values of its steps and waits one at a time, in the order in which they were
 * stored. Before each, the handler gets as far as it can. So a race has the same winner in every run.
 */
export class Turns {
  /** The position of the latest turn. */
  position = -1;
  readonly #waiting: { position: number; run: () => Promise<void> }[] = [];
  #isRunning = false;

  constructor(private readonly clock: Clock) {}

  /** Calls `work` once no turn with a lower position is waiting. */
  take<T>(position: number, work: () => T | Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const run = (): Promise<void> => Promise.resolve().then(work).then(resolve, reject);
      this.#waiting.push({ position, run });
      if (!this.#isRunning) void this.#runAll();
    });
  }

  async #runAll(): Promise<void> {
    this.#isRunning = true;
    while (this.#waiting.length > 0) {
      await sleep(this.clock, 0);
      const next = this.#waiting.reduce((a, b) => (b.position < a.position ? b : a));
      this.#waiting.splice(this.#waiting.indexOf(next), 1);
      this.position = next.position;
      await next.run();
    }
    this.#isRunning = false;
  }
}
