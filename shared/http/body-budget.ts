/** Bounds the bytes of the large bodies that a server inflates, parses or builds at one time. */
import { MAX } from "../base/limits.js";
import { scaleToInstance, type HostSettings } from "../model/host.js";

/** At 2,048 MB, room for one body of the largest size, and some smaller ones beside it. */
const BUDGET_BYTES = 1.5 * MAX.bytes;

/** A body of up to this size takes none of the budget. */
export const SMALL_BYTES = 256 * 1024;

/** One request's part of the budget. */
export interface Share {
  /** Sets its size. To grow, it gives back what it has and waits its turn. A small one is free. */
  resize(bytes: number): Promise<void>;
  /** `outage` also fails the requests that wait for these bytes, or each would wait it out in turn. */
  release(outage?: Error): void;
}

interface Waiter {
  bytes: number;
  admit: () => void;
  reject: (error: Error) => void;
}

export class BodyBudget {
  readonly #total: number;
  readonly #waiting: Waiter[] = [];
  #free: number;

  constructor(host: HostSettings) {
    this.#total = scaleToInstance(host, BUDGET_BYTES);
    this.#free = this.#total;
  }

  share(): Share {
    let held = 0;
    const shrink = (bytes: number): void => {
      this.#free += held - bytes;
      held = bytes;
      this.#admit();
    };
    const resize = async (wanted: number): Promise<void> => {
      // A body that is larger than the budget takes all of it, and so is handled alone.
      const bytes = wanted <= SMALL_BYTES ? 0 : Math.min(wanted, this.#total);
      if (bytes <= held) return shrink(bytes);
      await new Promise<void>((resolve, reject) => {
        const admit = (): void => {
          held = bytes;
          resolve();
        };
        shrink(0);
        this.#waiting.push({ bytes, admit, reject });
        this.#admit();
      });
    };
    const release = (outage?: Error): void => {
      if (outage && held > 0) for (const waiter of this.#waiting.splice(0)) waiter.reject(outage);
      shrink(0);
    };
    return { resize, release };
  }

  #admit(): void {
    for (let next; (next = this.#waiting[0]) && next.bytes <= this.#free;) {
      this.#waiting.shift();
      this.#free -= next.bytes;
      next.admit();
    }
  }
}
