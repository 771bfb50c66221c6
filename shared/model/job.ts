import type { JobAddress, JobDetail, JobState, Reason } from "./api.js";
import type { Journal } from "./journal.js";
import type { JobLog } from "./log.js";
import { moveOf, type Effect } from "./outbox.js";
import type { BlobRef, StoredJson } from "./stored-json.js";

/** What happened to a job besides its errors and steps. See history.ts. */
export interface Note extends Omit<JobDetail["history"][number], "at" | "startedAt"> {
  at: number;
  startedAt?: number;
}

export interface Failure {
  attempt: number;
  at: number;
  startedAt?: number;
  message: string;
  stack?: string;
  /** The names, codes and statuses that the error and its causes carry. */
  codes?: string[];
  /** The step whose function threw it. */
  step?: string;
  /** Which try of that step it was, if the step is retried by itself. */
  try?: number;
  /** Set if the handler threw a failure that it had gone on from. */
  fromHistory?: boolean;
  /** Set if the job was being undone. */
  undo?: boolean;
  /** How many errors were dropped just before this one. */
  omittedBefore?: number;
}

/** Names the children of one call among those of all parents. */
export interface Family {
  /** The parent's. */
  incarnation: string;
  /** The name of the parent's wait. */
  wait: string;
  /** Missing for the first call of that name. */
  serial?: number;
}

/** What a child knows of its parent. The address may be stale, and the family's rows have the latest. */
export interface ParentLink extends JobAddress, Family {
  /** The child's place in the list, and the later places that repeat its key and payload. */
  position: number;
  also?: number[];
  /** Set for the child of a `job.run`, whose parent gets its whole status if it fails. */
  isOnly?: boolean;
  /** The order keys that its ancestors keep while they wait. */
  orders?: string[];
  /** Rises with each redrive and move of the child, so that its parent can tell its latest report. */
  round?: number;
  /** Set if the child is dead, and its parent has gone on without it. It then blocks no order key. */
  hasLeft?: boolean;
}

export interface Debounced {
  key: string;
  /** The job is due by then at the latest. */
  until: number;
  /** Names the send whose payload the job has, so that a repeat of that send changes nothing. */
  sendId: string;
  /** The latest clients whose sends the job has taken, each with its highest number. See enqueue/newer-sends.ts. */
  clients?: [client: string, number: number][];
}

/** The call of a batch handler that a job runs in. All its jobs have one holder. */
export interface CallOfJob {
  size: number;
  isMerged?: boolean;
}

/** A call of a batch handler that failed as a whole. */
export interface FailedCall {
  holder: string;
  /** How many of its jobs are to be retried. */
  size: number;
  /** How many halvings in a row have had a back-off. */
  backOffs?: number;
  /** Set if it lost its lease, and so may have crashed its worker. */
  isLost?: boolean;
  wasMerged?: boolean;
}

/** What a submit decides. Only a debounced send or an operator's edit changes it afterwards. Times are milliseconds since the epoch. */
export interface JobInput {
  id: string;
  key?: string;
  /** Tells a repeat of a keyed submit from a reuse of its key. */
  fingerprint?: string;
  orderKey?: string;
  group?: string;
  expiresAt?: number;
  tenant?: string;
  /** Its priority and tenant, unless it has neither. See lanes.ts. */
  lane?: string;
  debounce?: Debounced;
  parent?: ParentLink;
  contentType: string;
  payload: Uint8Array | BlobRef;
  headers?: Record<string, string>;
  routingKey?: string;
  /** The W3C trace context of the submit. */
  traceparent?: string;
  /** The id of the job whose payload an operator sent again as this one. */
  rerunOf?: string;
}

/**
 * A job's row. The states, and what moves a job on from each:
 *
 * - `queued`: a claim once `runAt` has come, a cancel, or expiry.
 *   One that `isSuspended` is not due before one of its waits has ended.
 * - `running`: its holder's result, the end of its lease, or a cancel.
 * - `dead`: a redrive, a discard or an erase.
 * - `done` and `cancelled`: only retention or an erase, which remove the job.
 */
export interface Job extends JobInput {
  /** Ids recur after a removal; this does not. */
  incarnation: string;
  /** Set by the redrive of a job that was undone. Until then, handlers see `incarnation` as this. */
  idempotencyKey?: string;
  /** The id of the latest job that an operator made of this one's payload. */
  rerunAs?: string;
  createdAt: number;
  state: JobState;
  runAt: number;
  /** Orders the jobs of a lane that have one `runAt`. */
  place?: number;
  /** Set on a parent whose children have ended, until it is claimed. It goes before the rest of its lane. */
  isResumed?: boolean;
  /** Set on a job with a lane if its last write came before its `runAt`. It is then filed by that time alone. */
  isDelayed?: boolean;
  /** Set if its next wake-up is so far off that the sweep sends it. See timer.ts. */
  isDistant?: boolean;
  startedAt?: number;
  finishedAt?: number;
  reason?: Reason;

  /** The number of the latest attempt. */
  attempt: number;
  /** The number of an attempt that was set aside, and will go on. `attempt` is one less until it does. */
  pausedAttempt?: number;
  /** How many times a handler has been given the job, counting runs that cost no attempt. */
  runs: number;
  /** The queue's `version` when the job first ran, unless that was 1. */
  version?: number;
  /** Failed attempts since the submit, a redrive, the end of a wait, or the success of a step that had failed. */
  failures: number;
  /** Expired leases since the submit, a redrive or the end of a wait. */
  interruptions: number;

  /** The lease's token. It outlasts the holder's result, so that a repeat can be recognised. */
  holder?: string;
  /** The kind of result that `holder` gave. A worker that shuts down gives `stopped` ahead, so that the end of the lease is no interruption. */
  lastResult?: string;
  /** A job that is cancelled in its handler keeps this, and its order key, until the handler stops or the time has come. */
  leaseEnd?: number;
  /** The levels at which `holder` also names a slot. */
  slotsIn?: string[];
  /** Under a batch handler: the call that it runs in, and the last one that failed. See halving.ts. */
  call?: CallOfJob;
  failedCall?: FailedCall;

  /** The job's place among those of its order key. */
  sequence?: number;
  /** Set while an earlier job of the order key has not ended. */
  blocked?: boolean;

  /**
   * Set on a job whose turn came while its group was being cancelled, so that its claim cancels it.
   * Set too on a running job with steps to undo, whose holder must stop first.
   */
  cancelRequested?: boolean;
  /** Set from when it began to be undone, until a redrive starts it anew. See undo.ts. */
  undo?: {
    /** How it is to end. For `dead`, with this reason and error. */
    state: "dead" | "cancelled";
    reason?: Reason;
    error?: Failure;
    at: number;
    /** Set once the next undo has used all its attempts. */
    givesUp?: boolean;
  };
  /** Where a moved job came from. Its original may still be there, if the move was cut short. */
  movedFrom?: { queue: string; id: string };

  /** The fingerprint of a payload that an operator gave it. A submit of either payload is a repeat. */
  editedFingerprint?: string;
  /** Stands for that payload and its content type, in the job's `etag`. */
  editDigest?: string;

  history?: Note[];
  errors: Failure[];
  log?: JobLog;
  journal?: Journal;
  outbox?: Effect[];
  isSuspended?: boolean;
  hasChildren?: boolean;
  /** JSON text. */
  progress?: string;
  result?: StoredJson;
  resultOmitted?: string;

  /** The token of the last write, by which a writer knows its own work after a lost reply. */
  writer: string;
  /** The token of the write that made the index row. It keeps that row's key from recurring. */
  indexWriter: string;
  /** `<token>|<first size>` of the index row that it shares, in place of one of its own. */
  packRow?: string;
  /** Set while its row is in an earlier format: what its next write must put right. */
  stale?: { fields: string[]; timerKeys: string[]; lacksKeyRow: boolean };
}

/** A job as it stood under one ETag. */
export interface Snapshot {
  job: Job;
  etag: string;
}

/** A job that may be due, with its row if that is at hand. The row may be stale. */
export interface Candidate {
  id: string;
  known?: Snapshot;
  /** Given where there is no copy of the row. */
  lane?: string;
}

/**
 * Names the jobs that run one at a time and in order with this one: those of its order key, or of
 * its debounce key, within its tenant.
 */
export function orderOf(
  job: Pick<JobInput, "orderKey" | "tenant" | "debounce"> | undefined,
): string | undefined {
  const { orderKey, tenant, debounce } = job ?? {};
  if (orderKey === undefined && !debounce) return undefined;
  return JSON.stringify(
    tenant === undefined && !debounce ? orderKey : [tenant, orderKey, debounce?.key],
  );
}

export function idempotencyKeyOf({ idempotencyKey, incarnation }: Job): string {
  return idempotencyKey ?? incarnation;
}

export function hasEnded(job: Job): boolean {
  return job.state !== "queued" && job.state !== "running";
}

/** Queued, and waiting for nothing but its time and the queue's limits. */
export function isRunnable(
  job: Job | undefined,
): job is Job & { state: "queued"; blocked: undefined } {
  return job?.state === "queued" && !job.blocked && !job.isSuspended && !moveOf(job);
}

export function payloadSize({ payload }: Job): number {
  return payload instanceof Uint8Array ? payload.length : payload.size;
}

export function requeue(job: Job, seconds: number, now: number): Job {
  return { ...job, state: "queued", runAt: now + Math.max(0, Math.ceil(seconds * 1000)) };
}
