import { brand } from "../base/brand.js";
import { PermanentError } from "../base/errors.js";
import { quote } from "../base/text.js";
import type { ChildOutcome, JobStatus } from "./api.js";

/** Thrown by `job.run` when its child was not done. If nothing catches it, the parent is dead too. */
export class ChildFailed extends PermanentError {
  override name = "ChildFailed";
  /** The child as it ended. There is none if it was refused. */
  readonly job: JobStatus | undefined;

  constructor(name: string, outcome: ChildOutcome & { job?: JobStatus }) {
    super(failureOf(name, [outcome]));
    this.job = outcome.job;
  }
}

/** Says what went wrong with the children of one wait, unless they are all done. */
export function failureOf(name: string, outcomes: ChildOutcome[]): string | undefined {
  const failed = outcomes.filter(({ state }) => state !== "done");
  if (!failed[0]) return undefined;
  const { state, error = "" } = failed[0];
  const ending =
    state === "cancelled" ? "did not finish" : state === "dead" ? "is dead" : `was ${state}`;
  const subject =
    outcomes.length === 1
      ? `The child ${quote(name)}`
      : `${failed.length} of the ${outcomes.length} children ${quote(name)} failed. The first`;
  return `${subject} ${ending}. ${error}`.trim();
}

brand(ChildFailed, "ChildFailed");
