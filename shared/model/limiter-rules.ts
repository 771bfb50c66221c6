/** The rules of `concurrency` and `rate`, as pure functions of a queue's gate, a request and time. */
import type { Rate } from "./api.js";

/** What all instances share about one queue's limits. */
export interface Gate {
  /** The slots in use, with the end of each one's lease. A crash frees them by expiry. */
  slots: Record<string, number>;
  /** Where the last start fell on the evenly spaced schedule of starts. */
  lastStart?: number;
  /** Set when a due job was left waiting, so that whoever frees a slot looks for it. */
  backlog?: boolean;
  /** The one instance that will be back when the rate next allows a start. */
  alarm?: { at: number; by: string };
}

export interface Limits {
  concurrency?: number;
  rate?: Rate;
}

export interface Request {
  /** One new holder token for each job that could start now. */
  holders: string[];
  leaseEnd: number;
  /** Set by a pump. `called` means that a message asked it to take over. */
  pump?: { id: string; called: boolean };
}

export interface Admission {
  granted: string[];
  /** Whether jobs were known to be waiting, before this request or because of it. */
  backlog: boolean;
  /** When the rate allows more, if the caller is the one to come back then. */
  retryAt?: number;
  /** When the first slot in use would be free if its holder had died. */
  slotEndsAt?: number;
}

/** A pump waits this long for the rate in its own invocation, and longer by message. */
export const LONGEST_SLEEP_MS = 2000;

/** How late an alarm's owner may be before another instance takes its place. */
const ALARM_GRACE_MS = 3000;

/**
 * Starts are evenly spaced, and unused time is not saved up, so a pause causes no burst. A start may
 * come `earlyMs` before its place. The spacing is widened by a little more than that, so that no
 * window of `perSeconds` is granted more than `limit`.
 */
export function pacing({ limit, perSeconds }: Rate): { intervalMs: number; earlyMs: number } {
  const earlyMs = Math.min(50 * perSeconds, 100);
  return { intervalMs: (1000 * perSeconds + 1.2 * earlyMs) / limit, earlyMs };
}

/** The earliest time of the next start. */
function opensAt({ lastStart = -Infinity }: Gate, rate: Rate): number {
  const { intervalMs, earlyMs } = pacing(rate);
  return Math.ceil(lastStart + intervalMs - earlyMs);
}

function spend(gate: Gate, rate: Rate, now: number): Gate {
  const next = (gate.lastStart ?? -Infinity) + pacing(rate).intervalMs;
  return { ...gate, lastStart: Math.max(next, now) };
}

function liveSlots({ slots }: Gate, now: number, except: string[] = []): Gate["slots"] {
  const excluded = new Set(except);
  const live = Object.entries(slots).filter(([holder, end]) => end > now && !excluded.has(holder));
  return Object.fromEntries(live);
}

export function admit(
  before: Gate,
  { concurrency, rate }: Limits,
  { holders, leaseEnd, pump }: Request,
  now: number,
): { gate: Gate; admission: Admission } {
  const { alarm } = before;
  if (pump && rate && alarm && alarm.by !== pump.id) {
    const valid = alarm.at === opensAt(before, rate) && now < alarm.at + ALARM_GRACE_MS;
    // Newcomers leave the rate to the alarm's owner, which serves the oldest jobs first.
    if (valid && !(pump.called && alarm.at - now <= LONGEST_SLEEP_MS)) {
      return { gate: { ...before, backlog: true }, admission: { granted: [], backlog: true } };
    }
  }

  // After a lost reply the slots of this very request may already be there.
  let gate: Gate = { ...before, slots: liveSlots(before, now, holders), alarm: undefined };
  const free = (concurrency ?? Infinity) - Object.keys(gate.slots).length;
  const granted: string[] = [];
  let retryAt: number | undefined;
  for (const holder of holders.slice(0, Math.max(0, free))) {
    if (rate && opensAt(gate, rate) > now) {
      retryAt = opensAt(gate, rate);
      break;
    }
    if (rate) gate = spend(gate, rate, now);
    if (concurrency !== undefined) gate.slots[holder] = leaseEnd;
    granted.push(holder);
  }
  if (pump && granted.length < holders.length) gate.backlog = true;
  if (pump && retryAt !== undefined) gate.alarm = { at: retryAt, by: pump.id };
  const slotEndsAt = Math.min(...Object.values(gate.slots));
  return { gate, admission: { granted, backlog: gate.backlog === true, retryAt, slotEndsAt } };
}

/** Books the next start whether or not it is due yet, and says when it is. */
export function book(before: Gate, rate: Rate, now: number): { gate: Gate; startAt: number } {
  const gate = spend(before, rate, now);
  const alarm = gate.alarm && { ...gate.alarm, at: opensAt(gate, rate) };
  return { gate: { ...gate, alarm }, startAt: Math.max(now, opensAt(before, rate)) };
}
