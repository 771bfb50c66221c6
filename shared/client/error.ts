import { brand } from "../base/brand.js";

/** A request that failed, after any retries. */
export class QuaysideError extends Error {
  override name = "QuaysideError";
  /**
   * The `code` of the server's problem, or one of the client's own: `network_error`,
   * `request_timeout`, `wait_timeout`, `unauthorized` or `unexpected_reply`.
   */
  readonly code: string;
  /** The HTTP status, if a reply came. */
  readonly status: number | undefined;
  /** How long the server asked us to wait. */
  readonly retryAfterSeconds: number | undefined;
  /**
   * After a failed send: pass this as `key` when sending again, and nothing is stored twice. A
   * debounced send has none.
   */
  key: string | undefined;

  constructor(
    code: string,
    message: string,
    details: { status?: number; retryAfterSeconds?: number; cause?: unknown } = {},
  ) {
    super(message, "cause" in details ? { cause: details.cause } : undefined);
    this.code = code;
    this.status = details.status;
    this.retryAfterSeconds = details.retryAfterSeconds;
  }
}

brand(QuaysideError, "QuaysideError");

/** Whether the same request may well succeed later. A full queue is the caller's to handle. */
export function isTransient(error: unknown): error is QuaysideError {
  if (!(error instanceof QuaysideError)) return false;
  const { code, status = 0 } = error;
  if (code === "network_error" || code === "request_timeout") return true;
  return status === 408 || (status === 429 && code !== "queue_full") || status >= 500;
}

/**
 * The same, for an app that has answered before. During a deployment the host itself answers 404
 * until the functions have loaded.
 */
export function isOutage(error: unknown): error is QuaysideError {
  return (
    (error instanceof QuaysideError && error.code === "unexpected_reply") || isTransient(error)
  );
}
