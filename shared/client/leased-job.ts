import { parseJson } from "../base/bigint-json.js";
import { isBranded } from "../base/brand.js";
import { isJsonType, isTextType } from "../base/content-type.js";
import { describeError } from "../base/describe-error.js";
import { strictJson } from "../base/strict-json.js";
import type { Priority, ReceivedJob } from "../model/api.js";
import { isOutage, QuaysideError } from "./error.js";
import { backoffSeconds, now, sleep } from "./time.js";
import type { ApiRequest } from "./transport.js";

/** A job in a subscriber's hands. */
export interface DeliveredJob<Data = unknown, Result = unknown> {
  readonly id: string;
  readonly queue: string;
  readonly key: string | undefined;
  /** Counts from 1. */
  readonly attempt: number;
  readonly priority: Priority;
  readonly tenant: string | undefined;
  readonly routingKey: string | undefined;
  readonly headers: Record<string, string>;
  readonly contentType: string;
  readonly bytes: Uint8Array;
  readonly text: string;
  /** Parsed for a JSON type, a string for text and form types, and else the bytes. */
  readonly data: Data;
  /** Aborts when the job is no longer ours: it was cancelled, or its lease went to another. */
  readonly signal: AbortSignal;
  /** The first of `finish`, `requeue` and `fail` decides; the callback's outcome is then unused. */
  finish(this: void, result?: Result): Promise<void>;
  /** Gives the job back, to be delivered again after a delay (default 1 s). The attempt counts. */
  requeue(this: void, delaySeconds?: number): Promise<void>;
  fail(this: void, error: unknown, options?: { permanent?: boolean }): Promise<void>;
  /** Extends the lease now. The subscription also does so by itself. */
  touch(this: void, leaseSeconds?: number): Promise<void>;
}

export type Handler<Data = unknown, Result = unknown> = (
  job: DeliveredJob<Data, Result>,
) => Result | void | Promise<Result | void>;

/** Posts to one of the queue's consumer routes. */
export type Consume = <Reply>(
  verb: string,
  json: object,
  request?: Partial<ApiRequest>,
) => Promise<Reply>;

/** What a delivery needs from its subscription. */
interface Owner {
  consume: Consume;
  report: (error: unknown) => void;
  closing: AbortSignal;
}

/** A renewal is not given up sooner, however short the lease. */
const MIN_TOUCH_TIMEOUT_SECONDS = 2;

/** The server keeps only the start of an error, so more than this is never worth sending. */
const MAX_ERROR_LENGTH = 16_384;

/** Holds one received job, from its arrival until its outcome is stored. */
export class LeasedJob {
  readonly #received: ReceivedJob;
  readonly #owner: Owner;
  readonly #lost = new AbortController();
  readonly #ended = new AbortController();
  #leaseSeconds: number;
  #renewedAt = now();
  #outcome: Promise<void> | undefined;

  constructor(received: ReceivedJob, owner: Owner) {
    this.#received = received;
    this.#owner = owner;
    this.#leaseSeconds = received.leaseSeconds;
    void this.#keepLease();
  }

  /** Runs the handler and stores its outcome. Never rejects. */
  async run(queue: string, handler: Handler): Promise<void> {
    try {
      this.#lost.signal.throwIfAborted();
      const result = await handler(this.#job(queue));
      void this.#settle(() => this.#finish(result));
    } catch (error) {
      void this.#settle(() => this.#fail(error));
    }
    await this.#outcome?.catch(this.#owner.report);
  }

  #job(queue: string): DeliveredJob {
    const { id, key, attempt, routingKey, headers = {}, contentType, bodyBase64 } = this.#received;
    const { priority, tenant } = this.#received;
    const binary = atob(bodyBase64);
    const bytes = new Uint8Array(binary.length);
    for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
    let text: string | undefined;
    let data: unknown;
    return {
      ...{ id, queue, key, attempt, priority, tenant, routingKey, headers, contentType, bytes },
      signal: this.#lost.signal,
      get text() {
        return (text ??= decode(bytes, contentType));
      },
      get data() {
        if (isJsonType(contentType)) return (data ??= parseJson(this.text));
        return isTextType(contentType) ? this.text : bytes;
      },
      finish: (result) => this.#settle(() => this.#finish(result)),
      requeue: (delaySeconds) => this.#settle(() => this.#store("requeue", { delaySeconds })),
      fail: (error, options) => this.#settle(() => this.#fail(error, options?.permanent)),
      touch: (leaseSeconds) => handled(this.#touch(leaseSeconds)),
    };
  }

  #settle(store: () => Promise<void>): Promise<void> {
    return (this.#outcome ??= handled(store().finally(() => this.#ended.abort())));
  }

  /** A result that cannot be stored is left out, and the job says why: its work is done. */
  async #finish(result: unknown): Promise<void> {
    try {
      const json = result === undefined ? undefined : parseJson(strictJson(result, "result"));
      await this.#store("finish", { result: json });
    } catch (error) {
      if (error instanceof QuaysideError && ![400, 413].includes(error.status ?? 0)) throw error;
      const resultOmitted = `The result was left out: ${describeError(error)}`.slice(0, 500);
      await this.#store("finish", { resultOmitted });
    }
  }

  #fail(error: unknown, permanent = isPermanent(error)): Promise<void> {
    return this.#store("fail", {
      error: describeError(error).slice(0, MAX_ERROR_LENGTH),
      permanent,
    });
  }

  async #touch(leaseSeconds = this.#leaseSeconds, request?: Partial<ApiRequest>): Promise<void> {
    await this.#post("touch", { leaseSeconds }, request);
    this.#renewedAt = now();
    // The renewals that follow must not cut a longer lease short.
    this.#leaseSeconds = Math.max(leaseSeconds, this.#received.leaseSeconds);
  }

  /** An outcome that is dropped means work done twice, so it is offered while the lease may hold. */
  async #store(verb: string, fields: object): Promise<void> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#post(verb, fields);
      } catch (error) {
        const leased = now() < this.#renewedAt + this.#leaseSeconds;
        if (!isOutage(error) || !leased || this.#owner.closing.aborted) throw error;
        await sleep(backoffSeconds(attempt));
      }
    }
  }

  async #post(verb: string, fields: object, request?: Partial<ApiRequest>): Promise<void> {
    this.#lost.signal.throwIfAborted();
    try {
      await this.#owner.consume(verb, { receipt: this.#received.receipt, ...fields }, request);
    } catch (error) {
      // A touch that crosses our own outcome is refused too, and means nothing.
      const gone = error instanceof QuaysideError && error.code === "lease_lost";
      if (gone && !(verb === "touch" && this.#outcome)) this.#lost.abort(error);
      throw error;
    }
  }

  async #keepLease(): Promise<void> {
    const { signal } = this.#ended;
    const every = this.#received.leaseSeconds / 3;
    // A request to an instance that has frozen must end in time for another try.
    const timeoutSeconds = Math.max(every, MIN_TOUCH_TIMEOUT_SECONDS);
    while (!signal.aborted && !this.#lost.signal.aborted) {
      try {
        await sleep(every, signal);
        await this.#touch(undefined, { signal, retrySeconds: every, timeoutSeconds });
      } catch (error) {
        // A lost lease is reported once, in place of the outcome.
        if (!this.#outcome && !this.#lost.signal.aborted && !isOutage(error)) {
          this.#owner.report(error);
        }
      }
    }
  }
}

function decode(bytes: Uint8Array, contentType: string): string {
  // Binary types often come with `charset=binary`, which names no encoding.
  const decoder = new TextDecoder(/charset="?(?!binary)([\w-]+)/i.exec(contentType)?.[1]);
  // Unless it streams, Node's decoder reads windows-1252 as Latin-1 in some versions.
  return decoder.decode(bytes, { stream: true }) + decoder.decode();
}

/** Keeps a promise that a callback does not await from ending the process. */
function handled(promise: Promise<void>): Promise<void> {
  promise.catch(() => {});
  return promise;
}

/** Not by `instanceof`, since the library's class would bring the server's code into a browser. */
function isPermanent(error: unknown): boolean {
  try {
    return isBranded(error, "PermanentError") || (error as Error).name === "PermanentError";
  } catch {
    return false;
  }
}
