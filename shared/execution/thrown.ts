import { describeError } from "../base/describe-error.js";
import { DelayedFailure, PermanentError, RetryAfter } from "../base/errors.js";
import type { AttemptError } from "../model/failures.js";
import type { AttemptResult } from "../model/transitions.js";

export function errorOf(thrown: unknown): AttemptError {
  return { message: describeError(thrown), stack: stackOf(thrown), thrown };
}

/** What follows from a value that a handler threw. `step` is the one that it came from. */
export function resultOfThrow(thrown: unknown, step?: string): AttemptResult {
  if (thrown instanceof RetryAfter) return { type: "postponed", seconds: thrown.seconds };
  const error = { ...errorOf(thrown), step };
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
