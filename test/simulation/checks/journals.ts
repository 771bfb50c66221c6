/** A job's journal, read from its row and its pages. What it holds changes only as the rules allow. */
import { isDeepStrictEqual } from "node:util";
import {
  blobsIn,
  blobsOf,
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
  type Place,
} from "../engine.js";
import type { Entry, Ledger, Run } from "./ledger.js";

const NOTHING = contentsOf([]);

/** Some marks may be added to an outcome, and nothing else about it may change. */
function isKept(before: Ended, after: Ended) {
  if (before === after) return true;
  const marks = { isHistory: true, gaveBack: true, isLeftOut: true };
  const isSame = isDeepStrictEqual({ ...before, ...marks }, { ...after, ...marks });
  return isSame && (after.isHistory || !before.isHistory);
}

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
    return [...blobsOf(job), ...blobsIn(this.#pagesOf(job))].map(({ blob }) => blob);
  }

  hasSucceeded(job: Job, step: Place) {
    const entry = this.of(job).entries.get(placeIdOf(step));
    return hasOutcome(entry) && !entry.threw && !entry.isClosed;
  }

  /** The outcomes that one copy of a row has, and another does not. */
  onlyIn(job: Job, other: Job) {
    const { entries } = this.of(other);
    return endedIn(this.of(job)).filter((entry) => !hasOutcome(entries.get(placeIdOf(entry))));
  }

  written(entry: Entry, old: Job) {
    const { world, rewinds, undos } = this.ledger;
    const { job, life } = entry;
    const check = (holds: unknown, promise: string) => world.check(holds, promise, job.id);
    const forgotten = this.onlyIn(old, job);
    const isRedrive = old.state === "dead" && job.state === "queued";
    const isChosen =
      isRedrive &&
      (undos.redriven(entry, old, forgotten) || rewinds.redriven(entry, old, forgotten));
    const hasFailed = old.state === "running" && job.state !== "running" && job.holder;
    const mayRetry = ({ error, isHistory }: Ended) =>
      hasFailed && error !== undefined && !isHistory;
    check(
      isChosen || forgotten.every(mayRetry),
      "only a failure that is not history is forgotten unasked",
    );
    if (!old.journal) return;

    // A redrive gives a step fresh tries, and may also forget waits that are open.
    const open = new Set(journalOf(job).waits.map(placeIdOf));
    const reset = old.journal.waits.filter(
      (wait) => isRedrive && (wait.kind === "step" || (isChosen && !open.has(placeIdOf(wait)))),
    );
    for (const id of [...forgotten, ...reset].map(placeIdOf))
      life.rounds = { ...life.rounds, [id]: (life.rounds[id] ?? 0) + 1 };

    const { entries, events } = this.of(job);
    for (const before of endedIn(this.of(old))) {
      const after = entries.get(placeIdOf(before));
      check(!hasOutcome(after) || isKept(before, after), "a step's value never changes");
    }
    // A redrive from a wait drops that wait's event, and leaves those of later waits.
    const dropped = forgotten.toSorted((a, b) => a.position - b.position)[0]?.event;
    for (const [number, event] of this.of(old).events) {
      const after = events.get(number);
      const isRight = number === dropped ? after?.setAside : isDeepStrictEqual(event, after);
      check(isRight, "a stored event is kept, unless a redrive from its wait drops it");
    }
    const [page, oldPage] = [job, old].map((of) => of.journal?.pages?.at(-1)?.blob);
    if (page !== oldPage) world.count(oldPage ? "page replaced" : "page turned");
  }
}
