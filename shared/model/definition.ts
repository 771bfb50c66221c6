import type { StandardSchemaV1 } from "@standard-schema/spec";
import { z } from "zod";
import { describeIssues } from "../base/errors.js";
import { processWide } from "../base/process-wide.js";
import type { Json, Received, Stored } from "../base/value-types.js";
import type { Engine } from "../engine/engine.js";
import { send, sendMany, type SendItem, type SendManyResult, type SendOptions } from "../enqueue/submit.js";
import type { JobStatus, Rate } from "./api.js";
import { aFunction, CommonSettings, QueueName, Seconds } from "./settings.js";

/** What a handler is given. */
export interface JobContext<Data = unknown> {
  readonly id: string;
  readonly queue: string;
  readonly key: string | undefined;
  readonly orderKey: string | undefined;
  readonly group: string | undefined;
  /** Counts from 1, and rises after a failure or an expired lease. */
  readonly attempt: number;
  /** Unique to this job, and the same in every attempt and redrive. Pass it downstream. */
  readonly idempotencyKey: string;
  /** The headers of the event behind the job, with lower-case names. Never credentials. */
  readonly headers: Readonly<Record<string, string>>;
  readonly routingKey: string | undefined;
  /** Parsed JSON, with a `bigint` for an integer past 2^53; a string for text; else the bytes. */
  readonly data: Data;
  readonly bytes: Uint8Array;
  readonly text: string;
  readonly contentType: string;
  /** Aborts on a timeout, a cancel or the loss of the lease. */
  readonly signal: AbortSignal;
  /** Writes to the invocation's log. */
  readonly log: (...values: unknown[]) => void;
  /** Shows a small JSON value in the job's status. */
  readonly progress: (value: unknown) => void;
  /**
   * Runs `work` until it succeeds once, and gives every attempt the value that was stored. Dates,
   * maps, sets, bytes and big integers are kept. Functions, responses and streams are not.
   */
  readonly step: <T>(name: string, work: () => T | Promise<T>) => Promise<Stored<T>>;
  /** Enqueues a follow-up as a step, so that a retry does not enqueue it twice. */
  readonly send: <Input>(
    name: string,
    queue: QueueTarget<Input>,
    data: NoInfer<Input>,
    options?: SendOptions,
  ) => Promise<{ id: string }>;
  /** As `send`, for many. One attempt's list is sent whole, and its ids are returned. */
  readonly sendMany: <Input>(
    name: string,
    queue: QueueTarget<Input>,
    items: SendItem<NoInfer<Input>>[],
  ) => Promise<{ ids: string[] }>;
}

export type Handler<Data = unknown, Result = unknown> = (
  job: JobContext<Data>,
) => Result | Promise<Result>;

export type QueueTarget<Input> =
  string | { readonly name: string; readonly "~types"?: { input: Input } };

/** An ordinary Storage queue whose messages become jobs. */
export interface Source {
  queue: string;
  /** The app setting of its storage account. Default: `AzureWebJobsStorage`. */
  connection?: string;
  /** Default: base64 of a JSON object or array is decoded, and other text is kept. */
  encoding?: "base64" | "text";
}

export interface QueueOptions<Data = unknown, Result = unknown, Input = Data> {
  name: string;
  /** Any Standard Schema. It checks each submit, and types `job.data`. */
  schema?: StandardSchemaV1<Input, Data>;
  handler: Handler<Data, Result>;
  /** A payload to try, shown at start-up, in the OpenAPI document and on the dashboard. */
  example?: NoInfer<Input>;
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
  /** How long a done or cancelled job, and so its key, is kept. Default: 7 days. */
  retentionSeconds?: number;
  source?: Source;
  /** A queue that also gets the payload of each job that dies here. */
  deadLetterQueue?: string;
  /** Refuses submits while this many jobs are unfinished. */
  maxLength?: number;
  /** The most jobs running at once, across all instances. */
  concurrency?: number;
  /** The most jobs started in a period, across all instances. */
  rate?: Rate;
  /** The most handlers running at once in one process. Default: 64, or 256 under a limit. */
  workers?: number;
}

export interface QueueDefinition<Input = unknown, Result = unknown> {
  readonly name: string;
  readonly options: QueueOptions;
  /** Only carries types. It is never set. */
  readonly "~types"?: { input: Input; result: Result };
  /** Resolves once the job is stored. Throws a `Refusal` or a `StorageError`. */
  send(data: Input, options?: SendOptions): Promise<JobStatus<Result> & { duplicate: boolean }>;
  /** Stores the items that it can, and reports each one by position. */
  sendMany(items: SendItem<Input>[]): Promise<SendManyResult>;
}

const Options = CommonSettings.extend({
  name: QueueName,
  handler: aFunction(),
  example: z.unknown().optional(),
  schema: z
    .custom((value) => Object(value) === value && "~standard" in (value as object), {
      error: "must be a Standard Schema, such as one from zod, Valibot or ArkType",
    })
    .optional(),
  backoffSeconds: z.union([Seconds, aFunction()], "must be seconds or a function").optional(),
  source: z
    .strictObject({
      queue: z
        .string()
        .regex(
          /^(?=.{3,56}$)[a-z0-9]+(-[a-z0-9]+)*$/,
          "must name a Storage queue, in 3 to 56 characters",
        )
        .refine((name) => !name.endsWith("-poison"), "a poison queue cannot be a source"),
      connection: z.string().min(1).optional(),
      encoding: z.enum(["base64", "text"]).optional(),
    })
    .optional(),
});

type Sender = Pick<QueueDefinition, "send" | "sendMany">;

/** A definition may come from another copy of the package than the app that runs it. */
const senders = processWide("senders", () => new WeakMap<QueueDefinition, Sender>());

/** Points each definition's `send` and `sendMany` at this engine. */
export function bindQueues(engine: Engine): void {
  for (const [name, definition] of engine.app.queues) {
    senders.set(definition, {
      send: (data, options) => send(engine, name, data, options),
      sendMany: (items) => sendMany(engine, name, items),
    });
  }
}

/** Describes a queue. Nothing runs or connects until it is passed to `register`. */
export function defineQueue<Data = unknown, Result = unknown, Input = Data>(
  options: QueueOptions<Data, Result, Input> & { schema: object },
): QueueDefinition<Input, Json<Awaited<Result>>>;
/** Without a schema, the handler gets the payload as JSON gives it back: a `Date` is a string. */
export function defineQueue<Data = unknown, Result = unknown, Input = Data>(
  options: QueueOptions<Received<Data>, Result, Input>,
): QueueDefinition<Input, Json<Awaited<Result>>>;
export function defineQueue(options: QueueOptions): QueueDefinition {
  const { error } = Options.safeParse(options);
  const name = (options as Partial<typeof options> | undefined)?.name ?? "";
  if (error)
    throw new Error(`The queue "${name}" is wrongly defined. ${describeIssues(error.issues)}`);

  const sender = (): Sender => {
    const bound = senders.get(definition);
    if (!bound) throw new Error(`The queue "${name}" has not been passed to register().`);
    return bound;
  };
  const definition: QueueDefinition = {
    name,
    options,
    send: async (data, sendOptions) => sender().send(data, sendOptions),
    sendMany: async (items) => sender().sendMany(items),
  };
  return definition;
}
