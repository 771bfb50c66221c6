import { z } from "zod";
import { describeIssues } from "../base/errors.js";
import { processWide } from "../base/process-wide.js";
import type { Json, Received } from "../base/value-types.js";
import type { Engine } from "../engine/engine.js";
import type { QueueDefinition, QueueOptions } from "../model/definition.js";
import {
  aFunction,
  CommonSettings,
  PlainName,
  QueueName,
  Seconds,
  SharedLimit,
} from "../model/settings.js";
import { queueCalls, type QueueCalls } from "./queue-calls.js";

const Options = CommonSettings.extend({
  name: QueueName,
  handler: aFunction(),
  sharedLimit: z
    .union([PlainName, SharedLimit], "must come from defineLimit(), or name one")
    .optional(),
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

/** A definition may come from another copy of the package than the app that runs it. */
const bound = processWide("senders", () => new WeakMap<QueueDefinition, QueueCalls>());

/** Points each definition's methods at this engine. */
export function bindQueues(engine: Engine, callsOf = queueCalls): void {
  for (const [name, definition] of engine.app.queues) bound.set(definition, callsOf(engine, name));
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

  const calls = (): QueueCalls => {
    const found = bound.get(definition);
    if (!found) throw new Error(`The queue "${name}" has not been passed to register().`);
    return found;
  };
  const definition: QueueDefinition = {
    name,
    options,
    send: async (...values) => calls().send(...values),
    sendMany: async (...values) => calls().sendMany(...values),
    sendEvent: async (...values) => calls().sendEvent(...values),
    get: async (...values) => calls().get(...values),
    wait: async (...values) => calls().wait(...values),
    cancel: async (...values) => calls().cancel(...values),
    list: (...values) => calls().list(...values),
    schedule: async (...values) => calls().schedule(...values),
    unschedule: async (...values) => calls().unschedule(...values),
  };
  return definition;
}
