/** What the command line and the dashboard both say about a job's journal and its redrives. */
import type { ErrorGroup, Children, JobDetail, JobStatus, RedrivePlan } from "../model/api.js";
import { undosOf } from "./undo-words.js";

/** The option of a redrive that a dead letter needs, when fresh attempts alone do not mend it. */
export type WayOn = "acceptChanges" | "retrySteps";

export function wayOn(job: JobStatus & Partial<JobDetail>): WayOn | undefined {
  if (job.state !== "dead") return undefined;
  if (job.reason === "diverged") return "acceptChanges";
  return job.errors.at(-1)?.fromHistory && !forgetsFailures(job) ? "retrySteps" : undefined;
}

/** A plain redrive of a job that was undone forgets all that followed its earliest undone step. */
function forgetsFailures(job: JobStatus & Partial<JobDetail>): boolean {
  const undone = new Set(undosOf(job, "done").map(({ name }) => name));
  const earliest = job.steps?.find(({ name }) => undone.has(name));
  return !!earliest && !job.failedSteps?.some(({ at }) => at < earliest.at);
}

/** Why a job needs each way on. */
export const WHY_STUCK: Record<WayOn, string> = {
  acceptChanges:
    "It diverged: its handler no longer takes the path that this job took. " +
    "A plain redrive helps only once the handler takes that path again.",
  retrySteps:
    "It cannot be retried: its handler went on from a failure, and then threw it. " +
    "A plain redrive gives the handler the same failure again.",
};

/** What each option of a redrive does, and what it risks. */
export const EFFECTS: Record<WayOn | "from", string> = {
  acceptChanges:
    "Stored steps are found by name alone, and any other step runs. " +
    "So a step that was renamed does its work a second time.",
  retrySteps:
    "The failed steps run again, and all else is kept. " +
    "What the handler did about their failure, such as a refund, is not taken back.",
  from:
    "The last use of that step or wait runs again, and so does all that began after it, with real effects. " +
    "A wait for an event needs a new one, and unfinished children are cancelled.",
};

/**
 * Why a redrive left jobs, in words that follow "Left 3 jobs". The reply gives only their number, so
 * this names each cause that the request allows. `from` is in quotes.
 */
export function whySkipped({ byId, from }: { byId: boolean; from?: string }): string {
  const lacking = `with no step or wait named ${from}`;
  if (byId) return `${lacking}.`;
  const passedOver =
    "whose parent has gone on, or that a rerun or a newer debounced job has replaced";
  return from === undefined
    ? `${passedOver}. Such a job is redriven only by its id.`
    : `${lacking}, or ${passedOver}.`;
}

/** What an entry of the journal is, in words that come before its name. */
export function kindOf({ wait }: RedrivePlan["steps"][number]): string {
  const waits = { sleep: "sleep", event: "wait for the event", jobs: "wait for the children" };
  return wait ? waits[wait] : "step";
}

/** Tells apart the children of a name that was used again, as in "parts (use 2)". */
export function nameOfChildren({ name, use = 1 }: Pick<Children, "name" | "use">): string {
  return use > 1 ? `${name} (use ${use})` : name;
}

/** The children of all a job's waits together. */
export function countChildren(children: Children[]): Children["counts"] {
  const total = { done: 0, dead: 0, cancelled: 0, refused: 0, unfinished: 0 };
  for (const state of Object.keys(total) as (keyof typeof total)[])
    for (const { counts } of children) total[state] += counts[state];
  return total;
}

export type OpenWait = NonNullable<JobStatus["waits"]>[number];

const SHOWN_WAITS = 4;
const WAIT_ORDER = ["event", "sleep", "jobs"];

/** A job may have hundreds of waits. Those for events come first, since an operator can end them. */
export function waitsToShow({ waits = [] }: JobStatus): { shown: OpenWait[]; more: number } {
  const sorted = waits.toSorted((a, b) => WAIT_ORDER.indexOf(a.type) - WAIT_ORDER.indexOf(b.type));
  return { shown: sorted.slice(0, SHOWN_WAITS), more: Math.max(0, waits.length - SHOWN_WAITS) };
}

/** Says so if a job is waiting, but not for this event, whose name may then be mistyped. */
export function whyNotAwaited({ waits }: JobStatus, event: string): string | undefined {
  const names = waits?.flatMap(({ type, name }) => (type === "event" ? name : []));
  if (!names || names.includes(event)) return undefined;
  const others = names.slice(0, SHOWN_WAITS).map((name) => `"${name}"`);
  const instead = others.length > 0 ? `, but for ${others.join(" and ")}` : "";
  return `The job is not waiting for the event "${event}"${instead}.`;
}

/** How a job's rerun stands, in words that follow "which is". */
export function stateOfRerun({ state }: NonNullable<JobDetail["rerunAs"]>): string {
  return state ?? "no longer in this queue";
}

/** What an operator should know before running a job that has been rerun. */
export function rerunWarning({ rerunAs }: Partial<JobDetail>): string | undefined {
  if (!rerunAs) return undefined;
  return `It has been rerun as job ${rerunAs.id}, which is ${stateOfRerun(rerunAs)}. Running it again may do its work twice.`;
}

/** Why a move skips a job. */
export const ERASE_EFFECT =
  "Ended jobs are deleted with their payloads, results, steps and logs, and their keys can be sent again. Unfinished jobs stay.";

export const WHY_NOT_ERASED =
  "A job stays while it is unfinished or being moved, or while an unfinished parent waits for it. Cancel it or let it end, and erase again.";

export const WHY_NOT_MOVED =
  "A job stays if it is running, if the other queue holds its key or cannot run its undos, " +
  "or if it waits behind such a job.";

/** What tells a cause from others with the same message. It is empty if there is nothing. */
export function signsOf({ step, codes = [] }: Pick<ErrorGroup, "step" | "codes">): string {
  return [...(step === undefined ? [] : [`step ${JSON.stringify(step)}`]), ...codes].join(", ");
}

/** A cause in one line, with the text that a search has narrowed it to. */
export function causeText(group: ErrorGroup): string {
  const signs = signsOf(group);
  const only = group.search === undefined ? "" : `, only with ${JSON.stringify(group.search)}`;
  return `${group.error}${signs && ` (${signs})`}${only}`;
}
