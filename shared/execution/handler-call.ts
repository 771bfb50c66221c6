/** One call of a handler, with the steps, sends and waits that it starts. */
import { RetryAfter } from "../base/errors.js";
import type { Payload } from "../base/payload.js";
import { quote } from "../base/text.js";
import type { Invocation } from "../engine/engine.js";
import { ChildFailed } from "../model/child-failed.js";
import type { Queue } from "../model/queue.js";
import type { AttemptError, AttemptResult } from "../model/transitions.js";
import { createContext, type AttemptAccess } from "./context.js";
import type { Lease } from "./lease.js";
import { StartedWork } from "./started-work.js";
import { Steps } from "./steps.js";
import { Waits } from "./waits.js";

/** What a call needs from its attempt. */
export interface Caller {
  lease: Lease;
  signal: AbortSignal;
  hasEnded: () => boolean;
  isShuttingDown: () => boolean;
  /** Called when the handler first starts a step, a send or a wait. */
  onWork: (work: StartedWork) => void;
  /** Called as soon as the handler throws, while its steps may still be running. */
  onThrow: (error: unknown) => void;
  /** Called if the handler goes on after it was cut off at a wait, with how many calls it had made by then. */
  onWentOn: (calls: number) => void;
}

/** What a handler needs once it starts a step, a send or a wait. Most never do. */
interface Flow {
  work: StartedWork;
  steps: Steps;
  waits: Waits;
}

export class HandlerCall {
  #flow: Flow | undefined;
  #isClosed = false;
  /** Ends the wait for the handler, with a result if it is cut off. */
  #endCall: (cutOff?: AttemptResult) => void = () => {};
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
  ) {}

  /** The step that threw this error, and the waits whose children's failures the handler has done nothing about. */
  originOf(error: unknown): Pick<AttemptError, "step" | "waits"> {
    const waits = this.#flow?.waits.unhandledFailures;
    return {
      step: this.#flow?.steps.nameOfFailed(error),
      waits: waits?.length ? waits : undefined,
    };
  }

  /** No wait settles after this. */
  close(): void {
    this.#isClosed = true;
    this.#flow?.waits.close();
  }

  #useFlow(): Flow {
    if (this.#flow) return this.#flow;
    const { queue, caller } = this;
    const { engine } = this.invocation;
    const { lease, signal } = caller;
    const work = new StartedWork(engine.clock);
    const steps = new Steps(engine, queue, lease, signal, work.turns, () => waits.noteAbandoned());
    const waits: Waits = new Waits(
      { engine, queue, lease, steps },
      work,
      signal,
      () => this.#noteActivity(),
      (result) => this.#endCall(result),
    );
    if (this.#isClosed) waits.close();
    caller.onWork(work);
    return (this.#flow = { work, steps, waits });
  }

  /** Ends once the handler has returned or must wait, and every step and send that it started has settled. */
  async run(payload: Payload, data: unknown): Promise<{ value: unknown } | AttemptResult> {
    const { caller } = this;
    const { signal } = caller;
    const errors: unknown[] = [];
    let value: unknown;
    try {
      this.#cutOff = await this.#call(payload, data, (returned) => (value = returned));
      // A handler that watches its signal may have returned early, with its work half done.
      if (!this.#cutOff && this.#heedsSignal && caller.isShuttingDown()) signal.throwIfAborted();
    } catch (error) {
      errors.push(error);
      this.close();
      caller.onThrow(error);
    }
    // An earlier attempt may have left a list half sent.
    const flow = caller.lease.job.sends ? this.#useFlow() : this.#flow;
    if (flow) await flow.work.settle();
    this.close();
    const ending = flow && (await this.#endFlow(flow, errors));
    if (ending) return ending;
    if (errors.length > 0) throw errors[0];
    this.#hasSucceeded = true;
    return { value };
  }

  /** Gives the attempt's result, unless that is the handler's value. */
  async #endFlow(
    { work, steps, waits }: Flow,
    thrown: unknown[],
  ): Promise<AttemptResult | undefined> {
    this.#throwFirst(work, thrown);
    // A handler may catch a step's own failure, but not an abort.
    if (this.#isCutShort || this.#cutOff?.type === "stopped") this.caller.signal.throwIfAborted();

    // Children that their queue had no capacity for are sent while the job waits.
    const { unsent } = waits;
    const ending: AttemptResult | undefined =
      this.#cutOff ?? (unsent.length > 0 ? { type: "waiting", names: unsent } : undefined);
    if (ending?.type === "waiting") {
      await steps.keepFailures();
      await waits.noteAbandoned();
    }
    if (ending) return ending;
    for (const name of waits.blocking)
      this.#warn(`it ended before its wait ${quote(name)}, so no code after that wait will run`);
    await steps.finishSends();
    return undefined;
  }

  /** Resolves when the handler returns, or with a result if it is cut off first. */
  #call(
    payload: Payload,
    data: unknown,
    onValue: (value: unknown) => void,
  ): Promise<AttemptResult | undefined> {
    const { invocation, queue, caller } = this;
    const access: AttemptAccess = {
      lease: caller.lease,
      waits: () => this.#useFlow().waits,
      readSignal: () => ((this.#heedsSignal = true), caller.signal),
      start: (name, work) => this.#start(name, work),
    };
    return new Promise((resolve, reject) => {
      if (!queue.handler) throw new Error(`The queue "${queue.name}" cannot run here.`);
      this.#endCall = resolve;
      const handling = queue.handler(createContext(invocation, queue, access, payload, data));
      Promise.resolve(handling).then(
        (value) => (this.#noteActivity(), onValue(value), resolve(undefined)),
        (error: Error) => (this.#noteActivity(), reject(error)),
      );
    });
  }

  /** Throws what ends the attempt, if the handler threw or a step failed unseen. */
  #throwFirst(work: StartedWork, thrown: unknown[]): void {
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
    const { signal, hasEnded } = this.caller;
    const { work, steps, waits } = this.#useFlow();
    this.#noteActivity();
    // The next run will get this far again.
    if (this.#cutOff) return new Promise(() => {});
    if ((this.#hasSucceeded || hasEnded()) && !signal.aborted)
      return work.add(
        name,
        this.#startLate(name, () => step(steps.unstored())),
      );
    const running = step(steps);
    running.catch(() => (this.#isCutShort ||= signal.aborted));
    const promise = work.add(name, running);
    waits.suspendIfBlocked();
    return promise;
  }

  /** After a failure the next attempt has the step. After a success nothing else would run it. */
  #startLate<T>(name: string, step: () => Promise<T>): Promise<T> {
    const late = `the step ${quote(String(name))} began after its attempt had ended`;
    const running = this.#hasSucceeded ? step() : Promise.reject(new Error(this.#about(late)));
    running.catch(() =>
      this.#warn(`${late}, and ${this.#hasSucceeded ? "failed" : "was not run"}`),
    );
    return running;
  }

  #noteActivity(): void {
    if (this.#cutOff) this.caller.onWentOn(this.#useFlow().steps.begun);
  }

  #about(text: string): string {
    return `${this.queue.name} ${this.caller.lease.job.id}: ${text}`;
  }

  #warn(text: string): void {
    this.invocation.log.warn(this.#about(text));
  }
}
