/** Prints one job: its fields, its history, and its errors in full. */
import { stringifyJson } from "../../shared/base/bigint-json.js";
import { nameOfChildren } from "../../shared/client/operator-words.js";
import { pastOf, tellFailure, type Marks } from "../../shared/client/timeline-words.js";
import { undosOf } from "../../shared/client/undo-words.js";
import type { JobDetail, JobError } from "../../shared/model/api.js";
import { duration, oneLine, print, printTable, quoted } from "./output.js";
import { describeChildren, describeHold } from "./waits.js";

/** The history has a line for each start, and so leaves out how long a run took. */
const MARKS: Marks<string> = {
  name: quoted,
  queue: String,
  line: (text) => `"${oneLine(text, Infinity)}"`,
  duration,
  after: () => "",
};

export function printJob(job: JobDetail): void {
  const { errors, children = [], parent, parentWentOn } = job;
  const shownElsewhere = [
    "errors",
    "steps",
    "failedSteps",
    "undos",
    "events",
    "history",
    "logs",
    "logsOmitted",
    "children",
    "heldBy",
    "parentWentOn",
  ];
  const fields = {
    ...job,
    version: job.version === 1 ? undefined : job.version,
    waitingFor: describeHold(job),
    parent:
      parent &&
      `${parent.queue} ${parent.id}${parentWentOn ? ", which has gone on without this job" : ""}`,
  };
  const toUndo = undosOf(job, "pending").map(({ name }) => name);
  const text = (value: unknown): string =>
    oneLine(typeof value === "string" ? value : stringifyJson(value));
  printTable([
    ...Object.entries(fields).flatMap(([name, value]) =>
      value === undefined || shownElsewhere.includes(name) ? [] : [[name, text(value)]],
    ),
    ...(toUndo.length > 0 ? [["pendingUndos", oneLine(toUndo.join(", "))]] : []),
    ...children.map((wait) => [
      "children",
      `${oneLine(nameOfChildren(wait))}: ${describeChildren(wait)}`,
    ]),
  ]);
  print("\nHistory");
  for (const [at, what] of historyOf(job)) print(`  ${at}  ${what}`);
  // The history has every failure. Of those that are alike, only the latest is shown in full.
  for (const [trace, error] of new Map(errors.map((error) => [traceOf(error), error]))) {
    const title = tellFailure(error, MARKS).title.join("");
    print(`\n${title} at ${error.at}\n${trace.replace(/^/gm, "  ")}`);
  }
}

type Entry = [at: string, what: string];

function traceOf({ message, stack }: JobError): string {
  return stack?.includes(message) ? stack : [message, stack].filter(Boolean).join("\n");
}

/** Oldest first. */
function historyOf(job: JobDetail): Entry[] {
  const { errors, history = [], startedAt, finishedAt } = job;
  const starts = new Set(
    [...errors, ...history, { startedAt }].flatMap((run) => run.startedAt ?? []),
  );
  const entries: Entry[] = [
    [job.createdAt, job.rerunOf ? `Created as a rerun of ${job.rerunOf}` : "Created"],
  ];
  for (const { at, tell } of pastOf(job, MARKS, [...starts])) {
    const { title, message, remark, gap } = tell();
    if (gap) entries.push([at, `(${gap})`]);
    const more = message === undefined ? remark && `. ${remark}` : `: ${oneLine(message, 100)}`;
    entries.push([at, title.join("") + (more ?? "")]);
  }
  if (finishedAt) entries.push([finishedAt, `Ended as ${job.state}`]);
  return entries.sort(([a], [b]) => Date.parse(a) - Date.parse(b));
}
