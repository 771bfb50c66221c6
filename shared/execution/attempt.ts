/** One run of a claimed job: handler, then outcome. */
import { asRefusal } from "../base/errors.js";
import { dataOf, type Payload } from "../base/payload.js";
import { createScope, type Scope } from "../base/scope.js";
import { quote } from "../base/text.js";
import { traced } from "../base/tracing.js";
import type { Invocation, RunningAttempt } from "../engine/engine.js";
import { spareMs } from "../engine/invocation.js";
import { changeJob, workAfter } from "../outbox/tend.js";
import type { Candidate, Job, Snapshot } from "../model/job.js";
import type { Contents } from "../model/journal.js";
import type { Reservation } from "../model/limiter.js";
import type { MiddlewareRun } from "../model/middleware.js";
import type { Queue } from "../model/queue.js";
import { LEASE_EXPIRED, type AttemptResult, type LeaseUpdate } from "../model/transitions.js";
import { undoingOf } from "../model/undo.js";
import { resumeUnblocked } from "../model/waits.js";
import type { Outcome } from "../records/commit.js";
import { persist, persistUntilAborted } from "../records/retry.js";
import { inlinePayload, loadPayload, storeResult } from "../records/values.js";
import { isOnTime, waitForStart } from "../scheduler/limiter.js";
import type { Claimed } from "../scheduler/take.js";
import { StorageError } from "../storage/store.js";
import { factsOf, type Input } from "./job-facts.js";
import { logOf } from "./job-log.js";
import { Lease } from "./lease.js";
import { MiddlewareChain, middlewareOf, outcomeOf } from "./middleware.js";
import { HandlerCall, type Caller } from "./replay/handler-call.js";
import { reportOutcome } from "./report.js";
import { resultOfThrow } from "./thrown.js";

/** How long a handler that timed out has to clean up before its worker goes to another job. */
const GRACE_MS = 1000;

/** How long its middleware then has to return. */
const MIDDLEWARE_GRACE_MS = 5000;

/** How long a storage failure is outwaited, to resume a job whose handler went on after its suspension. */
const RESUME_MS = 60_000;

const NOT_STARTED: AttemptResult = { type: "released", seconds: 1 };
const NOT_NOW: AttemptResult = { type: "released", seconds: 0 };
const LOST: AttemptResult = { type: "interrupted", error: LEASE_EXPIRED };
const NOT_STORED: AttemptResult = {
  type: "interrupted",
  error: { message: "Interrupted: storage did not take the result in time." },
};

const DONE: AttemptResult = { type: "done" };
const STOPPED: AttemptResult = { type: "stopped" };

/**
 * Runs a claimed job and stores the outcome. It calls `onHandlerEnd` between the two. `next` is
 * the next job of its order key, which the caller must see started. Throws only when storage fails.
 */
export async function runAttempt(
  invocation: Invocation,
  queue: Queue,
  { known: claimed, reservation }: Claimed,
  onHandlerEnd: (attemptResult: AttemptResult) => void = () => {},
): Promise<{ attemptResult: AttemptResult; next: Candidate | undefined }> {
  const { engine } = invocation;
  const attempt = new Attempt(invocation, queue, claimed, reservation);
  const { lease } = attempt;
  const attemptResult = await traced(
    "process",
    queue.name,
    [claimed.job],
    () => attempt.run(),
    (ended) => ({
      errorType: "error" in ended ? ended.type : undefined,
    }),
  );
  onHandlerEnd(attemptResult);
  const until = engine.clock.now() + spareMs(engine, queue) / 2;
  let outcome: Outcome;
  try {
    outcome = await persist(
      engine,
      () => until,
      () => lease.settle(attemptResult, attempt.closingEdit),
    );
  } finally {
    engine.interrupted.delete(lease.holder);
  }
  const job = outcome.current?.job;
  reportOutcome(invocation, queue, claimed.job, job);
  if (job?.holder === lease.holder) {
    const { changed, current } = outcome;
    for (const work of workAfter(engine, queue, { changed, current }, invocation.starter))
      invocation.tasks.add(work);
  }
  if (job?.lastResult === "waiting" && job.holder === lease.holder) {
    const resume = (ms: number): Promise<unknown> =>
      changeJob(engine, queue, {
        id: job.id,
        decide: (found, now) => resumeUnblocked(found, job, ms, now),
      });
    // The invocation cannot wait for this, since it mostly never happens.
    attempt.whenWentOn((ms) => {
      const until = engine.clock.now() + RESUME_MS;
      persist(
        engine,
        () => until,
        () => resume(ms),
      ).catch(() => {});
    });
  }
  return { attemptResult, next: outcome.promoted };
}

class Attempt implements RunningAttempt {
  readonly lease: Lease;
  isAsleep = false;
  /** What is stored in the journal with the attempt's result. */
  closingEdit: LeaseUpdate["edit"];
  /** How long after its start the handler went on, and who waits to hear of that. */
  #wentOnAt: number | undefined;
  #onWentOn: ((ms: number) => void) | undefined;
  readonly #abort = new AbortController();
  /** What a timeout means at the moment, if not that the handler took too long. */
  #onTimeout: (() => AttemptResult) | undefined;
  #adoptRejection: HandlerCall["adoptRejection"] | undefined;
  #scope: Scope = (work) => work();
  #call: HandlerCall | undefined;
  #chain: MiddlewareChain<AttemptResult> | undefined;
  /** The result of its timeout, once that has come. */
  #timedOut: AttemptResult | undefined;
  #shuttingDown = false;

  constructor(
    private readonly invocation: Invocation,
    readonly queue: Queue,
    claimed: Snapshot,
    private readonly reservation: Reservation,
  ) {
    const stop = (cause: string): void =>
      this.#stop(new DOMException(`The job ${cause}.`, "AbortError"));
    this.lease = new Lease(
      invocation.engine,
      queue,
      claimed,
      () => stop(this.lease.lost === "cancelled" ? "was cancelled" : "lost its lease"),
      () => {
        if (this.#call) void this.#call.windDown().then(() => stop("was cancelled"));
        else stop("was cancelled");
      },
    );
  }

  get job(): Job {
    return this.lease.job;
  }

  /**
   * Calls back if the handler goes on after its run was ended at a wait, with how long after its
   * start. It was then busy with work outside any step, and not held up by that wait.
   */
  whenWentOn(listener: (ms: number) => void): void {
    if (this.#wentOnAt === undefined) this.#onWentOn = listener;
    else listener(this.#wentOnAt);
  }

  async run(): Promise<AttemptResult> {
    const { lease } = this;
    const { engine } = this.invocation;
    // It is made here, so that it starts within the attempt's span.
    this.#beginScope();
    try {
      engine.attempts.add(this);
      const attemptResult = await this.#withTimeout();
      this.closingEdit = this.#call?.close(attemptResult);
      return attemptResult;
    } finally {
      engine.attempts.delete(this);
      // Thousands of attempts may be waiting for their outcomes to be stored.
      this.#call = this.#chain = undefined;
      lease.close();
    }
  }

  /** The job's row is marked too, so that the end of its lease costs it nothing. */
  async shutDown(): Promise<void> {
    this.#shuttingDown = !this.#abort.signal.aborted;
    this.#stop(new DOMException("The worker is shutting down.", "AbortError"));
    await this.lease.update({ stopping: true }).catch(() => {});
  }

  /** The handler's time counts from its start, within a bound on the whole attempt. */
  #withTimeout(): Promise<AttemptResult> {
    const { engine } = this.invocation;
    const { clock } = engine;
    const { timeoutSeconds } = this.queue;
    const marginMs = spareMs(engine, this.queue) / 4;
    const latestEnd = clock.now() + timeoutSeconds * 1000 + marginMs;
    return new Promise((resolve) => {
      const timeOut = (): void => {
        const step = this.#call?.runningStep;
        const inStep = step === undefined ? "" : `, in the step ${quote(step)}`;
        const chain = this.#chain;
        const during = chain?.isInMiddleware ? ", in a middleware" : inStep;
        const message = `Timed out after ${timeoutSeconds} s${during}.`;
        const thrown = new DOMException(message, "TimeoutError");
        const failed: AttemptResult = this.lease.lost
          ? LOST
          : { type: "failed", error: { message, thrown, step } };
        const attemptResult = (this.#timedOut = this.#onTimeout?.() ?? failed);
        const graceMs = Math.min(GRACE_MS, chain ? marginMs / 2 : marginMs);
        cancel = clock.after(graceMs, () => {
          if (!chain) return resolve(attemptResult);
          const leftMs = Math.min(MIDDLEWARE_GRACE_MS, marginMs - graceMs);
          cancel = chain.giveUp(attemptResult, clock, leftMs);
        });
        this.#stop(thrown);
      };
      // One timer serves both bounds. It is set for the earliest end, and again if the end is later.
      let end = latestEnd;
      const arm = (at: number): (() => void) =>
        clock.after(at - clock.now(), () => (at < end ? (cancel = arm(end)) : timeOut()));
      let cancel = arm(latestEnd - marginMs);
      const restart = (afterMs: number): boolean => {
        const next = clock.now() + afterMs + timeoutSeconds * 1000;
        if (next <= latestEnd || afterMs === 0) end = Math.min(next, latestEnd);
        return next <= latestEnd;
      };
      void this.#scope(() => this.#handle(restart)).then((attemptResult) => {
        cancel();
        resolve(this.#timedOut ?? attemptResult);
      });
    });
  }

  /** Has the attempt's scope start from the caller's context. */
  #beginScope(): void {
    this.#scope = createScope(
      (reason, promise) => this.#adoptRejection?.(reason, promise) ?? false,
    );
  }

  /** The signal's listeners are the handler's, so they run in its context. */
  #stop(reason: DOMException): void {
    this.#scope(() => this.#abort.abort(reason));
  }

  #persist<T>(work: () => Promise<T>): Promise<T> {
    return persistUntilAborted(this.invocation.engine, this.#abort.signal, work);
  }

  async #waitFor<T>(work: Promise<T>, onTimeout = NOT_STARTED): Promise<T> {
    this.#onTimeout = () => onTimeout;
    const value = await work;
    this.#onTimeout = undefined;
    return value;
  }

  async #handle(restartTimeout: Caller["restartTimeout"]): Promise<AttemptResult> {
    const { invocation, queue, lease } = this;
    const { engine } = invocation;
    const { signal } = this.#abort;
    // A request that was slow to claim its job may find that it has since crashed a worker.
    if (invocation.isRequest && lease.job.runs > 1) return NOT_NOW;
    try {
      const payload = inlinePayload(lease.job) ?? (await this.#waitFor(this.#loadPayload()));
      let data: unknown;
      try {
        data = await dataOf(payload, queue.schema);
      } catch (error) {
        // During a deployment, the code that accepted the job may have a wider schema than this.
        const type = queue.schema ? "failed" : "dead";
        return { type, reason: "invalid", error: { message: asRefusal(error).message } };
      }
      const call = this.#newCall(restartTimeout);
      const read = call.readJournal();
      const contents = read instanceof Promise ? await this.#waitFor(read) : read;
      // Another job's handler may run between the end of a wait and this line, so check again here.
      for (
        let times: Reservation[] | undefined = [this.reservation];
        !isOnTime(times, engine.clock.now());
      ) {
        this.isAsleep = true;
        times = await this.#waitFor(waitForStart(engine, queue, times, signal));
        this.isAsleep = false;
        if (!times) return NOT_NOW;
      }
      // A worker that froze since its claim may have been superseded, and the job may be done.
      if (signal.aborted || engine.stopping || engine.clock.now() >= lease.end) return NOT_NOW;
      restartTimeout(0);
      this.#call = call;
      this.#adoptRejection = (reason, promise) => call.adoptRejection(reason, promise);
      const input = { payload, data };
      return this.#throughMiddleware(input, () => this.#callHandler(call, input, contents));
    } catch (error) {
      return error instanceof StorageError ? NOT_STARTED : this.#resultOf(error);
    }
  }

  #throughMiddleware(input: Input, handle: () => Promise<AttemptResult>): Promise<AttemptResult> {
    const { invocation, queue, lease } = this;
    const middleware = middlewareOf(invocation.engine, queue);
    if (middleware.length === 0) return handle();
    const run: MiddlewareRun = {
      queue: queue.name,
      jobs: [{ ...factsOf(queue, lease.job, input), log: logOf(invocation.log, queue, lease) }],
      signal: this.#abort.signal,
      undoing: undoingOf(lease.job),
    };
    this.#chain = new MiddlewareChain(middleware, run, {
      handle: async () => {
        this.#beginScope();
        const result = await handle();
        // If a middleware now hangs, the handler's error is still the cause to report.
        this.#onTimeout = "error" in result ? () => result : undefined;
        return this.#timedOut ?? result;
      },
      outcomeOf: (result) => {
        // A holder whose lease has only run out may yet have its result stored.
        const isRefused = lease.isCancelled || (lease.lost && lease.lost !== "expired");
        return outcomeOf(isRefused ? STOPPED : result);
      },
      resultOfThrow: (thrown, inner) => (inner?.type === "dead" ? inner : this.#resultOf(thrown)),
    });
    return this.#chain.run();
  }

  async #callHandler(call: HandlerCall, input: Input, contents: Contents): Promise<AttemptResult> {
    const { invocation, queue, lease } = this;
    try {
      this.#abort.signal.throwIfAborted();
      const ended = await call.run(input, contents);
      if ("type" in ended) return ended;
      const { value } = ended;
      if (value === undefined) return DONE;
      const storing = this.#persist(() =>
        storeResult(invocation.engine, queue, lease.job.id, value),
      );
      return { type: "done", ...(await this.#waitFor(storing, NOT_STORED)) };
    } catch (error) {
      return this.#resultOf(error);
    }
  }

  #resultOf(thrown: unknown): AttemptResult {
    const { lease } = this;
    if (lease.lost) return LOST;
    if (this.#shuttingDown || lease.isCancelled) return STOPPED;
    return this.#call?.resultOf(thrown) ?? resultOfThrow(thrown);
  }

  #loadPayload(): Promise<Payload> {
    return this.#persist(() => loadPayload(this.invocation.engine, this.lease.job));
  }

  #newCall(restartTimeout: Caller["restartTimeout"]): HandlerCall {
    return new HandlerCall(this.invocation, this.queue, {
      lease: this.lease,
      signal: this.#abort.signal,
      readInput: async (): Promise<Input> => {
        const payload = await this.#loadPayload();
        return { payload, data: await dataOf(payload, this.queue.schema) };
      },
      restartTimeout,
      isShuttingDown: () => this.#shuttingDown,
      onOutcome: (result) => (this.#onTimeout = result),
      onWentOn: (ms) => {
        if (this.#wentOnAt !== undefined) return;
        this.#wentOnAt = ms;
        this.#onWentOn?.(ms);
      },
    });
  }
}
