import type { Clock } from "../base/clock.js";

/** Wake-ups begin to wait once this many jobs in a row have come at over one in `STREAM_GAP_MS`. */
const STREAM_JOBS = 24;
const STREAM_GAP_MS = 10;

/** A group goes on after this long, or once it takes half of the host's 24 places for the queue. */
const GATHER_MS = 200;
const MOST_WAKE_UPS = 12;

/**
 * Lets a stream of wake-ups go on in groups, so that their jobs share storage requests. One that
 * comes by itself is never held up.
 */
export class Gathering {
  /** When each of the latest jobs came. */
  readonly #recent: number[] = [];
  readonly #group: (() => void)[] = [];
  #cancelTimer = (): void => {};

  /** Gives nothing if there is no need to wait. */
  wait(clock: Clock, jobs: number): Promise<void> | undefined {
    const now = clock.now();
    const isStream =
      now - (this.#recent.at(-STREAM_JOBS) ?? -Infinity) <= STREAM_JOBS * STREAM_GAP_MS;
    for (let i = 0; i < jobs; i++) this.#recent.push(now);
    this.#recent.splice(0, this.#recent.length - STREAM_JOBS);
    if (this.#group.length === 0) {
      if (!isStream) return undefined;
      this.#cancelTimer = clock.after(GATHER_MS, () => this.#release());
    }
    return new Promise((resolve) => {
      if (this.#group.push(resolve) === MOST_WAKE_UPS) this.#release();
    });
  }

  #release(): void {
    this.#cancelTimer();
    for (const resolve of this.#group.splice(0)) resolve();
  }
}
