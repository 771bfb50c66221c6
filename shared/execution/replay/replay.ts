/**
 * One run of a handler, against its job's journal.
 *
 * The handler always runs from the top. Each call of a step, a send or a wait is looked up by its name,
 * and by how often that name has been used. If the journal has its outcome, the handler is given that,
 * in the stored order. If not, the call is done, and its outcome is stored and then given in its turn.
 * A wait that has not ended gives nothing, so no `catch` can swallow it. Once the handler can get no
 * further without such a wait, the run ends and the job is suspended. So every run takes one path,
 * and goes on from where the last one stopped.
 *
 *                  has an outcome
 *     a call ──┬────────────────────────────────────────────────────┬──> its turn ──> the handler
 *              │ has none                                           │    (turns.ts)
 *              └──> may it start? ──> run it (steps.ts, sends.ts) ──┤
 *                 (changed-code.ts)   or wait (waits.ts) ───────────┘ stored first (journal-writer.ts)
 *                        │                  │
 *                     diverged          suspended
 *
 * A failure is an outcome like any other. If the attempt then fails, the failures that the handler has
 * not gone on from are forgotten, so that those steps run again (history.ts).
 */
import { PermanentError } from "../../base/errors.js";
import { MAX } from "../../base/limits.js";
import { currentStep } from "../../base/scope.js";
import { groupBy } from "../../base/tasks.js";
import { quote } from "../../base/text.js";
import type { Engine } from "../../engine/engine.js";
import { begunOf, hasOutcome, idOf, journalOf, patch } from "../../model/journal.js";
import { waitTypeOf, withJournal } from "../../model/journal.js";
import type { Begun, Contents, Ended, Entry, Kind, Outcome, Wait } from "../../model/journal.js";
import type { Queue } from "../../model/queue.js";
import type { AttemptResult } from "../../model/transitions.js";
import { withLeaving, withoutWait } from "../../model/waits.js";
import { StorageError } from "../../storage/store.js";
import type { Lease } from "../lease.js";
import { Call, type CallListener, type Request, type Result } from "./call.js";
import { ChangedCode, isSameKind, otherKind } from "./changed-code.js";
import { readError } from "./errors.js";
import type { Judge } from "./history.js";
import type { JournalWriter, Write } from "./journal-writer.js";
import { Steps, StepScope } from "./steps.js";
import { Turns, type TurnsOptions } from "./turns.js";
import { Waits } from "./waits.js";
import { WatchedPromise } from "./watched-promise.js";

/** What the runs of one attempt share. */
export interface Holder {
  engine: Engine;
  queue: Queue;
  lease: Lease;
  signal: AbortSignal;
  writer: JournalWriter;
}

export interface ReplayOptions {
  contents: Contents;
  /** The ids of the calls that a probe has shown to be added. */
  added: ReadonlySet<string>;
  /** Makes the run a probe that only replays. */
  judge?: Judge;
  /** Called as soon as the handler throws, while its steps may still be running. */
  onThrow?: (error: unknown) => void;
  /** Called if the handler ends or makes a call after the run has ended. */
  onLate?: (call?: Call, request?: Request) => void;
}

/** How a run ends, unless that is with its handler. `added` asks for a run in earnest. */
export type CutOff = AttemptResult | "added" | undefined;

const DEFAULT_PATIENCE_SECONDS = 30;
const STOPPED: AttemptResult = { type: "stopped" };

export class Replay implements Holder, CallListener {
  readonly engine: Engine;
  readonly queue: Queue;
  readonly lease: Lease;
  readonly signal: AbortSignal;
  readonly writer: JournalWriter;
  readonly startedAt: number;
  readonly top: Turns;
  readonly steps: Steps;
  readonly waits: Waits;
  readonly changes: ChangedCode;
  /** The position of the next outcome. */
  nextPosition = 0;
  /** How the handler ended, and how many calls it had made by then. */
  handlerEnd: (({ value: unknown } | { error: unknown }) & { calls: number }) | undefined;
  /** The promises that have failed, in that order. */
  readonly rejections: { error: unknown; promise: { isUsed: boolean } }[] = [];
  /** Whether it has run a step, or begun or ended a wait. */
  hasWorked = false;
  /** Whether an abort kept a step from its work. */
  isCutShort = false;
  readonly #entries: Map<string, Entry>;
  readonly #openWaits: Map<string, Wait>;
  readonly #promised = new WeakMap<object, Call>();
  /** The last call of each name, inside a step or not. */
  readonly #lastCalls = new Map<string, Call>();
  #serials: Map<string, number> | undefined;
  #count: number;
  #tooMany: PermanentError | undefined;
  #waitsEnded = 0;
  #busy = 0;
  #mustGoOn: boolean;
  #cutOff: CutOff;
  #isOver = false;
  #cancelEnd: (() => void) | undefined;
  #onEnd: (cutOff: CutOff) => void = () => {};
  #unlisten: (() => void) | undefined;

  constructor(
    holder: Holder,
    private readonly options: ReplayOptions,
  ) {
    ({ engine: this.engine, queue: this.queue, lease: this.lease } = holder);
    ({ signal: this.signal, writer: this.writer } = holder);
    this.startedAt = this.engine.clock.now();
    const journal = journalOf(this.lease.job);
    this.#entries = options.contents.entries;
    this.#openWaits = new Map(journal.waits.map((wait) => [idOf(wait), wait]));
    this.#count = journal.waits.length;
    this.#mustGoOn = journal.goesOnMs !== undefined;
    const path: Ended[] = [];
    for (const entry of this.#entries.values()) {
      this.nextPosition = Math.max(this.nextPosition, (entry.position ?? -1) + 1);
      if (!hasOutcome(entry)) continue;
      this.#count++;
      if (!entry.within && !entry.isLeftOut) path.push(entry);
    }
    const waits = [...this.#openWaits].flatMap(([id, wait]) =>
      waitTypeOf(wait) && !wait.isLeftOut && !hasOutcome(this.#entries.get(id)) ? wait : [],
    );
    this.top = new Turns(this.#turnsOptions(), path, waits);
    this.changes = new ChangedCode(this, journal, path, options.added);
    this.steps = new Steps(this, options.contents);
    this.waits = new Waits(this, options.contents);
  }

  /** Resolves once the handler has ended or must wait, and every step and send that it started has ended. */
  run(handler: () => unknown): Promise<CutOff> {
    return new Promise((resolve) => {
      this.#onEnd = resolve;
      const end = (outcome: { value: unknown } | { error: unknown }): void => {
        if (this.#isOver) return this.options.onLate?.();
        this.handlerEnd = { ...outcome, calls: this.top.calls.length };
        if ("error" in outcome && !this.isProbe) this.options.onThrow?.(outcome.error);
        // Most handlers make no call.
        if (this.#unlisten || this.options.judge) this.poke();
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
    this.#cancelEnd?.();
    this.#unlisten?.();
    this.top.stop();
    this.waits.stop();
    this.#onEnd(cutOff);
  }

  /** What a probe returns, throws or logs counts for nothing. */
  get isProbe(): boolean {
    return !!(this.options.judge ?? this.changes.answered);
  }

  get isBusy(): boolean {
    return this.#busy > 0;
  }

  get hasHandlerEnded(): boolean {
    return !!this.handlerEnd;
  }

  /** The calls that may have been made because of a failure. Those after the handler's throw were not. */
  get countedCalls(): number {
    return (this.hasThrown ? this.handlerEnd?.calls : undefined) ?? this.top.calls.length;
  }

  get hasThrown(): boolean {
    return !!this.handlerEnd && "error" in this.handlerEnd;
  }

  /** The step whose function is running this code, if there is one. */
  get step(): StepScope | undefined {
    const scope = currentStep();
    return scope instanceof StepScope && scope.replay === this ? scope : undefined;
  }

  callOf(promise: unknown): Call | undefined {
    return promise instanceof WatchedPromise ? this.#promised.get(promise) : undefined;
  }

  /** `prepare` checks the arguments, and may throw. It is told whether the call has been made in earnest before. */
  call(kind: Kind, name: string, prepare: (isStored: boolean) => Request): Promise<unknown> {
    const isWait = !!waitTypeOf({ kind });
    const { step } = this;
    const turns = step && !isWait ? step.turns : this.top;
    const call = new Call(kind, name, turns, turns.lastOf.get(name), this);
    const promise = call.promise as WatchedPromise<unknown>;
    if (isWait) this.#promised.set(promise, call);
    if (!this.#unlisten && !this.#isOver) this.#listen();
    try {
      if (this.#cutOff) return promise;
      if (this.#isOver)
        return (this.options.onLate?.(call, isWait ? undefined : prepare(false)), promise);
      if (step && isWait) throw insideStep(name);
      if (!isWait && this.signal.aborted) this.isCutShort = true;
      if (!isWait) this.signal.throwIfAborted();
      this.#make(call, prepare);
    } catch (error) {
      call.isRefused = true;
      promise.reject(error);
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
    const { turns, id } = call;
    const known = (call.known = this.#entries.get(id));
    const wait = this.#openWaits.get(id);
    let stored: Ended | Wait | undefined = hasOutcome(known) ? known : wait;
    if (!known && !wait) this.#checkName(call.name);
    if (stored && !isSameKind(stored, call)) {
      if (!this.changes.acceptsChanges) return void (this.#cutOff = otherKind(stored, call));
      stored = this.#replace(stored, turns);
    }
    if (!stored && this.#count >= MAX.steps)
      throw (this.#tooMany ??= new PermanentError(
        `A job may have ${MAX.steps} steps and waits at most.`,
      ));
    const request = prepare(!!stored);
    if (!stored) this.#count++;
    if (!stored && !known) this.#wentOn();
    if (!turns.isInTurn) call.lagMs = this.engine.clock.now() - this.startedAt;
    call.waitsEnded = this.#waitsEnded;
    this.#lastCalls.set(call.name, call);
    turns.note(call, stored);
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
    if (judge) judge.onCall(call, () => ended && this.#deliver(call, ended, request));
    else if (ended) this.#deliver(call, ended, request);
    else if (!stored && !call.within) this.changes.onNew(call, () => request.start(call));
    else if (!this.changes.answered) request.start(call);
    else if (call.isAdded) this.answer(call);
  }

  #checkName(name: string): void {
    if (typeof name !== "string" || name === "" || name.length > MAX.stepNameCharacters) {
      const given = typeof name === "string" ? quote(name) : `a ${typeof name}`;
      throw new PermanentError(
        `A step's name has 1 to ${MAX.stepNameCharacters} characters, and is not ${given}.`,
      );
    }
    const last = this.#lastCalls.get(name);
    if (!last || last.waitsEnded < this.#waitsEnded) return;
    if (last.failure && last.givenAt !== undefined) return;
    for (let turns: Turns | undefined = last.turns; turns; turns = turns.outer)
      if (turns.hasFailed) return;
    const rule =
      "A name may be used again only after a wait has ended, or after its step has failed.";
    throw new PermanentError(`The step name ${quote(name)} is used twice. ${rule}`);
  }

  /** Forgets an entry or an open wait whose name is now that of another kind of call. */
  #replace(stored: Ended | Wait, turns: Turns): undefined {
    turns.uncalled.delete(stored);
    if ("position" in stored) this.writer.note({ lines: patch([stored], { isForgotten: true }) });
    else
      this.writer.note({
        edit: (job, now) => withLeaving(withoutWait(job, stored), [stored], now, true),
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
      const { sends = [] } = this.lease.job;
      const all = [...this.#entries.values(), ...this.#openWaits.values(), ...sends];
      const numbered = all.filter(({ serial }) => serial !== undefined);
      this.#serials = new Map();
      for (const [name, calls] of groupBy(numbered, (call) => call.name))
        this.#serials.set(name, Math.max(...calls.map(({ serial = 0 }) => serial + 1)));
    }
    const serial = this.#serials.get(name) ?? 0;
    this.#serials.set(name, serial + 1);
    return serial;
  }

  /** The turns of the steps inside a step. */
  innerTurns(outer: Call, within: string, stored: Ended[]): Turns {
    const turns = new Turns(this.#turnsOptions(), stored, [], outer.began, within, outer.turns);
    turns.run();
    return turns;
  }

  #turnsOptions(): TurnsOptions {
    return {
      clock: this.engine.clock,
      onRest: () => this.#rest(),
      patienceFor: (holders) => {
        if (this.options.judge) return Infinity;
        const lagMs = holders.reduce((most, { lagMs = 0 }) => Math.max(most, lagMs), 0);
        return this.#patience(lagMs, this.changes.isStrict);
      },
    };
  }

  /** A plain `await` may take twice as long as it once did, and a second more. A job with much to lose is given longer. */
  #patience(lagMs: number, isLong: boolean): number {
    const { patienceSeconds = DEFAULT_PATIENCE_SECONDS } = this.engine.host;
    const ms = Math.max(1000 + 2 * lagMs, isLong ? 1000 * patienceSeconds : 0);
    return Math.min(ms, 500 * this.queue.timeoutSeconds);
  }

  /** How long the handler may take to make a call again, once it has been given all that came before. */
  patienceForLag({ lagMs }: Begun): number {
    return lagMs === undefined ? 0 : this.#patience(lagMs, false);
  }

  /** The run lasts until this work has ended. If it throws, the attempt has been aborted. */
  track(calls: Call[], work: Promise<void>): Promise<void> {
    this.#busy++;
    this.hasWorked ||= calls.some((call) => !waitTypeOf(call));
    return work
      .catch((error: unknown) => calls.forEach((call) => this.abort(call, error)))
      .then(() => (this.#busy--, this.poke()));
  }

  /** Ends a call with an error that is not its own, and is not stored. */
  abort(call: Call, error: unknown): void {
    this.writer.unnamed.delete(call);
    // A `catch` must not take the end of the attempt for the end of its wait.
    if (waitTypeOf(call) && this.signal.aborted) this.#cutOff ??= STOPPED;
    else if (!call.ended) call.promise?.reject(error);
    this.isCutShort ||= this.signal.aborted;
  }

  /**
   * Stores a call's outcome, and gives it in its turn. `give` is the result, or how to read it. A
   * failure that nothing is under way beside is stored only once the handler goes on.
   */
  async end(
    call: Call,
    outcome: Omit<Outcome, "position">,
    give: Result | Request,
    write: Write = {},
  ): Promise<void> {
    const { writer } = this;
    const entry: Ended = { ...begunOf(call), ...outcome, position: this.nextPosition++ };
    const whole = { ...write, lines: [...(write.lines ?? []), entry] };
    writer.unnamed.delete(call);
    const isAlone = !call.within && this.top.unfinished === 1 && call.began === this.top.began;
    if (entry.threw && isAlone && call.isWanted && !write.lines?.length && !write.edit)
      writer.failure = whole;
    else {
      let isStored = true;
      await writer.save({ ...whole, onlyIf: (job) => (isStored = write.onlyIf?.(job) ?? true) });
      if (!isStored) return;
    }
    this.#entries.set(call.id, entry);
    this.waits.onEnd(call, entry);
    this.#deliver(call, entry, give);
  }

  /** Forgets the failures inside a step, so that they run again if that step does. */
  forget(entries: Ended[]): void {
    for (const entry of entries) this.#entries.set(idOf(entry), { ...entry, isForgotten: true });
    this.#count -= entries.length;
  }

  #deliver(call: Call, entry: Ended, give: Result | Request): void {
    call.ended = entry;
    if (entry.error !== undefined) call.failure = { isHistory: entry.isHistory };
    const { position, began, lagMs } = entry;
    const result = "read" in give ? this.#read(call, entry, give) : give;
    call.turns.add({
      position,
      began,
      lagMs,
      call,
      result,
      give: (given) => this.#give(call, given),
    });
  }

  #read(call: Call, entry: Ended, { read }: Request): Result | Promise<Result> {
    if (entry.isClosed) return { isClosed: true };
    const failed = (error: unknown): Result => {
      if (!this.signal.aborted || !(error instanceof StorageError)) return { error };
      this.abort(call, error);
      return waitTypeOf(call) ? { isClosed: true } : { error };
    };
    try {
      const value = entry.threw ? readError(this.writer, entry) : read(entry, call);
      return value instanceof Promise
        ? value.then((read: unknown) => ({ value: read }), failed)
        : { value };
    } catch (error) {
      return failed(error);
    }
  }

  /** Gives a call nothing, in a probe. */
  answer(call: Call): void {
    const give = (result: Result): void => this.#give(call, result);
    const position = this.top.began - 1;
    this.top.add({ position, began: Infinity, call, result: { value: undefined }, give });
  }

  #give(call: Call, result: Result): void {
    if (waitTypeOf(call) && !("isClosed" in result) && !call.ended?.threw) this.#waitsEnded++;
    if (call.failure && "error" in result) call.failure.error = result.error;
    call.settle(result);
    this.#cancelEnd?.();
  }

  onUse(call: Call): void {
    if (this.step && this.waits.drop(call)) call.promise?.reject(insideStep(call.name));
    this.poke();
  }

  onFailure(error: unknown, promise: WatchedPromise<unknown>): void {
    this.rejections.push({ error, promise });
  }

  /** Has the run look at what to do next, once the handler has got as far as it can. */
  poke(): void {
    this.#cancelEnd?.();
    this.top.run();
  }

  #rest(): void {
    const { top, changes, waits, signal } = this;
    if (this.#isOver || !top.isResting) return;
    if (signal.aborted && (this.isProbe || changes.isPending || top.isHeld))
      this.#cutOff ??= STOPPED;
    if (this.#cutOff || (this.hasThrown && !this.isProbe)) return this.#endIfIdle(this.#cutOff);
    if (this.options.judge) return this.#judge(this.options.judge);
    if (changes.isPending) {
      this.#cutOff = changes.decide();
      return this.#cutOff || !changes.isPending ? this.poke() : undefined;
    }
    if (top.isHeld) return;
    if (!top.outwait(waits.holders())) return signal.aborted ? this.#endIfIdle(STOPPED) : undefined;
    waits.look();
    if (this.isBusy) return;
    const awaited = waits.awaited(this.hasHandlerEnded);
    if (awaited.length === 0) return this.hasHandlerEnded ? this.#endIfIdle(undefined) : undefined;
    const { goesOnMs = 0 } = journalOf(this.lease.job);
    const mustGoOn = this.#mustGoOn && !this.hasHandlerEnded && !signal.aborted;
    if (mustGoOn && !top.hasWaited(this.#patience(goesOnMs, true))) return;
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
    this.#cancelEnd?.();
    if (!this.isBusy) this.#cancelEnd = this.engine.clock.after(0, () => this.stop(cutOff));
  }
}

function insideStep(name: string): PermanentError {
  return new PermanentError(
    `The wait ${quote(name)} is inside a step. Move it out of the step's function.`,
  );
}
