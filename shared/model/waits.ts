/**
 * The changes to a job that waits, as pure functions. A run begins a wait by storing it in the job's
 * row. If the wait has not ended, the job is suspended. Whatever may have ended it resumes the job,
 * whose next run looks, and adds the wait's outcome to the journal.
 */
import { hasEnded, NEARLY_DUE_MS, requeue, type FamilyName, type Job } from "./job.js";
import {
  idOf,
  isForChildren,
  journalOf,
  withJournal,
  type Begun,
  type Place,
  type Wait,
} from "./journal.js";

/** The `runAt` of a job that waits for no time. */
export const NEVER = 10 ** 15 - 1;

/** Whether a run should look at the wait. The time of children is for a wake-up to act on. */
export function mayHaveEnded(wait: Wait, now: number): boolean {
  return wait.endedAt !== undefined || (!isForChildren(wait) && (wait.until ?? NEVER) <= now);
}

function isAt(wait: Wait, place: Place): boolean {
  return wait.name === place.name && idOf(wait) === idOf(place);
}

export function waitOf(job: Job, place: Place): Wait | undefined {
  return journalOf(job).waits.find((wait) => isAt(wait, place));
}

export function familyNameOf({ name, serial }: Begun): FamilyName {
  return { wait: name, serial: serial || undefined };
}

export function isSameFamily(a: FamilyName, b: FamilyName): boolean {
  return a.wait === b.wait && a.serial === b.serial;
}

export function childWaits(job: Job): Wait[] {
  return journalOf(job).waits.filter(isForChildren);
}

export function waitForFamily(job: Job, family: FamilyName): Wait | undefined {
  return childWaits(job).find((wait) => isSameFamily(familyNameOf(wait), family));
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

export function withoutWait(job: Job, place: Place): Job {
  return withJournal(job, { waits: journalOf(job).waits.filter((wait) => !isAt(wait, place)) });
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
  if (waits.length === 0 || waits.some((wait) => mayHaveEnded(wait, now))) return resume(job, now);
  const runAt = Math.min(...waits.map(({ until = NEVER }) => until));
  // A step's back-off is no wait, so the job is queued as for any retry.
  if (waits.every(({ kind }) => kind === "step")) return resume(job, now, runAt);
  return {
    ...job,
    state: "queued",
    isSuspended: true,
    runAt,
    isArmed: runAt - now <= NEARLY_DUE_MS || undefined,
  };
}

export function resume(job: Job, now: number, at = now): Job {
  return requeue({ ...job, isSuspended: undefined, isArmed: undefined }, (at - now) / 1000, now);
}

/** Resumes a job whose handler went on after the run `runs` had suspended it, and has its next run get that far. */
export function resumeUnblocked(
  job: Job | undefined,
  { incarnation, runs }: Job,
  goesOnMs: number,
  now: number,
): Job | undefined {
  const isSame = job?.incarnation === incarnation && job.runs === runs;
  if (!isSame || job.state !== "queued" || job.movingTo) return undefined;
  return resume(withJournal(job, { goesOnMs }), now);
}

/** Resumes a suspended job whose wait has ended, or sets its time anew. Any other job stays as it is. */
export function reconsider(job: Job, now: number): Job {
  if (job.state !== "queued" || !job.isSuspended || job.movingTo) return job;
  const next = suspend(job, now);
  return next.isSuspended && next.runAt === job.runAt && next.isArmed === job.isArmed ? job : next;
}

/** When the sweep must look at a suspended job: to send its wake-up, or in case that was lost. */
export function sweepTimeOf({ isSuspended, runAt, isArmed, movingTo }: Job): number | undefined {
  if (!isSuspended || runAt === NEVER || movingTo) return undefined;
  return isArmed ? runAt : runAt - NEARLY_DUE_MS;
}

/** Notes that the job has gone on without these children, who must be told. With `cancels`, the unfinished ones are cancelled. */
export function withLeaving(job: Job, calls: Begun[], now: number, cancels?: true): Job {
  const added = calls.filter(isForChildren).map((call) => ({ ...familyNameOf(call), cancels }));
  if (added.length === 0) return job;
  return { ...job, leaving: [...(job.leaving ?? []), ...added], owedSince: now };
}

/** Has a dead child give up its order key, and its own dead children theirs, since its parent has gone on without it. */
export function leave(job: Job | undefined, now: number): Job | undefined {
  if (job?.state !== "dead" || job.isLeft || job.movingTo) return undefined;
  return withLeaving({ ...job, isLeft: true, blocked: undefined }, childWaits(job), now);
}

/** Notes what a change leaves the job owing to its parent or to its children. */
export function withDebts(before: Job | undefined, after: Job, now: number): Job {
  if (!before || hasEnded(before) === hasEnded(after)) return after;
  const stopsChildren = after.state === "cancelled" && after.hasChildren;
  if (!after.parent && !stopsChildren) return after;
  return {
    ...after,
    owedSince: now,
    round: hasEnded(after) ? after.round : (after.round ?? 0) + 1,
  };
}
