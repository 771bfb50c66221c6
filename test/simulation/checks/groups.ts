/** The cancel of a group, as the jobs of an order key meet it. */
import type { Ledger, Run } from "./ledger.js";
import { orderIn } from "./structure.js";

export class GroupCancels {
  /** The first cancel of each group of a queue. */
  readonly #first = new Map<string, { at: number; jobs: number }>();

  constructor(private readonly ledger: Ledger) {}

  /** An instance has begun to cancel the group. */
  begins(queue: string, group: string) {
    const { world, entries } = this.ledger;
    const key = `${queue} ${group}`;
    if (!this.#first.has(key)) this.#first.set(key, { at: world.now, jobs: entries.length });
  }

  /** Jobs that came after the cancel began are not its to take. */
  starts({ entry }: Run) {
    const { ledger } = this;
    const { id, group, orderKey, createdAt } = entry.job;
    const cancel = orderKey !== undefined && this.#first.get(`${entry.queue} ${group}`);
    if (!cancel || entry.place >= cancel.jobs || createdAt > cancel.at) return;
    ledger.world.count("job started during its group's cancel");
    const passed = ledger.entries.find(
      ({ job, storageName, place }) =>
        place < entry.place &&
        storageName === entry.storageName &&
        orderIn(job) === orderIn(entry.job) &&
        job.group === group &&
        job.state === "cancelled" &&
        job.reason !== "expired" &&
        !ledger.asked.has(`cancel ${job.id}`),
    );
    ledger.world.check(!passed, "no job of a group runs past one that its cancel took", id);
  }
}
