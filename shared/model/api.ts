/**
 * The bodies of the HTTP API, each as a schema and a type of the same name. Only the OpenAPI
 * document needs the schemas. Everything else uses `import type`, so that it never loads them.
 */
import { z } from "zod";
import { PROBLEMS } from "../base/errors.js";
import { JOB_STATES } from "./job-states.js";
import { PRIORITIES } from "./priorities.js";
import { RateLimit, SomeLimits } from "./settings.js";

/** The type that `z.object` returns would lose the fields' comments in the published declarations. */
function object<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape> {
  return z.object(shape);
}

const text = z.string();
const count = z.int();
const time = z.iso.datetime();
const headers = z.record(text, text);

export type JobState = z.infer<typeof JobState>;
export const JobState = z.enum(JOB_STATES);

/** Why a job is dead, or `expired` for one cancelled because it had not started in time. */
export type Reason = z.infer<typeof Reason>;
export const Reason = z.enum([
  "exhausted",
  "permanent",
  "interrupted",
  "invalid",
  "poisoned",
  "diverged",
  "undo_failed",
  "expired",
]);

export type Priority = z.infer<typeof Priority>;
export const Priority = z.enum(PRIORITIES);

export interface Debounce {
  /** Sends with this key become one job, with the last payload, until that job starts. */
  key: string;
  /** How long the key must be quiet before the job runs. */
  seconds: number;
  /** The job is due this long after the first send at the latest. Default: ten times `seconds`. */
  maxSeconds?: number;
}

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
  /** Among the due jobs that wait, a higher one starts first. Default: `normal`. */
  priority?: Priority;
  /** Tenants take turns, and each has its own keys, order keys and debounce keys. */
  tenant?: string;
  /** It cannot be given with a `key`, `orderKey`, `delay` or `runAt`. */
  debounce?: Debounce;
}

export type JobAddress = z.infer<typeof JobAddress>;
export const JobAddress = object({ queue: text, id: text });

export type WaitType = z.infer<typeof WaitType>;
export const WaitType = z.enum(["sleep", "event", "jobs"]);

/** How a child of `job.runMany` ended. A `refused` one was never stored, and has no `id`. */
export interface ChildOutcome<Result = unknown> {
  state: "done" | "dead" | "cancelled" | "refused";
  id?: string;
  result?: Result;
  resultOmitted?: string;
  error?: string;
}

/** The children of one `job.run` or `job.runMany`. */
export type Children = z.infer<typeof Children>;
export const Children = object({
  name: text,
  /** Counts from 1 each time that the name has sent children. It is left out for the first. */
  use: count.optional(),
  counts: object({ unfinished: count, done: count, dead: count, cancelled: count, refused: count }),
});

export type ChildPage = z.infer<typeof ChildPage>;
export const ChildPage = object({
  jobs: z.array(
    object({
      /** Those of its wait, in a list of all a job's children. */
      name: text.optional(),
      use: count.optional(),
      position: count,
      state: Children.shape.counts.keyof(),
      queue: text,
      /** Missing for a child that was refused. */
      id: text.optional(),
      error: text.optional(),
    }),
  ),
  cursor: text.optional(),
});

export type EventReply = z.infer<typeof EventReply>;
export const EventReply = object({ duplicate: z.boolean() });

export type JobError = z.infer<typeof JobError>;
export const JobError = object({
  attempt: count,
  at: time,
  message: text,
  startedAt: time.optional(),
  /** The step whose function threw it. */
  step: text.optional(),
  /** Which try of that step it was, if the step is retried by itself. */
  try: count.optional(),
  /** Set if the handler threw a failure that it had gone on from, so that no retry can mend it. */
  fromHistory: z.boolean().optional(),
  /** Set if the job was being undone. `step` is then the step whose undo failed. */
  undo: z.boolean().optional(),
  /** How many errors were dropped from the history just before this one. */
  omittedBefore: count.optional(),
  /** These two are for operators only. `codes` has the names, codes and statuses of the error and its causes. */
  stack: text.optional(),
  codes: z.array(text).optional(),
});

export interface JobStatus<Result = unknown, Progress = unknown> extends z.infer<typeof JobStatus> {
  /** The last value given to `job.progress`. If that could not be stored, this is a text that says why. */
  progress?: Progress;
  result?: Result;
}
export const JobStatus = object({
  id: text,
  queue: text,
  key: text.optional(),
  state: JobState,
  /** Set while its steps are being undone: the state that it will then end in. */
  undoing: z.enum(["dead", "cancelled"]).optional(),
  /** The latest attempt to start; 0 before the first. */
  attempt: count,
  createdAt: time,
  runAt: time.optional(),
  startedAt: time.optional(),
  finishedAt: time.optional(),
  expiresAt: time.optional(),
  orderKey: text.optional(),
  /** The dead job that holds up this job's order key. */
  blockedBy: text.optional(),
  group: text.optional(),
  priority: Priority,
  tenant: text.optional(),
  debounceKey: text.optional(),
  /** The chief one of its `waits`. `runAt` is the earliest `until` of them all. */
  waitingFor: object({ type: WaitType, name: text }).optional(),
  /** All that a `queued` job waits for, soonest first. `until` is a sleep's end or an event's timeout. */
  waits: z.array(object({ type: WaitType, name: text, until: time.optional() })).optional(),
  parent: JobAddress.optional(),
  /** Set on a child that is not done, if its parent no longer waits for it. */
  parentWentOn: z.boolean().optional(),
  children: z.array(Children).optional(),
  progress: z.unknown().optional(),
  result: z.unknown().optional(),
  /** Why a done job has no `result`: what its handler returned could not be stored as JSON. */
  resultOmitted: text.optional(),
  reason: Reason.optional(),
  errors: z.array(JobError),
});

/**
 * `postponed` is a `RetryAfter`, `stopped` a shutdown, and `cancelled` the cancel of a job that was running.
 * `halved` is a failed call of a batch handler, which had other jobs too.
 */
export type HistoryType = z.infer<typeof HistoryType>;
export const HistoryType = z.enum([
  "postponed",
  "stopped",
  "halved",
  "cancelled",
  "redriven",
  "retried",
  "edited",
  "moved",
]);

/** A job as operators see it. In a list, a result kept in a blob is left out. */
export type JobDetail = z.infer<typeof JobDetail>;
export const JobDetail = object({
  ...JobStatus.shape,
  /** Stands for the payload. Send it as `If-Match` with a new one. */
  etag: text,
  contentType: text,
  payloadBytes: count,
  /**
   * Why a queued job has not started. `time` is its `runAt`, and `wait` its `waits`. With `children`,
   * it is being undone, and those must end first.
   */
  heldBy: object({
    reason: z.enum([
      "move",
      "retired",
      "order",
      "wait",
      "pause",
      "children",
      "time",
      "limit",
      "consumer",
      "worker",
    ]),
    /** With `order`, the first job of its order key. */
    job: object({ id: text, state: JobState }).optional(),
    /** With `move`, where it is going. */
    queue: text.optional(),
  }).optional(),
  /** Set while it or one of its steps waits to be tried again, which `retry` ends. */
  backingOff: z.boolean().optional(),
  /** How many later jobs of its order key wait for this one, up to 10,000. Lists leave it out. */
  jobsBehind: count.optional(),
  /** The id of the job whose payload an operator sent again as this one. */
  rerunOf: text.optional(),
  /** The latest job that an operator made of this one's payload. It has no `state` once it is gone. */
  rerunAs: object({ id: text, state: JobState.optional() }).optional(),
  /** What happened besides errors and steps, oldest first. The first entry and the last 39 are kept. */
  history: z.array(
    object({
      type: HistoryType,
      at: time,
      /** For the end of a run: its attempt, and its start. */
      attempt: count.optional(),
      startedAt: time.optional(),
      /** The wait that a `RetryAfter` asked for. */
      seconds: z.number().optional(),
      /** Why a call that was halved had failed. */
      message: text.optional(),
      /** The queue that it was moved from. */
      queue: text.optional(),
      /** How often this happened in a row. The other fields are those of the last time. */
      times: count.optional(),
      /** How many entries were dropped just before this one. */
      omittedBefore: count.optional(),
    }),
  ),
  /** Its last 200 `job.log` lines, up to 32 KiB, oldest first. */
  logs: z.array(object({ at: time, attempt: count, text })),
  /** How many earlier lines were dropped. */
  logsOmitted: count.optional(),
  routingKey: text.optional(),
  headers: headers.optional(),
  /** The queue's `version` when the job first ran. */
  version: count.optional(),
  /** In the order that they ended. A large value, or an early one among many, shows `valueBytes` instead. */
  steps: z.array(
    object({
      name: text,
      at: time,
      /** The step that this one is inside. */
      within: text.optional(),
      value: z.unknown().optional(),
      valueBytes: count.optional(),
      /** Set on a wait that has ended. */
      wait: WaitType.optional(),
      timedOut: z.boolean().optional(),
      /** Set on a wait that `job.race` closed, since another had won. */
      closed: z.boolean().optional(),
    }),
  ),
  /** The failures that every run is given again. Those of children are among the `steps` too. */
  failedSteps: z
    .array(object({ name: text, at: time, error: text, wait: WaitType.optional() }))
    .optional(),
  /** The steps that have an `undo`, in the order that those run. A done job has none. */
  undos: z
    .array(
      object({
        name: text,
        /** `pending` would run if the job died or were cancelled, and `failed` was given up. */
        state: z.enum(["pending", "done", "failed"]),
        /** Set if the step itself has yet to end, which it does before its undo runs. */
        underWay: z.boolean().optional(),
        at: time.optional(),
        error: text.optional(),
      }),
    )
    .optional(),
  /** `data` is left out if it is large, or an early one among many. */
  events: z
    .array(
      object({
        name: text,
        at: time,
        key: text.optional(),
        data: z.unknown().optional(),
        /** Set once a wait has taken it. */
        taken: z.boolean().optional(),
        /** Why it counts as never sent: it failed a wait's schema, or a redrive dropped it. */
        setAside: text.optional(),
      }),
    )
    .optional(),
  /** Set in a list, if a long job's earlier steps and events are left out. */
  partial: z.boolean().optional(),
});

/** How a redrive treats what a job has done. */
export interface RedriveOptions {
  /** A diverged job goes on, and finds its steps by name alone. */
  acceptChanges?: boolean;
  /** The failures in the job's history run again, and all else is kept. */
  retrySteps?: boolean;
  /** Forgets this name's last use and all that began after it ended, so that they run again. */
  from?: string;
}

/** The steps and waits that a redrive would forget, and so run again, in the order that they ended. */
export type RedrivePlan = z.infer<typeof RedrivePlan>;
export const RedrivePlan = object({
  steps: z.array(object({ name: text, wait: WaitType.optional() })),
  /** For a job that is dead as `undo_failed`, the undos that are left. Nothing else would run. */
  undos: z.array(object({ name: text })).optional(),
  /** Set if the job was undone, and so would get a new `idempotencyKey` and step keys. */
  newKeys: z.boolean().optional(),
});

export interface SubmitReply<Result = unknown, Progress = unknown> extends JobStatus<
  Result,
  Progress
> {
  duplicate: boolean;
}
export const SubmitReply = object({ ...JobStatus.shape, duplicate: z.boolean() });

export type ItemError = z.infer<typeof ItemError>;
export const ItemError = object({
  status: count,
  code: z.enum(Object.keys(PROBLEMS)),
  detail: text,
});

export type Problem = z.infer<typeof Problem>;
export const Problem = object({ type: text, title: text, ...ItemError.shape });

export type BatchReply = z.infer<typeof BatchReply>;
export const BatchReply = object({
  accepted: count,
  duplicates: count,
  refused: count,
  /** In the order of the items. A duplicate has its job's `state`. */
  jobs: z.array(
    z.union([
      object({ id: text, duplicate: z.boolean(), state: JobState.optional() }),
      object({ error: ItemError }),
    ]),
  ),
});

export type PublishReply = z.infer<typeof PublishReply>;
export const PublishReply = object({ jobs: z.array(SubmitReply) });

export type PeekedJob = z.infer<typeof PeekedJob>;
export const PeekedJob = object({
  id: text,
  attempt: count,
  contentType: text,
  bodyBase64: text,
  key: text.optional(),
  priority: Priority,
  tenant: text.optional(),
  routingKey: text.optional(),
  headers: headers.optional(),
});

export type ReceivedJob = z.infer<typeof ReceivedJob>;
export const ReceivedJob = object({
  ...PeekedJob.shape,
  receipt: text,
  leaseSeconds: z.number(),
  /** The W3C trace context of the submit, for the consumer's span to link to. */
  traceparent: text.optional(),
});

export type Counts = z.infer<typeof Counts>;
export const Counts = object({
  queued: count,
  running: count,
  done: count,
  dead: count,
  cancelled: count,
});

export type Rate = z.infer<typeof RateLimit>;

export interface Limits {
  /** The most jobs running at once, across all instances. */
  concurrency?: number;
  /** The most jobs started in a period, across all instances. */
  rate?: Rate;
}

const OwnLimits = object({ concurrency: count.optional(), rate: RateLimit.optional() });

export type QueueSettings = z.infer<typeof QueueSettings>;
export const QueueSettings = object({
  name: text,
  /** A `retired` queue holds jobs, but is no longer in the app's code. */
  kind: z.enum(["code", "pull", "webhook", "retired"]),
  /** Stands for the settings other than `paused`. Send it as `If-Match` with a change. */
  etag: text,
  paused: z.boolean(),
  concurrency: count.optional(),
  rate: RateLimit.optional(),
  perTenant: SomeLimits.optional(),
  /** The limits in the queue's code or declaration, to which an override of `null` returns. */
  ownLimits: object({ ...OwnLimits.shape, perTenant: SomeLimits.optional() }),
  /** The name of the limit that it shares with other queues. */
  sharedLimit: text.optional(),
  /** Set if its handler takes many jobs in one call. Its limits then count calls. */
  batch: object({ size: count, seconds: z.number() }).optional(),
  attempts: count,
  timeoutSeconds: z.number(),
  leaseSeconds: z.number(),
  /** A retired queue may have none, and then nothing is removed. */
  retentionSeconds: z.number().optional(),
  maxLength: count.optional(),
  deadLetterQueue: text.optional(),
  autoDeleteAfterIdleSeconds: z.number().optional(),
  exclusive: z.boolean().optional(),
  url: text.optional(),
  /** A payload to try. */
  example: z.unknown().optional(),
});

export type QueueStatus = z.infer<typeof QueueStatus>;
export const QueueStatus = object({
  ...QueueSettings.shape,
  counts: Counts,
  /** How many of the queued jobs sleep, or wait for an event or for children. */
  waiting: count,
  /** How many bindings it was given at run time, if any. */
  bindings: count.optional(),
  /** The states whose count is not exact, while a migration has yet to count the jobs. */
  lowerBounds: z.array(JobState),
  /** How long the oldest due job has waited; 0 when none is due. Among hundreds of tenants or order keys, it can miss an older job. */
  oldestQueuedSeconds: z.number(),
  /** The server's time of these figures. As `diedBefore`, it selects the dead letters counted. */
  asOf: time,
});

/** `secret` and `consumerToken` are shown once, by the request that generated them. */
export type DeclareReply = z.infer<typeof DeclareReply>;
export const DeclareReply = object({
  ...QueueSettings.shape,
  secret: text.optional(),
  consumerToken: text.optional(),
});

/** `failed` counts attempts, interrupted ones too; `done` and `dead` count jobs. */
export type Activity = z.infer<typeof Activity>;
export const Activity = object({
  stepSeconds: count,
  points: z.array(object({ at: time, done: count, failed: count, dead: count })),
});

/** The same for the whole app. Each queue has its `done` at each point, and its sums of the others. */
export type AppActivity = z.infer<typeof AppActivity>;
export const AppActivity = object({
  ...Activity.shape,
  queues: z.array(
    object({
      name: text,
      done: z.array(count),
      failed: count,
      dead: count,
      /** The last five minutes, whatever the range. */
      recent: object({ done: count, failed: count, dead: count }),
    }),
  ),
});

/** The tenants with the most unfinished jobs. The jobs without a tenant have an entry without one. */
export type Tenants = z.infer<typeof Tenants>;
export const Tenants = object({
  tenants: z.array(object({ tenant: text.optional(), queued: count, running: count })),
  /** Whether some unfinished jobs are in none of the counts, which cover up to 20,000 in each state. */
  partial: z.boolean(),
  asOf: time,
});

export type LimitStatus = z.infer<typeof LimitStatus>;
export const LimitStatus = object({
  name: text,
  /** Stands for `concurrency` and `rate`. Send it as `If-Match` with a change. */
  etag: text,
  concurrency: count.optional(),
  rate: RateLimit.optional(),
  /** Those in the code, to which an override of `null` returns. */
  ownLimits: OwnLimits,
  /** Under `concurrency`, the slots in use. */
  running: count.optional(),
  /** Under `rate`, about how many jobs started in the last `perSeconds`. */
  started: count.optional(),
  /** The queues that share it, and those of them that have jobs waiting for it. */
  queues: z.array(text),
  waiting: z.array(text),
});

export type GroupStatus = z.infer<typeof GroupStatus>;
export const GroupStatus = object({ group: text, counts: Counts });

/** A page ends early at 4 MiB. Queued jobs come by priority and tenant, ended jobs newest first, and a group's by id. */
export type JobPage = z.infer<typeof JobPage>;
export const JobPage = object({ jobs: z.array(JobDetail), cursor: text.optional() });

/** Repeat the request with `cursor` while there is one. */
export type BulkReply = z.infer<typeof BulkReply>;
export const BulkReply = object({
  count,
  /** The jobs that a redrive left: children whose parents have gone on, superseded debounced jobs, and those without the entry that `from` names. */
  skipped: count.optional(),
  /** Set if a discard named jobs that only an erase deletes. */
  detail: text.optional(),
  cursor: text.optional(),
});

export type EraseReply = z.infer<typeof EraseReply>;
export const EraseReply = object({
  count,
  /** The jobs that stay: those that are unfinished or being moved, and children that an unfinished parent waits for. */
  skipped: count,
  cursor: text.optional(),
});

export type MoveReply = z.infer<typeof MoveReply>;
export const MoveReply = object({
  /** The unfinished and dead jobs. */
  count,
  /** The jobs that stay where they are. */
  skipped: count,
  /** The done and cancelled jobs. */
  ended: count,
  /** Those that were made at run time. */
  schedules: count,
  bindings: count,
  cursor: text.optional(),
});

/** Dead letters whose last errors have one cause. */
export type ErrorGroup = z.infer<typeof ErrorGroup>;
export const ErrorGroup = object({
  /** A short name that is safe in a shell. As `{ cause }`, it selects exactly this group. */
  cause: text,
  /** The message, with `#` for what differs from job to job, or `*` for a plain word that does. */
  error: text,
  /** The step that failed, and the names, codes and statuses of the error and its causes. */
  step: text.optional(),
  codes: z.array(text).optional(),
  /** The whole error of the latest. */
  example: text,
  count,
  /** `search` is set if it may not match the whole cause, and `total` if it does not. Select with `{ cause, search }`. */
  search: text.optional(),
  total: count.optional(),
  lastAt: time,
  /** The most recent of them. */
  ids: z.array(text),
});

export type ErrorGroups = z.infer<typeof ErrorGroups>;
export const ErrorGroups = object({
  groups: z.array(ErrorGroup),
  /** Whether some dead letters are in none of the groups. */
  partial: z.boolean(),
  asOf: time,
});

export type TopicStatus = z.infer<typeof TopicStatus>;
export const TopicStatus = object({
  name: text,
  /** False for one that was made at run time, and can be removed. */
  inCode: z.boolean(),
  /** Stands for all its bindings, for `If-Match`. */
  etag: text,
  /** `etag` stands for the patterns, for `If-Match`. A `retired` queue gets no copies. */
  bindings: z.array(
    object({
      queue: text,
      patterns: z.array(text),
      inCode: z.boolean(),
      etag: text,
      retired: z.boolean().optional(),
    }),
  ),
});

/** A job that a schedule made. `error` is its last one, unless it is done. */
export type ScheduleRun = z.infer<typeof ScheduleRun>;
const ScheduleRun = object({
  id: text,
  state: JobState,
  error: text.optional(),
  finishedAt: time.optional(),
});

export type ScheduleStatus = z.infer<typeof ScheduleStatus>;
export const ScheduleStatus = object({
  name: text,
  cron: text,
  timeZone: text,
  queue: text,
  /** False for one that was made at run time. */
  inCode: z.boolean(),
  skipIfUnfinished: z.boolean().optional(),
  paused: z.boolean(),
  /** Whether its queue has left the code. It then makes no jobs until that queue is moved. */
  retired: z.boolean(),
  /** Whether a run has died or is being retried, and no later one is done. */
  failing: z.boolean(),
  /** The job of `lastTickAt`, while it is kept. */
  lastJob: ScheduleRun.optional(),
  /** Up to five of the last 20 runs, latest first, while their jobs are kept. */
  endedRuns: z.array(ScheduleRun),
  lastTickAt: time.optional(),
  nextTickAt: time.optional(),
});

export type SchedulePage = z.infer<typeof SchedulePage>;
export const SchedulePage = object({ schedules: z.array(ScheduleStatus), cursor: text.optional() });
