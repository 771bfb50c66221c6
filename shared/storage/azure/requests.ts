import { sleep, systemClock } from "../../base/clock.js";
import { STALL_MS, StorageError, UnclearConflictError } from "../store.js";
import type { Endpoint, Service } from "./connection.js";
import { describe, failureOf, isThrottled, isTransient, isTurnedAway } from "./failure.js";

export type RequestListener = (service: Service, operation: string) => void;

/** What a request is given by its call. */
export interface RequestContext {
  abortSignal: AbortSignal;
  /** Restarts the deadline, for an answer that arrives in pieces. */
  progress: () => void;
}

export type Send<T> = (context: RequestContext) => Promise<T>;

interface Call {
  /** The tick of its last sign of life. */
  aliveAt: number;
  isQuery: boolean;
  /** For a page: a quick request that shows whether the service is up. */
  probe: Send<unknown> | undefined;
  start?: () => void;
  fail: (error: StorageError) => void;
}

const TICK_MS = 200;
/** Azure may work on a query for 5 s, and a throttled call needs time for its last try. */
const LONG_STALL_MS = 6000;
/** With the wait for its turn, Azure may take 30 s over a page. */
const PAGE_MS = 32_000;
/** A page that has heard nothing of its service for this long sends its probe. */
const PROBE_MS = 2000;
/** The share of the sockets that pages may take, so that slow ones hold up no lease's renewal. */
const PAGE_SHARE = 0.75;
/** The longest pause before each retry. */
const RETRY_MS = [100, 300, 800];
/** After throttling the pause doubles from `first` to `most`, until `total` has passed. */
const THROTTLED_MS = { first: 200, most: 1200, total: 3400 };
const CONDITION_FAILED = [404, 409, 412];
/** Together under the 128 outbound ports that Azure sets aside for an instance. */
const SOCKETS: Record<Service, number> = { table: 32, queue: 32, blob: 8 };

/**
 * The requests to one endpoint: a few at a time, each with a deadline.
 *
 * A call fails after four seconds in which neither it nor any call ahead of it got an answer, or six
 * for a query or under throttling. So many calls to a healthy service wait their turn, and many to a
 * silent one all fail at once. Time is counted in ticks, so that a handler that blocks the event
 * loop is not taken for silent storage.
 */
export class Requests {
  /** In the order admitted. */
  readonly #running = new Set<Call>();
  readonly #runningPages = new Set<Call>();
  readonly #waiting = new Set<Call>();
  #ticks = 0;
  #answeredAt = 0;
  #pageAnsweredAt = 0;
  #throttledAt = -1;
  #isProbing = false;
  #ticker: NodeJS.Timeout | undefined;

  constructor(
    private readonly endpoint: Endpoint,
    private readonly onRequest?: RequestListener,
  ) {}

  /**
   * For a request whose repetition would change its answer. It is repeated only if throttled. After
   * a try that may have taken effect, a condition that fails is an `UnclearConflictError`.
   */
  once<T>(operation: string, send: Send<T>): Promise<T> {
    return this.#run(operation, send, []);
  }

  retrying<T>(operation: string, send: Send<T>): Promise<T> {
    return this.#run(operation, send, RETRY_MS);
  }

  /** For a query that may take as long as Azure allows, so long as the service answers any other call. */
  page<T>(send: Send<T>, probe: Send<unknown>): Promise<T> {
    return this.#run("list", send, RETRY_MS, probe);
  }

  #run<T>(operation: string, send: Send<T>, pauses: number[], probe?: Send<unknown>): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      const controller = new AbortController();
      const context = { abortSignal: controller.signal, progress: () => this.#answered(call) };
      const call: Call = {
        aliveAt: this.#ticks,
        isQuery: operation === "list",
        probe,
        // The SDK does not heed the signal at every step, as while it waits for a token.
        fail: (error) => {
          reject(error);
          controller.abort();
        },
      };
      // Started through a promise, a call that has waited is still in its own caller's trace.
      void new Promise<void>((start) => (call.start = start))
        .then(() => this.#attempts(operation, send, context, pauses, this.#heardAt(call)))
        .then(resolve, reject)
        .then(() => this.#release(call));
      this.#ticker ??= setInterval(() => this.#tick(), TICK_MS);
      this.#waiting.add(call);
      this.#admit();
    });
  }

  /** `since` is the tick from which the call has waited for an answer. */
  async #attempts<T>(
    operation: string,
    send: Send<T>,
    context: RequestContext,
    pauses: number[],
    since: number,
  ): Promise<T> {
    /** The failure of the latest try that may have taken effect. */
    let unclear: unknown;
    for (let failures = 0, throttles = 0; ;) {
      context.abortSignal.throwIfAborted();
      try {
        this.onRequest?.(this.endpoint.service, operation);
        const result = await send(context);
        context.progress();
        return result;
      } catch (error) {
        let pause: number | undefined;
        if (isThrottled(error)) {
          this.#throttledAt = this.#ticks;
          const { first, most, total } = THROTTLED_MS;
          if (this.#msSince(since) < total) pause = Math.min(first * 2 ** throttles++, most);
        } else if (isTransient(error)) pause = pauses[failures++];
        else {
          // A refusal such as 404 is the answer of a healthy service.
          const { status = 0 } = failureOf(error);
          if (status) context.progress();
          const isOnce = pauses.length === 0;
          if (!(isOnce && unclear && CONDITION_FAILED.includes(status))) throw error;
          throw new UnclearConflictError(
            `${describe(this.endpoint)} timed out on a write, and then answered ${status}.`,
          );
        }
        if (!isTurnedAway(error)) unclear = error;
        if (pause === undefined) throw unclear ?? error;
        await sleep(systemClock, pause * (0.5 + Math.random() / 2));
      }
    }
  }

  #answered(call: Call): void {
    if (!this.#running.has(call)) return;
    this.#answeredAt = this.#ticks;
    if (call.probe) this.#pageAnsweredAt = this.#ticks;
    let reached = false;
    for (const other of this.#running) {
      reached ||= other === call;
      if (reached) other.aliveAt = this.#ticks;
    }
  }

  #tick(): void {
    this.#ticks++;
    for (const call of this.#waiting) {
      if (this.#failIfStalled(call, this.#lineMovedAt(call))) this.#waiting.delete(call);
    }
    for (const call of [...this.#running]) {
      if (this.#failIfStalled(call, call.aliveAt)) this.#release(call);
      else if (call.probe && this.#msSince(this.#heardAt(call)) >= PROBE_MS)
        this.#probe(call.probe);
    }
  }

  #admit(): void {
    const sockets = SOCKETS[this.endpoint.service];
    for (const call of this.#waiting) {
      if (this.#running.size >= sockets) break;
      if (call.probe && this.#runningPages.size >= PAGE_SHARE * sockets) continue;
      this.#waiting.delete(call);
      this.#running.add(call);
      if (call.probe) this.#runningPages.add(call);
      call.aliveAt = this.#lineMovedAt(call);
      call.start?.();
    }
  }

  #release(call: Call): void {
    this.#running.delete(call);
    this.#runningPages.delete(call);
    this.#admit();
    if (this.#running.size === 0) {
      clearInterval(this.#ticker);
      this.#ticker = undefined;
    }
  }

  #probe(send: Send<unknown>): void {
    if (this.#isProbing) return;
    this.#isProbing = true;
    const end = (): boolean => (this.#isProbing = false);
    this.retrying("get", send).then(end, end);
  }

  #msSince(tick: number): number {
    return (this.#ticks - tick) * TICK_MS;
  }

  #failIfStalled(call: Call, aliveAt: number): boolean {
    let ms = call.isQuery || this.#throttledAt >= aliveAt ? LONG_STALL_MS : STALL_MS;
    if (call.probe && this.#msSince(aliveAt) >= PAGE_MS) ms = PAGE_MS;
    else if (this.#msSince(call.probe ? this.#heardAt(call) : aliveAt) < ms) return false;
    call.fail(new StorageError(`${describe(this.endpoint)} made no progress for ${ms / 1000} s.`));
    return true;
  }

  /** Pages wait for other pages, so a line of hung ones fails at once even if probes are answered. */
  #lineMovedAt(call: Call): number {
    return Math.max(call.aliveAt, call.probe ? this.#pageAnsweredAt : this.#answeredAt);
  }

  /** The tick of the call's own last sign of life, or of any answer since. */
  #heardAt(call: Call): number {
    return Math.max(call.aliveAt, this.#answeredAt);
  }
}
