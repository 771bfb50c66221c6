/** A job's journal as operators see it. */
import { parseJson } from "../base/json.js";
import { isoTime } from "../base/text.js";
import type { JobDetail } from "../model/api.js";
import { sizeOf, type StoredJson } from "../model/stored-json.js";
import { endedIn, outersOf, takenIn, waitTypeOf, type Contents } from "../model/journal.js";
import { viewValue } from "../model/step-values.js";
import { isOfUndo, undosIn } from "../model/undo.js";

/** The values of steps, and as much of the data of events, that one reply shows. */
const SHOWN_CHARACTERS = 1024 * 1024;

/** Of the values that the journal itself holds, the latest that fit. */
function shownOf(values: (StoredJson | undefined)[]): (string | undefined)[] {
  let room = SHOWN_CHARACTERS;
  const show = (value: StoredJson | undefined): string | undefined =>
    typeof value === "string" && (room -= value.length) >= 0 ? value : undefined;
  return values.toReversed().map(show).reverse();
}

export function viewJournal(
  contents: Contents,
): Pick<JobDetail, "steps" | "failedSteps" | "events"> {
  const ended = endedIn(contents).filter((entry) => !isOfUndo(entry));
  const steps = ended.filter(({ threw }) => !threw);
  const values = shownOf(steps.map(({ value }) => value));
  const failedSteps = ended.flatMap(({ name, at, error, kind }) =>
    error === undefined ? [] : { name, at: isoTime(at), error, wait: waitTypeOf({ kind }) },
  );
  const events = [...contents.events.values()];
  const data = shownOf(events.map((event) => event.data));
  const taken = takenIn(contents);
  return {
    steps: steps.map((entry, i) => {
      const { name, at, value, encoding, timedOut, isClosed } = entry;
      const text = values[i];
      return {
        name,
        within: outersOf(entry).at(-1),
        wait: waitTypeOf(entry),
        timedOut: isClosed ? undefined : timedOut,
        closed: isClosed,
        at: isoTime(at),
        value: viewValue({ text, encoding }),
        valueBytes: text === undefined && value !== undefined ? sizeOf(value) : undefined,
      };
    }),
    failedSteps: failedSteps.length > 0 ? failedSteps : undefined,
    events:
      events[0] &&
      events.map(({ number, name, at, key, setAside }, i) => ({
        name,
        at: isoTime(at),
        key,
        data: data[i] === undefined ? undefined : parseJson(data[i]),
        taken: taken.has(number) || undefined,
        setAside,
      })),
  };
}

export function viewUndos(contents: Contents): JobDetail["undos"] {
  const undos = undosIn(contents);
  if (undos.length === 0) return undefined;
  return undos.map(({ step, outcome }) => ({
    name: step.name,
    state: !outcome ? "pending" : outcome.threw ? "failed" : "done",
    underWay: step.isUnderWay,
    at: isoTime(outcome?.at),
    error: outcome?.error,
  }));
}
