/**
 * Long work is done in slices, so that leases are renewed and requests answered meanwhile. A slice
 * is measured in bytes and not in time, so small work never yields and every run is the same.
 */
import { yieldTurn } from "./manual-clock.js";

/** A few milliseconds of parsing or hashing. */
export const SLICE_BYTES = 256 * 1024;

/** Work that yields after each slice. */
export type Sliced<T> = Generator<void, T, void>;

export function atOnce<T>(work: Sliced<T>): T {
  for (;;) {
    const step = work.next();
    if (step.done) return step.value;
  }
}

/** Lets the event loop turn after each slice. */
export async function inSlices<T>(work: Sliced<T>): Promise<T> {
  for (;;) {
    const step = work.next();
    if (step.done) return step.value;
    await yieldTurn();
  }
}

/** Adds up small pieces of work. */
export class SliceCounter {
  #bytes = 0;

  /** Says whether these bytes complete a slice. */
  add(bytes: number): boolean {
    this.#bytes += bytes;
    if (this.#bytes < SLICE_BYTES) return false;
    this.#bytes = 0;
    return true;
  }
}
