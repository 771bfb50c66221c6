import type { JobContext } from "./definition.js";

/** What a job says of itself, without the means to steer it. */
export type JobFacts = Pick<
  JobContext,
  | "id"
  | "queue"
  | "key"
  | "orderKey"
  | "group"
  | "priority"
  | "tenant"
  | "attempt"
  | "version"
  | "idempotencyKey"
  | "headers"
  | "routingKey"
  | "data"
  | "bytes"
  | "contentType"
>;

export type MiddlewareJob = JobFacts & Pick<JobContext, "log">;

/** One run of a handler, as a middleware sees it. */
export interface MiddlewareRun {
  /** The queue's name. */
  readonly queue: string;
  /** One job, or those of a batch handler's call. */
  readonly jobs: readonly [MiddlewareJob, ...MiddlewareJob[]];
  /** Aborts on a timeout, a cancel, the loss of the lease, or a shutdown. */
  readonly signal: AbortSignal;
  /** Set if the run only undoes its job's steps, to how the job will end. It is `done` once they are undone. */
  readonly undoing?: "dead" | "cancelled";
}

/** How a run ended. `stopped` is for a cancel, a lost lease or a shutdown. */
export type RunOutcome =
  | { outcome: "failed"; error: unknown }
  | { outcome: "done" | "waiting" | "postponed" | "stopped"; error?: undefined };

/**
 * Wraps each run of a handler, and must call `next`. That never rejects, and resolves at a wait too.
 * A throw counts as the handler's own.
 */
export type Middleware = (run: MiddlewareRun, next: () => Promise<RunOutcome>) => unknown;
