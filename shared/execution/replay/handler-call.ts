/** An attempt's call of its handler: the run in earnest, any probes around it, and what its end means for the job. */
import { RetryAfter } from "../../base/errors.js";
import { quote } from "../../base/text.js";
import type { Invocation } from "../../engine/engine.js";
import { ChildFailed } from "../../model/child-failed.js";
import type { Job } from "../../model/job.js";
import type { Contents } from "../../model/journal.js";
import type { Queue } from "../../model/queue.js";
import type { AttemptResult } from "../../model/transitions.js";
import { isOnLastChance } from "../../scheduler/suspects.js";
import type { Input } from "../job-facts.js";
import type { Lease } from "../lease.js";
import type { Call, Request } from "./call.js";
import { createContext } from "./context.js";
import { closingWrites, resultOfFailure } from "./ending.js";
import { findDoubtful, Judge } from "./history.js";
import { applyWrites, JournalWriter } from "./journal-writer.js";
import { Replay, type ReplayOptions } from "./replay.js";
import { RunLog } from "./run-log.js";
import type { CutOff, Holder } from "./run.js";
import { finishSends } from "./sends.js";
import { undoSteps } from "./undo.js";
import { WatchedPromise } from "./watched-promise.js";

/** What a call needs from its attempt. */
export interface Caller {
  lease: Lease;
  signal: AbortSignal;
  /** Gives the handler's input anew, since a run may have changed it. */
  readInput: () => Promise<Input>;
  isShuttingDown: () => boolean;
  restartTimeout: Holder["restartTimeout"];
  /** Called as soon as it is known how the attempt will end, while steps or a probe may still be running. */
  onOutcome: (result: () => AttemptResult) => void;
  /** Called if the handler goes on after it was cut off at a wait, with how long after its start. */
  onWentOn: (ms: number) => void;
}

export class HandlerCall {
  readonly #holder: Holder;
  /** The latest run that did not begin as a probe, and the run that is under way. */
  #run: Replay | undefined;
  #current: Replay | undefined;
  /** That of `#run`. */
  #log: RunLog | undefined;
  /** The ids of the calls that a probe has shown to be added. */
  readonly #added = new Set<string>();
  #cutOff: CutOff;
  #hasProbed = false;
  #isJudged = false;
  #isClosed = false;
  #hasSucceeded = false;
  #heedsSignal = false;

  constructor(
    private readonly invocation: Invocation,
    queue: Queue,
    private readonly caller: Caller,
  ) {
    const { engine } = invocation;
    const { lease, signal, restartTimeout } = caller;
    this.#holder = {
      engine,
      queue,
      lease,
      signal,
      starter: isOnLastChance(queue, lease.job) ? undefined : invocation.starter,
      restartTimeout,
      writer: new JournalWriter(engine, queue, lease, signal),
    };
  }

  /** A step whose function is running. */
  get runningStep(): string | undefined {
    return [...((this.#run ?? this.#current)?.runningSteps ?? [])][0]?.name;
  }

  readJournal(): Contents | Promise<Contents> {
    return this.#holder.writer.read();
  }

  /** What follows from a value that `run` threw. */
  resultOf(thrown: unknown): AttemptResult {
    return resultOfFailure(this.#run, thrown);
  }

  /** For a cancel: starts nothing more, and resolves once the steps that have an `undo` have ended. */
  async windDown(): Promise<void> {
    await this.#current?.windDown();
  }

  /** Ends the call, and gives the change to the job's journal that goes with the attempt's result. */
  close(result: AttemptResult): ((job: Job, now: number) => Job) | undefined {
    this.#isClosed = true;
    this.#current?.stop();
    if (!["waiting", "stopped", "interrupted"].includes(result.type)) this.#log?.end();
    const writes = this.#run ? closingWrites(this.#run, result, this.#isJudged) : [];
    return writes.length > 0 ? (job, now) => applyWrites(job, writes, now) : undefined;
  }

  /**
   * Takes charge of an unhandled rejection that began as a step's failure. That happens when the step
   * was awaited by a function that nobody awaits, as in `items.forEach(async …)`. A probe's count for nothing.
   */
  adoptRejection(error: unknown, promise: unknown): boolean {
    const rejections = this.#run?.rejections ?? [];
    if (!rejections.some((rejection) => rejection.error === error))
      return this.#hasProbed || !!this.#run?.isProbe;
    if (promise instanceof WatchedPromise) promise.forgetAwaits();
    else rejections.push({ error, promise: { isUsed: false } });
    return true;
  }

  /** Gives the handler's value, or the attempt's result if the run was cut off. Throws what failed the attempt. */
  async run(first: Input, contents: Contents): Promise<{ value: unknown } | AttemptResult> {
    const { caller } = this;
    const { signal } = caller;
    if (caller.lease.job.undo) return this.#undo(first);
    let run = await this.#runInEarnest(first, contents);
    while (this.#cutOff === "added") {
      this.#hasProbed = true;
      for (const { id } of run.changes.answered ?? []) this.#added.add(id);
      run = await this.#runInEarnest(await caller.readInput(), await this.readJournal());
    }
    const cutOff = this.#cutOff;
    // A handler may catch a step's own failure, but not an abort.
    if (this.#isClosed || cutOff?.type === "stopped") signal.throwIfAborted();
    if (cutOff?.type === "dead") return cutOff;
    const errors = this.#errorsOf(run);
    if (errors.length > 0) {
      if (!signal.aborted) caller.onOutcome(() => this.resultOf(errors[0]));
      await this.#judge(run);
      throw errors[0];
    }
    // A handler that watches its signal may have returned early, with its work half done.
    if (run.top.isCutShort || (!cutOff && this.#heedsSignal && caller.isShuttingDown()))
      signal.throwIfAborted();
    if (cutOff) {
      if (!run.waits.blocking.some(({ isAdded }) => isAdded)) run.changes.leaveOut();
      await run.waits.saveAbandoned();
      caller.onOutcome(() => cutOff);
      await this.#judge(run);
      return cutOff;
    }
    for (const { name } of run.waits.blocking)
      this.#warn(`it ended before its wait ${quote(name)}, so no code after that wait will run`);
    if (caller.lease.job.outbox) await finishSends(this.#holder);
    this.#hasSucceeded = true;
    return run.handlerEnd as { value: unknown };
  }

  #undo(input: Input): Promise<AttemptResult> {
    this.#hasProbed = true;
    return undoSteps(this.#holder, (contents, collector) => {
      const replay = new Replay(this.#holder, { contents, added: this.#added, collector });
      void this.#start(replay, input);
      return replay;
    });
  }

  async #runInEarnest(input: Input, contents: Contents): Promise<Replay> {
    const { caller } = this;
    const run: Replay = new Replay(this.#holder, {
      contents,
      added: this.#added,
      onThrow: (error) => {
        // If a step now hangs until the timeout, this error is still the cause to report.
        if (!(error instanceof RetryAfter || caller.signal.aborted))
          caller.onOutcome(() => this.resultOf(error));
      },
      onLate: (call, request) => (run === this.#run ? this.#onLate(run, call, request) : undefined),
    });
    this.#run = run;
    this.#cutOff = undefined;
    this.#cutOff = await this.#start(run, input);
    return run;
  }

  #start(replay: Replay, input: Input): Promise<CutOff> {
    const { handler, name } = this.#holder.queue;
    if (!handler) throw new Error(`The queue "${name}" cannot run here.`);
    if (this.#isClosed || this.caller.lease.isCancelled) this.caller.signal.throwIfAborted();
    this.#current = replay;
    const log = new RunLog(replay, this.invocation.log);
    if (replay === this.#run) this.#log = log;
    const job = createContext(replay, log, input, () => (this.#heedsSignal = true));
    return replay.run(() => handler(job));
  }

  /** Finds out which failures are history, with a probe if any is in doubt. */
  async #judge(run: Replay): Promise<void> {
    const { signal, readInput } = this.caller;
    const count = run.countedCalls;
    const doubtful = findDoubtful(run.top, count);
    if (doubtful.length === 0 || signal.aborted) return;
    this.#hasProbed = true;
    const options: ReplayOptions = {
      contents: await this.readJournal(),
      added: this.#added,
      judge: new Judge(run.top, count, doubtful, run.hasThrown ? run.handlerEnd?.turnStart : count),
    };
    const cutOff = await this.#start(new Replay(this.#holder, options), await readInput());
    this.#isJudged = !cutOff && !this.#isClosed;
  }

  /** What the handler threw, and the failures that no code was waiting for. The first ends the attempt. */
  #errorsOf({ handlerEnd, rejections }: Replay): unknown[] {
    const errors = handlerEnd && "error" in handlerEnd ? [handlerEnd.error] : [];
    for (const { error, promise } of rejections) {
      // A handler that is suspended may yet ask for its child's result.
      if (!promise.isUsed && !(this.#cutOff && error instanceof ChildFailed)) errors.push(error);
    }
    // `Promise.all` reports only the first failure. Another behind it must not be retried for ever.
    const at =
      errors[0] instanceof RetryAfter
        ? rejections.findIndex(({ error, isAfterThrow }) => error === errors[0] && !isAfterThrow)
        : -1;
    if (at >= 0) errors.push(...rejections.slice(at + 1).map(({ error }) => error));
    // A failure outranks a wish to run later.
    const failures = errors.filter((error) => !(error instanceof RetryAfter));
    return failures.length > 0 ? failures : errors;
  }

  /** After a wait or a failure the next run has the call. After a success nothing else would run it. */
  #onLate(run: Replay, call?: Call, request?: Request): void {
    const { engine, writer, signal } = this.#holder;
    if (typeof this.#cutOff === "object" && this.#cutOff.type === "waiting" && !run.hasHandlerEnded)
      this.caller.onWentOn(engine.clock.now() - run.startedAt);
    if (this.#cutOff || !call || !request?.unstored) return;
    const late = `the step ${quote(String(call.name))} began after its attempt had ended`;
    if (this.#hasSucceeded) writer.stop();
    const running = this.#hasSucceeded
      ? request.unstored(call)
      : Promise.reject(signal.aborted ? (signal.reason as Error) : new Error(this.#about(late)));
    running.then(
      (value) => call.promise?.resolve(value),
      (error: unknown) => {
        if (!signal.aborted)
          this.#warn(`${late}, and ${this.#hasSucceeded ? "failed" : "was not run"}`);
        call.promise?.fail(error);
      },
    );
  }

  #about(text: string): string {
    return `${this.#holder.queue.name} ${this.caller.lease.job.id}: ${text}`;
  }

  #warn(text: string): void {
    this.invocation.log.warn(this.#about(text));
  }
}
