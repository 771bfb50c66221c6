import { sleep } from "../base/clock.js";
import type { Engine } from "../engine/engine.js";
import {
  ConflictError,
  StorageError,
  ThrottledError,
  UnclearConflictError,
} from "../storage/store.js";

const MOST_CONFLICTS = 60;
const MOST_UNCLEAR_REPLIES = 4;

/** With a write and a read of 4 s each still to come, this keeps a refusal within 10 s. */
const UNCLEAR_PATIENCE_MS = 1500;

/** Paces the tries of one conditional write, and gives up when they lead nowhere. */
export class WriteTries {
  conflicts = 0;
  #unclear = 0;
  readonly #startedAt: number;

  constructor(private readonly engine: Engine) {
    this.#startedAt = engine.clock.now();
  }

  /** Waits before the next try, or throws. Call it once the write is known not to have landed. */
  async after(error: ConflictError | StorageError): Promise<void> {
    const { clock, random } = this.engine;
    if (error instanceof ConflictError || error instanceof UnclearConflictError) {
      if (++this.conflicts > MOST_CONFLICTS) throw new StorageError("A row is too contended.");
      if (this.conflicts > 3) await sleep(clock, random() * Math.min(5 * this.conflicts, 100));
      return;
    }
    const late = clock.now() - this.#startedAt > UNCLEAR_PATIENCE_MS;
    if (late || ++this.#unclear >= MOST_UNCLEAR_REPLIES) throw error;
    await sleep(clock, random() * 50 * this.#unclear);
  }
}

/** Returns the error of a write that is worth another try, and throws any other. */
export function retryable(error: unknown): ConflictError | StorageError {
  // The store has already backed off, and a read to see whether the write landed would add load.
  if (error instanceof ThrottledError) throw error;
  if (error instanceof ConflictError || error instanceof StorageError) return error;
  throw error;
}

/** Repeats idempotent work through a storage failure, until the time that `until` gives. */
export async function persist<T>(
  engine: Engine,
  until: () => number,
  work: () => Promise<T>,
): Promise<T> {
  for (let pauseMs = 200; ; pauseMs = Math.min(2 * pauseMs, 2000)) {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof StorageError) || engine.clock.now() + pauseMs >= until()) throw error;
      await sleep(engine.clock, pauseMs * (0.5 + engine.random() / 2));
    }
  }
}

/** A storage failure is not a handler's, so it is outwaited for as long as the attempt lasts. */
export function persistUntilAborted<T>(
  engine: Engine,
  signal: { aborted: boolean },
  work: () => Promise<T>,
): Promise<T> {
  return persist(engine, () => (signal.aborted ? 0 : Infinity), work);
}
