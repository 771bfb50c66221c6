import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { Received, Stored, Uninferred } from "../base/value-types.js";
import type {
  BatchReply,
  ChildOutcome,
  EventReply,
  JobOptions,
  JobState,
  JobStatus,
  Limits,
  Priority,
  Rate,
  ScheduleStatus,
} from "./api.js";
import type { EventArguments, EventOptions, EventSchemas } from "./event-types.js";
import type { SharedLimit } from "./limiter.js";
import type { Schedule } from "./schedule.js";

export interface SendOptions extends JobOptions {
  /** With it, a string is sent as it is rather than as JSON. */
  contentType?: string;
}

export interface SendItem<Input = unknown> extends SendOptions {
  data: Input;
}

export type SendManyResult = BatchReply;

/**
 * What a handler is given. As `handler(job: JobContext<Mail>)`, it types a queue that has no schema.
 * `Events` is the type of the queue's `events` option.
 */
export interface JobContext<
  Data = unknown,
  Progress = unknown,
  Events extends EventSchemas = EventSchemas,
> {
  readonly id: string;
  readonly queue: string;
  readonly key: string | undefined;
  readonly orderKey: string | undefined;
  readonly group: string | undefined;
  readonly priority: Priority;
  readonly tenant: string | undefined;
  /** Counts from 1, and rises after a failure or an expired lease. */
  readonly attempt: number;
  /** The queue's `version` when this job first ran. Branch on it to change a handler safely. */
  readonly version: number;
  /** Unique to this job, and the same in every attempt and redrive unless the job was undone. Pass it downstream. */
  readonly idempotencyKey: string;
  /** The headers of the event behind the job, with lower-case names. Never credentials. */
  readonly headers: Readonly<Record<string, string>>;
  readonly routingKey: string | undefined;
  /** Parsed JSON, with a `bigint` for an integer past 2^53; a string for text; else the bytes. */
  readonly data: Data;
  readonly bytes: Uint8Array;
  readonly text: string;
  readonly contentType: string;
  /** Aborts on a timeout, a cancel, the loss of the lease, or a shutdown. */
  readonly signal: AbortSignal;
  /** Writes a line to the host's log, and to the job's own. A replay repeats no line. */
  readonly log: (...values: unknown[]) => void;
  /** Shows a small JSON value in the job's status. */
  progress(this: void, value: Progress): void;
  /**
   * Runs `work` until it succeeds once, and gives every attempt the value that was stored. Dates,
   * maps, sets, bytes and big integers are kept. Functions, responses and streams are not.
   */
  readonly step: {
    <T>(
      name: string,
      work: (step: StepContext) => T | Promise<T>,
      options: StepOptions<Uninferred<Stored<T>>>,
    ): Promise<Stored<T>>;
    <T>(
      name: string,
      work: () => T | Promise<T>,
      options?: StepOptions<Uninferred<Stored<T>>>,
    ): Promise<Stored<T>>;
  };
  /** Inside a step, a key for this use of it that is the same in every retry. Pass it downstream. */
  readonly stepKey: () => string;
  /** Enqueues a follow-up as a step, so that a retry does not enqueue it twice. */
  readonly send: <Input>(
    name: string,
    queue: QueueTarget<Input>,
    data: Uninferred<Input>,
    options?: SendOptions,
  ) => Promise<{ id: string }>;
  /** As `send`, for many. One attempt's list is sent whole, and its ids are returned. */
  readonly sendMany: <Input>(
    name: string,
    queue: QueueTarget<Input>,
    items: SendItem<Uninferred<Input>>[],
  ) => Promise<{ ids: string[] }>;
  /** The engine's time, which in a test app is that of its clock. */
  readonly now: () => Date;
  /**
   * Resolves once the time has passed. As with every wait, the job is suspended meanwhile, and the
   * handler then runs again from the top. So put whatever must not be repeated in a step.
   */
  readonly sleep: (name: string, secondsOrTime: number | Date) => Promise<void>;
  /** Resolves with the event's data, or with `undefined` at the timeout. */
  readonly waitForEvent: string extends keyof Events ? WaitForAnyEvent : WaitForNamedEvent<Events>;
  /**
   * Takes this job's own waits, and resolves with the name and value of the first to end, or throws
   * its error. The others are closed for good, and their children are cancelled. It refuses a step.
   */
  readonly race: <Waits extends Record<keyof Waits, Promise<unknown>>>(
    waits: Waits,
  ) => Promise<RaceWinner<Waits>>;
  /** Sends a child job, and resolves with its result. If the child is not done, throws a `ChildFailed`. */
  readonly run: <Input, Result = unknown>(
    name: string,
    queue: QueueTarget<Input, Result>,
    data: Uninferred<Input>,
    options?: Omit<SendOptions, "debounce">,
  ) => Promise<Result>;
  /** Sends up to 10,000 children, and resolves with their outcomes by position once all have ended. */
  readonly runMany: <Input, Result = unknown>(
    name: string,
    queue: QueueTarget<Input, Result>,
    items: Omit<SendItem<Uninferred<Input>>, "debounce">[],
  ) => Promise<ChildOutcome<Result>[]>;
}

export interface StepOptions<Value = unknown> {
  /** The step is retried by itself this often in all, and the handler sees only its last failure. */
  attempts?: number;
  /** The wait after a failed try. Default: the queue's. */
  backoffSeconds?: QueueOptions["backoffSeconds"];
  /** Aborts the step's `signal`, and fails that try. */
  timeoutSeconds?: number;
  /** Runs if the step has succeeded, and the job is then about to end dead or cancelled. It is retried by the queue's rules. */
  undo?: (value: Value, step: StepContext) => unknown;
}

/** What an undo is given, and a step's function if the step has options. */
export interface StepContext {
  /** Aborts at the step's timeout, and whenever the job's own signal does. */
  readonly signal: AbortSignal;
  /** This step's try, counted from 1. */
  readonly attempt: number;
}

/** What `job.race` gives. A test of `name` narrows `value`. */
export type RaceWinner<Waits> = {
  [Name in keyof Waits]-?: { name: `${Name & (string | number)}`; value: Awaited<Waits[Name]> };
}[keyof Waits];

interface WaitForAnyEvent {
  <Data = unknown>(
    name: string,
    options?: WaitOptions<Data> & { timeoutSeconds?: undefined },
  ): Promise<Data>;
  <Data = unknown>(name: string, options: WaitOptions<Data>): Promise<Data | undefined>;
}

interface WaitForNamedEvent<Events extends EventSchemas> {
  <Name extends keyof Events & string, Data = StandardSchemaV1.InferOutput<Events[Name]>>(
    name: Name,
    options?: WaitOptions<Data> & { timeoutSeconds?: undefined },
  ): Promise<Uninferred<Data>>;
  <Name extends keyof Events & string, Data = StandardSchemaV1.InferOutput<Events[Name]>>(
    name: Name,
    options: WaitOptions<Data>,
  ): Promise<Uninferred<Data> | undefined>;
}

export interface WaitOptions<Data = unknown> {
  timeoutSeconds?: number;
  /** Any Standard Schema. It types the data. An event that fails it is set aside, and the wait goes on. */
  schema?: StandardSchemaV1<unknown, Data>;
}

/** A job's id, or the labels that it was sent with. */
export type JobRef = string | { key: string; orderKey?: string; tenant?: string };

export type Handler<
  Data = unknown,
  Result = unknown,
  Progress = unknown,
  Events extends EventSchemas = EventSchemas,
> = (job: JobContext<Data, Progress, Events>) => Result | Promise<Result>;

export interface QueueTypes<Input = unknown, Result = unknown, Progress = unknown> {
  input: Input;
  result: Result;
  progress: Progress;
}

/** A queue's definition, which carries its types, or its name. */
export type QueueTarget<Input = unknown, Result = unknown, Progress = unknown> =
  string | { readonly name: string; readonly "~types"?: QueueTypes<Input, Result, Progress> };

/** Only carries a type. With `in`, it is checked in the right direction even without `strict`. */
export interface Accepts<in Payload> {
  (payload: Payload): void;
}

export interface DeadLetterQueue<Payload> {
  readonly name: string;
  readonly "~accepts"?: Accepts<Payload>;
}

/**
 * What a `deadLetterQueue` must accept. Nothing is asked while the payload's type is unknown, since
 * TypeScript may check the other options once before it has read the handler's annotation.
 */
type Copied<Input> = unknown extends Input ? never : Received<Input>;

/** A schedule without `data` sends `{}`, so it needs `data` unless its queue takes that. */
export type ScheduleData<Input> = [Input] extends [void]
  ? { data?: Input }
  : Record<never, never> extends Input
    ? { data?: Input }
    : { data: Input };

/** An ordinary Storage queue whose messages become jobs. */
export interface Source {
  queue: string;
  /** The app setting of its storage account. Default: `AzureWebJobsStorage`. */
  connection?: string;
  /** Default: base64 of a JSON object or array is decoded, and other text is kept. */
  encoding?: "base64" | "text";
}

export interface QueueOptions<
  Data = unknown,
  Result = unknown,
  Input = Data,
  Progress = unknown,
  Events extends EventSchemas = EventSchemas,
> {
  name: string;
  /** Any Standard Schema. It checks each submit, and types `job.data`. */
  schema?: StandardSchemaV1<Input, Data>;
  handler: Handler<Data, Result, Progress, Uninferred<Events>>;
  /** With it, the handler takes many jobs. See `BatchQueueOptions`. */
  batch?: undefined;
  /** A Standard Schema for each event's name. They check each send, and type both ends. */
  events?: Events;
  /** A whole number, which a job keeps from its first run as `job.version`. Default: 1. */
  version?: number;
  /** A payload to try, shown at start-up, in the OpenAPI document and on the dashboard. */
  example?: Uninferred<Input>;
  /** Failed attempts before a job is dead. Default: 15, about four hours of retries. */
  attempts?: number;
  /** Expired leases before a job is dead. Default: 5. */
  interruptions?: number;
  /** The wait after a failed attempt. Default: doubles from 2 s to at most 1 h, with jitter. */
  backoffSeconds?: number | ((attempt: number) => number);
  /** Default: 240, or four fifths of the host's `functionTimeout` if that is less. */
  timeoutSeconds?: number;
  /** How long a silent worker keeps a job. The lease renews itself. Default: 30. */
  leaseSeconds?: number;
  /** How long a done or cancelled job, and so its key, is kept. An idle queue may keep it 55 minutes longer. Default: 7 days. */
  retentionSeconds?: number;
  source?: Source;
  /** A queue, or its name, that also gets the payload of each job that dies here, as it was sent. */
  deadLetterQueue?: string | DeadLetterQueue<Uninferred<Copied<Input>>>;
  /** Refuses submits while this many jobs are unfinished. */
  maxLength?: number;
  /** The most jobs running at once, across all instances. */
  concurrency?: number;
  /** The most jobs started in a period, across all instances. */
  rate?: Rate;
  /** Limits for each tenant, on top of the queue's. The jobs without a tenant count as one. */
  perTenant?: Limits;
  /** A `defineLimit`, or its name, that holds for several queues together, on top of their own. */
  sharedLimit?: SharedLimit | string;
  /** The most handlers running at once in one process. Default: 64, or 256 under a limit. */
  workers?: number;
}

// These two are methods so that a queue with `events` still counts as a `QueueDefinition`.
interface SendsAnyEvent {
  sendEvent(job: JobRef, name: string, data?: unknown, options?: EventOptions): Promise<EventReply>;
}

interface SendsNamedEvent<Events extends EventSchemas> {
  sendEvent<Name extends keyof Events & string>(
    job: JobRef,
    name: Name,
    ...rest: EventArguments<Events[Name], EventOptions>
  ): Promise<EventReply>;
}

export interface QueueDefinition<
  Input = unknown,
  Result = unknown,
  Progress = unknown,
  Events extends EventSchemas = EventSchemas,
> {
  readonly name: string;
  readonly options: QueueOptions;
  /** Only carries types. It is never set. */
  readonly "~types"?: QueueTypes<Input, Result, Progress>;
  /** Only carries a type. It is never set. */
  readonly "~events"?: Events;
  /** Resolves once the job is stored. Throws a `Refusal` or a `StorageError`. */
  send(
    data: Input,
    options?: SendOptions,
  ): Promise<JobStatus<Result, Progress> & { duplicate: boolean }>;
  /** Stores the items that it can, and reports each one by position. */
  sendMany(items: SendItem<Input>[]): Promise<SendManyResult>;
  /** Resolves once the event is stored. It may come before the job waits for it. */
  sendEvent: (string extends keyof Events ? SendsAnyEvent : SendsNamedEvent<Events>)["sendEvent"];
  get(job: JobRef): Promise<JobStatus<Result, Progress> | undefined>;
  /** Resolves once the job is done, dead or cancelled. Past `timeoutSeconds`, throws a `TimeoutError`. */
  wait(job: JobRef, options?: { timeoutSeconds?: number }): Promise<JobStatus<Result, Progress>>;
  /** Sends a job and waits, as `wait` does. Unless `timeoutSeconds` is below the queue's, the job can start at once in this process. */
  run(
    data: Input,
    options?: SendOptions & { timeoutSeconds?: number },
  ): Promise<JobStatus<Result, Progress>>;
  cancel(job: JobRef): Promise<JobStatus<Result, Progress>>;
  list(selection: {
    state: JobState;
    group?: string;
    tenant?: string;
  }): AsyncIterable<JobStatus<Result, Progress>>;
  // `Data` is always `Input`. Without it, a typed queue would not count as a `QueueDefinition<unknown>`.
  /** Creates or replaces a schedule that sends to this queue. */
  schedule<Data extends Input = Input>(
    name: string,
    options: Omit<Schedule, "name" | "queue" | "data"> & ScheduleData<Uninferred<Data>>,
  ): Promise<ScheduleStatus>;
  /** Removes a schedule, if there is one. */
  unschedule(name: string): Promise<void>;
}

/**
 * What `defineQueue` returns. `QueueDefinition` leaves out what a queue accepts, so that it can
 * stand for queues of any payload.
 */
export interface DefinedQueue<Input, Result, Progress, Events extends EventSchemas = EventSchemas>
  extends QueueDefinition<Input, Result, Progress, Events>, DeadLetterQueue<Received<Input>> {}
