import type { z } from "zod";
import { brand, mark } from "./brand.js";
import { MAX } from "./limits.js";

/** Each problem's stable code, with its HTTP status and title. */
export const PROBLEMS = {
  invalid_request: [400, "Invalid request"],
  invalid_json: [400, "Invalid JSON"],
  empty_payload: [400, "Empty payload"],
  bad_signature: [401, "Bad signature"],
  exclusive_queue: [403, "Exclusive queue"],
  not_found: [404, "No such route"],
  unknown_queue: [404, "Unknown queue"],
  unknown_job: [404, "Unknown job"],
  unknown_topic: [404, "Unknown topic"],
  unknown_schedule: [404, "Unknown schedule"],
  unknown_limit: [404, "Unknown limit"],
  method_not_allowed: [405, "Method not allowed"],
  job_cancelled: [409, "The job was cancelled"],
  job_finished: [409, "The job has finished"],
  job_not_dead: [409, "The job is not dead"],
  job_unfinished: [409, "The job has not ended"],
  wait_timed_out: [409, "The wait has timed out"],
  event_repeated: [409, "The event may be a repeat"],
  topic_conflict: [409, "Conflicting topic"],
  schedule_conflict: [409, "Conflicting schedule"],
  lease_lost: [409, "The receipt is superseded"],
  not_pull_queue: [409, "Not a pull queue"],
  queue_conflict: [409, "Conflicting queue"],
  queue_not_empty: [409, "The queue is not empty"],
  queue_closing: [409, "The queue is being deleted"],
  length_required: [411, "Content-Length required"],
  edit_conflict: [412, "Changed by someone else"],
  too_large: [413, "Too large"],
  unsupported_encoding: [415, "Unsupported encoding"],
  schema_failed: [422, "The payload does not fit the schema"],
  key_reused: [422, "Key reused with another payload"],
  event_reused: [422, "Event sent again with other data"],
  unknown_event: [422, "Unknown event"],
  unroutable: [422, "No binding matches"],
  queue_full: [429, "The queue is full"],
  internal_error: [500, "Internal error"],
  storage_unavailable: [503, "Storage is unavailable"],
} as const;

export type ProblemCode = keyof typeof PROBLEMS;

/** A request that Quayside turns down. The message names the cause. */
export class Refusal extends Error {
  override name = "Refusal";
  readonly status: number;

  constructor(
    readonly code: ProblemCode,
    message: string,
  ) {
    super(message);
    this.status = PROBLEMS[code][0];
  }
}

/** Thrown by a handler: the job becomes a dead letter at once, whatever attempts remain. */
export class PermanentError extends Error {
  override name = "PermanentError";
}

/** Thrown by a handler: the job runs again after `seconds`, and this run costs no attempt. */
export class RetryAfter extends Error {
  override name = "RetryAfter";

  constructor(readonly seconds: number) {
    super(`Retry after ${seconds} s.`);
    if (!(typeof seconds === "number" && seconds >= 0 && seconds <= MAX.seconds)) {
      throw new RangeError(`RetryAfter takes 0 to ${MAX.seconds} seconds, not ${seconds}.`);
    }
  }
}

/** A failed attempt that chooses its own back-off. */
export class DelayedFailure extends Error {
  override name = "DelayedFailure";

  constructor(
    message: string,
    readonly seconds: number,
  ) {
    super(message);
  }
}

/** A handler's send that no retry can mend. Unless the handler catches it, the job is dead. */
export class PermanentRefusal extends Refusal {}

brand(Refusal, "Refusal");
brand(PermanentError, "PermanentError");
brand(RetryAfter, "RetryAfter");
brand(DelayedFailure, "DelayedFailure");
mark(PermanentRefusal, "PermanentError");

interface Issue {
  message: string;
  path?: ReadonlyArray<PropertyKey | { key: PropertyKey }> | undefined;
}

const ISSUES_SHOWN = 5;

/** Lists a validator's first issues, each after the path to its value. */
export function describeIssues(issues: readonly Issue[]): string {
  const lines = issues.slice(0, ISSUES_SHOWN).map(({ path = [], message }) => {
    const where = path.map((part) => String(typeof part === "object" ? part.key : part)).join(".");
    return (where ? `${where}: ${message}` : message).slice(0, 300);
  });
  if (issues.length > ISSUES_SHOWN) lines.push(`and ${issues.length - ISSUES_SHOWN} more`);
  return lines.join("; ");
}

/** Says in plain words that a number is out of range. Other issues keep the validator's message. */
const plainMessage: z.core.$ZodErrorMap = (issue) => {
  if (issue.code === "invalid_type" && issue.expected === "int") return "must be a whole number";
  if (issue.code === "invalid_type" && issue.expected === "number") return "must be a number";
  if (issue.origin !== "number" && issue.origin !== "int") return undefined;
  if (issue.code === "too_small")
    return `must be ${issue.inclusive ? "at least" : "more than"} ${issue.minimum}`;
  if (issue.code === "too_big")
    return `must be ${issue.inclusive ? "at most" : "less than"} ${issue.maximum}`;
  return undefined;
};

/** Validates part of a request. */
export function checked<Schema extends z.ZodType>(
  schema: Schema,
  value: unknown,
): z.output<Schema> {
  const result = schema.safeParse(value, { error: plainMessage });
  if (!result.success) throw new Refusal("invalid_request", describeIssues(result.error.issues));
  return result.data;
}

/** Runs `work`, and returns its refusal rather than throwing it. */
export async function orRefusal<T>(work: () => T | Promise<T>): Promise<T | Refusal> {
  try {
    return await work();
  } catch (error) {
    return asRefusal(error);
  }
}

/** For `catch`: returns a refusal, and throws any other error. */
export function asRefusal(error: unknown): Refusal {
  if (error instanceof Refusal) return error;
  throw error;
}
