/**
 * Undo. A job that is about to end dead or cancelled first undoes the steps that have an `undo`.
 *
 *     dies, or is cancelled ──> nothing to undo ───────────────────────────> dead or cancelled
 *              │                                                                  ▲
 *              ▼                                                                  │ all were undone
 *     queued, with `undo` ──> a run undoes what is left, newest first ────────────┤
 *              ▲                        │ one fails                               │ some were given up
 *              └────────────────────────┘                                         ▼
 *        it is retried, or given up once it has no attempts left          dead as `undo_failed`
 *
 * A running job that is cancelled stays with its holder until that has stopped. Each undo is a step
 * in a scope of its own in the journal. execution/replay/undo.ts runs them.
 */
import type { Reason } from "./api.js";
import { hasEnded, requeue, type Failure, type Job } from "./job.js";
import { begunOf, hasOutcome, idOf, scopeOf, withJournal } from "./journal.js";
import type { Begun, Contents, Ended, Entry, Place } from "./journal.js";
import { withCancels } from "./waits.js";

/** No step has an empty name, so this is no step's scope. */
export const UNDO_SCOPE = scopeOf({ name: "" }, 0);

/** Whether it is an undo, or a step inside one. */
export function isOfUndo({ within }: Place): boolean {
  return !!within?.startsWith(UNDO_SCOPE);
}

export function undoPlaceOf({ name, use }: Place): Place {
  return { name, use, within: UNDO_SCOPE };
}

export function mayNeedUndo({ hasUndo, isUnderWay }: Entry): boolean {
  return !!hasUndo || !!isUnderWay;
}

/** The value that the step's undo is given. */
export function successOf({ value, encoding, success }: Entry): NonNullable<Entry["success"]> {
  return success ?? { value, encoding };
}

/** What a step's failure must keep of its entry. A redrive may have forgotten a success that was never undone. */
export function owedUndoOf(known: Entry | undefined): Pick<Entry, "hasUndo" | "success"> {
  return known?.hasUndo ? { hasUndo: true, success: successOf(known) } : {};
}

/** The line of a try that failed with no outcome to store. It too keeps an undo that is owed. */
export function failedTryOf(call: Begun, known: Entry | undefined): Entry {
  return { ...(known?.hasUndo && known), ...begunOf(call), hasFailed: true, isUnderWay: undefined };
}

export interface StepUndo {
  step: Entry;
  /** How its undo ended. One that `threw` was given up. */
  outcome?: Ended;
}

/** In the order that they run: the steps that were left under way, and then the others, newest first. */
export function undosIn({ entries }: Contents): StepUndo[] {
  const placeOf = ({ isUnderWay, position = 0 }: Entry): number =>
    isUnderWay ? Number.MAX_SAFE_INTEGER : position;
  const steps = [...entries.values()].filter(mayNeedUndo).sort((a, b) => placeOf(b) - placeOf(a));
  return steps.map((step) => {
    const outcome = entries.get(idOf(undoPlaceOf(step)));
    return hasOutcome(outcome) ? { step, outcome } : { step };
  });
}

export function stepsToUndo(contents: Contents): Entry[] {
  return undosIn(contents).flatMap(({ step, outcome }) => (outcome ? [] : step));
}

/** The state that the job is heading for, while it is being undone. */
export function undoingOf(job: Job): "dead" | "cancelled" | undefined {
  return hasEnded(job) ? undefined : job.undo?.state;
}

export function withUndosFlag(job: Job, hasUndos: boolean): Job {
  return withJournal(job, { hasUndos: hasUndos || undefined });
}

/** Each undo has the queue's attempts to itself, as has the work after each wait. */
export function withFreshAttempts(job: Job): Job {
  return { ...job, failures: 0, interruptions: 0 };
}

export function beginUndo(job: Job, now: number, death?: { reason: Reason; error?: Failure }): Job {
  const undo: Job["undo"] = { state: death ? "dead" : "cancelled", at: now, ...death };
  const next = { ...job, undo, isSuspended: undefined, cancelRequested: undefined };
  return requeue(withFreshAttempts(withCancels(next, now)), 0, now);
}

/** Has the next run give up the undo that has been failing, and go on with the others. */
export function giveUpUndo(job: Job, undo: NonNullable<Job["undo"]>, now: number): Job {
  return requeue(withFreshAttempts({ ...job, undo: { ...undo, givesUp: true } }), 0, now);
}

/** A dead letter's last error is its cause, so the errors of its undos go before that. */
export function withCauseLast(job: Job): Job {
  const cause = job.undo?.error;
  if (!cause) return job;
  const others = job.errors.filter(
    ({ at, message }) => at !== cause.at || message !== cause.message,
  );
  return { ...job, errors: [...others, cause] };
}
