/**
 * What becomes of a call that the journal does not know, while stored entries have yet to be called.
 *
 *     the run is past the last entry           the others were removed, and the call starts
 *     they are called without its value        it starts
 *     the job has never waited                 it starts, unless a failure is among them
 *     otherwise the run becomes a probe        it and all new calls are answered with nothing
 *         and all the entries are called       it was added: the handler runs again, and it starts
 *         or some are not                      it was renamed, or is on another branch: diverged
 */
import { inThisContext, watchRejections } from "../../base/scope.js";
import { quote } from "../../base/text.js";
import {
  hasOutcome,
  idOf,
  journalOf,
  patch,
  waitTypeOf,
  withJournal,
} from "../../model/journal.js";
import type { Begun, Ended, Kind, Wait } from "../../model/journal.js";
import type { AttemptResult } from "../../model/transitions.js";
import { changeWaits } from "../../model/waits.js";
import type { Call } from "./call.js";
import type { Run } from "./run.js";
import type { Waits } from "./waits.js";

const CALLED: Record<Kind, string> = {
  step: "the step",
  send: "the send",
  sleep: "the sleep",
  event: "the wait for the event",
  job: "the child",
  jobs: "the children",
};

export function describeCall({ kind, name }: Pick<Begun, "kind" | "name">): string {
  return `${CALLED[kind]} ${quote(name)}`;
}

function diverged(what: string): AttemptResult {
  const remedy = "Restore the code and redrive the job, or redrive it with acceptChanges.";
  return { type: "dead", reason: "diverged", error: { message: `${what} ${remedy}` } };
}

const LIKE: Partial<Record<Kind, Kind>> = { send: "step", job: "jobs" };

export function isSameKind(stored: Begun, { kind }: Begun): boolean {
  return stored.kind === kind || (!!stored.isVague && stored.kind === LIKE[kind]);
}

export function otherKind(stored: Begun, call: Call): AttemptResult {
  return diverged(
    `The handler calls ${describeCall(call)}, where the job has ${describeCall(stored)}.`,
  );
}

const isEnded = (entry: Begun): entry is Ended => "position" in entry;

export class ChangedCode {
  /** The calls that a probe has answered with nothing. */
  answered: Call[] | undefined;
  /** The new calls that wait to be told what they are, and how each would start. */
  readonly #early = new Map<Call, () => void>();
  /** The last entry on the job's path unless a wait came later, and the waits that it stopped at. */
  readonly #last: Ended | undefined;
  readonly #stoppedAt: Wait[];
  readonly #hasWaited: boolean;
  readonly acceptsChanges: boolean;
  /** The highest position that has been called. An open wait comes after all. */
  #reached = -1;

  /** `added` has the ids of the calls that a probe has shown to be added. */
  constructor(
    private readonly run: Run,
    private readonly waits: Waits,
    private readonly added: ReadonlySet<string>,
  ) {
    const { waits: open, acceptsChanges = false } = journalOf(run.lease.job);
    this.#stoppedAt = open.filter((wait) => wait.isAwaited && !wait.isAdded && waitTypeOf(wait));
    const last = run.path.findLast(({ isAdded }) => !isAdded);
    if (last && this.#stoppedAt.every(({ began }) => began <= last.position)) this.#last = last;
    this.#hasWaited = open.some(waitTypeOf) || run.path.some(waitTypeOf);
    this.acceptsChanges = acceptsChanges;
  }

  /** Whether a run that does not follow the journal would be stopped. */
  get isStrict(): boolean {
    return !this.acceptsChanges && (this.#hasWaited || this.#missing().some(isFailure));
  }

  get isPending(): boolean {
    return this.#early.size > 0 || !!this.answered;
  }

  onStored(stored: Begun): void {
    if (!this.answered)
      this.#reached = Math.max(this.#reached, isEnded(stored) ? stored.position : Infinity);
  }

  /**
   * The uses of a name are told apart only by their count. So if a name has several, and one of them has
   * moved past a wait, some call would get the outcome of another. A plain `await` can move a call too.
   */
  checkUse(call: Call): AttemptResult | undefined {
    const { known, previous, name, use = 0, playback } = call;
    if (this.acceptsChanges || playback !== this.run.top) return undefined;
    const isRepeated = !!previous || this.run.isStored({ name, use: use + 1 });
    const hasMoved = (previous && this.#hasMoved(previous)) || (known && this.#hasMoved(call));
    if (!isRepeated || !hasMoved) return undefined;
    return diverged(
      `The handler calls ${describeCall(call)} at another point than before, so its uses cannot be told apart.`,
    );
  }

  #hasMoved({ known, lagMs, waitsEnded }: Call): boolean {
    if (!hasOutcome(known) || known.isAdded || known.isVague) return false;
    if ((lagMs ?? known.lagMs) !== undefined) return false;
    const [before, after] = [waitsEnded - 1, waitsEnded].map((at) => {
      const wait = this.run.waitsGiven[at];
      return wait?.isAdded ? undefined : wait?.ended?.position;
    });
    return (before ?? -1) > known.position || (after ?? Infinity) < known.began;
  }

  /** Decides on a call that has neither an outcome nor an open wait. */
  onNew(call: Call, start: () => void): void {
    const { top } = this.run;
    if (this.answered) return this.#answer(call);
    if (top.uncalled.size === 0) return start();
    if (this.added.has(call.id) || call.known?.isAdded) return this.#startAhead(call, start);
    if (call.known && !this.acceptsChanges) return start();
    if (!this.#isPastLast) return void this.#early.set(call, inThisContext(start));
    this.leaveOut();
    start();
  }

  get #isPastLast(): boolean {
    const { top } = this.run;
    const last = this.#last;
    const isGiven = last && !top.uncalled.has(last) && top.began > last.position;
    if (last && !isGiven && !this.#isInner(last)) return false;
    const stoppedAt = this.#stoppedAt;
    return (
      stoppedAt.length === 0 ||
      (this.run.hasWaitEnded && !stoppedAt.some((wait) => top.uncalled.has(wait)))
    );
  }

  /** A step that may have been inside another counts as such once the run has reached something later. */
  #isInner(entry: Begun): boolean {
    const isUncalled = this.run.top.uncalled.has(entry);
    return (
      isUncalled &&
      !!entry.isVague &&
      entry.kind === "step" &&
      (entry as Ended).position < this.#reached
    );
  }

  #missing(): Begun[] {
    return [...this.run.top.uncalled].filter((entry) => !this.#isInner(entry));
  }

  /** The entries that a probe must reach. */
  #required(): Begun[] {
    return this.#hasWaited ? this.#missing() : this.#missing().filter(isFailure);
  }

  /** No entry that is stored defers such a call, in this run or a later one. */
  #startAhead(call: Call, start: () => void): void {
    Object.assign(call, { isAdded: true, began: this.run.nextPosition, lagMs: undefined });
    start();
  }

  /** Notes that the run goes on without the entries that it has not called. */
  leaveOut(): void {
    const { top, writer, lease } = this.run;
    const left = [...top.uncalled];
    top.uncalled.clear();
    if (left.length === 0 && !journalOf(lease.job).acceptsChanges) return;
    const waits = new Set(left.filter((entry) => !isEnded(entry)).map(idOf));
    const gone = { isLeftOut: true, isAbandoned: true, isAwaited: undefined };
    writer.note({
      lines: patch(left.filter(isEnded), { isLeftOut: true }),
      edit: (job) =>
        withJournal(
          changeWaits(job, (wait) => waits.has(idOf(wait)) && gone),
          { acceptsChanges: undefined },
        ),
    });
  }

  /** Call this when the handler has got as far as it can. Gives how the run ends, if it does. */
  decide(): AttemptResult | "added" | undefined {
    if (this.answered) return this.#verdict(this.answered);
    const { run } = this;
    const { top } = run;
    const early = [...this.#early];
    const missing = this.#missing();
    // Under the same code, a new call can overtake an entry that a plain `await` leads to.
    const [first] = missing;
    const mayOvertake = early.some(
      ([call]) => call.lagMs !== undefined || (first?.began ?? 0) < call.began,
    );
    if (
      first &&
      mayOvertake &&
      top.isExpected(first) &&
      !top.outwait([first], run.patienceForLag(first))
    )
      return undefined;
    if (first && this.isStrict) {
      if (run.isBusy) return undefined;
      this.answered = [];
      watchRejections();
      for (const call of [...this.#early.keys(), ...this.waits.takeAdded()]) this.#answer(call);
      return undefined;
    }
    this.#early.clear();
    for (const [call, start] of early) {
      if (first) this.#startAhead(call, start);
      else start();
    }
    if (!first || early.some(([call]) => waitTypeOf(call))) this.leaveOut();
    return undefined;
  }

  /** A probe that is past the stored entries has shown all that it can. */
  #answer(call: Call): void {
    const { top } = this.run;
    const answered = this.answered as Call[];
    const last = this.#stoppedAt.length > 0 ? this.#stoppedAt : [this.#last];
    const isBeforeLast = last.some((entry) => entry && top.uncalled.has(entry));
    if (answered.length > 0 && !isBeforeLast && !this.#early.has(call) && !top.isDeferring) return;
    answered.push(call);
    this.run.answer(call);
  }

  #verdict([call]: Call[]): AttemptResult | "added" | undefined {
    const { run } = this;
    const [left] = this.#required();
    if (!left) return "added";
    // With nothing else to wait for, the handler is in a plain `await`.
    const isStuck = run.hasHandlerEnded || run.top.unfinished > 0;
    if (!isStuck || run.top.isDeferring || !run.top.hasWaited(run.patienceForLag(left)))
      return undefined;
    return diverged(
      `The handler would start ${describeCall(call as Call)} without calling ${describeCall(left)}, which is part of what this job has done.`,
    );
  }
}

function isFailure(entry: Begun): boolean {
  return isEnded(entry) && entry.error !== undefined;
}
