/** A redrive with `from` or `retrySteps` forgets what the operator chose, and nothing else. */
import { endedIn, placeIdOf, type Contents, type Ended, type Job } from "../engine.js";
import type { Entry, Ledger } from "./ledger.js";

export interface Choice {
  from?: string;
  retrySteps?: boolean;
}

/** The rule for handlers that have no step inside a step. */
function chosenIn(contents: Contents, { journal }: Job, { from }: Choice) {
  const ended = endedIn(contents);
  if (from === undefined) return ended.filter(({ error }) => error !== undefined);
  // Nothing has ended after a wait that is still open.
  if (journal?.waits.some(({ name }) => name === from)) return [];
  const uses = ended.filter(({ name }) => name === from);
  const last = uses.find(({ use = 0 }) => use === uses.length - 1);
  const placeOf = (entry?: Ended) => entry?.first ?? entry;
  return ended.filter((entry) => entry === last || placeOf(entry).began > placeOf(last)?.position);
}

const idsOf = (entries: Ended[]) => entries.map(placeIdOf).sort().join();

export class Rewinds {
  readonly #asked: { id: string; choice: Choice; isMet?: boolean }[] = [];

  constructor(private readonly ledger: Ledger) {}

  /** Gives a function to call if the reply says that the job was redriven. */
  asks(id: string, choice: Choice) {
    const { world } = this.ledger;
    const asked = { id, choice, isMet: false };
    this.#asked.push(asked);
    return () => {
      world.check(asked.isMet, "a redrive forgets all that it was asked to", id);
      world.count(`redrive with ${choice.from ? "from" : "retrySteps"}`);
    };
  }

  /** Says whether these are the entries that an operator chose. */
  redriven({ job, life }: Entry, old: Job, forgotten: Ended[]) {
    const { journals, paths } = this.ledger;
    const met = this.#asked.filter(
      ({ id, choice }) =>
        id === job.id && idsOf(chosenIn(journals.of(old), old, choice)) === idsOf(forgotten),
    );
    for (const asked of met) asked.isMet = true;
    if (forgotten.some(({ name }) => name === "ship")) paths.reopened(life);
    return met.length > 0;
  }
}
