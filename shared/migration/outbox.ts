/** Makes an outbox of the fields in which formats 1 and 2 kept the work that a job owed, and finds their timer rows. */
import type { Job } from "../model/job.js";
import { withEffects, type Effect } from "../model/outbox.js";
import { NEVER, withFamilyEffects } from "../model/waits.js";
import type { OldJob } from "./old-job.js";

export function withOutbox(upgraded: Job, old: OldJob): Job {
  const { sends = [], waits = [], handover, movingTo, owedSince } = old;
  const effects = sends.map((send): Effect => ({ type: "send", ...send }));
  for (const { name, unsent, until, redrives } of waits) {
    if (unsent) effects.push({ type: "children", name, ...unsent, at: until });
    if (redrives) effects.push({ type: "redrive", name });
  }
  if (handover)
    effects.push({ type: "copy", at: handover.at, reason: handover.reason, queue: handover.to });
  if (movingTo) {
    const { finishAt: at, ...target } = movingTo;
    effects.push({ type: "move", at, ...target });
  }
  const job = withEffects(upgraded, effects);
  return owedSince ? withFamilyEffects(job, owedSince, false) : job;
}

/** A wait's timer row was for this long before its end, until its wake-up had been sent. */
const ARMING_MS = 120_000;

/** A job had a timer row for each thing that could fall due. */
export function timerKeysOf(job: OldJob): string[] {
  const { id, state, runs, runAt, movingTo, waitingFor, isArmed } = job;
  const times = {
    expiry: state === "queued" && runs === 0 && !movingTo ? job.expiresAt : undefined,
    wait: waitingFor && runAt < NEVER && !movingTo ? runAt - (isArmed ? 0 : ARMING_MS) : undefined,
    handover: job.handover?.at,
    owed: job.owedSince,
    key: job.keyBusyUntil,
    move: movingTo?.finishAt,
  };
  return Object.entries(times).flatMap(([kind, time]) =>
    time === undefined ? [] : `chore|${String(time).padStart(15, "0")}|${id}|${kind}`,
  );
}
