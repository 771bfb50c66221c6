import { z } from "zod";
import { describeIssues } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { processWide } from "../base/process-wide.js";
import type { Json, Received } from "../base/value-types.js";
import type { Engine } from "../engine/engine.js";
import { QueueReference } from "../model/app.js";
import {
  NOT_WITH_BATCH,
  type BatchQueueOptions,
  type ResultOfEach,
} from "../model/batch-definition.js";
import type { DefinedQueue, QueueDefinition, QueueOptions } from "../model/definition.js";
import type { EventSchemas } from "../model/event-types.js";
import {
  aFunction,
  CommonSettings,
  EventName,
  PlainName,
  QueueName,
  Seconds,
  SharedLimit,
} from "../model/settings.js";
import { queueCalls, type QueueCalls } from "./queue-calls.js";

const WHOLE_NUMBER = "must be a whole number from 1";
const CALL_SIZE = `must be a whole number from 2 to ${MAX.callJobs}`;

const Schema = z.custom((value) => Object(value) === value && "~standard" in (value as object), {
  error: "must be a Standard Schema, such as one from zod, Valibot or ArkType",
});

const Options = CommonSettings.extend({
  name: QueueName,
  handler: aFunction(),
  batch: z
    .strictObject(
      {
        size: z.int(CALL_SIZE).min(2, CALL_SIZE).max(MAX.callJobs, CALL_SIZE),
        seconds: Seconds.optional(),
      },
      { error: ({ code }) => (code === "invalid_type" ? "must be { size, seconds }" : undefined) },
    )
    .optional(),
  deadLetterQueue: QueueReference.optional(),
  sharedLimit: z
    .union([PlainName, SharedLimit], "must come from defineLimit(), or name one")
    .optional(),
  example: z.unknown().optional(),
  schema: Schema.optional(),
  events: z
    .record(EventName, Schema, {
      error: (issue) =>
        issue.code === "invalid_key"
          ? `an event's name ${issue.issues[0]?.message}`
          : "must be an object with a Standard Schema for each event's name",
    })
    .optional(),
  version: z.int(WHOLE_NUMBER).min(1, WHOLE_NUMBER).optional(),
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
}).superRefine((options, context) => {
  for (const [name, message] of Object.entries(NOT_WITH_BATCH))
    if (options.batch && options[name as keyof typeof NOT_WITH_BATCH])
      context.addIssue({ code: "custom", path: [name], message });
});

/** A definition may come from another copy of the package than the app that runs it. */
const bound = processWide("senders", () => new WeakMap<QueueDefinition, QueueCalls>());

/** Points each definition's methods at this engine. */
export function bindQueues(
  engine: Engine,
  callsOf = queueCalls,
  definitions: Iterable<QueueDefinition> = engine.app.queues.values(),
): void {
  for (const definition of definitions) bound.set(definition, callsOf(engine, definition.name));
}

/**
 * TypeScript infers either all type arguments or none, so `defineQueue<Mail>` cannot know its result.
 * This takes any value, as `unknown` does, and puts the remedy into the error of whoever uses it.
 * The tuple has the error show that text, and not this type's name.
 */
type NotInferred = [
  | "To type the result, write handler(job: JobContext<Data>) in place of defineQueue<Data>"
  | NonNullable<unknown>
  | null
  | undefined
  | void,
][0];

/** Describes a queue whose handler takes many jobs in one call. */
export function defineQueue<Data = unknown, Returned = unknown, Input = Data, Progress = unknown>(
  options: BatchQueueOptions<Data, Returned, Input, Progress> & { schema: object },
): DefinedQueue<Input, Json<ResultOfEach<Awaited<Returned>>>, Json<Progress>>;
/** Without a schema, `handler(jobs: BatchJob<Data, Progress>[])` gives the types. */
export function defineQueue<Data = unknown, Returned = unknown, Input = Data, Progress = unknown>(
  options: BatchQueueOptions<Received<Data>, Returned, Input, Progress>,
): DefinedQueue<Input, Json<ResultOfEach<Awaited<Returned>>>, Json<Progress>>;
/** Describes a queue. Nothing runs or connects until it is passed to `register`. */
export function defineQueue<
  Data = unknown,
  Result = NotInferred,
  Input = Data,
  Progress = unknown,
  Events extends EventSchemas = EventSchemas,
>(
  options: QueueOptions<Data, Result, Input, Progress, Events> & { schema: object },
): DefinedQueue<Input, Json<Awaited<Result>>, Json<Progress>, Events>;
/**
 * Without a schema, `handler(job: JobContext<Data, Progress>)` gives the types, and the result's is
 * inferred. The handler gets the payload as JSON gives it back, so a `Date` is a string.
 */
export function defineQueue<
  Data = unknown,
  Result = NotInferred,
  Input = Data,
  Progress = unknown,
  Events extends EventSchemas = EventSchemas,
>(
  options: QueueOptions<Received<Data>, Result, Input, Progress, Events>,
): DefinedQueue<Input, Json<Awaited<Result>>, Json<Progress>, Events>;
export function defineQueue(options: QueueOptions | BatchQueueOptions): QueueDefinition {
  const { error } = Options.safeParse(options);
  const name = (options as Partial<typeof options> | undefined)?.name ?? "";
  if (error)
    throw new Error(`The queue "${name}" is wrongly defined. ${describeIssues(error.issues)}`);

  const calls = (): QueueCalls => {
    const found = bound.get(definition);
    if (!found) throw new Error(`The queue "${name}" has not been passed to register().`);
    return found;
  };
  const definition: QueueDefinition = {
    name,
    options: options as QueueOptions,
    send: async (...values) => calls().send(...values),
    sendMany: async (...values) => calls().sendMany(...values),
    sendEvent: async (...values) => calls().sendEvent(...values),
    get: async (...values) => calls().get(...values),
    wait: async (...values) => calls().wait(...values),
    run: async (...values) => calls().run(...values),
    cancel: async (...values) => calls().cancel(...values),
    list: (...values) => calls().list(...values),
    schedule: async (...values) => calls().schedule(...values),
    unschedule: async (...values) => calls().unschedule(...values),
  };
  return definition;
}
