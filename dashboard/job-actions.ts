/** What an operator can do to jobs. */
import { addAlsoMoved, alsoMovedText, type AlsoMoved } from "../shared/client/move-words.js";
import {
  causeText,
  EFFECTS,
  rerunWarning,
  WHY_NOT_MOVED,
  whySkipped,
  type WayOn,
} from "../shared/client/operator-words.js";
import { outlineCancel, outlineRedrive } from "../shared/client/outline.js";
import { AFTER_UNDO, mayBeUndone, RETIRED_UNDOS } from "../shared/client/undo-words.js";
import type {
  BatchReply,
  BulkReply,
  ErrorGroup,
  JobDetail,
  RedriveOptions,
  RedrivePlan,
} from "../shared/model/api.js";
import { act, question } from "./actions.js";
import { manage } from "./api.js";
import { plural, shortId } from "./format.js";
import { readNow } from "./queries.js";
import { go, jobLink } from "./router.js";

/** `diedBefore` is the time of what was shown, so that a job that has died since is left alone. */
export type Selection = ({ ids: string[] } | { group: ErrorGroup } | { all: true }) & {
  diedBefore: string | undefined;
} & RedriveOptions;

/** The labels of the buttons that redrive with an option. */
export const WAY_NAMES: Record<keyof RedriveOptions, string> = {
  acceptChanges: "Accept changes",
  retrySteps: "Retry failed steps",
  from: "Redrive from a step",
};

export type Label = { group: string } | { tenant: string };

type Body = Selection | { ids: string[] } | { to: string } | { label: Label };

const WORDS = {
  redrive: ["Redriving", "Redrove"],
  discard: ["Discarding", "Discarded"],
  cancel: ["Cancelling", "Cancelled"],
  retry: ["Retrying", "Ended the back-off of"],
  move: ["Moving", "Moved"],
} as const;

function jsonOf(body: Body): object {
  if ("label" in body) return body.label;
  if (!("group" in body)) return body;
  const { group, ...rest } = body;
  return { ...rest, cause: group.cause, search: group.search };
}

function subjectOf(body: Body): string {
  if ("ids" in body) return `job ${body.ids.map(shortId).join(", ")}`;
  if ("group" in body)
    return `the dead letters of "${body.group.error.replace(/(?<=^.{60}).+/su, "…")}"`;
  return "all" in body ? "all dead letters" : "the jobs";
}

/**
 * Follows the cursor to the end. `after` runs if jobs changed, none was skipped, and the operator
 * is still on the same view.
 */
export function changeJobs(
  action: keyof typeof WORDS,
  queue: string,
  body: Body,
  after?: () => void,
): Promise<void> {
  const view = location.hash;
  const [doing, did] = WORDS[action];
  // Kept outside `run`, so that "Try again" goes on from where it stopped.
  let [count, skipped] = [0, 0];
  const also: AlsoMoved = {};
  let cursor: string | undefined;
  async function run(report: (soFar: string) => void): Promise<string> {
    do {
      if (count > 0) report(plural(count, "job"));
      const reply = await manage<BulkReply & AlsoMoved>({
        method: "POST",
        path: ["queues", queue, action],
        json: { ...jsonOf(body), cursor },
      });
      count += reply.count;
      skipped += reply.skipped ?? 0;
      addAlsoMoved(also, reply);
      cursor = reply.cursor;
    } while (cursor);
    const place = "to" in body ? `from ${queue} to ${body.to}` : `in ${queue}`;
    const more = alsoMovedText(also, plural);
    const outcome = `${did} ${plural(count, "job")} ${place}.${more}`;
    if (skipped > 0 && action === "redrive") {
      const from = "from" in body ? `"${body.from}"` : undefined;
      return `${outcome} Left ${plural(skipped, "job")} ${whySkipped({ byId: "ids" in body, from })}`;
    }
    if (skipped > 0) {
      throw new Error(`${outcome} ${plural(skipped, "job")} stayed. ${WHY_NOT_MOVED}`);
    }
    if (count === 0 && !more) return `Nothing changed in ${queue}: the jobs had already moved on.`;
    if (location.hash === view) after?.();
    return outcome;
  }
  const id = JSON.stringify([action, queue, { ...jsonOf(body), diedBefore: undefined }]);
  return act({ id, doing: `${doing} ${subjectOf(body)} in ${queue}`, run });
}

const PARENT_WENT_ON =
  "The parent will not get its result, and may already have made up for its failure.";

/**
 * Asks first if the job has been rerun, or its parent has gone on. It reads again how that other job
 * stands. Asks too if the job was undone, unless `isPlanShown`.
 */
export function redriveJob(
  job: JobDetail,
  selection: Selection,
  isPlanShown = false,
): Promise<void> {
  const { queue, id } = job;
  const proceed = (): Promise<void> => changeJobs("redrive", queue, selection);
  const needsPlan = !isPlanShown && mayBeUndone(job);
  if (!job.parent && !job.rerunAs && !needsPlan) return proceed();
  const view = location.hash;
  async function run(): Promise<undefined> {
    const path = ["queues", queue, "jobs", id];
    const latest = job.parent || job.rerunAs ? await readNow<JobDetail>(path) : job;
    const wentOn = latest.parentWentOn;
    const warning = [rerunWarning(latest), wentOn && PARENT_WENT_ON].filter(Boolean).join(" ");
    const plan = needsPlan ? await readNow<RedrivePlan>([...path, "redrive-plan"]) : undefined;
    const outline = plan?.undos || plan?.newKeys ? outlineRedrive(plan) : undefined;
    if (!warning && !outline) return void proceed();
    if (location.hash !== view) return;
    const aboutUndo = plan?.undos
      ? "Only the undos that are left run, and the job then ends as it was going to."
      : AFTER_UNDO;
    question.set({
      title: wentOn ? "Redrive this job, though its parent has gone on?" : "Redrive this job?",
      text: warning || aboutUndo,
      outline,
      verb: "Redrive",
      proceed,
    });
  }
  return act({ doing: `Redriving job ${shortId(id)} in ${queue}`, run });
}

/** For the dead letters of one cause. `what` names them, as in "3 dead letters". */
export function askToGoOn(
  queue: string,
  selection: Selection & { group: ErrorGroup },
  what: string,
  way: WayOn,
): void {
  question.set({
    title: `${WAY_NAMES[way]} for ${what}?`,
    text: EFFECTS[way],
    quote: causeText(selection.group),
    verb: "Redrive",
    proceed: () => changeJobs("redrive", queue, { ...selection, [way]: true }),
  });
}

/** `what` names the selection, as in "Discard 3 dead letters?" */
export function askToDiscard(
  queue: string,
  selection: Selection,
  what: string,
  after?: () => void,
): void {
  question.set({
    title: `Discard ${what}?`,
    text: `Payloads, errors and steps are deleted from ${queue}. This cannot be taken back.`,
    quote: "group" in selection ? causeText(selection.group) : undefined,
    verb: "Discard",
    proceed: () => changeJobs("discard", queue, selection, after),
  });
}

export function askToCancel(job: JobDetail): void {
  const outline = outlineCancel(job);
  const delay = job.heldBy?.reason === "retired" ? `${RETIRED_UNDOS} ` : "";
  question.set({
    title: "Cancel this job?",
    text: outline
      ? `It starts no more steps, and ends once its undos have run. ${delay}This cannot be taken back.`
      : "It will not run again, and a running handler is told to stop. This cannot be taken back.",
    outline,
    verb: "Cancel job",
    proceed: () => changeJobs("cancel", job.queue, { ids: [job.id] }),
  });
}

export function askToRerun(job: JobDetail): void {
  const { queue, id, orderKey, rerunAs } = job;
  const view = location.hash;
  async function run(): Promise<string> {
    const path = ["queues", queue, "rerun"];
    const { jobs } = await manage<BatchReply>({ method: "POST", path, json: { ids: [id] } });
    const made = jobs[0] as BatchReply["jobs"][number];
    if ("error" in made) throw new Error(made.error.detail);
    if (location.hash === view) go(jobLink({ queue, id: made.id }));
    return `Sent job ${shortId(id)} again as job ${shortId(made.id)} in ${queue}.`;
  }
  question.set({
    title: rerunAs ? "Rerun this job once more?" : "Rerun this job as a new one?",
    text:
      (rerunAs ? `${rerunWarning(job)} ` : "") +
      "The new job has the same payload, but no key and no stored steps. So all its work is done again, with real effects." +
      (orderKey === undefined ? "" : " It runs after the other jobs of its order key."),
    verb: "Rerun",
    proceed: () =>
      act({
        doing: `Rerunning job ${shortId(id)} in ${queue}`,
        run,
        beforeRepeating: "Look for the new job before you rerun it again.",
      }),
  });
}
