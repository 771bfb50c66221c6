/** The types of a queue whose handler takes many jobs in one call. */
import type { JobContext, QueueOptions } from "./definition.js";
import type { JobFacts } from "./middleware.js";

export interface BatchOptions {
  /** The most jobs in one call, from 2 to 1,000. */
  size: number;
  /** How long a due job waits for others. Default: 1. */
  seconds?: number;
}

/** One job of a call. As `handler(jobs: BatchJob<Row>[])`, it types a queue that has no schema. */
export interface BatchJob<Data = unknown, Progress = unknown>
  extends
    Omit<JobFacts, "data">,
    Pick<JobContext<Data, Progress>, "data" | "text" | "log" | "progress" | "now"> {
  /** Fails this job alone, as a throw would in a plain queue. */
  fail(this: void, error: unknown): void;
}

export interface BatchContext {
  /** Aborts on a timeout, the loss of a lease, a shutdown, or once every job of the call is cancelled. */
  readonly signal: AbortSignal;
}

/** Returns nothing, or an array with a result, or a promise of one, for each job in the order of `jobs`. */
export type BatchHandler<Data = unknown, Returned = unknown, Progress = unknown> = (
  jobs: BatchJob<Data, Progress>[],
  context: BatchContext,
) => Returned | Promise<Returned>;

/** One job's result, given what the handler returns. */
export type ResultOfEach<Returned> = unknown extends Returned
  ? unknown
  : Returned extends readonly (infer Result)[]
    ? Awaited<Result>
    : undefined;

export interface BatchQueueOptions<
  Data = unknown,
  Returned = unknown,
  Input = Data,
  Progress = unknown,
> extends Omit<
  QueueOptions<Data, unknown, Input, Progress>,
  "handler" | "batch" | "events" | "perTenant"
> {
  /** Has the handler take many jobs in one call. `concurrency`, `rate` and `workers` then count calls. */
  batch: BatchOptions;
  handler: BatchHandler<Data, Returned, Progress>;
}

/** Why each of these options has no meaning for a batch handler. */
export const NOT_WITH_BATCH = {
  perTenant: "cannot be used with batch, since one call has the jobs of many tenants",
  events: "cannot be used with batch, since the jobs of a batch handler cannot wait",
};
