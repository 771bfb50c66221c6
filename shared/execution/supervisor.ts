/**
 * What surrounds one call of a handler, whether it has one job or a batch: its signal, its async
 * context, its time under a rate, the app's middleware and its timeout.
 */
import { createScope, type Scope } from "../base/scope.js";
import { quote } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { spareMs } from "../engine/invocation.js";
import type { Reservation } from "../model/limiter.js";
import type { MiddlewareRun } from "../model/middleware.js";
import type { Queue } from "../model/queue.js";
import { LEASE_EXPIRED, type AttemptResult } from "../model/transitions.js";
import { persistUntilAborted } from "../records/retry.js";
import { isOnTime, waitForStart } from "../scheduler/limiter.js";
import { MiddlewareChain, middlewareOf, outcomeOf } from "./middleware.js";

/** How long a handler that timed out has to clean up before its worker goes to another job. */
const GRACE_MS = 1000;

/** How long its middleware then has to return. */
const MIDDLEWARE_GRACE_MS = 5000;

export const DONE: AttemptResult = { type: "done" };
export const STOPPED: AttemptResult = { type: "stopped" };
export const NOT_STARTED: AttemptResult = { type: "released", seconds: 1 };
export const NOT_NOW: AttemptResult = { type: "released", seconds: 0 };
export const LOST: AttemptResult = { type: "interrupted", error: LEASE_EXPIRED };
export const NOT_STORED: AttemptResult = {
  type: "interrupted",
  error: { message: "Interrupted: storage did not take the result in time." },
};

/** Whether a middleware's later failure leaves this result as it is, since a retry would only repeat it. */
function isSettled({ type }: AttemptResult): boolean {
  return type === "dead" || type === "undone" || type === "released";
}

/** What a supervisor asks of the call. */
export interface Supervised {
  /** Whether its lease is lost. */
  isLost(): boolean;
  /** Whether its result is sure not to count. */
  isRefused(): boolean;
  /** What follows from a throw. */
  resultOf(thrown: unknown): AttemptResult;
  runningStep?(): string | undefined;
  /** Says whether it takes charge of a rejection that nothing handled. */
  adoptRejection?(reason: unknown, promise: unknown): boolean;
}

export class Supervisor {
  /** Whether the call only waits for its time under a rate. */
  isAsleep = false;
  /** Set if a shutdown is what aborted the signal. */
  isShuttingDown = false;
  /** What a timeout means at the moment, if not that the handler took too long. */
  onTimeout: (() => AttemptResult) | undefined;
  readonly #abort = new AbortController();
  #scope: Scope = (work) => work();
  #chain: MiddlewareChain<AttemptResult> | undefined;
  /** When the timeout comes, and the latest that it can be put off to. */
  #end = 0;
  #latestEnd = 0;
  /** The result of the timeout, once that has come. */
  #timedOut: AttemptResult | undefined;

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
    private readonly call: Supervised,
  ) {}

  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  /** Gives what `handle` does, or else the timeout's result. The handler's time counts from its start, within a bound on the whole. */
  run(handle: () => Promise<AttemptResult>): Promise<AttemptResult> {
    const { clock } = this.engine;
    const marginMs = spareMs(this.engine, this.queue) / 4;
    this.#end = this.#latestEnd = clock.now() + this.queue.timeoutSeconds * 1000 + marginMs;
    // It is made here, so that it starts within the call's span.
    this.#beginScope();
    return new Promise((resolve) => {
      const timeOut = (): void => {
        const chain = this.#chain;
        const error = this.#timeoutError();
        const failed: AttemptResult = this.call.isLost() ? LOST : { type: "failed", error };
        const result = (this.#timedOut = this.onTimeout?.() ?? failed);
        const graceMs = Math.min(GRACE_MS, chain ? marginMs / 2 : marginMs);
        cancel = clock.after(graceMs, () => {
          if (!chain) return resolve(result);
          cancel = chain.giveUp(result, clock, Math.min(MIDDLEWARE_GRACE_MS, marginMs - graceMs));
        });
        this.#abortWith(error.thrown);
      };
      // One timer serves both bounds. It is set for the earliest end, and again if the end is later.
      const arm = (at: number): (() => void) =>
        clock.after(at - clock.now(), () =>
          at < this.#end ? (cancel = arm(this.#end)) : timeOut(),
        );
      let cancel = arm(this.#latestEnd - marginMs);
      void this.#scope(handle).then((result) => {
        cancel();
        // Thousands of calls may be waiting for their outcomes to be stored.
        this.#chain = undefined;
        resolve(this.#timedOut ?? result);
      });
    });
  }

  /** Has the timeout count from `afterMs` on, and says whether there is time for all of it. */
  restartTimeout(afterMs: number): boolean {
    const next = this.engine.clock.now() + afterMs + this.queue.timeoutSeconds * 1000;
    if (next <= this.#latestEnd || afterMs === 0) this.#end = Math.min(next, this.#latestEnd);
    return next <= this.#latestEnd;
  }

  stop(message: string): void {
    this.#abortWith(new DOMException(message, "AbortError"));
  }

  shutDown(): void {
    this.isShuttingDown ||= !this.signal.aborted;
    this.stop("The worker is shutting down.");
  }

  persist<T>(work: () => Promise<T>): Promise<T> {
    return persistUntilAborted(this.engine, this.signal, work);
  }

  /** Waits for work that is not the handler's. A timeout meanwhile gives `onTimeout`. */
  async waitFor<T>(work: Promise<T>, onTimeout = NOT_STARTED): Promise<T> {
    this.onTimeout = () => onTimeout;
    const value = await work;
    this.onTimeout = undefined;
    return value;
  }

  /** Calls `start` at the reservation's time, unless the call has been stopped by then. */
  async startOnTime(
    reservation: Reservation,
    start: () => AttemptResult | Promise<AttemptResult>,
  ): Promise<AttemptResult> {
    const { engine, queue, signal } = this;
    // Another handler may run between the end of a wait and this line, so check again here.
    for (
      let times: Reservation[] | undefined = [reservation];
      !isOnTime(times, engine.clock.now());
    ) {
      this.isAsleep = true;
      times = await this.waitFor(waitForStart(engine, queue, times, signal));
      this.isAsleep = false;
      if (!times) return NOT_NOW;
    }
    if (signal.aborted || engine.stopping) return NOT_NOW;
    this.restartTimeout(0);
    return start();
  }

  /** `handle` must not reject. */
  throughMiddleware(
    describe: () => Pick<MiddlewareRun, "jobs" | "undoing">,
    handle: () => Promise<AttemptResult>,
  ): Promise<AttemptResult> {
    const { queue, signal, call } = this;
    const middleware = middlewareOf(this.engine, queue);
    if (middleware.length === 0) return handle();
    const run: MiddlewareRun = { queue: queue.name, signal, ...describe() };
    this.#chain = new MiddlewareChain(middleware, run, {
      handle: async () => {
        this.#beginScope();
        const result = await handle();
        // If a middleware now hangs, the handler's error is still the cause to report.
        this.onTimeout = "error" in result || isSettled(result) ? () => result : undefined;
        return this.#timedOut ?? result;
      },
      outcomeOf: (result) => outcomeOf(call.isRefused() ? STOPPED : result),
      resultOfThrow: (thrown, inner) => (inner && isSettled(inner) ? inner : call.resultOf(thrown)),
    });
    return this.#chain.run();
  }

  #timeoutError(): { message: string; thrown: DOMException; step?: string } {
    const step = this.call.runningStep?.();
    const inStep = step === undefined ? "" : `, in the step ${quote(step)}`;
    const during = this.#chain?.isInMiddleware ? ", in a middleware" : inStep;
    const message = `Timed out after ${this.queue.timeoutSeconds} s${during}.`;
    return { message, thrown: new DOMException(message, "TimeoutError"), step };
  }

  /** Has the call's scope start from the caller's context. */
  #beginScope(): void {
    this.#scope = createScope(
      (reason, promise) => this.call.adoptRejection?.(reason, promise) ?? false,
    );
  }

  /** The signal's listeners are the handler's, so they run in its context. */
  #abortWith(reason: DOMException): void {
    this.#scope(() => this.#abort.abort(reason));
  }
}
