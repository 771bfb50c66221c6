/** Work that runs side by side, may add more work, and is awaited as a whole. */
export class Tasks {
  readonly #pending = new Set<Promise<unknown>>();
  readonly #errors: unknown[] = [];

  get running(): boolean {
    return this.#pending.size > 0;
  }

  get failed(): boolean {
    return this.#errors.length > 0;
  }

  /** A rejection is held for `wait`, since an unhandled one would end the worker. */
  add(task: Promise<unknown>): void {
    const tracked = task
      .catch((error: unknown) => this.#errors.push(error))
      .finally(() => this.#pending.delete(tracked));
    this.#pending.add(tracked);
  }

  /** Waits for every task, and then throws the first error. */
  async wait(): Promise<void> {
    while (this.#pending.size > 0) await Promise.all(this.#pending);
    if (this.failed) throw this.#errors[0];
  }
}

/** As `Promise.all`, but leaves nothing running when it throws. */
export async function all<T extends readonly Promise<unknown>[] | []>(
  promises: T,
): Promise<{ -readonly [I in keyof T]: Awaited<T[I]> }> {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}

export function chunks<T>(items: readonly T[], size: number): T[][] {
  const count = Math.ceil(items.length / size);
  return Array.from({ length: count }, (_, i) => items.slice(i * size, (i + 1) * size));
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
