/** A job's journal, read from its row and its pages. What it holds changes only as the rules allow. */
import { isDeepStrictEqual } from "node:util";
import {
  blobsIn,
  blobsInRow,
  contentsOf,
  endedIn,
  hasOutcome,
  journalOf,
  placeIdOf,
  toText,
  type Contents,
  type Ended,
  type Job,
  type Line,
} from "../engine.js";
import type { Entry, Ledger, Run } from "./ledger.js";

const NOTHING = contentsOf([]);

/** These marks may be added to an outcome, and nothing else about it may change. */
const essenceOf = (entry: Ended) => ({ ...entry, isHistory: undefined, gaveBack: undefined });

/** Names a call among those of all jobs, and tells it from the same call before it was forgotten. */
export function keyOf({ entry, rounds }: Pick<Run, "entry" | "rounds">, name: string, use = 0) {
  const id = placeIdOf({ name, use });
  return `${entry.job.incarnation} ${id} ${rounds[id] ?? 0}`;
}

export class Journals {
  /** Stored rows and pages never change, so each is read once. */
  readonly #contents = new WeakMap<Job, Contents>();
  readonly #pages = new Map<string, Line[]>();

  constructor(private readonly ledger: Ledger) {}

  /** The ledger reports a page that is missing. */
  #pagesOf(job: Job) {
    return (journalOf(job).pages ?? []).flatMap(({ blob }) => {
      const page = !this.#pages.has(blob) && this.ledger.world.store.blobs.peek(blob);
      if (page) this.#pages.set(blob, JSON.parse(toText(page.bytes)));
      return this.#pages.get(blob) ?? [];
    });
  }

  of(job: Job) {
    if (!job.journal) return NOTHING;
    if (!this.#contents.has(job))
      this.#contents.set(job, contentsOf([...this.#pagesOf(job), ...job.journal.lines]));
    return this.#contents.get(job);
  }

  blobsOf(job: Job) {
    return [...blobsInRow(job), ...blobsIn(this.#pagesOf(job))];
  }

  /** Whether the first use of this name has succeeded. */
  hasStored(job: Job, name: string) {
    const entry = this.of(job).entries.get(placeIdOf({ name }));
    return hasOutcome(entry) && !entry.threw;
  }

  /** The outcomes that one copy of a row has, and another does not. */
  onlyIn(job: Job, other: Job) {
    const { entries } = this.of(other);
    return endedIn(this.of(job)).filter((entry) => !hasOutcome(entries.get(placeIdOf(entry))));
  }

  written(entry: Entry, old: Job) {
    const { world } = this.ledger;
    const { job, life } = entry;
    if (!old.journal) return;
    const check = (holds: unknown, promise: string) => world.check(holds, promise, job.id);
    const { entries, events } = this.of(job);
    for (const before of endedIn(this.of(old))) {
      const id = placeIdOf(before);
      const after = entries.get(id);
      if (hasOutcome(after)) {
        const isKept = isDeepStrictEqual(essenceOf(before), essenceOf(after));
        check(isKept && (after.isHistory || !before.isHistory), "a step's value never changes");
        continue;
      }
      const hasFailed = old.state === "running" && job.state !== "running" && job.holder;
      const mayRetry = hasFailed && before.error !== undefined && !before.isHistory;
      check(mayRetry, "only a failure that is not history is forgotten");
      life.rounds = { ...life.rounds, [id]: (life.rounds[id] ?? 0) + 1 };
    }
    for (const [number, event] of this.of(old).events)
      check(isDeepStrictEqual(event, events.get(number)), "a stored event never changes");
  }
}
