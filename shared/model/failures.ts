/** A job's list of errors. */
import { codesOf } from "../base/describe-error.js";
import { clip, jsonBytes } from "../base/text.js";
import { omit } from "./history.js";
import type { Failure, Job } from "./job.js";

export interface AttemptError extends Pick<
  Failure,
  "message" | "stack" | "step" | "try" | "fromHistory"
> {
  /** Set if it is among the job's errors already, as a step's last try is. */
  isNoted?: boolean;
  /** The value that was thrown. It is not stored. */
  thrown?: unknown;
}

const MESSAGE_CHARACTERS = 1000;
const STACK_CHARACTERS = 2000;
const HISTORY_BYTES = 48 * 1024;

/** A message as the history keeps it. */
export function storedMessage(message: string): string {
  return clip(message, MESSAGE_CHARACTERS);
}

/** Adds to the history, which is bounded so that an outcome can always be stored. */
export function withError(job: Job, error: AttemptError, now: number): Job {
  const { message, stack, step, fromHistory } = error;
  const codes = codesOf(error.thrown);
  const failure: Failure = {
    attempt: job.attempt,
    at: now,
    startedAt: job.startedAt,
    message: storedMessage(message),
    stack: stack && clip(stack, STACK_CHARACTERS),
    codes: codes.length > 0 ? codes : undefined,
    step,
    try: error.try,
    fromHistory,
    undo: job.undo && !job.cancelRequested ? true : undefined,
  };
  const errors = [...job.errors, failure];
  // The first error and the latest ones tell the most, so cuts start at the second.
  while (errors.length > 2 && jsonBytes(errors) > HISTORY_BYTES) {
    const stacked = errors.findIndex((error, i) => i > 0 && error.stack && error !== failure);
    if (stacked > 0) errors[stacked] = { ...(errors[stacked] as Failure), stack: undefined };
    else omit(errors, 1);
  }
  return { ...job, errors };
}
