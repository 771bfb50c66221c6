/**
 * Steers the replay of a job that is being undone, which only serves to collect the functions of its
 * steps. Nothing starts, and the handler is given nothing more once it has called all that are wanted.
 *
 * A deployment may have put a new call in the way. So a handler that is stuck has such calls answered
 * with nothing, as in changed-code.ts. What it then reaches counts unless it has left out a stored entry.
 */
import { MAX } from "../../base/limits.js";
import { idOf, journalOf, type Begun, type Entry } from "../../model/journal.js";
import type { Call, Request } from "./call.js";
import { describeCall } from "./changed-code.js";
import type { Run } from "./run.js";

export interface Collected {
  call: Call;
  request: Request;
}

export class Collector {
  /** By id, the calls of the steps that the journal knows. */
  readonly steps = new Map<string, Collected>();
  /** Resolves once all that are wanted have been called, or the handler can get no further. */
  readonly done: Promise<void>;
  /** The first call that was answered with nothing. */
  #answered: Call | undefined;
  /** What the handler did in place of following the journal. */
  change: string | undefined;
  readonly #wanted: Map<string, Entry>;
  #answers: (() => void)[] = [];
  #answerCount = 0;
  #isDone = false;
  #resolve!: () => void;

  constructor(wanted: Entry[]) {
    this.#wanted = new Map(wanted.map((entry) => [idOf(entry), entry]));
    this.done = new Promise((resolve) => (this.#resolve = resolve));
  }

  get hasAnswered(): boolean {
    return !!this.#answered;
  }

  onStep(run: Run, step: Collected): void {
    const { id, known } = step.call;
    if (this.#isDone) return;
    const skipped = this.#answered && this.#skippedBefore(run, known?.began ?? 0);
    if (this.#answered && skipped) {
      this.change = `It calls ${describeCall(this.#answered)}, and leaves out ${describeCall(skipped)}.`;
      return this.#finish(run);
    }
    this.steps.set(id, step);
    if (this.#wanted.delete(id) && this.#wanted.size === 0) this.#finish(run);
  }

  #skippedBefore({ top, lease }: Run, position: number): Begun | undefined {
    if (journalOf(lease.job).acceptsChanges) return undefined;
    return [...top.uncalled].find(
      (entry: Entry) => !entry.isVague && (entry.position ?? Infinity) < position,
    );
  }

  /** For a call with no outcome. `recall` gives it one that a redrive has forgotten. */
  onUnknown(run: Run, call: Call, recall: (() => void) | undefined): void {
    const answer = (): void => {
      this.#answered ??= call;
      run.answer(call);
    };
    if (this.#answerCount++ < MAX.steps) this.#answers.push(recall ?? answer);
  }

  /** Call this when the handler has got as far as it can. */
  onRest(run: Run): void {
    const { top } = run;
    if (run.signal.aborted) return this.#finish(run);
    // With nothing else to wait for, the handler is in a plain `await`.
    if (this.#isDone || top.isDeferring || (!run.hasHandlerEnded && top.unfinished === 0)) return;
    let lagMs = this.#answers.length > 0 ? undefined : 0;
    for (const entry of [...top.uncalled, ...this.#wanted.values()])
      if (entry.lagMs !== undefined) lagMs = Math.max(lagMs ?? 0, entry.lagMs);
    if (!top.hasWaited(run.patienceForLag({ lagMs }))) return;
    if (this.#answers.length === 0) this.#finish(run);
    for (const answer of this.#answers.splice(0)) answer();
  }

  #finish({ top }: Run): void {
    this.#isDone = top.isPaused = true;
    this.#answers = [];
    this.#resolve();
  }
}
