/**
 * Makes a journal of the fields in which formats 1 and 2 kept what a job had done. Those have the
 * order in which steps ended, but not when each began, nor which were inside others.
 */
import { describeError } from "../base/describe-error.js";
import { toText } from "../base/text.js";
import type { ChildOutcome } from "../model/api.js";
import { failureOf } from "../model/child-failed.js";
import type { Job } from "../model/job.js";
import { hasOutcome, withJournal, type Ended, type JobEvent, type Wait } from "../model/journal.js";
import { decodeValue } from "../model/step-values.js";
import type { Fields } from "../storage/store.js";
import type { OldFailure, OldJob, OldStep } from "./old-job.js";

const STEP_FIELD_BYTES = 4096;

export function upgradeJournal(old: OldJob, fields: Fields): Job {
  const { steps, stepBytes, failedSteps = [], leastCalls, waits = [], ...rest } = old;
  const { events: oldEvents = [], waitingFor, diedOf = [], ...job } = rest;
  const events: JobEvent[] = oldEvents.map((event, number) => ({ ...event, number }));
  const entries = entriesOf(stepBytes ? readSteps(fields, stepBytes) : steps, failedSteps, old);
  if (entries.length + events.length + waits.length === 0) return job;
  const begun = { began: entries.length, lagMs: 0, serial: 0, isVague: true };
  const open = waits.map(({ type, unsent, redrives, ...wait }): Wait => {
    const event = type === "event" ? events.find(({ name }) => name === wait.name) : undefined;
    const isAwaited = waitingFor?.includes(wait.name) || undefined;
    const until = type === "jobs" ? undefined : wait.until;
    return { ...begun, endedAt: event?.at, ...wait, kind: type, isAwaited, until };
  });

  const error = job.state === "dead" ? job.errors.at(-1) : undefined;
  for (const entry of entries) {
    const { name, kind, position, at } = entry;
    const event = kind === "event" && !entry.timedOut && events.find((one) => one.name === name);
    if (event) entry.event = event.number;
    // It died of an event that failed its schema, or threw over its children. It now waits again.
    if (event && job.reason === "invalid" && error?.message.startsWith(`The event "${name}" `)) {
      entry.isForgotten = true;
      event.setAside = error.message;
    }
    const isLast = position === entries.length - 1;
    if (kind === "jobs" && (diedOf.includes(name) || (isLast && error && !error.step))) {
      entry.isForgotten = true;
      open.push({ ...begun, name, kind, isReopened: true, endedAt: at });
    }
  }
  // The steps after the last wait may be inside one that has not ended, so no run need reach them.
  const lastWait = entries.findLastIndex((entry) => entry.kind !== "step" && hasOutcome(entry));
  for (const entry of waitingFor ? [] : entries.slice(lastWait + 1))
    entry.isLeftOut = !entry.threw || undefined;

  return withJournal(
    { ...job, isSuspended: waitingFor && true },
    {
      lines: [...events, ...entries],
      waits: open,
      events: events.length,
      goesOnMs: leastCalls && !waitingFor ? 0 : undefined,
    },
  );
}

function entriesOf(steps: OldStep[], failures: OldFailure[], { startedAt = 0 }: OldJob): Ended[] {
  const ordered = [
    ...steps.map((step, position) => ({ ...step, position })),
    ...failures.map((failure) => ({ ...failure, at: startedAt, threw: true })),
  ].sort((a, b) => a.position - b.position);
  const uses = new Map<string, number>();
  return ordered.map(({ wait, ...step }, position): Ended => {
    const use = uses.get(step.name);
    uses.set(step.name, (use ?? 0) + 1);
    const begun = { use, began: position, lagMs: 0, serial: 0, isVague: true };
    return { ...step, ...begun, kind: wait ?? "step", position, error: errorOf({ wait, ...step }) };
  });
}

/** The message of a failure, as far as the row shows it. */
function errorOf({
  name,
  wait,
  value,
  encoding,
  threw,
}: OldStep & Partial<Ended>): string | undefined {
  if (typeof value !== "string") return threw ? "The step failed." : undefined;
  if (threw) return describeError(decodeValue(name, { text: value, encoding }));
  return wait === "jobs" ? failureOf(name, JSON.parse(value) as ChildOutcome[]) : undefined;
}

function readSteps(fields: Fields, bytes: number): OldStep[] {
  const text = new Uint8Array(bytes);
  for (let n = 0, at = 0; at < bytes; n++, at += STEP_FIELD_BYTES)
    text.set((fields[`steps${n}`] as Uint8Array).subarray(0, bytes - at), at);
  const lines = toText(text).trimEnd().split("\n");
  return lines.map((line) => JSON.parse(line) as OldStep);
}
