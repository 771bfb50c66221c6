/** What has happened to a job, in the words that the command line and the dashboard both use. */
import type { JobDetail, JobError } from "../model/api.js";
import { kindOf } from "./operator-words.js";
import type { Undo } from "./undo-words.js";

/** How a reader shows the parts of a title that are not plain words. */
export interface Marks<Mark> {
  /** A name or a key that a user chose. */
  name(text: string): Mark;
  queue(name: string): Mark;
  /** A line of the job's log. */
  line(text: string): Mark;
  duration(seconds: number): string;
  /** How long a run took, as in " after 3 s". */
  after(start: string | undefined, end: string): string;
}

/** One thing that happened. */
export interface Told<Mark> {
  tone: "step" | "failed" | "noted" | "logged";
  title: (string | Mark)[];
  /** What went wrong. */
  message?: string;
  /** A sentence that says more. */
  remark?: string;
  /** Says what was dropped from the history just before this. */
  gap?: string;
  step?: Step;
  event?: Event;
  error?: JobError;
}

/** A job may have 20,000, so each is put into words only when it is shown. */
export interface Past<Mark> {
  at: string;
  /** That of its step, wait or event. */
  name: string;
  tell: () => Told<Mark>;
}

type Step = JobDetail["steps"][number];
type FailedStep = NonNullable<JobDetail["failedSteps"]>[number];
type Event = NonNullable<JobDetail["events"]>[number];
type Note = JobDetail["history"][number];

/** Oldest first, with an entry for each time in `starts`. A producer's key is shown no steps, events, notes or logs. */
export function pastOf<Mark>(
  job: JobDetail,
  marks: Marks<Mark>,
  starts: string[] = [],
): Past<Mark>[] {
  const { errors, steps = [], failedSteps = [], events = [], history = [], undos = [] } = job;
  const { logs = [], logsOmitted } = job;
  const each = <T extends { at: string; name?: string; step?: string }>(
    entries: T[],
    tell: (entry: T, marks: Marks<Mark>) => Told<Mark>,
  ): Past<Mark>[] =>
    entries.map((entry) => {
      return { at: entry.at, name: entry.name ?? entry.step ?? "", tell: () => tell(entry, marks) };
    });
  // A wait for children that failed is among the steps too.
  const failed = new Set(failedSteps.flatMap(({ name, at, wait }) => (wait ? at + name : [])));
  const ended = steps.filter(({ name, at, wait }) => !(wait && failed.has(at + name)));
  const tries = errors.filter((error) => error.try !== undefined && !error.undo);
  const attempts = errors.filter((error) => error.try === undefined && !error.undo);
  // The last error of a job that is dead as `undo_failed` only sums up its undos.
  const undoTries = errors.filter(
    (error) =>
      error.undo && !(job.reason === "undo_failed" && error === errors.at(-1) && error.step),
  );
  const endedUndos = undos.flatMap(({ at, ...undo }) => (at ? { ...undo, at } : []));
  const changes = history.filter(({ attempt }) => attempt === undefined);
  const stops = history.filter(({ attempt }) => attempt !== undefined);
  const started = starts.map((at) => ({ at }));
  // Entries of one millisecond keep this order: what leads to a run, the run, and how it ended.
  return [
    ...each(changes, tellNote),
    ...each(started, () => ({ tone: "noted", title: ["Started"] })),
    ...each(events, tellEvent),
    ...each(logs, (line) => ({
      tone: "logged",
      title: ["Logged ", marks.line(line.text)],
      gap: gapOf(line === logs[0] ? logsOmitted : 0, "log line"),
    })),
    ...each(tries, tellFailure),
    ...each(failedSteps, tellFailedStep),
    ...each(ended, tellStep),
    ...each(attempts, tellFailure),
    ...each(stops, tellNote),
    ...each(undoTries, tellFailure),
    ...each(endedUndos, tellUndo),
  ].sort((a, b) => Date.parse(a.at) - Date.parse(b.at));
}

/** As in "Wait for the event `approval`". */
function nameOf<Mark>(step: Pick<Step, "name" | "wait">, marks: Marks<Mark>): (string | Mark)[] {
  return [`${kindOf(step).replace(/^./, (first) => first.toUpperCase())} `, marks.name(step.name)];
}

function tellStep<Mark>(step: Step, marks: Marks<Mark>): Told<Mark> {
  const { within, wait, timedOut, closed } = step;
  const name = nameOf(step, marks);
  if (closed)
    return { tone: "noted", title: [...name, " closed"], remark: "Another wait won its race." };
  const end = timedOut ? " timed out" : wait ? " ended" : " stored";
  const inside = within === undefined ? [] : [" inside ", marks.name(within)];
  return { tone: "step", title: [...name, end, ...inside], step };
}

function tellFailedStep<Mark>(step: FailedStep, marks: Marks<Mark>): Told<Mark> {
  const title = [...nameOf(step, marks), " failed, and the handler went on"];
  return { tone: "failed", title, message: step.error };
}

function tellUndo<Mark>({ name, state, error }: Undo, marks: Marks<Mark>): Told<Mark> {
  const step = nameOf({ name }, marks);
  return state === "done"
    ? { tone: "step", title: [...step, " undone"] }
    : { tone: "failed", title: [...step, " could not be undone"], message: error };
}

function tellEvent<Mark>(event: Event, marks: Marks<Mark>): Told<Mark> {
  const { name, key, taken, setAside } = event;
  const keyed = key === undefined ? [] : [" with the key ", marks.name(key)];
  const subject = ["Event ", marks.name(name), ...keyed];
  if (setAside !== undefined)
    return { tone: "failed", title: [...subject, " set aside"], message: setAside, event };
  const remark = taken ? undefined : "No wait has taken it.";
  return { tone: "step", title: [...subject, " received"], remark, event };
}

export function tellFailure<Mark>(error: JobError, marks: Marks<Mark>): Told<Mark> {
  const title = titleOfFailure(error, marks);
  return {
    tone: "failed",
    title,
    message: error.message,
    gap: gapOf(error.omittedBefore, "error"),
    error,
  };
}

function titleOfFailure<Mark>(error: JobError, marks: Marks<Mark>): (string | Mark)[] {
  const { attempt, at, startedAt, step, try: nth, undo } = error;
  const inStep = step === undefined ? [] : [" in step ", marks.name(step)];
  if (undo) return ["Undoing failed", ...inStep];
  if (nth !== undefined) return [`Try ${nth} of step `, marks.name(step ?? ""), " failed"];
  // A message that is invalid or poisoned becomes a dead letter without an attempt.
  const what = attempt > 0 ? `Attempt ${attempt} failed${marks.after(startedAt, at)}` : "Refused";
  return [what, ...inStep];
}

function tellNote<Mark>(note: Note, marks: Marks<Mark>): Told<Mark> {
  const { type, at, attempt, startedAt, seconds = 0, queue = "", times = 1 } = note;
  const title = {
    postponed: [`Attempt ${attempt} asked to run again in ${marks.duration(seconds)}`],
    stopped: [`Attempt ${attempt} was stopped by a shutdown${marks.after(startedAt, at)}`],
    halved: [`Its call failed${marks.after(startedAt, at)}, and is retried in halves`],
    cancelled: [`Attempt ${attempt} was told to stop${marks.after(startedAt, at)}`],
    redriven: ["Redriven"],
    retried: ["Back-off ended by an operator"],
    edited: ["Payload edited"],
    moved: ["Moved from ", marks.queue(queue)],
  }[type];
  const remark =
    times > 1 ? `${times.toLocaleString("en")} times in a row. This was the last.` : undefined;
  return {
    tone: "noted",
    title,
    message: note.message,
    remark,
    gap: gapOf(note.omittedBefore, "change"),
  };
}

function gapOf(count: number | undefined, noun: string): string | undefined {
  if (!count) return undefined;
  return `${count.toLocaleString("en")} earlier ${noun}${count === 1 ? "" : "s"} not kept`;
}
