import { describeError } from "../base/describe-error.js";
import { DelayedFailure, PermanentError, RetryAfter } from "../base/errors.js";
import type { AttemptError, AttemptResult } from "../model/transitions.js";

/** What follows from a value that a handler threw. `origin` names the step or the waits that led to it. */
export function resultOfThrow(
  thrown: unknown,
  origin?: Pick<AttemptError, "step" | "waits">,
): AttemptResult {
  if (thrown instanceof RetryAfter) return { type: "postponed", seconds: thrown.seconds };
  const error: AttemptError = {
    message: describeError(thrown),
    stack: stackOf(thrown),
    thrown,
    ...origin,
  };
  if (thrown instanceof PermanentError) return { type: "dead", reason: "permanent", error };
  const retrySeconds = thrown instanceof DelayedFailure ? thrown.seconds : undefined;
  return { type: "failed", error, retrySeconds };
}

/** Any value can be thrown, even one that throws when it is read. */
function stackOf(thrown: unknown): string | undefined {
  try {
    const { stack } = Object(thrown) as Partial<Error>;
    return typeof stack === "string" ? stack : undefined;
  } catch {
    return undefined;
  }
}
