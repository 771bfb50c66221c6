/**
 * Every change of state, as a pure function of job, event and time. Each returns the next job, or
 * `undefined` when the event does not apply to this one.
 */
import type { Reason } from "./api.js";
import { withError, type AttemptError } from "./failures.js";
import { afterOwnFailure, halve, type Halving } from "./halving.js";
import { withNote, withRunNote } from "./history.js";
import {
  hasEnded,
  isRunnable,
  orderOf,
  requeue,
  type CallOfJob,
  type Debounced,
  type Job,
  type JobInput,
} from "./job.js";
import type { StoredJson } from "./stored-json.js";
import { withJournal } from "./journal.js";
import type { JobLog } from "./log.js";
import { callNameOf, isOwed, moveOf, owesWork, withEffects, withoutEffects } from "./outbox.js";
import { beginUndo, giveUpUndo, withCauseLast } from "./undo.js";
import { awaitedWaits, changeWaits, childWaits, resume, waitFor, withCancels } from "./waits.js";

/** The part of a queue's settings that decides what follows a failure. */
export interface Policy {
  attempts: number;
  interruptions: number;
  deadLetterQueue?: string;
  /** The wait after the nth failed attempt. */
  retrySeconds(failures: number): number;
  /** The wait after the nth expired lease. */
  resumeSeconds(interruptions: number): number;
}

/** How a holder ends its run. */
export type AttemptResult =
  | { type: "done"; result?: StoredJson; resultOmitted?: string }
  /** `reason` is the job's if this was its last attempt. */
  | { type: "failed"; error: AttemptError; retrySeconds?: number; reason?: Reason }
  | { type: "requeued"; error: AttemptError; retrySeconds: number; reason?: Reason }
  | { type: "dead"; error: AttemptError; reason: Reason }
  | { type: "interrupted"; error: AttemptError }
  /** The call of a batch handler failed, and had other jobs too. */
  | ({ type: "halved" } & Halving)
  /** The handler asked to run later. */
  | { type: "postponed"; seconds: number }
  /** The handler has got as far as the waits with these ids. */
  | { type: "waiting"; ids: string[] }
  /** The worker is shutting down. */
  | { type: "stopped" }
  /** No undo remains to be run. `left` says which were given up, if any. */
  | { type: "undone"; left?: AttemptError }
  /** The handler was never called, or its undos must wait. The run does not count. */
  | { type: "released"; seconds: number };

export interface Claim {
  holder: string;
  leaseEnd: number;
  slotsIn?: string[];
  call?: CallOfJob;
  /** The queue's. */
  version?: number;
}

export function create(input: JobInput, incarnation: string, runAt: number, now: number): Job {
  return {
    ...input,
    runAt: Math.max(runAt, now),
    incarnation,
    createdAt: now,
    state: "queued",
    attempt: 0,
    runs: 0,
    failures: 0,
    interruptions: 0,
    errors: [],
    writer: "",
    indexWriter: "",
  };
}

/** Any write files a delayed job in its lane once it is due. */
export function joinLane(job: Job | undefined, now: number): Job | undefined {
  if (!isRunnable(job) || !job.isDelayed || job.runAt > now) return undefined;
  return job;
}

/** Whether a debounced send may still become this job. */
export function canMerge(job: Job | undefined): job is Job & { debounce: Debounced } {
  return (
    job?.state === "queued" &&
    !!job.debounce &&
    job.runs === 0 &&
    !moveOf(job) &&
    !job.cancelRequested
  );
}

/** Gives a debounced job that has not started all that a later send says, and a new time. */
export function merge(
  job: Job | undefined,
  input: JobInput,
  runAt: number,
  now: number,
): Job | undefined {
  if (!canMerge(job) || !input.debounce) return undefined;
  const { until } = job.debounce;
  const { payload, contentType, lane, group, expiresAt, headers, routingKey, traceparent } = input;
  return {
    ...job,
    ...{ payload, contentType, lane, group, expiresAt, headers, routingKey, traceparent },
    // Past its deadline the job keeps its time, or each send would put it at the back of a backlog.
    runAt: job.runAt >= until ? job.runAt : Math.max(Math.min(runAt, until), now),
    debounce: { ...input.debounce, until },
  };
}

/** Takes a due job, unless it has expired or is to be cancelled, which cancels it instead. */
export function claim(job: Job | undefined, lease: Claim, now: number): Job | undefined {
  if (!isRunnable(job) || job.runAt > now) return undefined;
  if (job.cancelRequested && job.undo?.state !== "cancelled") return cancel(job, now);
  return (
    expire(job, now) ?? {
      ...job,
      state: "running",
      holder: lease.holder,
      leaseEnd: lease.leaseEnd,
      slotsIn: lease.slotsIn,
      call: lease.call,
      lastResult: undefined,
      isResumed: undefined,
      cancelRequested: undefined,
      startedAt: now,
      attempt: job.attempt + 1,
      runs: job.runs + 1,
      version: job.runs > 0 ? job.version : lease.version === 1 ? undefined : lease.version,
    }
  );
}

export function isHeldBy(job: Job | undefined, holder: string): job is Job & { state: "running" } {
  return job?.state === "running" && job.holder === holder;
}

/** A holder's write that leaves the job running. */
export interface LeaseUpdate {
  leaseEnd?: number;
  progress?: string;
  log?: JobLog;
  /** Changes the job's journal or outbox. */
  edit?: (job: Job, now: number) => Job;
  /** The worker is shutting down. */
  stopping?: boolean;
}

export function updateLease(
  held: Job | undefined,
  holder: string,
  event: LeaseUpdate,
  now = 0,
): Job | undefined {
  if (!isHeldBy(held, holder)) return undefined;
  const job = event.edit?.(held, now) ?? held;
  const { leaseEnd = job.leaseEnd, progress = job.progress, log = job.log } = event;
  const lastResult = event.stopping ? "stopped" : job.lastResult;
  return { ...job, leaseEnd, progress, log, lastResult };
}

/** Keeps the last lines of a holder whose job was cancelled under it. */
export function keepLog(job: Job | undefined, holder: string, log?: JobLog): Job | undefined {
  const isNews = job?.state === "cancelled" && job.holder === holder && log;
  return isNews && log.total !== job.log?.total ? { ...job, log } : undefined;
}

export function settle(
  held: Job | undefined,
  holder: string,
  attemptResult: AttemptResult,
  policy: Policy,
  now: number,
): Job | undefined {
  // The holder of a cancelled job records no outcome, but it has stopped.
  if (!isHeldBy(held, holder)) return held?.holder === holder ? freeKey(held, Infinity) : undefined;
  const job: Job = {
    ...held,
    leaseEnd: undefined,
    lastResult: attemptResult.type,
  };
  if (job.cancelRequested) {
    const stopped = withRunNote(job, "cancelled", now);
    return job.journal?.hasUndos
      ? beginUndo(pauseAttempt(stopped), now)
      : endCancelled(stopped, now);
  }
  switch (attemptResult.type) {
    case "undone": {
      const { left } = attemptResult;
      if (left) return endDead(withError(job, left, now), "undo_failed", policy, now);
      if (job.undo?.state === "cancelled") return endCancelled(job, now);
      return endDead(withCauseLast(job), job.undo?.reason ?? "permanent", policy, now);
    }
    case "done": {
      const { result, resultOmitted } = attemptResult;
      const ended = job.journal ? withJournal(job, { waits: [] }) : job;
      return {
        ...withoutEffects(ended, (effect) => !isOwed(effect)),
        state: "done",
        finishedAt: now,
        result,
        resultOmitted,
        failedCall: undefined,
      };
    }
    case "dead":
      return die(job, attemptResult.reason, attemptResult.error, policy, now);
    case "stopped":
      return requeue(pauseAttempt(withRunNote(job, "stopped", now)), 0, now);
    case "postponed": {
      const { seconds } = attemptResult;
      return requeue(pauseAttempt(withRunNote(job, "postponed", now, seconds)), seconds, now);
    }
    case "waiting":
      return waitFor(pauseAttempt(job), attemptResult.ids, now);
    case "released":
      return requeue(
        { ...job, attempt: job.attempt - 1, runs: job.runs - 1 },
        attemptResult.seconds,
        now,
      );
    case "halved":
      return pauseAttempt(halve(job, attemptResult, now));
    case "interrupted": {
      const { size = 1 } = job.call ?? {};
      const { error } = attemptResult;
      if (size > 1) return pauseAttempt(halve(job, { size, isLost: true, runAt: now, error }, now));
      const next = { ...job, interruptions: job.interruptions + 1 };
      if (next.interruptions >= policy.interruptions) {
        return die(next, "interrupted", attemptResult.error, policy, now);
      }
      const seconds = policy.resumeSeconds(next.interruptions);
      return requeue(withError(next, attemptResult.error, now), seconds, now);
    }
    case "failed":
    case "requeued": {
      const next = { ...afterOwnFailure(job), failures: job.failures + 1 };
      if (next.failures >= policy.attempts)
        return die(next, attemptResult.reason ?? "exhausted", attemptResult.error, policy, now);
      const seconds = attemptResult.retrySeconds ?? policy.retrySeconds(next.failures);
      return requeue(withError(next, attemptResult.error, now), seconds, now);
    }
  }
}

/** The next run has the number of this one. */
function pauseAttempt(job: Job): Job {
  return { ...job, attempt: job.attempt - 1, pausedAttempt: job.attempt };
}

export const LEASE_EXPIRED: AttemptError = {
  message: "Interrupted: the lease expired. The worker stopped, froze or lost its connection.",
};

/** Takes a job from a holder whose lease has ended. */
export function interrupt(job: Job | undefined, policy: Policy, now: number): Job | undefined {
  if (job?.state !== "running" || (job.leaseEnd ?? 0) > now) return undefined;
  const attemptResult: AttemptResult =
    job.lastResult === "stopped"
      ? { type: "stopped" }
      : { type: "interrupted", error: LEASE_EXPIRED };
  const next = settle(job, job.holder ?? "", attemptResult, policy, now);
  return next && { ...next, holder: undefined, lastResult: undefined };
}

/** A job with steps to undo does not end yet. One that is being undone already will end cancelled. */
export function cancel(job: Job | undefined, now: number): Job | undefined {
  if (!job || hasEnded(job) || moveOf(job) || job.undo?.state === "cancelled") return undefined;
  if (job.undo) return { ...job, undo: { ...job.undo, state: "cancelled" } };
  if (job.journal?.hasUndos) {
    if (job.state === "queued") return beginUndo(job, now);
    return withCancels(
      { ...job, undo: { state: "cancelled", at: now }, cancelRequested: true },
      now,
    );
  }
  // A holder hears of a cancel at its next renewal, and gives up by the end of its lease.
  const leaseEnd = orderOf(job) === undefined ? undefined : job.leaseEnd;
  const noted = job.state === "running" ? withRunNote(job, "cancelled", now) : job;
  return endCancelled({ ...noted, leaseEnd }, now);
}

export function endCancelled(job: Job, now: number): Job {
  const ended = { finishedAt: now, cancelRequested: undefined, isSuspended: undefined };
  return { ...job, ...ended, state: "cancelled" };
}

/** Lets the next job of an order key follow one that was cancelled while it ran. */
export function freeKey(job: Job | undefined, now: number): Job | undefined {
  if (job?.state !== "cancelled" || job.leaseEnd === undefined || job.leaseEnd > now)
    return undefined;
  return { ...job, leaseEnd: undefined };
}

export function canExpire(job: Job): job is Job & { expiresAt: number } {
  return job.state === "queued" && job.runs === 0 && !moveOf(job) && job.expiresAt !== undefined;
}

export function expire(job: Job | undefined, now: number): Job | undefined {
  if (!job || !canExpire(job) || job.expiresAt > now) return undefined;
  return { ...job, state: "cancelled", reason: "expired", finishedAt: now };
}

/** Whether the job was already dead at `cutoff`, and neither owes work nor is being moved. */
export function isDeadLetter(job: Job | undefined, cutoff: number): job is Job {
  return job?.state === "dead" && (job.finishedAt ?? 0) <= cutoff && !owesWork(job) && !moveOf(job);
}

/** Its dead children are redriven by its next run, and its steps get fresh tries. `forget` first changes its journal. */
export function redrive(
  found: Job | undefined,
  cutoff: number,
  now: number,
  forget = (job: Job): Job => job,
): Job | undefined {
  if (!isDeadLetter(found, cutoff)) return undefined;
  const job = changeWaits(
    withNote(forget(found), { type: "redriven", at: now }),
    ({ kind }) => kind === "step" && { tries: 0, until: now },
  );
  const redrives = childWaits(job).flatMap((wait) =>
    wait.isAbandoned ? [] : { type: "redrive" as const, ...callNameOf(wait) },
  );
  const fresh = { failures: 0, interruptions: 0, reason: undefined, finishedAt: undefined };
  return requeue({ ...withEffects(job, redrives), ...fresh }, 0, now);
}

/** Whether an operator may replace the payload: the job is a dead letter, or is queued and has failed. */
export function isEditable(job: Job): boolean {
  if (job.state === "queued") return job.errors.length > 0 && !moveOf(job);
  return isDeadLetter(job, Infinity);
}

export function replacePayload(
  job: Job,
  edit: Pick<Job, "payload" | "contentType" | "editedFingerprint" | "editDigest">,
  now: number,
): Job | undefined {
  if (!isEditable(job)) return undefined;
  return { ...withNote(job, { type: "edited", at: now }), ...edit };
}

/** Whether a queued job is to be tried again later, or one of its steps is. A first delay and a wait are no back-off. */
export function isBackingOff(job: Job, now: number): boolean {
  if (job.state !== "queued" || job.runs === 0 || moveOf(job)) return false;
  if (!job.isSuspended) return job.runAt > now;
  return awaitedWaits(job).some(({ kind, until = 0 }) => kind === "step" && until > now);
}

/** Ends the back-off of a job and of its steps. It gets no more attempts than it had. */
export function retryNow(job: Job | undefined, now: number): Job | undefined {
  if (!job || !isBackingOff(job, now)) return undefined;
  const noted = withNote(job, { type: "retried", at: now });
  const due = changeWaits(noted, ({ kind }) => kind === "step" && { until: now });
  return resume(due, now);
}

/** Has an ended job delete all that is stored of it. From then on it is not redriven, edited or moved. */
export function beginErase(job: Job, now: number): Job | undefined {
  if (!hasEnded(job) || owesWork(job) || moveOf(job)) return undefined;
  // A cancelled handler that has yet to stop keeps its order key.
  if (job.state === "cancelled" && job.leaseEnd !== undefined) return undefined;
  return withEffects(job, [{ type: "erase", at: now }]);
}

/** Makes a job the head of its order key. */
export function promote(job: Job, cancelRequested = job.cancelRequested): Job {
  return { ...job, blocked: undefined, cancelRequested };
}

/** A job with steps to undo does not end yet, and nor does one whose other undos have yet to run. */
export function die(
  job: Job,
  reason: Reason,
  error: AttemptError,
  policy: Policy,
  now: number,
): Job {
  const noted = error.isNoted ? job : withError(job, error, now);
  const { undo, journal } = job;
  if (undo && !undo.givesUp) return giveUpUndo(noted, undo, now);
  if (!undo && journal?.hasUndos && reason !== "diverged")
    return beginUndo(pauseAttempt(noted), now, { reason, error: noted.errors.at(-1) });
  return endDead(noted, undo ? "undo_failed" : reason, policy, now);
}

function endDead(job: Job, reason: Reason, { deadLetterQueue: queue }: Policy, now: number): Job {
  const dead: Job = { ...job, state: "dead", reason, finishedAt: now, failedCall: undefined };
  return queue === undefined ? dead : withEffects(dead, [{ type: "copy", at: now, reason, queue }]);
}
