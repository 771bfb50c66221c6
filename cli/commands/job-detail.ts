/** Prints one job: its fields, its history, and its errors in full. */
import { stringifyJson } from "../../shared/base/bigint-json.js";
import { countChildren, nameOfChildren, stateOfRerun } from "../../shared/client/operator-words.js";
import { pastOf, tellFailure, type Marks } from "../../shared/client/timeline-words.js";
import type { Transport } from "../../shared/client/transport.js";
import { undosOf } from "../../shared/client/undo-words.js";
import type { ChildPage, Children, JobDetail, JobError } from "../../shared/model/api.js";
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

/** The children of more waits than this are counted together. */
const LISTED_WAITS = 10;
const LISTED_DEAD = 10;

/** The first of them. A producer's key, which is shown no history, may not list children either. */
export async function deadChildrenOf(
  transport: Transport,
  { queue, id, history, children = [] }: JobDetail,
): Promise<ChildPage | undefined> {
  if (!history || countChildren(children).dead === 0) return undefined;
  const path = ["manage", "queues", queue, "jobs", id, "children"];
  return transport({ method: "GET", path, query: { state: "dead", limit: LISTED_DEAD } });
}

function childLines(children: Children[], dead: ChildPage | undefined): string[][] {
  const counts =
    children.length > LISTED_WAITS
      ? [describeChildren({ counts: countChildren(children) })]
      : children.map((wait) => `${oneLine(nameOfChildren(wait))}: ${describeChildren(wait)}`);
  return [
    ...counts.map((line) => ["children", line]),
    ...(dead?.jobs ?? []).map(({ queue, id, error = "" }) => [
      "deadChild",
      `${queue} ${id}: ${oneLine(error, 100)}`,
    ]),
  ];
}

export function printJob(job: JobDetail, deadChildren?: ChildPage): void {
  const { errors, children = [], parent, parentWentOn, rerunAs } = job;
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
    "waits",
    "heldBy",
    "parentWentOn",
  ];
  const fields = {
    ...job,
    version: job.version === 1 ? undefined : job.version,
    waitingFor: describeHold(job),
    rerunAs: rerunAs && `${rerunAs.id}, which is ${stateOfRerun(rerunAs)}`,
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
    ...childLines(children, deadChildren),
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
