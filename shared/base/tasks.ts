/** Work that runs side by side, may add more work, and is awaited as a whole. */
export class Tasks {
  #pending = 0;
  readonly #errors: unknown[] = [];
  readonly #waiters: (() => void)[] = [];

  get running(): boolean {
    return this.#pending > 0;
  }

  get failed(): boolean {
    return this.#errors.length > 0;
  }

  /** A rejection is held for `wait`, since an unhandled one would end the worker. */
  add(task: Promise<unknown>): void {
    this.#pending++;
    task.then(this.#onEnd, this.#onError);
  }

  readonly #onEnd = (): void => {
    if (--this.#pending === 0) for (const resume of this.#waiters.splice(0)) resume();
  };

  readonly #onError = (error: unknown): void => {
    this.#errors.push(error);
    this.#onEnd();
  };

  /** Waits for every task, and then throws the first error. */
  async wait(): Promise<void> {
    while (this.running) await new Promise<void>((resume) => this.#waiters.push(resume));
    if (this.failed) throw this.#errors[0];
  }
}

/** As `Promise.all`, but leaves nothing running when it throws. */
export function all<T extends readonly Promise<unknown>[] | []>(
  promises: T,
): Promise<{ -readonly [I in keyof T]: Awaited<T[I]> }> {
  return Promise.all(promises).catch(async () => {
    await Promise.allSettled(promises);
    return Promise.all(promises);
  });
}

export function chunks<T>(items: readonly T[], size: number): T[][] {
  const parts: T[][] = [];
  for (let at = 0; at < items.length; at += size) parts.push(items.slice(at, at + size));
  return parts;
}

/** Maps the items in rounds of `size`, which run side by side. No round begins after a failure. */
export async function inRounds<T, Result>(
  items: readonly T[],
  size: number,
  work: (item: T) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  for (const round of chunks(items, size))
    results.push(...(await all(round.map((item) => work(item)))));
  return results;
}

/** Node 20 has no `Map.groupBy`. */
export function groupBy<T, Key>(items: Iterable<T>, keyOf: (item: T) => Key): Map<Key, T[]> {
  const groups = new Map<Key, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}
