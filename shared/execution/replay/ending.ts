/** What the end of a run means for the failures in its journal, and for the job. */
import { PermanentError, RetryAfter } from "../../base/errors.js";
import { clip } from "../../base/text.js";
import { isForChildren, journalOf, patch, withJournal } from "../../model/journal.js";
import { retryFailures } from "../../model/redrive.js";
import type { AttemptError } from "../../model/failures.js";
import type { AttemptResult } from "../../model/transitions.js";
import { failedTryOf } from "../../model/undo.js";
import { childWaits, withLeaving } from "../../model/waits.js";
import { errorOf, resultOfThrow } from "../thrown.js";
import type { Call } from "./call.js";
import { describeCall } from "./changed-code.js";
import { failuresIn, findDoubtful, type Failed } from "./history.js";
import type { Write } from "./journal-writer.js";
import type { Replay } from "./replay.js";
import { storedMessage } from "../../model/failures.js";

const MOST_CAUSES = 5;

/** A handler may throw anything, even a value that throws when it is read. */
function causeOf(thrown: unknown): PropertyDescriptor | undefined {
  try {
    return thrown instanceof Error ? Object.getOwnPropertyDescriptor(thrown, "cause") : undefined;
  } catch {
    return undefined;
  }
}

/** The latest failure that is this error, or else one of its causes. */
function sourceOf(failures: Failed[], thrown: unknown): Failed | undefined {
  for (let error = thrown, depth = 0; depth < MOST_CAUSES; depth++) {
    const found = failures.findLast(({ failure }) => "error" in failure && failure.error === error);
    const cause = causeOf(error);
    if (found || !cause) return found;
    error = cause.value;
  }
  return undefined;
}

function explain(message: string, call: Call): string {
  const attempts =
    call.kind === "step" && !call.ended?.isExhausted
      ? "Give the step attempts, so that it is retried first. "
      : "";
  const why = `The handler has gone on from this failure of ${describeCall(call)}, so every retry would get it again.`;
  const remedy = "To try it anew, undo what the handler did about it, and redrive with retrySteps.";
  return `${clip(message, 500)} ${why} ${attempts}${remedy}`;
}

/** What follows from a value that a run's handler threw. */
export function resultOfFailure(run: Replay | undefined, thrown: unknown): AttemptResult {
  if (!run) return resultOfThrow(thrown);
  findDoubtful(run.top, run.countedCalls);
  const failures = failuresIn(run.top);
  const source = sourceOf(failures, thrown);
  const error: AttemptError = {
    ...errorOf(thrown),
    step: source && !isForChildren(source) ? source.name : undefined,
  };
  const fromHistory = (call: Call): AttemptError => ({
    ...error,
    message: explain(error.message, call),
    fromHistory: true,
  });
  if (thrown instanceof RetryAfter) {
    // It would otherwise be postponed for ever.
    const replayed = run.hasWorked
      ? undefined
      : failures.findLast(({ failure }) => failure.isHistory);
    return replayed
      ? { type: "failed", error: fromHistory(replayed), retrySeconds: thrown.seconds }
      : resultOfThrow(thrown);
  }
  if (source?.failure.isHistory)
    return { type: "dead", reason: "permanent", error: fromHistory(source) };
  if (!source?.ended.isExhausted) return resultOfThrow(thrown, error.step);
  const reason = thrown instanceof PermanentError ? "permanent" : "exhausted";
  const last = run.lease.job.errors.at(-1);
  return {
    type: "dead",
    reason,
    error: {
      ...error,
      isNoted: last?.step === error.step && last?.message === storedMessage(error.message),
    },
  };
}

/**
 * What is stored with an attempt's result. Unless a probe `isJudged`, the failures in doubt stay as they
 * are. So do those that an earlier run got further from than this one, since it may have gone on.
 */
export function closingWrites(run: Replay, result: AttemptResult, isJudged: boolean): Write[] {
  const { writer, top, lease } = run;
  if (run.isProbe || (top.calls.length === 0 && !lease.job.journal)) return [];
  const writes = writer.takeNotes();
  const doubtful = new Set(findDoubtful(top, run.countedCalls));
  const failures = failuresIn(top);
  const isDone = result.type === "done";
  const settled = failures.filter(
    ({ failure, ended }) => (isDone || failure.isHistory) && !ended.isHistory,
  );
  const left = settled.filter(({ failure }) => failure.hasDeadChildren);
  if (isDone && writer.failure) writes.push(writer.failure);
  writes.push({
    lines: isDone
      ? []
      : patch(
          settled.map(({ ended }) => ended),
          { isHistory: true },
        ),
    edit: (job, now) => withLeaving(job, [...left, ...(isDone ? childWaits(job) : [])], now),
  });
  const isDiverged = result.type === "dead" && result.reason === "diverged";
  if (!["failed", "dead", "postponed"].includes(result.type) || isDiverged) return writes;

  const unreached = failures.length > 0 ? run.unreached : 0;
  const retried = failures.filter(
    (call) =>
      !call.failure.isHistory &&
      (isJudged || !doubtful.has(call)) &&
      call.ended.position >= unreached,
  );
  const isUnsaved = (call: Failed): boolean => !!writer.failure?.lines?.includes(call.ended);
  // These have no outcome in the journal. It names them, so that their success counts as progress.
  const [running] = run.runningSteps;
  const unsaved = [...retried.filter(isUnsaved), ...(running ? [running] : [])];
  writes.push({
    lines: unsaved.flatMap((call) =>
      call.known?.hasFailed
        ? []
        : { ...failedTryOf(call, call.known), isUnderWay: call.known?.isUnderWay },
    ),
    edit(job, now) {
      const entries = retried.filter((call) => !isUnsaved(call)).map(({ ended }) => ended);
      const next = retryFailures(job, entries, now);
      return journalOf(next).goesOnMs === undefined
        ? next
        : withJournal(next, { goesOnMs: undefined });
    },
  });
  return writes;
}
