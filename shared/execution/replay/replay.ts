/**
 * One run of a handler, against its job's journal.
 *
 * The handler always runs from the top. Each call of a step, a send or a wait is looked up by its name,
 * and by how often that name has been used. If the journal has its outcome, the handler is given that,
 * in the stored order. If not, the call is done, and its outcome is stored and then given likewise.
 * A wait that has not ended gives nothing, so no `catch` can swallow it. Once the handler can get no
 * further without such a wait, the run ends and the job is suspended. So every run takes one path,
 * and goes on from where the last one stopped.
 *
 *                  has an outcome
 *     a call ──┬────────────────────────────────────────────────────┬──> delivery ──> the handler
 *              │ has none                                           │ (playback.ts)
 *              └──> may it start? ──> run it (steps.ts, sends.ts) ──┤
 *                 (changed-code.ts)   or wait (waits.ts) ───────────┘ stored first (journal-writer.ts)
 *                        │                  │
 *                     diverged          suspended
 *
 * A failure is an outcome like any other. If the attempt then fails, the failures that the handler has
 * not gone on from are forgotten, so that those steps run again (history.ts). Nothing new starts once
 * the handler has thrown, or an abort has cut a step short.
 */
import { PermanentError } from "../../base/errors.js";
import { MAX } from "../../base/limits.js";
import { groupBy } from "../../base/tasks.js";
import { quote } from "../../base/text.js";
import {
  hasOutcome,
  idOf,
  journalOf,
  patch,
  waitTypeOf,
  withJournal,
} from "../../model/journal.js";
import type { Begun, Contents, Ended, Kind, Wait } from "../../model/journal.js";
import { sendsOf } from "../../model/outbox.js";
import { withLeaving, withoutWaits } from "../../model/waits.js";
import { Call, type CallListener, type Request } from "./call.js";
import { ChangedCode, isSameKind, otherKind } from "./changed-code.js";
import type { Collector } from "./collector.js";
import type { Judge } from "./history.js";
import { DEFAULT_PATIENCE_SECONDS, Run, type CutOff, type Holder } from "./run.js";
import { Steps } from "./steps.js";
import type { Playback } from "./playback.js";
import { Waits } from "./waits.js";
import { WatchedPromise } from "./watched-promise.js";
import { STOPPED } from "../supervisor.js";

export interface ReplayOptions {
  contents: Contents;
  /** The ids of the calls that a probe has shown to be added. */
  added: ReadonlySet<string>;
  /** Makes the run a probe that only replays. */
  judge?: Judge;
  /** Makes it a run that only replays, to collect the undos. */
  collector?: Collector;
  /** Called as soon as the handler throws, while its steps may still be running. */
  onThrow?: (error: unknown) => void;
  /** Called if the handler ends or makes a call after the run has ended. */
  onLate?: (call?: Call, request?: Request) => void;
}

export class Replay extends Run implements CallListener {
  readonly steps: Steps;
  readonly waits: Waits;
  readonly changes: ChangedCode;
  /** The promises that have failed, in that order. */
  readonly rejections: { error: unknown; promise: { isUsed: boolean }; isAfterThrow?: boolean }[] =
    [];
  readonly #openWaits: Map<string, Wait>;
  readonly #promised = new WeakMap<object, Call>();
  /** The last call of each name, inside a step or not. */
  readonly #lastCalls = new Map<string, Call>();
  #serials: Map<string, number> | undefined;
  #tooMany: PermanentError | undefined;
  #overLimit: Promise<unknown> | undefined;
  #mustGoOn: boolean;
  #isOver = false;
  #onStop: (cutOff: CutOff) => void = () => {};
  #unlisten: (() => void) | undefined;

  constructor(
    holder: Holder,
    private readonly options: ReplayOptions,
  ) {
    super(holder, options.contents);
    const journal = journalOf(this.lease.job);
    this.#openWaits = new Map(journal.waits.map((wait) => [idOf(wait), wait]));
    this.#mustGoOn = journal.goesOnMs !== undefined;
    this.waits = new Waits(this, options.contents);
    this.steps = new Steps(this, this.waits, options.contents);
    this.changes = new ChangedCode(this, this.waits, options.added);
  }

  /** Resolves once the handler has ended or must wait, and every step and send that it started has ended. */
  run(handler: () => unknown): Promise<CutOff> {
    return new Promise((resolve) => {
      this.#onStop = resolve;
      const end = (outcome: { value: unknown } | { error: unknown }): void => {
        if (this.#isOver) return this.options.onLate?.();
        this.handlerEnd = {
          ...outcome,
          calls: this.top.calls.length,
          turnStart: this.top.turnStart,
        };
        if ("error" in outcome && !this.isProbe) this.options.onThrow?.(outcome.error);
        // Most handlers make no call.
        if (this.#unlisten || this.options.judge || this.isUndoing) this.poke();
        else this.stop();
      };
      new Promise((resolve) => resolve(handler())).then(
        (value) => end({ value }),
        (error: unknown) => end({ error }),
      );
      this.top.run();
    });
  }

  /** Ends the run. No call settles after this. */
  stop(cutOff?: CutOff): void {
    this.#isOver = true;
    this.cancelEnd?.();
    this.#unlisten?.();
    this.top.stop();
    this.waits.stop();
    this.#onStop(cutOff);
  }

  get isProbe(): boolean {
    if (this.isUndoing) return !this.steps.current;
    return !!(this.options.judge ?? this.changes.answered);
  }

  get isUndoing(): boolean {
    return !!this.options.collector;
  }

  /** For a cancel. The run ends once its signal is aborted, which should wait for this. */
  async windDown(): Promise<void> {
    this.top.isPaused = true;
    await this.steps.whenUndoableEnded();
  }

  callOf(promise: unknown): Call | undefined {
    return promise instanceof WatchedPromise ? this.#promised.get(promise) : undefined;
  }

  call(kind: Kind, name: string, prepare: (isStored: boolean) => Request): Promise<unknown> {
    const isWait = !!waitTypeOf({ kind });
    const step = this.steps.current;
    const playback = step && !isWait ? step.playback : this.top;
    const call = new Call(kind, name, playback, playback.lastOf.get(name), this);
    const promise = call.promise as WatchedPromise<unknown>;
    if (isWait) this.#promised.set(promise, call);
    if (!this.#unlisten && !this.#isOver) this.#listen();
    try {
      if (step?.failure) {
        // The step has reported this error, so it need not be awaited a second time.
        promise.markUsed();
        throw step.failure.error;
      }
      // A `catch` must not take the end of the attempt for the failure of its step.
      if (isWait && this.top.isCutShort && !this.#isOver) this.cutOff ??= STOPPED;
      if (this.cutOff || (this.top.isPaused && !step)) return (this.poke(), promise);
      if (this.#isOver)
        return (this.options.onLate?.(call, isWait ? undefined : prepare(false)), promise);
      if (step && isWait) throw insideStep(name);
      if (!isWait && this.signal.aborted) playback.cutShort();
      if (!isWait) this.signal.throwIfAborted();
      if (this.options.collector && !step)
        this.#collect(call, prepare(true), this.options.collector);
      else this.#make(call, prepare);
    } catch (error) {
      const isOverLimit = !isWait && !!this.#tooMany && error === this.#tooMany;
      // Very many steps may follow the first that is over the limit, so they share one plain promise.
      if (isOverLimit && this.#overLimit) return this.#overLimit;
      if (isOverLimit) (this.#overLimit = promise.observe()).catch(() => {});
      call.isRefused = true;
      promise.fail(error);
    }
    this.poke();
    return promise;
  }

  #listen(): void {
    const poke = (): void => this.poke();
    this.signal.addEventListener("abort", poke);
    this.#unlisten = () => this.signal.removeEventListener("abort", poke);
  }

  #make(call: Call, prepare: (isStored: boolean) => Request): void {
    const { playback, id } = call;
    const known = (call.known = this.entries.get(id));
    const wait = this.#openWaits.get(id);
    let stored: Ended | Wait | undefined = hasOutcome(known) ? known : wait;
    // Another branch might otherwise go on from a failure that is about to be forgotten.
    if (!stored && !call.within && !this.isProbe && this.handlerEnd && "error" in this.handlerEnd)
      throw this.handlerEnd.error;
    if (!known && !wait) this.#checkName(call.name);
    if (stored && !isSameKind(stored, call)) {
      if (!this.changes.acceptsChanges) return void (this.cutOff = otherKind(stored, call));
      stored = this.#replace(stored, playback);
    }
    if (!stored && this.count >= MAX.steps)
      throw (this.#tooMany ??= new PermanentError(
        `A job may have ${MAX.steps} steps and waits at most.`,
      ));
    const request = prepare(!!stored);
    if (!stored) this.count++;
    if (!stored && !known) this.#wentOn();
    if (!playback.isDelivering) call.lagMs = this.engine.clock.now() - this.startedAt;
    call.waitsEnded = this.waitsGiven.length;
    if (!this.options.judge && (this.cutOff = this.changes.checkUse(call))) return;
    this.#lastCalls.set(call.name, call);
    playback.note(call, stored);
    if (stored) {
      ({
        began: call.began,
        lagMs: call.lagMs,
        isAdded: call.isAdded,
        serial: call.serial,
      } = stored);
      if (!call.within) this.changes.onStored(stored);
    }

    const { judge } = this.options;
    const ended = stored && "position" in stored ? stored : undefined;
    if (judge) judge.onCall(call, () => ended && this.deliver(call, ended, request));
    else if (ended) this.deliver(call, ended, request);
    else if (!stored && !call.within) this.changes.onNew(call, () => request.start(call));
    else if (!this.changes.answered) request.start(call);
    else if (call.isAdded) this.answer(call);
  }

  #collect(call: Call, request: Request, collector: Collector): void {
    const found = (call.known = this.entries.get(call.id));
    const known = found && isSameKind(found, call) ? found : undefined;
    const wait = this.#openWaits.get(call.id);
    this.top.note(call, hasOutcome(known) ? known : wait);
    if (known?.kind === "step") collector.onStep(this, { call, request });
    if (this.top.isPaused || known?.isUnderWay || (wait && !wait.isAdded)) return;
    const give = (): void => this.deliver(call, known as Ended, request);
    if (hasOutcome(known)) give();
    else collector.onUnknown(this, call, known?.position === undefined ? undefined : give);
  }

  #checkName(name: string): void {
    if (typeof name !== "string" || name === "" || name.length > MAX.stepNameCharacters) {
      const given = typeof name === "string" ? quote(name) : `a ${typeof name}`;
      throw new PermanentError(
        `A step's name has 1 to ${MAX.stepNameCharacters} characters, and is not ${given}.`,
      );
    }
    const last = this.#lastCalls.get(name);
    if (!last || last.waitsEnded < this.waitsGiven.length) return;
    if (last.failure && last.givenAt !== undefined) return;
    for (
      let playback: Playback<Call> | undefined = last.playback;
      playback;
      playback = playback.outer
    )
      if (playback.hasFailed) return;
    const rule =
      "A name may be used again only after a wait has ended, or after its step has failed.";
    throw new PermanentError(`The step name ${quote(name)} is used twice. ${rule}`);
  }

  /** Forgets an entry or an open wait whose name is now that of another kind of call. */
  #replace(stored: Ended | Wait, playback: Playback<Call>): undefined {
    playback.uncalled.delete(stored);
    if ("position" in stored) this.writer.note({ lines: patch([stored], { isForgotten: true }) });
    else
      this.writer.note({
        edit: (job, now) => withLeaving(withoutWaits(job, stored), [stored], now, "cancel"),
      });
    return undefined;
  }

  #wentOn(): void {
    if (!this.#mustGoOn) return;
    this.#mustGoOn = false;
    this.writer.note({ edit: (job) => withJournal(job, { goesOnMs: undefined }) });
  }

  /** Gives a send or a wait for children a number that no call of its name has had. */
  nextSerial(name: string): number {
    if (!this.#serials) {
      const sends = sendsOf(this.lease.job);
      const all = [...this.entries.values(), ...this.#openWaits.values(), ...sends];
      const numbered = all.filter(({ serial }) => serial !== undefined);
      this.#serials = new Map();
      for (const [name, calls] of groupBy(numbered, (call) => call.name))
        this.#serials.set(name, Math.max(...calls.map(({ serial = 0 }) => serial + 1)));
    }
    const serial = this.#serials.get(name) ?? 0;
    this.#serials.set(name, serial + 1);
    return serial;
  }

  protected patienceFor(entries: Begun[]): number {
    if (this.options.judge) return Infinity;
    const lagMs = entries.reduce((most, { lagMs = 0 }) => Math.max(most, lagMs), 0);
    return this.patience(lagMs, this.changes.isStrict);
  }

  protected onEnd(call: Call, entry: Ended): void {
    this.waits.onEnd(call, entry);
  }

  onUse(call: Call): void {
    if (this.steps.current && this.waits.drop(call)) call.promise?.fail(insideStep(call.name));
    this.poke();
  }

  onFailure(error: unknown, promise: WatchedPromise<unknown>): void {
    this.rejections.push({ error, promise, isAfterThrow: this.hasThrown });
  }

  protected onRest(): void {
    const { top, changes, waits, signal } = this;
    if (this.#isOver || !top.isResting) return;
    if (this.options.collector) return this.options.collector.onRest(this);
    if (top.isPaused) return signal.aborted ? this.#endIfIdle(STOPPED) : undefined;
    if (signal.aborted && (this.isProbe || changes.isPending || top.isDeferring))
      this.cutOff ??= STOPPED;
    if (this.cutOff || (this.hasThrown && !this.isProbe)) return this.#endIfIdle(this.cutOff);
    if (this.options.judge) return this.#judge(this.options.judge);
    if (changes.isPending) {
      this.cutOff = changes.decide();
      return this.cutOff || !changes.isPending ? this.poke() : undefined;
    }
    if (top.isDeferring) return;
    if (!top.outwait(waits.predecessors()))
      return signal.aborted ? this.#endIfIdle(STOPPED) : undefined;
    waits.look();
    if (this.isBusy) return;
    const awaited = waits.awaited(this.hasHandlerEnded);
    if (awaited.length === 0) return this.hasHandlerEnded ? this.#endIfIdle(undefined) : undefined;
    const { goesOnMs = 0 } = journalOf(this.lease.job);
    const mustGoOn = this.#mustGoOn && !this.hasHandlerEnded && !signal.aborted;
    if (mustGoOn && !top.hasWaited(this.patience(goesOnMs, true))) return;
    this.#endIfIdle({ type: "waiting", ids: awaited.map(({ id }) => id) });
  }

  #judge(judge: Judge): void {
    const { patienceSeconds = DEFAULT_PATIENCE_SECONDS } = this.engine.host;
    const patienceFor = (call: Call): number =>
      Math.min(this.patienceForLag(call), 1000 * patienceSeconds);
    if (judge.isOver(this.top, patienceFor)) this.stop();
  }

  /** The event loop turns once more, since Node reports an unhandled rejection only then. */
  #endIfIdle(cutOff: CutOff): void {
    this.cancelEnd?.();
    if (!this.isBusy) this.cancelEnd = this.engine.clock.after(0, () => this.stop(cutOff));
  }
}

function insideStep(name: string): PermanentError {
  return new PermanentError(
    `The wait ${quote(name)} is inside a step. Move it out of the step's function.`,
  );
}
