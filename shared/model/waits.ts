/**
 * The changes to a job that waits, as pure functions. A run begins a wait by storing it in the job's
 * row. If the wait has not ended, the job is suspended. Whatever may have ended it resumes the job,
 * whose next run looks, and adds the wait's outcome to the journal.
 */
import { hasEnded, requeue, type Family, type Job } from "./job.js";
import {
  idOf,
  isForChildren,
  journalOf,
  withJournal,
  type Begun,
  type Place,
  type Wait,
} from "./journal.js";
import { callNameOf, effectOf, isOfCall, moveOf, withEffects, withoutEffects } from "./outbox.js";
import type { CallName, Effect } from "./outbox.js";

/** The `runAt` of a job that waits for no time. */
export const NEVER = 10 ** 15 - 1;

/** Whether a run should look at the wait. */
export function mayHaveEnded(wait: Wait, now: number): boolean {
  return wait.endedAt !== undefined || (wait.until ?? NEVER) <= now;
}

function isAt(wait: Wait, place: Place): boolean {
  return wait.name === place.name && idOf(wait) === idOf(place);
}

export function waitOf(job: Job, place: Place): Wait | undefined {
  return journalOf(job).waits.find((wait) => isAt(wait, place));
}

export function familyOf({ incarnation }: Job, { name, serial }: CallName): Family {
  return { incarnation, wait: name, serial: serial || undefined };
}

export function isSameFamily(a: Family, b: Family): boolean {
  return a.incarnation === b.incarnation && a.wait === b.wait && a.serial === b.serial;
}

export function childWaits(job: Job): Wait[] {
  return journalOf(job).waits.filter(isForChildren);
}

export function waitForFamily(job: Job, family: Family): Wait | undefined {
  return childWaits(job).find((wait) => isSameFamily(familyOf(job, wait), family));
}

/** The waits of which the first to end resumes a suspended job. */
export function awaitedWaits(job: Job): Wait[] {
  return job.isSuspended ? journalOf(job).waits.filter(({ isAwaited }) => isAwaited) : [];
}

/** Changes the waits for which `change` gives something. */
export function changeWaits(
  job: Job,
  change: (wait: Wait) => Partial<Wait> | false | undefined,
): Job {
  if (journalOf(job).waits.length === 0) return job;
  const waits = journalOf(job).waits.map((wait) => {
    const fields = change(wait);
    return fields ? { ...wait, ...fields } : wait;
  });
  return withJournal(job, { waits });
}

export function changeWait(job: Job, place: Place, change: Partial<Wait>): Job {
  return changeWaits(job, (wait) => isAt(wait, place) && change);
}

/** What a run had yet to do for their children goes with them. */
export function withoutWaits(job: Job, ...places: Place[]): Job {
  const { waits } = journalOf(job);
  const gone = new Set(waits.filter((wait) => places.some((place) => isAt(wait, place))));
  const isGone = (effect: Effect): boolean =>
    (effect.type === "children" || effect.type === "redrive") &&
    [...gone].some((wait) => isForChildren(wait) && isOfCall(effect, wait));
  return withJournal(withoutEffects(job, isGone), {
    waits: waits.filter((wait) => !gone.has(wait)),
  });
}

/** Each takes the place of any wait of the same call. */
export function withWaits(job: Job, added: Wait[]): Job {
  const ids = new Set(added.map(idOf));
  const waits = journalOf(job).waits.filter((wait) => !ids.has(idOf(wait)));
  const hasChildren = job.hasChildren ?? (added.some(isForChildren) || undefined);
  return withJournal({ ...job, hasChildren }, { waits: [...waits, ...added] });
}

/** Has the next run look at a wait. The time always changes, so that a run can tell. */
export function lookAgain({ endedAt = 0 }: Wait, now: number): Pick<Wait, "endedAt"> {
  return { endedAt: Math.max(now, endedAt + 1) };
}

/** Suspends the job until one of the waits with these ids ends, or makes it due at once if one has. */
export function waitFor(job: Job, ids: string[], now: number): Job {
  const awaited = new Set(ids);
  const marked = changeWaits(job, (wait) => ({ isAwaited: awaited.has(idOf(wait)) || undefined }));
  return suspend(withJournal(marked, { goesOnMs: undefined }), now);
}

function suspend(job: Job, now: number): Job {
  const waits = awaitedWaits({ ...job, isSuspended: true });
  const ended = waits.filter((wait) => mayHaveEnded(wait, now));
  if (waits.length === 0 || ended.length > 0)
    return resume({ ...job, isResumed: ended.some(isForChildren) || undefined }, now);
  const runAt = Math.min(...waits.map(({ until = NEVER }) => until));
  // A step's back-off is no wait, so the job is queued as for any retry.
  if (waits.every(({ kind }) => kind === "step")) return resume(job, now, runAt);
  return { ...job, state: "queued", isSuspended: true, runAt };
}

export function resume(job: Job, now: number, at = now): Job {
  return requeue({ ...job, isSuspended: undefined }, (at - now) / 1000, now);
}

/** Resumes a job whose handler went on after the run `runs` had suspended it, and has its next run get that far. */
export function resumeUnblocked(
  job: Job | undefined,
  { incarnation, runs }: Job,
  goesOnMs: number,
  now: number,
): Job | undefined {
  const isSame = job?.incarnation === incarnation && job.runs === runs;
  if (!isSame || job.state !== "queued" || moveOf(job)) return undefined;
  return resume(withJournal(job, { goesOnMs }), now);
}

/** Resumes a suspended job whose wait has ended, or sets its time anew. Any other job stays as it is. */
export function reconsider(job: Job, now: number): Job {
  if (job.state !== "queued" || !job.isSuspended || moveOf(job)) return job;
  const next = suspend(job, now);
  return next.isSuspended && next.runAt === job.runAt ? job : next;
}

/** Notes that the job has gone on without the children of these calls, who must be told, or else cancelled. */
export function withLeaving(
  job: Job,
  calls: Begun[],
  now: number,
  type: "leave" | "cancel" = "leave",
): Job {
  const effects = calls
    .filter(isForChildren)
    .map((call) => ({ type, ...callNameOf(call), at: now }));
  return withEffects(job, effects);
}

/** Has a dead child give up its order key, and its own dead children theirs, since its parent has gone on without it. */
export function leave(job: Job, now: number): Job | undefined {
  const { state, parent } = job;
  if (state !== "dead" || !parent || parent.hasLeft || moveOf(job)) return undefined;
  const left = { ...job, parent: { ...parent, hasLeft: true }, blocked: undefined };
  return withLeaving(left, childWaits(job), now);
}

/** Has a child tell its parent of its state. With `isNewRound`, that supersedes its earlier reports. */
export function withReport(job: Job, now: number, isNewRound: boolean): Job {
  const { state, parent } = job;
  if (!parent) return job;
  const round = isNewRound ? (parent.round ?? 0) + 1 : parent.round;
  const report: Effect = { type: "report", at: now, state, round };
  return withEffects({ ...job, parent: { ...parent, round } }, [report]);
}

/** A parent that was cancelled while it sent its children may store some for this long afterwards. */
const SENDING_MS = 120_000;

/** Has the job cancel the children that it waits for. */
export function withCancels(job: Job, now: number): Job {
  const cancels = childWaits(job).map((wait): Effect => {
    const repeatAt = effectOf(job, "children", wait) && now + SENDING_MS;
    return { type: "cancel", ...callNameOf(wait), at: now, repeatAt };
  });
  return withEffects(job, cancels);
}

/** Adds what a job owes its parent and its children once it has ended, or been redriven. */
export function withFamilyEffects(job: Job, now: number, isNewRound = !hasEnded(job)): Job {
  const reporting = withReport(job, now, isNewRound);
  return job.state === "cancelled" && !job.undo ? withCancels(reporting, now) : reporting;
}
