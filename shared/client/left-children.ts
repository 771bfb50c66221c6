/** A redrive that names no ids leaves the children whose parents have gone on, and does not count them. */
import type { JobDetail, JobPage } from "../model/api.js";

interface WideSelection {
  group?: string;
  error?: string;
  errorContains?: string;
  diedBefore?: string;
}

/** Says which children such a redrive left, given a page of dead letters read after it. */
export function describeLeftChildren(
  { jobs, cursor }: JobPage,
  { group, error, errorContains = "", diedBefore }: WideSelection,
): string | undefined {
  const wasSelected = (job: JobDetail): boolean => {
    const message = job.errors.at(-1)?.message ?? "";
    return (
      (group === undefined || job.group === group) &&
      (error === undefined ? message.includes(errorContains) : message === error) &&
      (diedBefore === undefined || (job.finishedAt ?? "") <= diedBefore)
    );
  };
  const count = jobs.filter((job) => job.parent && wasSelected(job)).length;
  if (count === 0) return undefined;
  const which =
    count === 1
      ? "child whose parent has gone on without it"
      : "children whose parents have gone on without them";
  return `Left ${cursor ? "at least " : ""}${count.toLocaleString("en")} ${which}.`;
}
