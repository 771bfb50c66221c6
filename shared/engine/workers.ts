import type { Clock } from "../base/clock.js";
import type { Queue } from "../model/queue.js";
import { perEngine, type Engine } from "./engine.js";

interface Waiter {
  wanted: number;
  grant: (count: number) => void;
}

/** Caps the handlers that one queue runs in this process. Those who wait are served in order. */
export class Workers {
  size = 0;
  /** How many of the taken workers are in a handler, rather than claiming its job. */
  inHandlers = 0;
  #taken = 0;
  #serving = false;
  readonly #waiters = new Set<Waiter>();

  constructor(private readonly clock: Clock) {}

  /** Takes up to `wanted` of those free now. */
  take(wanted: number): number {
    const count = Math.max(0, Math.min(wanted, this.size - this.#taken));
    this.#taken += count;
    return count;
  }

  /**
   * Takes up to `wanted` as soon as any is free. `givesUp` is asked every `everyMs`, and ends the
   * wait with none.
   */
  wait(wanted: number, everyMs: number, givesUp: () => boolean): Promise<number> {
    const count = this.#waiters.size === 0 ? this.take(wanted) : 0;
    if (count > 0) return Promise.resolve(count);
    return new Promise((resolve) => {
      const ask = (): void => {
        if (givesUp()) waiter.grant(0);
        else cancel = this.clock.after(everyMs, ask);
      };
      let cancel = this.clock.after(everyMs, ask);
      const waiter: Waiter = {
        wanted,
        grant: (granted) => {
          cancel();
          this.#waiters.delete(waiter);
          resolve(granted);
        },
      };
      this.#waiters.add(waiter);
    });
  }

  release(count: number): void {
    this.#taken -= count;
    if (this.#serving || this.#waiters.size === 0) return;
    // Handlers that end together free their workers together, so the next pack is claimed whole.
    this.#serving = true;
    queueMicrotask(() => {
      this.#serving = false;
      for (const waiter of this.#waiters) {
        const granted = this.take(waiter.wanted);
        if (granted === 0) break;
        waiter.grant(granted);
      }
    });
  }
}

const pools = perEngine(({ clock }) => new Workers(clock));

export function workersOf(engine: Engine, queue: Queue): Workers {
  const workers = pools(engine, queue.storageName);
  workers.size = queue.workers;
  return workers;
}
