/** One run of a claimed job: handler, then outcome. */
import { orRefusal, Refusal, RetryAfter } from "../base/errors.js";
import { dataOf, type Payload } from "../base/payload.js";
import { createScope, type Scope } from "../base/scope.js";
import { quote } from "../base/text.js";
import { traced } from "../base/tracing.js";
import { perEngine } from "../engine/engine.js";
import { spareMs, type Invocation } from "../engine/invocation.js";
import { workersOf } from "../engine/workers.js";
import { followUp } from "../enqueue/follow-up.js";
import type { Candidate, Job, Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { LEASE_EXPIRED, type AttemptResult } from "../model/transitions.js";
import { persist, persistUntilAborted } from "../records/retry.js";
import { loadPayload, storeResult } from "../records/values.js";
import { StorageError } from "../storage/store.js";
import { createContext, type AttemptAccess } from "./context.js";
import { Lease } from "./lease.js";
import { reportOutcome } from "./report.js";
import { StartedWork } from "./started-work.js";
import { Steps } from "./steps.js";
import { resultOfThrow } from "./thrown.js";

/** How long a handler that timed out has to clean up before its worker goes to another job. */
const GRACE_MS = 1000;

const NOT_STARTED: AttemptResult = { type: "released", seconds: 1 };
const LOST: AttemptResult = { type: "interrupted", error: LEASE_EXPIRED };
const NOT_STORED: AttemptResult = {
  type: "interrupted",
  error: { message: "Interrupted: storage did not take the result in time." },
};

/** Whether a job that may be killing its workers is running in this process. */
const suspects = perEngine(() => ({ running: false }));

/** Jobs near the end of their budget run one at a time, so only the guilty one uses it up. */
function isSuspect(job: Job, queue: Queue): boolean {
  return job.interruptions > 0 && job.interruptions >= queue.interruptions - 2;
}

/**
 * Runs the job on a worker that the caller took, and releases that worker. `next` is the next job
 * of its order key, which the caller must see started. Throws only when storage fails.
 */
export async function runAttempt(
  invocation: Invocation,
  queue: Queue,
  claimed: Snapshot,
  beforeHandler?: () => Promise<void>,
): Promise<{ attemptResult: AttemptResult; next: Candidate | undefined }> {
  const { engine } = invocation;
  const attempt = new Attempt(invocation, queue, claimed, beforeHandler);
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
  const until = engine.clock.now() + spareMs(engine, queue) / 2;
  const outcome = await persist(
    engine,
    () => until,
    () => lease.settle(attemptResult),
  );
  const job = outcome.current?.job;
  reportOutcome(invocation, queue, claimed.job, job);
  if (job?.holder === lease.holder) {
    invocation.tasks.add(followUp(engine, queue, { ...outcome, promoted: undefined }));
  }
  return { attemptResult, next: outcome.promoted };
}

class Attempt {
  readonly lease: Lease;
  readonly #abort = new AbortController();
  /** What a timeout means at the moment, if not that the handler took too long. */
  #onTimeout: AttemptResult | undefined;
  readonly #work: StartedWork;
  #scope: Scope = (work) => work();
  #ended = false;

  constructor(
    private readonly invocation: Invocation,
    private readonly queue: Queue,
    claimed: Snapshot,
    private readonly beforeHandler?: () => Promise<void>,
  ) {
    this.#work = new StartedWork(invocation.engine.clock);
    this.lease = new Lease(invocation.engine, queue, claimed, () => {
      const cause = this.lease.lost === "cancelled" ? "was cancelled" : "lost its lease";
      this.#stop(new DOMException(`The job ${cause}.`, "AbortError"));
    });
  }

  async run(): Promise<AttemptResult> {
    const { queue, lease } = this;
    const { engine } = this.invocation;
    const workers = workersOf(engine, queue);
    const lock = isSuspect(lease.job, queue) ? suspects(engine) : undefined;
    // It is made here, so that it starts within the attempt's span.
    this.#scope = createScope((reason) => this.#work.adoptRejection(reason));
    const mayRun = !lock?.running;
    workers.inHandlers++;
    try {
      if (!mayRun)
        return { type: "released", seconds: 1 + queue.resumeSeconds(queue.interruptions) };
      if (lock) lock.running = true;
      return await this.#withTimeout();
    } finally {
      if (lock && mayRun) lock.running = false;
      this.#ended = true;
      lease.close();
      workers.inHandlers--;
      workers.release(1);
    }
  }

  /** The handler's time counts from its start, within a bound on the whole attempt. */
  #withTimeout(): Promise<AttemptResult> {
    const { engine } = this.invocation;
    const { clock } = engine;
    const { timeoutSeconds } = this.queue;
    const marginMs = spareMs(engine, this.queue) / 4;
    const latestEnd = clock.now() + timeoutSeconds * 1000 + marginMs;
    return new Promise((resolve) => {
      let timeout: AttemptResult | undefined;
      const timeOut = (): void => {
        const [step] = this.#work.pendingNames;
        const during = step === undefined ? "" : `, in the step ${quote(step)}`;
        const message = `Timed out after ${timeoutSeconds} s${during}.`;
        const thrown = new DOMException(message, "TimeoutError");
        const failed: AttemptResult = this.lease.lost
          ? LOST
          : { type: "failed", error: { message, thrown } };
        const attemptResult = (timeout = this.#onTimeout ?? failed);
        cancel = clock.after(Math.min(GRACE_MS, marginMs), () => resolve(attemptResult));
        this.#stop(thrown);
      };
      let cancel = clock.after(latestEnd - clock.now(), timeOut);
      const onStart = (): void => {
        cancel();
        cancel = clock.after(Math.min(timeoutSeconds * 1000, latestEnd - clock.now()), timeOut);
      };
      void this.#scope(() => this.#handle(onStart)).then((attemptResult) => {
        cancel();
        resolve(timeout ?? attemptResult);
      });
    });
  }

  /** The signal's listeners are the handler's, so they run in its context. */
  #stop(reason: DOMException): void {
    this.#scope(() => this.#abort.abort(reason));
  }

  async #waitFor<T>(work: Promise<T>, onTimeout = NOT_STARTED): Promise<T> {
    this.#onTimeout = onTimeout;
    const value = await work;
    this.#onTimeout = undefined;
    return value;
  }

  async #handle(onStart: () => void): Promise<AttemptResult> {
    const { invocation, queue, lease } = this;
    const { engine } = invocation;
    const { signal } = this.#abort;
    const patiently = <T>(work: () => Promise<T>): Promise<T> =>
      persistUntilAborted(engine, signal, work);
    let started = false;
    try {
      const payload = await this.#waitFor(patiently(() => loadPayload(engine, lease.job)));
      const data = await orRefusal(() => dataOf(payload, queue.schema));
      if (data instanceof Refusal) {
        // During a deployment, the code that accepted the job may have a wider schema than this.
        const type = queue.schema ? "failed" : "dead";
        return { type, reason: "invalid", error: { message: data.message } };
      }
      if (this.beforeHandler) await this.#waitFor(this.beforeHandler());
      // A worker that froze since its claim may have been superseded, and the job may be done.
      if (signal.aborted || engine.clock.now() >= lease.end)
        return { type: "released", seconds: 0 };
      started = true;
      onStart();
      const { value } = await this.#callHandler(payload, data);
      const storing = patiently(() => storeResult(engine, queue, lease.job.id, value));
      return { type: "done", ...(await this.#waitFor(storing, NOT_STORED)) };
    } catch (error) {
      if (!started && error instanceof StorageError) return NOT_STARTED;
      return lease.lost ? LOST : resultOfThrow(error);
    }
  }

  /** Ends once the handler has, and every step and send that it started. */
  async #callHandler(payload: Payload, data: unknown): Promise<{ value: unknown }> {
    const { invocation, queue, lease } = this;
    const { signal } = this.#abort;
    if (!queue.handler) throw new Error(`The queue "${queue.name}" cannot run here.`);
    const steps = new Steps(invocation.engine, queue, lease, signal);
    let succeeded = false;
    const start: AttemptAccess["start"] = (name, work) => {
      if (!this.#ended || signal.aborted) return this.#work.add(name, work(steps));
      const late = `${queue.name} ${lease.job.id}: the step ${quote(String(name))} began after its attempt had ended`;
      // After a failure the next attempt has the step. After a success nothing else would run it.
      const running = succeeded ? work(steps.unstored()) : Promise.reject(new Error(late));
      running.catch(() =>
        invocation.log.warn(`${late}, and ${succeeded ? "failed" : "was not run"}`),
      );
      return this.#work.add(name, running);
    };
    const errors: unknown[] = [];
    let value: unknown;
    try {
      value = await queue.handler(
        createContext(invocation, queue, { lease, signal, start }, payload, data),
      );
    } catch (error) {
      errors.push(error);
      // If a step now hangs until the timeout, this error is still the cause to report.
      if (!(error instanceof RetryAfter || signal.aborted)) this.#onTimeout = resultOfThrow(error);
    }
    await this.#work.settle();
    errors.push(...this.#work.unawaitedErrors());
    // `Promise.all` reports only the first failure. Another behind it must not be retried for ever.
    if (errors[0] instanceof RetryAfter) errors.push(...this.#work.errorsAfter(errors[0]));
    // A failure outranks a wish to run later.
    const failures = errors.filter((error) => !(error instanceof RetryAfter));
    if (errors.length > 0) throw failures.length > 0 ? failures[0] : errors[0];
    await steps.finishSends();
    succeeded = true;
    return { value };
  }
}
