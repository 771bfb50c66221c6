export interface Ticket<Item, Result> {
  item: Item;
  resolve: (result: Result) => void;
  reject: (error: unknown) => void;
}

/**
 * Groups calls that share an owner and a key. One `flush` runs at a time for each, and calls made
 * meanwhile form the next, so grouping adds no wait to a lone call. A flush settles its tickets.
 * If it throws, the calls waiting behind it fail too, rather than each wait out a dead service.
 */
export function batched<Owner extends object, Item, Result>(
  flush: (owner: Owner, key: string, tickets: Ticket<Item, Result>[]) => Promise<void>,
): (owner: Owner, key: string, item: Item) => Promise<Result> {
  type Lines = Map<string, Ticket<Item, Result>[]>;
  const owners = new WeakMap<Owner, Lines>();

  async function drain(owner: Owner, key: string, lines: Lines): Promise<void> {
    const waiting = lines.get(key) ?? [];
    await Promise.resolve();
    while (waiting.length > 0) {
      const tickets = waiting.splice(0);
      try {
        await flush(owner, key, tickets);
      } catch (error) {
        for (const ticket of [...tickets, ...waiting.splice(0)]) ticket.reject(error);
      }
    }
    lines.delete(key);
  }

  return (owner, key, item) =>
    new Promise((resolve, reject) => {
      let lines = owners.get(owner);
      if (!lines) owners.set(owner, (lines = new Map() as Lines));
      const waiting = lines.get(key);
      if (waiting) return void waiting.push({ item, resolve, reject });
      lines.set(key, [{ item, resolve, reject }]);
      void drain(owner, key, lines);
    });
}

/** Shares one call among callers. Each gets the result of a call that began after its own. */
export function sharedCall<Owner extends object, Item, Result>(
  read: (owner: Owner, item: Item) => Promise<Result>,
): (owner: Owner, key: string, item: Item) => Promise<Result> {
  return batched(async (owner, _key, tickets) => {
    const result = await read(owner, tickets.at(-1)?.item as Item);
    for (const ticket of tickets) ticket.resolve(result);
  });
}
