/** A job takes one path: an order is shipped or refunded, and never both. */
import type { World } from "../model/world.js";
import type { Life, Run } from "./ledger.js";

const PROMISE = "a job takes one path";

/** No engine can stop the work of a run that has yet to hear that its lease was taken. */
export const isSuperseded = ({ entry, holder }: Run) => entry.job.holder !== holder;

export class Paths {
  readonly #shipped = new Set<Life>();
  readonly #refunded = new Set<Life>();

  constructor(private readonly world: World) {}

  /** Says whether the order is shipped. The carrier knows a repeat of one that it has taken. */
  ships(run: Run, isTaken: boolean) {
    const { life, job } = run.entry;
    if (isSuperseded(run)) return false;
    this.world.check(!this.#refunded.has(life), PROMISE, job.id);
    if (isTaken) this.#shipped.add(life);
    if (isTaken) this.world.count("order shipped");
    return this.#shipped.has(life);
  }

  refunds(run: Run) {
    const { life, job } = run.entry;
    if (isSuperseded(run)) return;
    this.world.check(!this.#shipped.has(life), PROMISE, job.id);
    this.world.count(this.#refunded.has(life) ? "refund repeated" : "order refunded");
    this.#refunded.add(life);
  }

  /** An operator who has the shipping tried again first takes back the refund. */
  reopened(life: Life) {
    this.#refunded.delete(life);
  }
}
