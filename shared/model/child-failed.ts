import { brand } from "../base/brand.js";
import { PermanentError } from "../base/errors.js";
import { quote } from "../base/text.js";
import type { ChildOutcome, JobStatus } from "./api.js";

/** Thrown by `job.run` when its child was not done. If nothing catches it, the parent is dead too. */
export class ChildFailed extends PermanentError {
  override name = "ChildFailed";
  /** The child as it ended. There is none if it was refused. */
  readonly job: JobStatus | undefined;

  constructor(name: string, { state, error = "", job }: ChildOutcome & { job?: JobStatus }) {
    const ending =
      state === "cancelled" ? "did not finish" : state === "dead" ? "is dead" : `was ${state}`;
    super(`The child ${quote(name)} ${ending}. ${error}`.trim());
    this.job = job;
  }
}

brand(ChildFailed, "ChildFailed");
