/** What the requests that are written by hand, for tables and for queues, have in common. */

export interface WireRequest {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  /** From the service's address, with any query. */
  path: string;
  headers: Record<string, string>;
  /** The value of `If-Match`. */
  etag?: string;
  /** A long one is bytes, which the garbage collector need not move while the request is open. */
  body?: string | Buffer;
}

/** A refusal by the service, in the shape of the SDKs' errors. */
export class ServiceError extends Error {
  constructor(
    readonly statusCode: number,
    readonly code: string | undefined,
    /** The operation at fault, in a transaction. */
    readonly index = 0,
  ) {
    super(`The service answered ${statusCode}.`);
  }
}

/** The body is JSON, or XML for a refusal made before the request is read, such as a 403. */
export function readError(status: number, body: string, headerCode?: string): ServiceError {
  const code = headerCode ?? /(?:"code" *: *"|<(?:m:)?code>)(\w+)/i.exec(body)?.[1];
  const index = /(?:"value" *: *"|<(?:m:)?message[^>]*>)(\d+):/i.exec(body)?.[1];
  return new ServiceError(status, code, Number(index ?? 0));
}
