/** One call of a handler, with the steps, sends and waits that it starts. */
import { RetryAfter } from "../base/errors.js";
import type { Payload } from "../base/payload.js";
import { quote } from "../base/text.js";
import type { Invocation } from "../engine/engine.js";
import { ChildFailed } from "../model/child-failed.js";
import type { Queue } from "../model/queue.js";
import type { AttemptResult } from "../model/transitions.js";
import { createContext, type AttemptAccess } from "./context.js";
import type { Lease } from "./lease.js";
import type { StartedWork } from "./started-work.js";
import { Steps } from "./steps.js";
import { Waits } from "./waits.js";

/** What a call needs from its attempt. */
export interface Caller {
  lease: Lease;
  work: StartedWork;
  signal: AbortSignal;
  hasEnded: () => boolean;
  isShuttingDown: () => boolean;
  /** Called as soon as the handler throws, while its steps may still be running. */
  onThrow: (error: unknown) => void;
  /** Called if the handler goes on after it was cut off at a wait, with how many calls it had made by then. */
  onWentOn: (calls: number) => void;
}

export class HandlerCall {
  readonly waits: Waits;
  readonly #steps: Steps;
  /** Set if the run was ended at a wait, with its handler still pending. */
  #cutOff: AttemptResult | undefined;
  #hasSucceeded = false;
  /** Whether an abort kept a step from its work. */
  #isCutShort = false;
  #heedsSignal = false;

  constructor(
    private readonly invocation: Invocation,
    private readonly queue: Queue,
    private readonly caller: Caller,
  ) {
    const { engine } = invocation;
    const { lease, signal, work } = caller;
    const steps = (this.#steps = new Steps(engine, queue, lease, signal, work.turns));
    this.waits = new Waits({ engine, queue, lease, steps }, work, signal, () =>
      this.#noteActivity(),
    );
  }

  /** Ends once the handler has returned or must wait, and every step and send that it started has settled. */
  async run(payload: Payload, data: unknown): Promise<{ value: unknown } | AttemptResult> {
    const { waits, caller } = this;
    const { signal, work } = caller;
    const errors: unknown[] = [];
    let value: unknown;
    try {
      value = await this.#call(payload, data);
    } catch (error) {
      errors.push(error);
      waits.close();
      caller.onThrow(error);
    }
    await work.settle();
    waits.close();
    this.#throwFirst(errors);
    // A handler may catch a step's own failure, but not an abort.
    if (this.#isCutShort || this.#cutOff?.type === "stopped") signal.throwIfAborted();

    // Children that their queue had no capacity for are sent while the job waits.
    const { unsent } = waits;
    const ending: AttemptResult | undefined =
      this.#cutOff ?? (unsent.length > 0 ? { type: "waiting", names: unsent } : undefined);
    if (ending?.type === "waiting") {
      await this.#steps.keepFailures();
      await waits.noteAbandoned();
    }
    if (ending) return ending;
    for (const name of waits.blocking)
      this.#warn(`it ended before its wait ${quote(name)}, so no code after that wait will run`);
    await this.#steps.finishSends();
    this.#hasSucceeded = true;
    return { value };
  }

  /** Gives what the handler returned, or nothing if it was cut off. */
  async #call(payload: Payload, data: unknown): Promise<unknown> {
    const { invocation, queue, waits, caller } = this;
    const { lease, signal } = caller;
    if (!queue.handler) throw new Error(`The queue "${queue.name}" cannot run here.`);
    const access: AttemptAccess = {
      lease,
      waits,
      readSignal: () => ((this.#heedsSignal = true), signal),
      start: (name, work) => this.#start(name, work),
    };
    const handling = Promise.resolve(
      queue.handler(createContext(invocation, queue, access, payload, data)),
    );
    const noteActivity = (): void => this.#noteActivity();
    handling.then(noteActivity, noteActivity);
    let value: unknown;
    this.#cutOff = await Promise.race([
      handling.then((returned) => void (value = returned)),
      waits.cutOff,
    ]);
    // A handler that watches its signal may have returned early, with its work half done.
    if (!this.#cutOff && this.#heedsSignal && caller.isShuttingDown()) signal.throwIfAborted();
    return value;
  }

  /** Throws what ends the attempt, if the handler threw or a step failed unseen. */
  #throwFirst(thrown: unknown[]): void {
    const { work } = this.caller;
    // A handler that is suspended may yet ask for its child's result.
    const unawaited = work
      .unawaitedErrors()
      .filter((error) => !(this.#cutOff && error instanceof ChildFailed));
    const errors = [...thrown, ...unawaited];
    // `Promise.all` reports only the first failure. Another behind it must not be retried for ever.
    if (errors[0] instanceof RetryAfter) errors.push(...work.errorsAfter(errors[0]));
    // A failure outranks a wish to run later.
    const failures = errors.filter((error) => !(error instanceof RetryAfter));
    if (errors.length > 0) throw failures.length > 0 ? failures[0] : errors[0];
  }

  #start<T>(name: string, step: (steps: Steps) => Promise<T>): Promise<T> {
    const { signal, work, hasEnded } = this.caller;
    this.#noteActivity();
    // The next run will get this far again.
    if (this.#cutOff) return new Promise(() => {});
    if (hasEnded() && !signal.aborted) return work.add(name, this.#startLate(name, step));
    const running = step(this.#steps);
    running.catch(() => (this.#isCutShort ||= signal.aborted));
    const promise = work.add(name, running);
    this.waits.suspendIfBlocked();
    return promise;
  }

  /** After a failure the next attempt has the step. After a success nothing else would run it. */
  #startLate<T>(name: string, step: (steps: Steps) => Promise<T>): Promise<T> {
    const late = `the step ${quote(String(name))} began after its attempt had ended`;
    const running = this.#hasSucceeded
      ? step(this.#steps.unstored())
      : Promise.reject(new Error(this.#about(late)));
    running.catch(() =>
      this.#warn(`${late}, and ${this.#hasSucceeded ? "failed" : "was not run"}`),
    );
    return running;
  }

  #noteActivity(): void {
    if (this.#cutOff) this.caller.onWentOn(this.#steps.begun);
  }

  #about(text: string): string {
    return `${this.queue.name} ${this.caller.lease.job.id}: ${text}`;
  }

  #warn(text: string): void {
    this.invocation.log.warn(this.#about(text));
  }
}
