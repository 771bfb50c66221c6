/** What the command line and the dashboard both say about a job's undos. */
import type { JobDetail, JobStatus } from "../model/api.js";

/** A producer's key is shown no undos, and a list may show only those of the latest steps. */
type Shown = JobStatus & Pick<JobDetail, "undos" | "partial">;

export type Undo = NonNullable<JobDetail["undos"]>[number];

export function undosOf({ undos = [] }: Shown, state: Undo["state"]): Undo[] {
  return undos.filter((undo) => undo.state === state);
}

/** Whether a redrive of this dead letter may run undos, or steps that were undone. Its plan tells for sure. */
export function mayBeUndone(job: Shown): boolean {
  return job.reason === "undo_failed" || !!job.partial || undosOf(job, "done").length > 0;
}

/** How far its undos are, in words that follow "It is". */
export function undoStateOf(job: Shown): string | undefined {
  if (job.undoing) return `being undone, and will then be ${job.undoing}`;
  if (job.reason === "undo_failed") return "not fully undone";
  return undosOf(job, "done").length > 0 ? "undone" : undefined;
}

export const RETIRED_UNDOS =
  "Its queue is retired, so its undos run only once it is moved, or the queue is back in the code.";

export const WHY_NOT_UNDONE =
  "Some of its steps could not be undone. Mend the cause, then redrive it: " +
  "only the undos that are left run, and it then ends as it was going to.";

export const AFTER_UNDO =
  "Its steps were undone, so a redrive runs them again from the earliest, under new keys.";

/** For an action on many jobs, whose undos are not listed. */
export const UNDO_EFFECTS = {
  cancel:
    "A job whose steps have undos runs those before it ends. They wait while the queue is paused or retired.",
  redrive:
    "A redrive runs undone steps again under new keys, " +
    "or only the undos that are left if one failed.",
};
