/** One run of a claimed job: handler, then outcome. */
import { dataOf, type Payload } from "../base/payload.js";
import { traced } from "../base/tracing.js";
import type { Invocation, RunningAttempt } from "../engine/engine.js";
import { changeJob } from "../outbox/tend.js";
import type { Candidate, Job, Snapshot } from "../model/job.js";
import type { Contents } from "../model/journal.js";
import type { Reservation } from "../model/limiter.js";
import type { Queue } from "../model/queue.js";
import type { AttemptResult, LeaseUpdate } from "../model/transitions.js";
import { undoingOf } from "../model/undo.js";
import { resumeUnblocked } from "../model/waits.js";
import { persist } from "../records/retry.js";
import { inlinePayload, loadPayload, storeResult } from "../records/values.js";
import type { Claimed } from "../scheduler/take.js";
import { StorageError } from "../storage/store.js";
import { factsOf, inputOf, type Input } from "./job-facts.js";
import { logOf } from "./job-log.js";
import { Lease } from "./lease.js";
import { followOutcome, observe, storeOutcome, storingEnd } from "./outcome.js";
import { HandlerCall } from "./replay/handler-call.js";
import { DONE, LOST, NOT_NOW, NOT_STARTED, NOT_STORED, STOPPED, Supervisor } from "./supervisor.js";
import { resultOfThrow } from "./thrown.js";

/** How long a storage failure is outwaited, to resume a job whose handler went on after its suspension. */
const RESUME_MS = 60_000;

/**
 * Runs a claimed job and stores the outcome. It calls `onHandlerEnd` between the two. `next` is
 * the next job of its order key, which the caller must see started. Throws only when storage fails.
 */
export async function runAttempt(
  invocation: Invocation,
  queue: Queue,
  { jobs: [claimed], reservation }: Claimed,
  onHandlerEnd: (attemptResult: AttemptResult) => void = () => {},
): Promise<{ attemptResult: AttemptResult; next: Candidate | undefined }> {
  const { engine } = invocation;
  const attempt = new Attempt(invocation, queue, claimed, reservation);
  const { lease } = attempt;
  const run = (): Promise<AttemptResult> => attempt.run();
  const attemptResult = await traced("process", queue.name, [claimed.job], run, observe);
  onHandlerEnd(attemptResult);
  const until = storingEnd(engine, queue);
  const outcome = await storeOutcome(engine, lease, attemptResult, until, attempt.closingEdit);
  followOutcome(invocation, queue, claimed.job, outcome);
  const job = outcome.current?.job;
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
  /** What is stored in the journal with the attempt's result. */
  closingEdit: LeaseUpdate["edit"];
  /** How long after its start the handler went on, and who waits to hear of that. */
  #wentOnAt: number | undefined;
  #onWentOn: ((ms: number) => void) | undefined;
  readonly #supervisor: Supervisor;
  #adoptRejection: HandlerCall["adoptRejection"] | undefined;
  #call: HandlerCall | undefined;

  constructor(
    private readonly invocation: Invocation,
    readonly queue: Queue,
    claimed: Snapshot,
    private readonly reservation: Reservation,
  ) {
    this.#supervisor = new Supervisor(invocation.engine, queue, {
      isLost: () => !!this.lease.lost,
      isRefused: () => this.lease.isRefused,
      resultOf: (thrown) => this.#resultOf(thrown),
      runningStep: () => this.#call?.runningStep,
      adoptRejection: (reason, promise) => this.#adoptRejection?.(reason, promise) ?? false,
    });
    const stop = (cause: string): void => this.#supervisor.stop(`The job ${cause}.`);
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

  get isAsleep(): boolean {
    return this.#supervisor.isAsleep;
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
    try {
      engine.attempts.add(this);
      const attemptResult = await this.#supervisor.run(() => this.#handle());
      this.closingEdit = this.#call?.close(attemptResult);
      return attemptResult;
    } finally {
      engine.attempts.delete(this);
      // Thousands of attempts may be waiting for their outcomes to be stored.
      this.#call = undefined;
      lease.close();
    }
  }

  shutDown(): Promise<void> {
    this.#supervisor.shutDown();
    return this.lease.markStopping();
  }

  async #handle(): Promise<AttemptResult> {
    const { invocation, queue, lease } = this;
    const supervisor = this.#supervisor;
    // A request that was slow to claim its job may find that it has since crashed a worker.
    if (invocation.isRequest && lease.job.runs > 1) return NOT_NOW;
    try {
      const payload = inlinePayload(lease.job) ?? (await supervisor.waitFor(this.#loadPayload()));
      const input = await inputOf(queue, payload);
      if ("type" in input) return input;
      const call = this.#newCall();
      const read = call.readJournal();
      const contents = read instanceof Promise ? await supervisor.waitFor(read) : read;
      return await supervisor.startOnTime(this.reservation, () =>
        lease.hasRunOut ? NOT_NOW : this.#start(call, input, contents),
      );
    } catch (error) {
      return error instanceof StorageError ? NOT_STARTED : this.#resultOf(error);
    }
  }

  #start(call: HandlerCall, input: Input, contents: Contents): Promise<AttemptResult> {
    const { invocation, queue, lease } = this;
    this.#call = call;
    this.#adoptRejection = (reason, promise) => call.adoptRejection(reason, promise);
    return this.#supervisor.throughMiddleware(
      () => ({
        jobs: [{ ...factsOf(queue, lease.job, input), log: logOf(invocation.log, queue, lease) }],
        undoing: undoingOf(lease.job),
      }),
      () => this.#callHandler(call, input, contents),
    );
  }

  async #callHandler(call: HandlerCall, input: Input, contents: Contents): Promise<AttemptResult> {
    const { invocation, queue, lease } = this;
    try {
      this.#supervisor.signal.throwIfAborted();
      const ended = await call.run(input, contents);
      if ("type" in ended) return ended;
      const { value } = ended;
      if (value === undefined) return DONE;
      const storing = this.#supervisor.persist(() =>
        storeResult(invocation.engine, queue, lease.job.id, value),
      );
      return { type: "done", ...(await this.#supervisor.waitFor(storing, NOT_STORED)) };
    } catch (error) {
      return this.#resultOf(error);
    }
  }

  #resultOf(thrown: unknown): AttemptResult {
    const { lease } = this;
    if (lease.lost) return LOST;
    if (this.#supervisor.isShuttingDown || lease.isCancelled) return STOPPED;
    return this.#call?.resultOf(thrown) ?? resultOfThrow(thrown);
  }

  #loadPayload(): Promise<Payload> {
    return this.#supervisor.persist(() => loadPayload(this.invocation.engine, this.lease.job));
  }

  #newCall(): HandlerCall {
    return new HandlerCall(this.invocation, this.queue, {
      lease: this.lease,
      signal: this.#supervisor.signal,
      readInput: async (): Promise<Input> => {
        const payload = await this.#loadPayload();
        return { payload, data: await dataOf(payload, this.queue.schema) };
      },
      restartTimeout: (afterMs) => this.#supervisor.restartTimeout(afterMs),
      isShuttingDown: () => this.#supervisor.isShuttingDown,
      onOutcome: (result) => (this.#supervisor.onTimeout = result),
      onWentOn: (ms) => {
        if (this.#wentOnAt !== undefined) return;
        this.#wentOnAt = ms;
        this.#onWentOn?.(ms);
      },
    });
  }
}
