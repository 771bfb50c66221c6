/** What a redrive makes a job forget, so that it runs again: what its options name, and what was undone. */
import { digest } from "../base/text.js";
import type { RedriveOptions } from "./api.js";
import type { Job } from "./job.js";
import {
  begunOf,
  endedIn,
  hasOutcome,
  idOf,
  isForChildren,
  journalOf,
  patch,
  scopeOf,
  withLines,
  type Contents,
  type Ended,
  type Entry,
  type Line,
  type Wait,
} from "./journal.js";
import { isOfUndo, undosIn, withUndosFlag } from "./undo.js";
import { withLeaving, withoutWaits, withWaits } from "./waits.js";

export interface Forgetting {
  /** The entries and the open waits that `from` or an undo has it forget. */
  entries: Ended[];
  waits: Wait[];
  /** The event that the wait named by `from` took. */
  event?: number;
  /** The other failures, which `retrySteps` forgets. */
  failures: Ended[];
  /** The steps that were undone. */
  undone?: Ended[];
}

/** Gives nothing if the job has no entry of the name in `from`. */
export function forgettingOf(
  job: Job,
  contents: Contents,
  { from, retrySteps }: RedriveOptions,
): Forgetting | undefined {
  const undos = job.undo ? undosIn(contents) : [];
  if (job.reason === "undo_failed") {
    const entries = undos.flatMap(({ outcome }) => (outcome?.threw ? outcome : []));
    return { entries, waits: [], failures: [] };
  }
  const named = from === undefined ? undefined : lastUse(job, contents, from);
  if (from !== undefined && !named) return undefined;
  const undone = undos.flatMap(({ step, outcome }) => (outcome ? (step as Ended) : []));
  const chosen = since(job, contents, named, undone);
  const gone = new Set(chosen.entries);
  const ended = endedIn(contents);
  // A failure inside a step that has succeeded would never be reached.
  const skipped = ended.flatMap((entry) =>
    entry.kind === "step" && !entry.threw && !gone.has(entry) ? innerScope(contents, entry) : [],
  );
  const isSkipped = isInAny(skipped);
  const failures = ended.filter(
    (entry) => retrySteps && entry.error !== undefined && !gone.has(entry) && !isSkipped(entry),
  );
  const mended = mendedIn(ended.filter((entry) => !gone.has(entry)));
  return { ...chosen, undone, failures: failures.filter((entry) => !mended.has(entry)) };
}

/** The failures of steps that the handler then tried again until they succeeded, so that their work is done. */
function mendedIn(ended: Ended[]): Set<Ended> {
  const mended = new Set<Ended>();
  const tries = new Map<string, Ended[]>();
  for (const entry of ended.toSorted((a, b) => a.position - b.position)) {
    const key = idOf({ ...entry, use: 0 });
    const failed = tries.get(key) ?? [];
    if (entry.threw) tries.set(key, [...failed, entry]);
    else
      for (const failure of failed.filter(({ use = 0 }) => use < (entry.use ?? 0)))
        mended.add(failure);
  }
  return mended;
}

function innerScope({ entries }: Contents, step: Entry): string {
  let first = step.use ?? 0;
  while (entries.get(idOf({ ...step, use: first - 1 }))?.threw) first--;
  return scopeOf(step, first);
}

/** Gives a test of whether an entry is inside one of these steps, however deep. */
function isInAny(scopes: string[]): (entry: Entry) => boolean {
  const all = new Set(scopes);
  return ({ within = "" }) =>
    [...within.matchAll(/\n/g)].some(({ index }) => all.has(within.slice(0, index + 1)));
}

function lastUse(job: Job, { entries }: Contents, name: string): Entry | undefined {
  const uses: Entry[] = [...entries.values(), ...journalOf(job).waits].filter(
    (entry: Entry) =>
      entry.name === name && !isOfUndo(entry) && (!entry.isForgotten || entry.hasFailed),
  );
  return uses
    .sort((a, b) => (a.within === b.within ? (a.use ?? 0) - (b.use ?? 0) : a.began - b.began))
    .at(-1);
}

/** These calls with the steps inside and around them, and all that began after the first of them ended. */
function since(
  job: Job,
  contents: Contents,
  named: Entry | undefined,
  undone: Ended[],
): Omit<Forgetting, "failures"> {
  const calls = named ? [named, ...undone] : undone;
  const ids = new Set(calls.map(idOf));
  const endOf = (call: Entry): number =>
    call.first?.position ?? (hasOutcome(call) ? call.position : Infinity);
  const endedAt = Math.min(...calls.map(endOf));
  // The waits that were closed because it won their race must be open again.
  const placeOf = (call: Entry): number =>
    call.isClosed ? (call.position ?? 0) : (call.first ?? call).began;
  const isChosen = (call: Entry): boolean =>
    ids.has(idOf(call)) || placeOf(call) > endedAt || isOfUndo(call);
  const chosen = [...contents.entries.values()].filter(isChosen);
  const isInside = isInAny(chosen.map((entry) => innerScope(contents, entry)));
  const isAround = (entry: Entry): boolean =>
    !entry.threw && !!named?.within?.startsWith(innerScope(contents, entry));
  return {
    entries: endedIn(contents).filter(
      (entry) => isChosen(entry) || isInside(entry) || isAround(entry),
    ),
    // The children of a job that was undone have been cancelled.
    waits: journalOf(job).waits.filter(
      (wait) => isChosen(wait) || (job.undo && isForChildren(wait)),
    ),
    event: hasOutcome(named) && !named.gaveBack ? named.event : undefined,
  };
}

export function forget(job: Job, forgetting: Forgetting, now: number): Job {
  const { entries, waits, event, failures, undone = [] } = forgetting;
  const lines: Line[] = [
    ...patch(entries, { isForgotten: true, hasFailed: false }),
    ...patch(undone, { hasUndo: false }),
    // The next children of these names must not be taken for those that are cancelled here.
    ...waits.filter(isForChildren).map((wait) => ({ ...begunOf(wait), isForgotten: true })),
  ];
  if (event !== undefined)
    lines.push({ numbers: [event], set: { setAside: "A redrive from its wait dropped it." } });
  const kept = withoutWaits(withLines(afterUndo(job, undone), lines), ...waits);
  const failed = entries.filter(({ error }) => error !== undefined);
  return retryFailures(withLeaving(kept, [...waits, ...failed], now, "cancel"), failures, now);
}

/** The services that it called must not take the work of a job that was undone for a repeat. */
function afterUndo(job: Job, undone: Ended[]): Job {
  const { undo, reason, incarnation, runs } = job;
  if (!undo) return job;
  if (reason === "undo_failed") return { ...job, undo: { ...undo, givesUp: undefined } };
  const idempotencyKey =
    undone.length > 0 ? digest(`${incarnation} ${runs} redriven`) : job.idempotencyKey;
  return { ...withUndosFlag(job, false), undo: undefined, idempotencyKey };
}

/** Has steps that failed run again, and waits for children that failed look at them again. */
export function retryFailures(job: Job, failures: Ended[], now: number): Job {
  if (failures.length === 0) return job;
  const waits = failures
    .filter((entry) => isForChildren(entry) && !entry.threw)
    .map((entry): Wait => ({ ...begunOf(entry), isReopened: true, endedAt: now }));
  return withWaits(withLines(job, patch(failures, { isForgotten: true, hasFailed: true })), waits);
}
