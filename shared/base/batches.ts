export interface Ticket<Item, Result> {
  item: Item;
  resolve: (result: Result) => void;
  reject: (error: unknown) => void;
}

/** Does the work of several calls at once, and settles their tickets. */
export type Flush<Item, Result> = (tickets: Ticket<Item, Result>[]) => Promise<void>;

type Call<Item, Result> = Ticket<Item, Result> & { flush: Flush<Item, Result> };

/**
 * Groups calls that share a key. One flush runs at a time for each key, and the calls made
 * meanwhile form the next, so grouping adds no wait to a lone call. If a flush throws, the calls
 * waiting behind it fail too, rather than each wait out a service that is down.
 */
export class Batches {
  /** The calls that wait, under each key that has a flush running. */
  readonly #waiting = new Map<string, unknown[]>();

  /** Calls with one key must be of one kind: the `flush` of the latest serves them all. */
  add<Item, Result>(key: string, item: Item, flush: Flush<Item, Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      const call = { item, resolve, reject, flush };
      const waiting = this.#waiting.get(key);
      if (waiting) waiting.push(call);
      else void this.#drain(key, [call]);
    });
  }

  /** Shares one call among callers. Each gets the result of a call that began after its own. */
  share<Result>(key: string, call: () => Promise<Result>): Promise<Result> {
    return this.add<undefined, Result>(key, undefined, async (tickets) => {
      const result = await call();
      for (const ticket of tickets) ticket.resolve(result);
    });
  }

  async #drain<Item, Result>(key: string, waiting: Call<Item, Result>[]): Promise<void> {
    this.#waiting.set(key, waiting);
    await Promise.resolve();
    while (waiting.length > 0) {
      const calls = waiting.splice(0);
      try {
        await calls.at(-1)?.flush(calls);
      } catch (error) {
        for (const call of [...calls, ...waiting.splice(0)]) call.reject(error);
      }
    }
    this.#waiting.delete(key);
  }
}
