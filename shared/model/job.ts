import type { JobAddress, JobDetail, JobState, Reason } from "./api.js";
import type { Journal } from "./journal.js";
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
  /** The step whose function threw it. */
  step?: string;
  /** Which try of that step it was, if the step is retried by itself. */
  try?: number;
  /** Set if the handler threw a failure that it had gone on from. */
  fromHistory?: boolean;
  /** How many errors were dropped just before this one. */
  omittedBefore?: number;
}

/** Names the children of one call among those of their parent. */
export interface FamilyName {
  /** The name of the parent's wait. */
  wait: string;
  /** Missing for the first call of that name. */
  serial?: number;
}

/** What a child knows of its parent. The address may be stale, and the family's rows have the latest. */
export interface ParentLink extends JobAddress, FamilyName {
  incarnation: string;
  /** The child's place in the list, and the later places that repeat its key and payload. */
  position: number;
  also?: number[];
  /** Set for the child of a `job.run`, whose parent gets its whole status if it fails. */
  isOnly?: boolean;
  /** The order keys that its ancestors keep while they wait. */
  orders?: string[];
}

/** The jobs of a `job.send` or `job.sendMany`, stored until every one of them has been sent. */
export interface SendList {
  /** The name of its step. */
  name: string;
  serial: number;
  list: StoredJson;
}

export interface Destination {
  queue: string;
  storageName: string;
  /** When the sweep finishes the move, if its mover has not. */
  finishAt: number;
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
 * - `dead`: a redrive or a discard.
 * - `done` and `cancelled`: only retention, which removes the job.
 */
export interface Job extends JobInput {
  /** Ids recur after a removal; this does not. Handlers see it as `idempotencyKey`. */
  incarnation: string;
  createdAt: number;
  state: JobState;
  runAt: number;
  /** Orders the jobs of a lane that have one `runAt`. */
  place?: number;
  /** Set on a job with a lane that was queued for later, until a scheduler has seen it due. */
  isDelayed?: boolean;
  /** Set on a job that was queued for so much later that the sweep sends its wake-up. */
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
  /** The kind of result that `holder` gave. */
  lastResult?: string;
  leaseEnd?: number;
  /** Set to `holder` when its worker shuts down. The end of the lease is then no interruption. */
  stoppingHolder?: string;
  /** Whether `holder` also names a slot, and at which levels if not only at the queue's. */
  holdsSlot?: boolean;
  slotsIn?: string[];

  /** The job's place among those of its order key. */
  sequence?: number;
  /** Set while an earlier job of the order key has not ended. */
  blocked?: boolean;
  /** Set on a job cancelled in its handler, which keeps its order key until it stops or until then. */
  keyBusyUntil?: number;

  /** Set on a job whose turn came while its group was being cancelled. Its claim cancels it. */
  cancelRequested?: boolean;
  /** Set while the job is moved to another queue. Nothing else changes it meanwhile. */
  movingTo?: Destination;
  /** Where a moved job came from. Its original may still be there, if the move was cut short. */
  movedFrom?: { queue: string; id: string };

  /** The fingerprint of a payload that an operator gave it. A submit of either payload is a repeat. */
  editedFingerprint?: string;
  /** Whether it has a row under its key. See records/rows.ts. */
  hasKeyRow?: boolean;

  history?: Note[];
  errors: Failure[];
  journal?: Journal;
  sends?: SendList[];
  isSuspended?: boolean;
  /** Whether a wake-up has been sent for the first time that it waits for, which `runAt` holds. */
  isArmed?: boolean;
  hasChildren?: boolean;
  /** The children that it has gone on without, and that have yet to be told. */
  leaving?: (FamilyName & { cancels?: boolean })[];
  /** Set on a child that died after its parent had gone on without it. It blocks no order key while it is dead. */
  isLeft?: boolean;
  /** In a child, rises with each redrive and move, so that its parent can tell its latest report. */
  round?: number;
  /** Since when its parent has not been told of its state, or its children of its cancel or its leaving. */
  owedSince?: number;
  /** JSON text. */
  progress?: string;
  result?: StoredJson;
  resultOmitted?: string;
  /** A death that `deadLetterQueue` has yet to be told of. */
  handover?: { at: number; reason: Reason; to?: string };

  /** The token of the last write, by which a writer knows its own work after a lost reply. */
  writer: string;
  /** The token of the write that made the index row. It keeps that row's key from recurring. */
  indexWriter: string;
  /** `<token>|<first size>` of the index row that it shares, in place of one of its own. */
  packRow?: string;
  /** Fields of its row that are of no more use. The next write empties them. */
  staleFields?: string[];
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

export function hasEnded(job: Job): boolean {
  return job.state !== "queued" && job.state !== "running";
}

/** Queued, and waiting for nothing but its time and the queue's limits. */
export function isRunnable(
  job: Job | undefined,
): job is Job & { state: "queued"; blocked: undefined } {
  return job?.state === "queued" && !job.blocked && !job.movingTo && !job.isSuspended;
}

/** Whether a change to the job has left work to do elsewhere. Until that is done, the job stays as it is. */
export function owesWork(job: Job): boolean {
  return (job.handover ?? job.owedSince) !== undefined;
}

export function payloadSize({ payload }: Job): number {
  return payload instanceof Uint8Array ? payload.length : payload.size;
}

/**
 * The sweep sends a job's wake-up once its time is this near. Azure counts delayed messages as a
 * backlog, and would start instances for them.
 */
export const NEARLY_DUE_MS = 120_000;

/** A job that is due sooner than this gets its wake-up at once, since a sweep may have passed its time already. */
export const DISTANT_MS = 300_000;

export function dueAt(
  { lane }: JobInput,
  runAt: number,
  now: number,
): Pick<Job, "runAt" | "isDelayed" | "isDistant"> {
  return {
    runAt: Math.max(runAt, now),
    isDelayed: (lane !== undefined && runAt > now) || undefined,
    isDistant: runAt - now > DISTANT_MS || undefined,
  };
}

export function requeue(job: Job, seconds: number, now: number): Job {
  return { ...job, state: "queued", ...dueAt(job, now + Math.ceil(seconds * 1000), now) };
}
