/** The latest failed calls that a success is remembered for. */
const MOST_REMEMBERED = 1000;

/** What an instance has seen of the halves of a batch queue's failed calls, each by that call's holder. See model/halving.ts. */
export class Halves {
  /** For each call that lost its lease, the holder of its half that is running. The other waits, in case the worker crashes again. */
  readonly running = new Map<string, string>();
  /** How many jobs that had backed off have succeeded since the last failed call. */
  recovered = 0;
  readonly #succeeded = new Set<string>();

  /** The call of this holder has ended. */
  end(holder: string): void {
    for (const [lost, half] of this.running) if (half === holder) this.running.delete(lost);
  }

  hasSucceeded(holder: string): boolean {
    return this.#succeeded.has(holder);
  }

  noteSuccess(holder: string): void {
    const [oldest = ""] = this.#succeeded.add(holder);
    if (this.#succeeded.size > MOST_REMEMBERED) this.#succeeded.delete(oldest);
  }
}
