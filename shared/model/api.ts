/** The bodies of the HTTP API. Types only, so that the client and the dashboard can share them. */

export type JobState = "queued" | "running" | "done" | "dead" | "cancelled";

/** Why a job is dead, or `expired` for one cancelled because it had not started in time. */
export type Reason = "exhausted" | "permanent" | "interrupted" | "invalid" | "poisoned" | "expired";

/** When and among which others a job runs. */
export interface JobOptions {
  /** A second send with this key is a duplicate. The client's default is a random one. */
  key?: string;
  /** Seconds to wait before the first attempt. */
  delay?: number;
  runAt?: Date | string;
  /** Jobs with one order key run one at a time, in the order accepted. */
  orderKey?: string;
  /** A label by which operators count, cancel and redrive jobs together. */
  group?: string;
  /** A job that has not started by then is cancelled. */
  expiresAt?: Date | string;
}

export interface JobError {
  attempt: number;
  at: string;
  message: string;
  startedAt?: string;
  /** For operators only. */
  stack?: string;
}

export interface JobStatus<Result = unknown> {
  id: string;
  queue: string;
  key?: string;
  state: JobState;
  /** The latest attempt to start; 0 before the first. */
  attempt: number;
  createdAt: string;
  runAt?: string;
  startedAt?: string;
  finishedAt?: string;
  expiresAt?: string;
  orderKey?: string;
  /** The dead job that holds up this job's order key. */
  blockedBy?: string;
  group?: string;
  progress?: unknown;
  result?: Result;
  /** Why a done job has no `result`: what its handler returned could not be stored as JSON. */
  resultOmitted?: string;
  reason?: Reason;
  errors: JobError[];
}

/** A job as operators see it. In a list, a result kept in a blob is left out. */
export interface JobDetail extends JobStatus {
  contentType: string;
  payloadBytes: number;
  routingKey?: string;
  headers?: Record<string, string>;
  /** A step whose value is kept in a blob shows `valueBytes` instead. */
  steps: { name: string; at: string; value?: unknown; valueBytes?: number }[];
}

export interface SubmitReply<Result = unknown> extends JobStatus<Result> {
  duplicate: boolean;
}

export interface ItemError {
  status: number;
  code: string;
  detail: string;
}

export interface Problem extends ItemError {
  type: string;
  title: string;
}

export interface BatchReply {
  accepted: number;
  duplicates: number;
  refused: number;
  jobs: ({ id: string; duplicate: boolean } | { error: ItemError })[];
}

export interface PublishReply {
  jobs: SubmitReply[];
}

export interface PeekedJob {
  id: string;
  attempt: number;
  contentType: string;
  bodyBase64: string;
  key?: string;
  routingKey?: string;
  headers?: Record<string, string>;
}

export interface ReceivedJob extends PeekedJob {
  receipt: string;
  leaseSeconds: number;
  /** The W3C trace context of the submit, for the consumer's span to link to. */
  traceparent?: string;
}

export type Counts = Record<JobState, number>;

export interface Rate {
  limit: number;
  perSeconds: number;
}

export interface QueueSettings {
  name: string;
  /** A `retired` queue holds jobs, but is no longer in the app's code. */
  kind: "code" | "pull" | "webhook" | "retired";
  /** Stands for the settings other than `paused`. Send it as `If-Match` with a change. */
  etag: string;
  paused: boolean;
  concurrency?: number;
  rate?: Rate;
  attempts: number;
  timeoutSeconds: number;
  leaseSeconds: number;
  /** A retired queue may have none, and then nothing is removed. */
  retentionSeconds?: number;
  maxLength?: number;
  deadLetterQueue?: string;
  autoDeleteAfterIdleSeconds?: number;
  exclusive?: boolean;
  url?: string;
  /** A payload to try. */
  example?: unknown;
}

export interface QueueStatus extends QueueSettings {
  counts: Counts;
  /** The states whose count reached its cap, and is therefore a lower bound. */
  lowerBounds: JobState[];
  /** How long the oldest due job has waited; 0 when none is due. */
  oldestQueuedSeconds: number;
  /** The server's time of these figures. As `diedBefore`, it selects the dead letters counted. */
  asOf: string;
}

/** `secret` and `consumerToken` are shown once, by the request that generated them. */
export interface DeclareReply extends QueueSettings {
  secret?: string;
  consumerToken?: string;
}

/** `failed` counts attempts, interrupted ones too; `done` and `dead` count jobs. */
export interface Activity {
  stepSeconds: number;
  points: { at: string; done: number; failed: number; dead: number }[];
}

export interface GroupStatus {
  group: string;
  counts: Counts;
}

export interface JobPage {
  jobs: JobDetail[];
  cursor?: string;
}

/** Repeat the request with `cursor` while there is one. */
export interface BulkReply {
  count: number;
  cursor?: string;
}

export interface MoveReply extends BulkReply {
  /** The jobs that stay where they are. */
  skipped: number;
}

/** Dead letters that share their last error. */
export interface ErrorGroup {
  error: string;
  count: number;
  lastAt: string;
  /** The most recent of them. */
  ids: string[];
}

export interface ErrorGroups {
  groups: ErrorGroup[];
  /** Whether some dead letters are in none of the groups. */
  partial: boolean;
  asOf: string;
}

export interface TopicStatus {
  name: string;
  /** `etag` stands for the patterns, for `If-Match`. A `retired` queue gets no copies. */
  bindings: {
    queue: string;
    patterns: string[];
    inCode: boolean;
    etag: string;
    retired?: boolean;
  }[];
}

export interface ScheduleStatus {
  name: string;
  cron: string;
  timeZone: string;
  queue: string;
  lastTickAt?: string;
  nextTickAt?: string;
}
