import { sleep, type Clock } from "./clock.js";

/** Calls count as a stream once this many have come within `STREAM_MS`. */
const STREAM_CALLS = 5;
const STREAM_MS = 50;

/**
 * Lets a stream of calls go on together, a few milliseconds' worth at a time, so that they share
 * their storage requests. A call that comes by itself is never held up.
 */
export class Gathering {
  #recent: number[] = [];
  #next: Promise<void> | undefined;

  constructor(private readonly ms: number) {}

  /** Gives nothing if there is no need to wait. */
  wait(clock: Clock): Promise<void> | undefined {
    const now = clock.now();
    this.#recent = [...this.#recent.slice(1 - STREAM_CALLS), now];
    const [first = now] = this.#recent;
    if (this.#recent.length < STREAM_CALLS || now - first > STREAM_MS) return this.#next;
    return (this.#next ??= sleep(clock, this.ms).then(() => (this.#next = undefined)));
  }
}
