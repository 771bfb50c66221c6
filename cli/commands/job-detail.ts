/** Prints one job: its fields, its history, and its errors in full. */
import { stringifyJson } from "../../shared/base/bigint-json.js";
import {
  nameOfChildren,
  splitErrors,
  stepsThatDidNotFail,
} from "../../shared/client/operator-words.js";
import type { JobDetail, JobError } from "../../shared/model/api.js";
import { count, duration, number, oneLine, print, printTable, quoted } from "./output.js";
import { describeChildren, describeHold } from "./waits.js";

export function printJob(job: JobDetail): void {
  const { errors, children = [], parent, parentWentOn } = job;
  const shownElsewhere = [
    "errors",
    "steps",
    "failedSteps",
    "events",
    "history",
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
  const text = (value: unknown): string =>
    oneLine(typeof value === "string" ? value : stringifyJson(value));
  printTable([
    ...Object.entries(fields).flatMap(([name, value]) =>
      value === undefined || shownElsewhere.includes(name) ? [] : [[name, text(value)]],
    ),
    ...children.map((wait) => [
      "children",
      `${oneLine(nameOfChildren(wait))}: ${describeChildren(wait)}`,
    ]),
  ]);
  print("\nHistory");
  for (const [at, what] of historyOf(job)) print(`  ${at}  ${what}`);
  // The history has every failure. Of those that are alike, only the latest is shown in full.
  for (const [trace, error] of new Map(errors.map((error) => [traceOf(error), error]))) {
    print(`\n${describeFailure(error)} at ${error.at}\n${trace.replace(/^/gm, "  ")}`);
  }
}

type Entry = [at: string, what: string];

function traceOf({ message, stack }: JobError): string {
  return stack?.includes(message) ? stack : [message, stack].filter(Boolean).join("\n");
}

function describeFailure({ attempt, step, try: nth }: JobError): string {
  // A message that is invalid or poisoned becomes a dead letter without an attempt.
  if (attempt === 0) return "Refused";
  if (nth !== undefined) return `Try ${nth} of the step ${quoted(step ?? "")} failed`;
  return `Attempt ${attempt} failed${step === undefined ? "" : ` in the step ${quoted(step)}`}`;
}

function nameOf({ name, wait }: Pick<JobDetail["steps"][number], "name" | "wait">): string {
  return `The ${wait ? "wait" : "step"} ${quoted(name)}`;
}

function describeStep(step: JobDetail["steps"][number]): string {
  const { within, timedOut, closed } = step;
  const end = closed ? "was closed, as another won its race" : timedOut ? "timed out" : "ended";
  return `${nameOf(step)}${within === undefined ? "" : ` inside ${quoted(within)}`} ${end}`;
}

function describeEvent(event: NonNullable<JobDetail["events"]>[number]): string {
  const { name, key, taken, setAside } = event;
  const got = `Got the event ${quoted(name)}${key === undefined ? "" : ` with the key ${quoted(key)}`}`;
  if (setAside !== undefined) return `${got}, which was set aside: ${oneLine(setAside)}`;
  return taken ? got : `${got}, which no wait has taken`;
}

function describeNote({
  type,
  seconds = 0,
  queue,
  times = 1,
}: JobDetail["history"][number]): string {
  const what = {
    postponed: `Postponed by its handler for ${duration(seconds)}`,
    stopped: "Stopped by a shutdown",
    cancelled: "Cancelled while it ran",
    redriven: "Redriven",
    edited: "Payload edited",
    moved: `Moved here from ${queue}`,
  }[type];
  return times > 1 ? `${what}, ${number(times)} times in a row` : what;
}

/** Oldest first. A producer's key is shown no steps, events or notes. */
function historyOf(job: JobDetail): Entry[] {
  const { errors, failedSteps = [], events = [], history = [], startedAt, finishedAt } = job;
  const gap = (at: string, omitted: number | undefined, noun: string): Entry[] =>
    omitted ? [[at, `(${count(omitted, noun)} not kept)`]] : [];
  const failure = (error: JobError): Entry[] => [
    ...gap(error.at, error.omittedBefore, "earlier error"),
    [error.at, `${describeFailure(error)}: ${oneLine(error.message, 100)}`],
  ];
  const { tries, attempts } = splitErrors(job);
  const starts = new Set(
    [...errors, ...history, { startedAt }].flatMap((run) => run.startedAt ?? []),
  );
  const notes = (chosen: typeof history): Entry[] =>
    chosen.flatMap((entry): Entry[] => [
      ...gap(entry.at, entry.omittedBefore, "earlier change"),
      [entry.at, describeNote(entry)],
    ]);
  // Entries of one millisecond keep this order: what leads to a run, the run, and how it ended.
  const entries: Entry[] = [
    [job.createdAt, job.rerunOf ? `Created as a rerun of ${job.rerunOf}` : "Created"],
    ...notes(history.filter(({ attempt }) => attempt === undefined)),
    ...[...starts].map((at): Entry => [at, "Started"]),
    ...events.map((event): Entry => [event.at, describeEvent(event)]),
    ...tries.flatMap(failure),
    ...failedSteps.map((step): Entry => [
      step.at,
      `${nameOf(step)} failed, and the handler went on: ${oneLine(step.error, 100)}`,
    ]),
    ...stepsThatDidNotFail(job).map((step): Entry => [step.at, describeStep(step)]),
    ...attempts.flatMap(failure),
    ...notes(history.filter(({ attempt }) => attempt !== undefined)),
  ];
  if (finishedAt) entries.push([finishedAt, `Ended as ${job.state}`]);
  return entries.sort(([a], [b]) => Date.parse(a) - Date.parse(b));
}
