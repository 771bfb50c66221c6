/** An app's definitions, checked as a whole so that a wrong one stops start-up. */
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { z } from "zod";
import { describeIssues } from "../base/errors.js";
import { parseJson } from "../base/json.js";
import { strictText } from "../base/payload.js";
import { checkTiming } from "./cron.js";
import type { QueueDefinition, QueueOptions, QueueTypes, ScheduleData } from "./definition.js";
import type { HostSettings } from "./host.js";
import type { SharedLimit } from "./limiter.js";
import type { Middleware } from "./middleware.js";
import { Patterns } from "./patterns.js";
import { payloadOfSchedule, ScheduleOptions, type Schedule } from "./schedule.js";
import { aFunction, PlainName, QueueName, SharedLimit as LimitOptions } from "./settings.js";
import { nameOf } from "../base/queue-name.js";

export interface Topic {
  name: string;
  bindings: { queue: string; patterns: string[] }[];
}

/** A queue is given by its definition or by its name. */
type WithQueue<T> = Omit<T, "queue"> & { queue: string | { name: string } };

/** The `[]` has TypeScript infer a tuple, in which each schedule keeps its own type. */
// eslint-disable-next-line @typescript-eslint/no-redundant-type-constituents
export type ScheduleList = readonly WithQueue<Schedule>[] | [];

/** A schedule that is given its queue's definition must have data that fits that queue. */
type Checked<Given> = Given extends { queue: { name: string; "~types"?: QueueTypes<infer Input> } }
  ? Omit<Schedule, "queue" | "data"> & Pick<Given, "queue"> & ScheduleData<Input>
  : WithQueue<Schedule>;

/** The last branch is only there for TypeScript to infer `Given` from. */
type EachChecked<Given> = Given extends ScheduleList
  ? { [Index in keyof Given]: Checked<Given[Index]> }
  : Given;

export interface AppOptions<Schedules extends ScheduleList = ScheduleList[number][]> {
  queues: readonly QueueDefinition[];
  /** Shared limits that no queue in code is given, for queues that name them. */
  limits?: readonly SharedLimit[];
  /** Prefixes all storage, so that apps can share an account. Default: `quayside`. */
  namespace?: string;
  topics?: { name: string; bindings?: WithQueue<Topic["bindings"][number]>[] }[];
  schedules?: EachChecked<Schedules>;
  /** Wraps each run of the handlers of these queues. The first is the outermost. */
  middleware?: readonly Middleware[];
  /** The `deadLetterQueue` of each of these queues that names none, except itself and those that it leads to. */
  deadLetterQueue?: string | { readonly name: string };
}

export interface App {
  namespace: string;
  queues: ReadonlyMap<string, QueueDefinition>;
  limits: ReadonlyMap<string, SharedLimit>;
  topics: ReadonlyMap<string, Topic>;
  schedules: readonly Schedule[];
  middleware: readonly Middleware[];
  /** By the name of each queue in code that has one, be it its own or the app's. */
  deadLetterQueues: ReadonlyMap<string, string>;
  /** Rejects if a schedule's data fails a schema that can only be checked asynchronously. */
  checked: Promise<unknown>;
}

export const QueueReference = z.preprocess(
  (queue) => (Object(queue) === queue ? (queue as { name: unknown }).name : queue),
  z.string("must be a queue's definition or its name").pipe(QueueName),
);

export function deadLetterName(options?: Partial<QueueOptions>): string | undefined {
  return nameOf(options?.deadLetterQueue);
}

const Options = z.strictObject({
  queues: z.array(
    z.custom<QueueDefinition>(
      (queue) => Object(queue) === queue && "options" in (queue as object),
      "must come from defineQueue()",
    ),
  ),
  limits: z.array(LimitOptions).default([]),
  // It names a table, which allows no hyphen.
  namespace: z
    .string()
    .regex(
      /^[a-z][a-z0-9]{2,14}$/,
      "must be 3 to 15 lower-case letters and digits, led by a letter",
    )
    .default("quayside"),
  topics: z
    .array(
      z.strictObject({
        name: PlainName,
        bindings: z
          .array(z.strictObject({ queue: QueueReference, patterns: Patterns }))
          .default([]),
      }),
    )
    .default([]),
  schedules: z
    .array(ScheduleOptions.extend({ name: PlainName, queue: QueueReference }))
    .default([]),
  middleware: z.array(aFunction<Middleware>(), "must be a list of functions").default([]),
  deadLetterQueue: QueueReference.optional(),
});

export function wrongApp(problem: string): Error {
  return new Error(`Quayside cannot start. ${problem}`);
}

export function byName<T extends { name: string }>(kind: string, items: T[]): Map<string, T> {
  const named = new Map<string, T>();
  for (const item of items) {
    if (named.has(item.name)) throw wrongApp(`The ${kind} "${item.name}" is defined twice.`);
    named.set(item.name, item);
  }
  return named;
}

export function defineApp(options: AppOptions, host: HostSettings): App {
  const { data, error } = Options.safeParse(options);
  if (error) throw wrongApp(describeIssues(error.issues));
  const queues = byName("queue", data.queues);
  const app: App = {
    namespace: data.namespace,
    queues,
    limits: limitsOf(data.queues, data.limits),
    topics: byName("topic", data.topics),
    schedules: [...byName("schedule", data.schedules).values()],
    middleware: data.middleware,
    deadLetterQueues: deadLetterQueuesOf(queues, data.deadLetterQueue),
    checked: Promise.resolve(),
  };
  if (data.deadLetterQueue) requireDefined(app, data.deadLetterQueue, "The app's deadLetterQueue");
  for (const queue of app.queues.values()) checkQueue(app, queue, host);
  for (const { name, bindings } of app.topics.values()) {
    for (const { queue } of bindings) requireDefined(app, queue, `The topic "${name}"`);
  }
  for (const schedule of app.schedules) checkSchedule(app, schedule);
  app.checked = Promise.all(app.schedules.flatMap((schedule) => checkData(app, schedule) ?? []));
  // Whoever starts the app awaits it, but may do so only later.
  app.checked.catch(() => {});
  return app;
}

/** The app's own and the queues that it leads to get no default, since that would lead back to them. */
function deadLetterQueuesOf(queues: App["queues"], byDefault?: string): Map<string, string> {
  const ownOf = (name: string): string | undefined => deadLetterName(queues.get(name)?.options);
  const exempt = new Set<string>();
  for (let next = byDefault; next && !exempt.has(next); next = ownOf(next)) exempt.add(next);
  const targets = new Map<string, string>();
  for (const name of queues.keys()) {
    const target = ownOf(name) ?? (exempt.has(name) ? undefined : byDefault);
    if (target) targets.set(name, target);
  }
  return targets;
}

/** One limit may be given many times, but a name cannot stand for two that differ. */
function limitsOf(queues: QueueDefinition[], listed: SharedLimit[]): Map<string, SharedLimit> {
  const given = queues.flatMap(({ options: { sharedLimit } }) =>
    typeof sharedLimit === "object" ? sharedLimit : [],
  );
  const distinct = new Map(
    [...listed, ...given].map((limit) => [JSON.stringify(LimitOptions.parse(limit)), limit]),
  );
  return byName("limit", [...distinct.values()]);
}

export function requireDefined(app: App, queue: string, subject: string): void {
  if (app.queues.has(queue)) return;
  throw wrongApp(`${subject} names the queue "${queue}", which is not among the app's queues.`);
}

function checkQueue(app: App, { name, options }: QueueDefinition, host: HostSettings): void {
  const { timeoutSeconds = 0, source, sharedLimit } = options;
  if (typeof sharedLimit === "string" && !app.limits.has(sharedLimit))
    throw wrongApp(
      `The sharedLimit of "${name}" is "${sharedLimit}", which is not among the app's limits.`,
    );
  if (timeoutSeconds >= host.timeoutSeconds) {
    throw wrongApp(
      `The timeoutSeconds of the queue "${name}" must be under the host's functionTimeout of ` +
        `${host.timeoutSeconds} s, past which the host kills every job on the worker.`,
    );
  }
  const passed = new Set([name]);
  for (let next = deadLetterName(options); next !== undefined;) {
    requireDefined(app, next, `The deadLetterQueue of "${[...passed].at(-1)}"`);
    if (passed.has(next))
      throw wrongApp(`The deadLetterQueue of "${name}" leads back to "${next}".`);
    passed.add(next);
    next = deadLetterName(app.queues.get(next)?.options);
  }
  if (!source) return;
  for (const other of ["quayside", ...app.queues.keys()]) {
    if (source.queue === `${app.namespace}-${other}`) {
      throw wrongApp(`The source of "${name}" is "${source.queue}", which Quayside uses itself.`);
    }
    const rival = other === name ? undefined : app.queues.get(other)?.options.source;
    if (rival?.queue === source.queue && rival.connection === source.connection) {
      throw wrongApp(
        `The queues "${name}" and "${other}" have the same source, "${source.queue}".`,
      );
    }
  }
}

function checkSchedule(app: App, schedule: Schedule): void {
  const subject = `The schedule "${schedule.name}"`;
  requireDefined(app, schedule.queue, subject);
  try {
    checkTiming(schedule);
    payloadOfSchedule(schedule);
  } catch (error) {
    throw wrongApp(`${subject} is wrongly defined. ${(error as Error).message}`);
  }
}

/** Throws if the schedule's data fails its queue's schema, or rejects if the schema is asynchronous. */
function checkData(app: App, schedule: Schedule): Promise<void> | undefined {
  const schema = app.queues.get(schedule.queue)?.options.schema;
  if (!schema) return undefined;
  const refuse = ({ issues }: StandardSchemaV1.Result<unknown>): undefined => {
    if (!issues) return;
    const subject = `The data of the schedule "${schedule.name}"`;
    throw wrongApp(
      `${subject} does not fit the schema of "${schedule.queue}". ${describeIssues(issues)}`,
    );
  };
  const result = schema["~standard"].validate(parseJson(strictText(payloadOfSchedule(schedule))));
  return "then" in result ? result.then(refuse) : refuse(result);
}
