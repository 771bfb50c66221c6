/** A step with `attempts` gets that many tries, with its back-off between them. */
import { TRIES } from "../model/workflows.js";
import type { World } from "../model/world.js";
import { keyOf } from "./journals.js";
import type { Run } from "./ledger.js";

export class Tries {
  readonly #failed: { key: string; run: Run; attempt: number; at: number }[] = [];

  constructor(private readonly world: World) {}

  #failedOf(run: Run) {
    return this.#failed.filter(({ key }) => key === keyOf(run, "call"));
  }

  /** Gives a function to call if this try fails. */
  begins(run: Run, attempt: number) {
    const { world } = this;
    const check = (holds: unknown, promise: string) =>
      world.check(holds, promise, run.entry.job.id);
    const failed = this.#failedOf(run);
    const stored = failed.filter(
      (other) => other.run.recorded === "waiting" && other.run.claimedAt < run.claimedAt,
    );
    const isNew = stored.every((other) => other.attempt < attempt);
    check(isNew && attempt <= TRIES.attempts, "a step gets no more than its attempts");
    const latestAt = world.now + world.skewMs - 1000 * TRIES.backoffSeconds;
    const isDue = failed.some((other) => other.attempt === attempt - 1 && other.at <= latestAt);
    const isRetried = run.entry.job.history?.some(({ type }) => type === "retried");
    check(
      attempt === 1 || isDue || isRetried,
      "a step's try follows the back-off of the one before",
    );
    if (attempt > 1) world.count("step tried again");
    return () => this.#failed.push({ key: keyOf(run, "call"), run, attempt, at: world.now });
  }

  /** The handler has been given the step's failure. */
  exhausted(run: Run) {
    const isLast = this.#failedOf(run).some(({ attempt }) => attempt === TRIES.attempts);
    this.world.check(isLast, "a handler sees only a step's last failure", run.entry.job.id);
    this.world.count("step exhausted");
  }
}
