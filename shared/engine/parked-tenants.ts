/**
 * The tenants of one queue that are at their own limits, as far as this instance knows. Their lanes
 * are passed over. One that is parked until a time is ours to come back for. One until `Infinity` waits for a slot
 * to be freed or for another scheduler, and whoever that is will look for the tenant's jobs.
 */
export class ParkedTenants {
  readonly #until = new Map<string, number>();

  has(tenantId: string): boolean {
    return this.#until.has(tenantId);
  }

  get size(): number {
    return this.#until.size;
  }

  /** When the first of those times comes. */
  get nextEnd(): number {
    let first = Infinity;
    for (const until of this.#until.values()) first = Math.min(first, until);
    return first;
  }

  add(parked: Map<string, number>): void {
    for (const [tenantId, until] of parked) this.#until.set(tenantId, until);
  }

  /** Takes what storage says in place of the tenants that have no time. */
  replace(parked: Map<string, number>): void {
    this.lift([...this.#until.keys()]);
    for (const [tenantId, until] of parked)
      if (!this.has(tenantId)) this.#until.set(tenantId, until);
  }

  /** Has these tenants asked for again, unless they wait for a time. */
  lift(tenantIds: Iterable<string>): void {
    for (const id of tenantIds) if (this.#until.get(id) === Infinity) this.#until.delete(id);
  }

  /** Unparks the tenants whose time has come, and returns them. */
  end(now: number): string[] {
    const ended = [...this.#until].flatMap(([id, until]) => (until <= now ? id : []));
    for (const id of ended) this.#until.delete(id);
    return ended;
  }

  clear(): void {
    this.#until.clear();
  }
}
