import { setTimeout as sleep } from "node:timers/promises";
import { STALL_MS, StorageError } from "../store.js";
import type { Endpoint, Service } from "./connection.js";
import { describe, failureOf, isThrottled, isTransient } from "./failure.js";

export type RequestListener = (service: Service, operation: string) => void;

/** What a request is given by its call. */
export interface Attempt {
  abortSignal: AbortSignal;
  /** Restarts the deadline, for an answer that arrives in pieces. */
  progress: () => void;
}

export type Send<T> = (attempt: Attempt) => Promise<T>;

interface Call {
  /** The tick of its last sign of life. */
  aliveAt: number;
  isQuery: boolean;
  start: () => void;
  fail: (error: StorageError) => void;
}

const TICK_MS = 200;
/** Azure may take 5 s over one page of a query, and a throttled call needs time for its last try. */
const LONG_STALL_MS = 6000;
/** The longest pause before each retry. */
const RETRY_MS = [100, 300, 800];
/** After throttling the pause doubles from `first` to `most`, until `total` has passed. */
const THROTTLED_MS = { first: 200, most: 1200, total: 3400 };
/** Together under the 128 outbound ports that Azure sets aside for an instance. */
const SOCKETS: Record<Service, number> = { table: 32, queue: 32, blob: 8 };

/**
 * The requests to one endpoint: a few at a time, in the order asked, each with a deadline.
 *
 * A call fails after four seconds in which neither it nor any call ahead of it got an answer, or six
 * for a query or under throttling. So many calls to a healthy service wait their turn, and many to a
 * silent one all fail at once. Time is counted in ticks, so that a handler that blocks the event
 * loop is not taken for silent storage.
 */
export class Requests {
  /** In the order admitted. */
  readonly #running = new Set<Call>();
  readonly #waiting = new Set<Call>();
  #ticks = 0;
  #answeredAt = 0;
  #throttledAt = -1;
  #ticker: NodeJS.Timeout | undefined;

  constructor(
    private readonly endpoint: Endpoint,
    private readonly onRequest?: RequestListener,
  ) {}

  /** For a request whose repetition would change its answer. It is repeated only if throttled. */
  once<T>(operation: string, send: Send<T>): Promise<T> {
    return this.#run(operation, send, []);
  }

  retrying<T>(operation: string, send: Send<T>): Promise<T> {
    return this.#run(operation, send, RETRY_MS);
  }

  #run<T>(operation: string, send: Send<T>, pauses: number[]): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      const controller = new AbortController();
      const attempt = { abortSignal: controller.signal, progress: () => this.#answered(call) };
      const call: Call = {
        aliveAt: this.#ticks,
        isQuery: operation === "list",
        start: () => {
          call.aliveAt = Math.max(call.aliveAt, this.#answeredAt);
          this.#running.add(call);
          this.#attempts(operation, send, attempt, pauses, call.aliveAt).then(
            (result) => (resolve(result), this.#release(call)),
            (error: Error) => (reject(error), this.#release(call)),
          );
        },
        // The SDK does not heed the signal at every step, as while it waits for a token.
        fail: (error) => {
          reject(error);
          controller.abort();
        },
      };
      this.#ticker ??= setInterval(() => this.#tick(), TICK_MS);
      if (this.#running.size < SOCKETS[this.endpoint.service]) call.start();
      else this.#waiting.add(call);
    });
  }

  /** `since` is the tick from which the call has waited for an answer. */
  async #attempts<T>(
    operation: string,
    send: Send<T>,
    attempt: Attempt,
    pauses: number[],
    since: number,
  ): Promise<T> {
    for (let failures = 0, throttles = 0; ;) {
      try {
        this.onRequest?.(this.endpoint.service, operation);
        const result = await send(attempt);
        attempt.progress();
        return result;
      } catch (error) {
        let pause: number | undefined;
        if (isThrottled(error)) {
          this.#throttledAt = this.#ticks;
          const { first, most, total } = THROTTLED_MS;
          if ((this.#ticks - since) * TICK_MS < total)
            pause = Math.min(first * 2 ** throttles++, most);
        } else if (isTransient(error)) pause = pauses[failures++];
        // A refusal such as 404 is the answer of a healthy service.
        else if (failureOf(error).status) attempt.progress();
        if (pause === undefined) throw error;
        await sleep(pause * (0.5 + Math.random() / 2), undefined, { signal: attempt.abortSignal });
      }
    }
  }

  #answered(call: Call): void {
    if (!this.#running.has(call)) return;
    this.#answeredAt = this.#ticks;
    let reached = false;
    for (const other of this.#running) {
      reached ||= other === call;
      if (reached) other.aliveAt = this.#ticks;
    }
  }

  #tick(): void {
    this.#ticks++;
    for (const call of this.#waiting) {
      if (this.#failIfStalled(call, Math.max(call.aliveAt, this.#answeredAt)))
        this.#waiting.delete(call);
    }
    for (const call of [...this.#running]) {
      if (this.#failIfStalled(call, call.aliveAt)) this.#release(call);
    }
  }

  #release(call: Call): void {
    this.#running.delete(call);
    for (const next of this.#waiting) {
      if (this.#running.size >= SOCKETS[this.endpoint.service]) break;
      this.#waiting.delete(next);
      next.start();
    }
    if (this.#running.size === 0) {
      clearInterval(this.#ticker);
      this.#ticker = undefined;
    }
  }

  #failIfStalled(call: Call, aliveAt: number): boolean {
    const ms = call.isQuery || this.#throttledAt >= aliveAt ? LONG_STALL_MS : STALL_MS;
    if ((this.#ticks - aliveAt) * TICK_MS < ms) return false;
    call.fail(new StorageError(`${describe(this.endpoint)} made no progress for ${ms / 1000} s.`));
    return true;
  }
}
