/**
 * A job's journal: all that its handler has done, and the events that it was sent. It is a list of
 * lines that only grows. The latest lines are in the job's row, and the earlier ones in pages (see
 * records/journal.ts). The waits that are open change often, so they lie beside the lines.
 */
import type { WaitType } from "./api.js";
import type { BlobRef, StoredJson } from "./stored-json.js";

/** `job` is a call of `job.run`, and `jobs` one of `job.runMany`. */
export type Kind = "step" | "send" | "sleep" | "event" | "job" | "jobs";

/** What tells a call from all others of its job. */
export interface Place {
  name: string;
  /** How many calls of this name came before it. Missing for none. */
  use?: number;
  /** For a step inside a step, what `scopeOf` gave for the outer one. */
  within?: string;
}

/** A call of a step, a send or a wait. */
export interface Begun extends Place {
  kind: Kind;
  /** The outcomes before this position had been given when the call was made. */
  began: number;
  /** Set if it was made after a plain `await`: how long after the start of the run. */
  lagMs?: number;
  /** Set if it was made ahead of entries that were stored before it, as a deployment's new step is. */
  isAdded?: boolean;
  /** Tells its follow-ups or children from those of every other call of the name, forgotten ones too. */
  serial?: number;
  /** Set once a run has gone on without calling it. No later run needs to. */
  isLeftOut?: boolean;
  /**
   * Set if it was migrated from an older format. That did not say whether it was inside a step, nor
   * tell a send from a step, or `job` from `jobs`.
   */
  isVague?: boolean;
}

/** How a call ended. */
export interface Outcome {
  /** Rises with each outcome of the job. */
  position: number;
  at: number;
  /** Missing for `undefined`. For children, their outcomes. With `threw`, the error. */
  value?: StoredJson;
  /** Missing when the value is plain JSON. */
  encoding?: "devalue";
  /** The message of a failure. Children have one unless they are all done. */
  error?: string;
  threw?: boolean;
  /** Set if the error was a `PermanentError`, on an entry that `isVague` and so lacks its classes. */
  isPermanent?: boolean;
  /** Set if the step has used its own attempts. */
  isExhausted?: boolean;
  /** Set on a failure that the handler has gone on from. */
  isHistory?: boolean;
  /** The number of the event that the wait took, and whether it then lost a race. */
  event?: number;
  gaveBack?: boolean;
  /** Set if a wait for an event reached its timeout, or if a sleep beat a wait in `job.race`. */
  timedOut?: boolean;
  /** Set on a wait that `job.race` closed. */
  isClosed?: boolean;
  /** Set on the success of a step that has an `undo`, and on its later failures until that is undone. */
  hasUndo?: boolean;
  /** On such a failure, the value of the success. */
  success?: Pick<Outcome, "value" | "encoding">;
}

/** A call that has no outcome, or a forgotten one, runs when it is made again. */
export interface Entry extends Begun, Partial<Outcome> {
  isForgotten?: boolean;
  /** Set if it failed an attempt, so that its success counts as progress. */
  hasFailed?: boolean;
  /** Set while a try of a step that has an `undo` has begun, and has no outcome. */
  isUnderWay?: boolean;
  /** If a redrive had it run again after the handler had gone on from its failure, where it first stood. */
  first?: { began: number; position: number };
}

export type Ended = Entry & Outcome;

/** A wait that has begun and not ended, or a step between two of its own tries. */
export interface Wait extends Begun {
  /** When a sleep ends, a wait for an event times out, or a step is tried again. */
  until?: number;
  /** When an event came, or the children seemed all to have ended. The next run looks to be sure. */
  endedAt?: number;
  /** Set on those that the job was suspended for, until one of them ends. */
  isAwaited?: boolean;
  /** Set once the handler has gone on without these children, as when they lost a race. */
  isAbandoned?: boolean;
  /** Set if the children had ended, and the handler threw over them. */
  isReopened?: boolean;
  /** How many tries the step has used. */
  tries?: number;
}

export interface JobEvent {
  /** Counts the job's events from 0. */
  number: number;
  name: string;
  at: number;
  data: StoredJson;
  /** Tells a repeat from other data. */
  fingerprint: string;
  /** An event with a key is a message, and one without is an answer. */
  key?: string;
  /** Why it counts as never sent. */
  setAside?: string;
}

/** Changes earlier lines: the entries at these positions, or the events with these numbers. */
export type Patch =
  { positions: number[]; set: Partial<Entry> } | { numbers: number[]; set: Partial<JobEvent> };

/** An entry replaces any earlier one of its place. */
export type Line = Entry | JobEvent | Patch;

/** The journal as a job's row holds it. */
export interface Journal {
  pages?: BlobRef[];
  lines: Line[];
  waits: Wait[];
  /** How many events the job has been sent. */
  events?: number;
  /** Set if some step may have to be undone. */
  hasUndos?: boolean;
  /** Set by a redrive, until a run has passed the stored entries: they are found by name alone. */
  acceptsChanges?: boolean;
  /** Set if the handler went on after its job was suspended: how long after the start of that run. */
  goesOnMs?: number;
  /** Names the last write of a run, so that a repeat of that write adds nothing. */
  write?: string;
}

const EMPTY: Journal = { lines: [], waits: [] };

interface HasJournal {
  journal?: Journal;
}

export function journalOf({ journal }: HasJournal): Journal {
  return journal ?? EMPTY;
}

export function withJournal<Job extends HasJournal>(job: Job, change: Partial<Journal>): Job {
  return { ...job, journal: { ...journalOf(job), ...change } };
}

export function withLines<Job extends HasJournal>(job: Job, lines: Line[]): Job {
  if (lines.length === 0) return job;
  return withJournal(job, { lines: journalOf(job).lines.concat(lines) });
}

/** No line at all if there is nothing to change. */
export function patch(entries: Pick<Outcome, "position">[], set: Partial<Entry>): Patch[] {
  return entries.length > 0 ? [{ positions: entries.map(({ position }) => position), set }] : [];
}

export function idOf({ name, use = 0, within }: Place): string {
  return within ? `${within}${use} ${name}` : `${use} ${name}`;
}

/**
 * Names the steps inside a step. `firstUse` is the first of the uses that failed just before this
 * one, if any did, so a handler that tries a step again finds the inner steps that have succeeded.
 */
export function scopeOf({ name, within = "" }: Place, firstUse: number): string {
  return `${within}${JSON.stringify([name, firstUse])}\n`;
}

/** The names of the steps that a call is inside, outermost first. */
export function outersOf({ within = "" }: Place): string[] {
  const scopes = within.split("\n").slice(0, -1);
  return scopes.map((scope) => (JSON.parse(scope) as [string])[0]);
}

export function begunOf({ name, use, within, kind, began, lagMs, isAdded, serial }: Begun): Begun {
  return { name, use, within, kind, began, lagMs, isAdded, serial };
}

export function hasOutcome(entry: Entry | undefined): entry is Ended {
  return entry?.position !== undefined && !entry.isForgotten;
}

/** What `first` is for the next outcome of this entry's call. */
export function firstOf(entry: Entry | undefined): Entry["first"] {
  if (!entry?.hasFailed) return undefined;
  const { first, isHistory, began, position } = entry;
  return first ?? (isHistory && position !== undefined ? { began, position } : undefined);
}

export function waitTypeOf({ kind }: Pick<Begun, "kind">): WaitType | undefined {
  if (kind === "step" || kind === "send") return undefined;
  return kind === "job" ? "jobs" : kind;
}

export function isForChildren(call: Pick<Begun, "kind">): boolean {
  return waitTypeOf(call) === "jobs";
}

/** What some lines come to. */
export interface Contents {
  /** By id, in the order of their lines. */
  entries: Map<string, Entry>;
  events: Map<number, JobEvent>;
  /** The patches to lines before these. */
  patches: Patch[];
}

export function contentsOf(lines: Line[]): Contents {
  const { entries, events, patches }: Contents = {
    entries: new Map(),
    events: new Map(),
    patches: [],
  };
  const ids = new Map<number | undefined, string>();
  for (const line of lines) {
    if ("kind" in line) {
      const id = idOf(line);
      ids.delete(entries.get(id)?.position);
      entries.delete(id);
      entries.set(id, line);
      ids.set(line.position, id);
    } else if ("number" in line) events.set(line.number, line);
    else if ("numbers" in line) {
      const numbers = line.numbers.filter((number) => !change(events, number, line.set));
      if (numbers.length > 0) patches.push({ ...line, numbers });
    } else {
      const positions = line.positions.filter((at) => !change(entries, ids.get(at), line.set));
      if (positions.length > 0) patches.push({ ...line, positions });
    }
  }
  return { entries, events, patches };
}

function change<Item>(items: Map<unknown, Item>, key: unknown, set: Partial<Item>): boolean {
  const item = items.get(key);
  if (item) items.set(key, { ...item, ...set });
  return item !== undefined;
}

/** The same lines, without those that later ones have replaced. */
export function compact(lines: Line[]): Line[] {
  const { entries, events, patches } = contentsOf(lines);
  return [...patches, ...events.values(), ...entries.values()];
}

/** The position of the next outcome. */
export function nextPositionIn({ entries }: Contents): number {
  let next = 0;
  for (const { position = -1 } of entries.values()) next = Math.max(next, position + 1);
  return next;
}

/** The entries that have an outcome, in the order of those. */
export function endedIn({ entries }: Contents): Ended[] {
  return [...entries.values()].filter(hasOutcome);
}

/** The numbers of the events that waits have taken. */
export function takenIn(contents: Contents): Set<number> {
  const taken = new Set<number>();
  for (const entry of contents.entries.values())
    if (entry.event !== undefined && hasOutcome(entry) && !entry.gaveBack) taken.add(entry.event);
  return taken;
}
