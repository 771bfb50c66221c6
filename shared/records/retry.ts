import { sleep } from "../base/clock.js";
import type { Engine } from "../engine/engine.js";
import {
  ConflictError,
  StorageError,
  ThrottledError,
  UnclearConflictError,
} from "../storage/store.js";

/** How often work of several reads and writes begins again because others keep changing what it read. */
export const MOST_TRIES = 20;

const MOST_CONFLICTS = 60;
const MOST_UNCLEAR_REPLIES = 4;

/** So many conflicts are usually due to stale copies, and not to a crowd of writers. */
const UNPAUSED_CONFLICTS = 2;
/** The longest pause doubles with each further conflict, until a crowd's tries seldom overlap. */
const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 500;

/** With a write and a read of 4 s each still to come, this keeps a refusal within 10 s. */
const UNCLEAR_PATIENCE_MS = 1500;

/**
 * Paces the tries of one conditional write, and gives up when they lead nowhere. The order is always
 * fail, pause, read, write. A row that was read before the pause would be stale by the end of it.
 */
export class WriteTries {
  conflicts = 0;
  #unclear = 0;
  readonly #startedAt: number;

  constructor(private readonly engine: Engine) {
    this.#startedAt = engine.clock.now();
  }

  /**
   * Pauses after a failed write, and then calls `reread`, which says whether the write landed after
   * all. Returns its answer, or throws if the write did not land and there should be no other try.
   */
  async after(
    error: ConflictError | StorageError,
    reread?: () => Promise<boolean>,
  ): Promise<boolean> {
    const { clock, random } = this.engine;
    const isConflict = error instanceof ConflictError || error instanceof UnclearConflictError;
    const longestMs = isConflict ? longestPause(++this.conflicts) : 50 * this.#unclear++;
    if (longestMs > 0) await sleep(clock, random() * longestMs);
    if (await reread?.()) return true;
    if (this.conflicts > MOST_CONFLICTS) throw new StorageError("A row is too contended.");
    const isLate = clock.now() - this.#startedAt > UNCLEAR_PATIENCE_MS;
    if (!isConflict && (isLate || this.#unclear >= MOST_UNCLEAR_REPLIES)) throw error;
    return false;
  }
}

function longestPause(conflicts: number): number {
  const doublings = conflicts - UNPAUSED_CONFLICTS - 1;
  return doublings < 0 ? 0 : Math.min(FIRST_PAUSE_MS * 2 ** doublings, LONGEST_PAUSE_MS);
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
