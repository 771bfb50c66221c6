/** Steps: work whose outcome is stored, so that later runs skip it. */
import { z } from "zod";
import { DelayedFailure, describeIssues, PermanentError, RetryAfter } from "../../base/errors.js";
import { MAX } from "../../base/limits.js";
import { currentStep, inThisContext, runInStep } from "../../base/scope.js";
import { groupBy } from "../../base/tasks.js";
import { quote } from "../../base/text.js";
import { tracedStep } from "../../base/tracing.js";
import { chosenBackoff } from "../../engine/resolve-queue.js";
import type { StepContext, StepOptions } from "../../model/definition.js";
import { withError } from "../../model/failures.js";
import type { Job } from "../../model/job.js";
import { begunOf, endedIn, hasOutcome, idOf, patch } from "../../model/journal.js";
import type { Contents, Ended, Entry } from "../../model/journal.js";
import { aFunction, Seconds } from "../../model/settings.js";
import { decodeValue, encodeValue } from "../../model/step-values.js";
import { owedUndoOf, successOf, UNDO_SCOPE, withFreshAttempts } from "../../model/undo.js";
import { waitOf, withoutWaits, withWaits } from "../../model/waits.js";
import { errorOf } from "../thrown.js";
import { Call, type CallListener, type Request } from "./call.js";
import { storeError } from "./errors.js";
import { failuresIn, findDoubtful, markHistory, type Failed } from "./history.js";
import type { Write } from "./journal-writer.js";
import { MovedSteps } from "./moved-steps.js";
import type { Run } from "./run.js";
import { StepScope, type TriedInVain } from "./step-scope.js";
import { UndoMarks } from "./undo-marks.js";
import type { Waits } from "./waits.js";

const Options = z.strictObject({
  attempts: z.int().min(1).optional(),
  backoffSeconds: z.union([Seconds, aFunction()], "must be seconds or a function").optional(),
  timeoutSeconds: Seconds.positive().optional(),
  undo: aFunction().optional(),
});

/** What a step or a send does. */
export interface Work {
  perform: (call: Call, context: StepContext) => unknown;
  options?: StepOptions;
  /** Changes the job's row in the write that stores the success. */
  onSuccess?: (job: Job) => Job;
  /** Makes the handler's value of the stored one. */
  map?: (value: never) => unknown;
}

export class Steps {
  /** The scopes of the steps that have had steps inside them. */
  readonly scopes: StepScope[] = [];
  /** By scope, the stored outcomes of the steps inside steps. */
  #inner: Map<string | undefined, Ended[]> | undefined;
  #moved: MovedSteps | undefined;
  #marks: UndoMarks | undefined;

  constructor(
    private readonly run: Run & CallListener,
    private readonly waits: Waits,
    private readonly contents: Contents,
  ) {}

  /** Resolves once the steps under way that have an `undo` have ended. */
  async whenUndoableEnded(): Promise<void> {
    await this.#marks?.whenEnded();
  }

  /** Gives nothing unless the step has an `undo` that may yet be needed. */
  #marksFor({ options }: Work): UndoMarks | undefined {
    if (!options?.undo || this.run.isUndoing) return undefined;
    return (this.#marks ??= new UndoMarks(this.run, this.contents));
  }

  /** The step whose function is running this code, if there is one. */
  get current(): StepScope | undefined {
    const scope = currentStep();
    return scope instanceof StepScope && scope.run === this.run ? scope : undefined;
  }

  step(
    name: string,
    work: (context?: StepContext) => unknown,
    options?: StepOptions,
  ): Promise<unknown> {
    return this.run.call("step", name, () => {
      if (typeof work !== "function")
        throw new PermanentError(
          `The step ${quote(name)} needs a function to call, not its value.`,
        );
      if (options !== undefined) this.#check(name, options);
      return this.request({ options, perform: (_, context) => (options ? work(context) : work()) });
    });
  }

  #check(name: string, options: StepOptions): void {
    const { error } = Options.safeParse(options);
    const wrong = `The step ${quote(name)} is wrongly called.`;
    if (error) throw new PermanentError(`${wrong} ${describeIssues(error.issues)}`);
    if (this.current && (options.attempts ?? options.backoffSeconds) !== undefined)
      throw new PermanentError(
        `${wrong} A step inside a step takes no attempts. Give them to the outer one.`,
      );
    if (this.current && options.undo)
      throw new PermanentError(
        `${wrong} A step inside a step takes no undo. Give it to the outer one.`,
      );
  }

  request(work: Work): Request {
    const { run } = this;
    const { map = (value): unknown => value } = work;
    const request: Request = {
      start: (call) => {
        // A step that is between two of its own tries has a time.
        if (!call.within && waitOf(run.lease.job, call)) this.#backOff(call, work, request);
        else this.#begin(call, work, request);
      },
      read: (entry) => {
        const { name, value, encoding } = entry;
        this.#marksFor(work)?.noteAdded(entry);
        const decode = (text?: string): unknown =>
          map(decodeValue(name, { text, encoding }) as never);
        return typeof value === "object" ? run.writer.load(value).then(decode) : decode(value);
      },
      unstored: async (call) =>
        map((await work.perform(call, { signal: run.signal, attempt: 1 })) as never),
    };
    const undo = work.options?.undo;
    if (undo && run.isUndoing) {
      request.finish = inThisContext((call: Call) =>
        this.#perform(call, { ...work, onSuccess: withFreshAttempts }, request),
      );
      request.undo = inThisContext(async (call: Call, entry: Entry) => {
        const { value, encoding } = successOf(entry);
        return this.#undo(
          call,
          undo,
          await request.read({ ...(entry as Ended), value, encoding }, call),
        );
      });
    }
    return request;
  }

  /** Runs an undo as a step of its own, which has the name of the one that it undoes. */
  #undo(step: Call, undo: NonNullable<StepOptions["undo"]>, value: unknown): Promise<void> {
    const { run } = this;
    const playback = run.innerPlayback(step, UNDO_SCOPE, []);
    const attempt = run.lease.job.failures + 1;
    const work: Work = {
      perform: async (_, { signal }) => void (await undo(value, { signal, attempt })),
      onSuccess: withFreshAttempts,
    };
    const call = new Call("step", step.name, playback, step.previous, run);
    return this.#perform(call, work, this.request(work));
  }

  /** The outcomes inside a step, from earlier runs of its function. */
  #storedIn(within: string): Ended[] {
    this.#inner ??= groupBy(
      endedIn(this.contents).filter((entry) => entry.within),
      (entry) => entry.within,
    );
    const now = this.scopes.flatMap(({ playback }) =>
      playback.within === within ? playback.calls : [],
    );
    const ids = new Set([...(this.#inner.get(within) ?? []), ...now].map(idOf));
    const entries = [...ids].map((id) => this.contents.entries.get(id)).filter(hasOutcome);
    return entries.sort((a, b) => a.position - b.position);
  }

  #backOff(call: Call, work: Work, request: Request, hasJustFailed = false): void {
    const retry = inThisContext(() => this.#begin(call, work, request));
    this.waits.add(call, { request, retry, hasJustFailed });
  }

  #begin(call: Call, work: Work, request: Request): void {
    const { run } = this;
    const outer = this.current;
    if (!call.known) run.writer.unnamed.add(call);
    const running = run.track([call], this.#perform(call, work, request));
    outer?.running.add(running);
    this.#marksFor(work)?.follow(running);
  }

  async #perform(call: Call, work: Work, request: Request): Promise<void> {
    const { run } = this;
    const { writer, engine, lease } = run;
    const before = this.waits.saveAbandoned() ?? writer.saveGiven(this.#mustBeNamed(call));
    const marked = this.#marksFor(work)?.mark(call);
    if (marked ?? before) {
      const [mayStart = true] = await Promise.all([marked, before]);
      if (!mayStart) return;
    }
    const at = (): number => engine.clock.now();
    const hasUndo = work.options?.undo && true;
    const moved = run.isUndoing
      ? undefined
      : (this.#moved ??= new MovedSteps(run.top, this.contents)).take(call);
    if (moved) {
      const { value, encoding } = moved;
      call.serial = moved.serial;
      const lines = patch([moved], { isForgotten: true, isLeftOut: true, hasUndo: false });
      return run.end(call, { at: moved.at, value, encoding, hasUndo }, request, { lines });
    }
    const wait = call.within ? undefined : waitOf(lease.job, call);
    const attempt = (wait?.tries ?? 0) + 1;
    const scope = new StepScope(run, call, (within) => this.#storedIn(within));
    const action = call.within === UNDO_SCOPE ? "undo" : "step";
    const about = { action, name: call.name, queue: run.queue.name, job: lease.job.id } as const;
    const outcome = await tracedStep(about, run.signal, () => this.#try(scope, work, attempt));
    if ("error" in outcome) {
      scope.failure = outcome;
      return this.#fail(scope, outcome, work, request, attempt);
    }
    // Its function may have taken the end of the attempt for the failure of a step inside it.
    if (scope.hasInner && scope.playback.isCutShort) run.signal.throwIfAborted();
    const { text, encoding } = encodeValue(outcome.value);
    const value = await writer.store(text);
    const edit = (held: Job): Job => {
      const ended = wait ? withoutWaits(held, call) : held;
      const job = work.onSuccess?.(ended) ?? ended;
      return call.known?.hasFailed ? { ...job, failures: 0 } : job;
    };
    await run.end(call, { at: at(), value, encoding, hasUndo }, request, { edit });
  }

  /** A step that may begin because of a failure is stored first. A run that dies would leave no other sign of it. */
  #mustBeNamed(call: Call): boolean {
    const { top } = this.run;
    if (!top.isAfterFailure || call.within) return false;
    if (top.unfinished === 1) top.isAfterFailure = false;
    return !call.known;
  }

  async #try(scope: StepScope, { perform, options }: Work, attempt: number): Promise<Tried> {
    const { signal, engine } = this.run;
    const { call } = scope;
    const { timeoutSeconds } = options ?? {};
    let cancel: (() => void) | undefined;
    this.run.runningSteps.add(call);
    try {
      if (timeoutSeconds === undefined)
        return { value: await runInStep(scope, () => perform(call, { signal, attempt })) };
      const timeout = new AbortController();
      const context = { signal: AbortSignal.any([signal, timeout.signal]), attempt };
      return await new Promise<Tried>((resolve, reject) => {
        cancel = engine.clock.after(1000 * timeoutSeconds, () => {
          const error = new DOMException(
            `The step ${quote(call.name)} timed out after ${timeoutSeconds} s.`,
            "TimeoutError",
          );
          resolve((scope.failure = { error, isTimeout: true }));
          timeout.abort(error);
        });
        Promise.resolve(runInStep(scope, () => perform(call, context))).then(
          (value) => resolve({ value }),
          reject,
        );
      });
    } catch (error) {
      return { error };
    } finally {
      cancel?.();
      this.run.runningSteps.delete(call);
      if (scope.hasInner) this.scopes.push(scope);
    }
  }

  async #fail(
    scope: StepScope,
    { error, isTimeout }: TriedInVain,
    work: Work,
    request: Request,
    attempt: number,
  ): Promise<void> {
    const { run } = this;
    const { engine, queue, writer, signal } = run;
    const { call } = scope;
    const inner = scope.hasInner ? await this.#judgeInner(scope, error, isTimeout) : undefined;
    // The abort may be what it failed of, so the next attempt runs it again.
    if (signal.aborted) throw error;
    const { backoffSeconds, attempts = backoffSeconds === undefined ? undefined : queue.attempts } =
      work.options ?? {};
    const write: Write = { lines: inner?.lines };
    if (run.isUndoing && (!call.within || call.within === UNDO_SCOPE)) {
      await writer.save(write);
      throw error;
    }
    const marks = this.#marksFor(work);
    const isPostponed = error instanceof RetryAfter;
    const at = engine.clock.now();
    const noted = (job: Job): Job =>
      isPostponed ? job : withError(job, { ...errorOf(error), step: call.name, try: attempt }, at);
    const mayRetry =
      attempts !== undefined && !(error instanceof PermanentError) && !inner?.isHistory;
    if (mayRetry && (isPostponed || attempt < attempts)) {
      const seconds =
        isPostponed || error instanceof DelayedFailure
          ? error.seconds
          : (chosenBackoff(backoffSeconds, attempt) ?? queue.retrySeconds(attempt));
      const until = engine.clock.now() + Math.ceil(1000 * Math.min(seconds, MAX.seconds));
      const wait = { ...begunOf(call), tries: isPostponed ? attempt - 1 : attempt, until };
      marks?.unmark(call);
      await writer.save({ ...write, edit: (job) => withWaits(noted(job), [wait]) });
      return this.#backOff(call, work, request, true);
    }
    if (attempts !== undefined) write.edit = (job) => withoutWaits(noted(job), call);
    else if (waitOf(run.lease.job, call)) write.edit = (job) => withoutWaits(job, call);
    const stored = await storeError(writer, error);
    const flags = { isExhausted: attempts !== undefined || undefined, isHistory: inner?.isHistory };
    // The failure itself may never be stored, and the step must not seem to be under way then.
    marks?.unmark(call);
    const failure = { ...stored, ...flags, ...owedUndoOf(call.known), at: engine.clock.now() };
    await run.end(call, failure, { error }, write);
  }

  /**
   * Decides which failures inside a failed step are history, and says whether its error is one of
   * them. A probe runs no step's function, so any later call counts as going on.
   */
  async #judgeInner(
    { playback, running }: StepScope,
    error: unknown,
    isTimeout = false,
  ): Promise<Required<Pick<Write, "lines">> & { isHistory?: true }> {
    const count = playback.calls.length;
    // Otherwise the step's next try might run them a second time meanwhile.
    if (!isTimeout) for (const work of running) await work;
    playback.hasFailed = true;
    markHistory(playback, findDoubtful(playback, count));
    const failures = failuresIn(playback);
    const entriesOf = (isHistory: boolean): Ended[] =>
      failures.flatMap(({ failure, ended }: Failed) =>
        !!failure.isHistory === isHistory ? ended : [],
      );
    if (!this.run.signal.aborted) this.run.forget(entriesOf(false));
    return {
      lines: [
        ...patch(
          entriesOf(true).filter(({ isHistory }) => !isHistory),
          { isHistory: true },
        ),
        ...patch(entriesOf(false), { isForgotten: true, hasFailed: true }),
      ],
      isHistory:
        failures.findLast(({ failure }) => failure.error === error)?.failure.isHistory || undefined,
    };
  }
}

type Tried = { value: unknown } | TriedInVain;
