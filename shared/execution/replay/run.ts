/**
 * What the parts of one run share: its playback, the work that it has under way, and the way from a call's
 * outcome to the journal and on to the handler. replay.ts decides what each call does, and when the run ends.
 */
import type { Engine } from "../../engine/engine.js";
import type { Starter } from "../../engine/starter.js";
import {
  begunOf,
  firstOf,
  hasOutcome,
  idOf,
  journalOf,
  nextPositionIn,
  waitTypeOf,
} from "../../model/journal.js";
import type { Begun, Contents, Ended, Entry, Kind, Place } from "../../model/journal.js";
import type { Queue } from "../../model/queue.js";
import type { AttemptResult } from "../../model/transitions.js";
import { StorageError } from "../../storage/store.js";
import type { Lease } from "../lease.js";
import type { Call, Ending, Request } from "./call.js";
import { readError } from "./errors.js";
import type { JournalWriter, Write } from "./journal-writer.js";
import { Playback, type Result, type PlaybackOptions } from "./playback.js";
import { STOPPED } from "../supervisor.js";

/** What the runs of one attempt share. */
export interface Holder {
  engine: Engine;
  queue: Queue;
  lease: Lease;
  signal: AbortSignal;
  writer: JournalWriter;
  starter: Starter | undefined;
  /** Has the handler's timeout count from so long after now, and says whether the attempt has time for that. */
  restartTimeout: (afterMs: number) => boolean;
}

/** How a run ends, unless that is with its handler. `added` asks for a run in earnest. */
export type CutOff = AttemptResult | "added" | undefined;

export const DEFAULT_PATIENCE_SECONDS = 30;

export abstract class Run implements Holder {
  readonly engine: Engine;
  readonly queue: Queue;
  readonly lease: Lease;
  readonly signal: AbortSignal;
  readonly writer: JournalWriter;
  readonly starter: Starter | undefined;
  readonly restartTimeout: Holder["restartTimeout"];
  readonly startedAt: number;
  readonly top: Playback<Call>;
  /** The stored outcomes that the handler is expected to ask for, in their order. */
  readonly path: Ended[] = [];
  /** The waits that have given the handler their outcome, stored ones included, in that order. */
  readonly waitsGiven: Call[] = [];
  /** The steps whose functions are running. */
  readonly runningSteps = new Set<Call>();
  /** The position of the next outcome. */
  nextPosition: number;
  /** How the handler ended, and how many calls it had made by then and before the last delivery. */
  handlerEnd:
    (({ value: unknown } | { error: unknown }) & { calls: number; turnStart: number }) | undefined;
  /** Whether it has run a step, or begun or ended a wait. */
  hasWorked = false;
  /** Whether a wait that was open has ended in this run. */
  hasWaitEnded = false;
  protected readonly entries: Map<string, Entry>;
  /** How many steps and waits the job has. */
  protected count: number;
  protected cutOff: CutOff;
  protected cancelEnd: (() => void) | undefined;
  #busy = 0;

  constructor(holder: Holder, contents: Contents) {
    const { entries } = contents;
    ({ engine: this.engine, queue: this.queue, lease: this.lease } = holder);
    ({ signal: this.signal, writer: this.writer } = holder);
    ({ starter: this.starter, restartTimeout: this.restartTimeout } = holder);
    this.startedAt = this.engine.clock.now();
    const { waits } = journalOf(this.lease.job);
    this.entries = entries;
    this.count = waits.length;
    this.nextPosition = nextPositionIn(contents);
    for (const entry of entries.values()) {
      if (!hasOutcome(entry)) continue;
      this.count++;
      if (!entry.within && !entry.isLeftOut) this.path.push(entry);
    }
    const open = waits.filter(
      (wait) => waitTypeOf(wait) && !wait.isLeftOut && !hasOutcome(entries.get(idOf(wait))),
    );
    this.top = new Playback(this.#playbackOptions(), this.path, open);
  }

  /** What a probe returns, throws or logs counts for nothing. */
  abstract get isProbe(): boolean;

  /** Whether the job is being undone. */
  abstract get isUndoing(): boolean;

  /** Makes a call for the handler. `prepare` checks the arguments, and may throw. It is told whether the call has been made in earnest before. */
  abstract call(
    kind: Kind,
    name: string,
    prepare: (isStored: boolean) => Request,
  ): Promise<unknown>;

  /** Called once an outcome is stored, before its delivery. */
  protected abstract onEnd(call: Call, entry: Ended): void;

  /** Called when the handler has got as far as it can. */
  protected abstract onRest(): void;

  /** How long these entries may take to be called, in milliseconds. */
  protected abstract patienceFor(entries: Begun[]): number;

  isStored(place: Place): boolean {
    return hasOutcome(this.entries.get(idOf(place)));
  }

  get isBusy(): boolean {
    return this.#busy > 0;
  }

  get hasHandlerEnded(): boolean {
    return !!this.handlerEnd;
  }

  /** The calls that may have been made because of a failure. None starts after the handler's throw. */
  get countedCalls(): number {
    return (this.hasThrown ? this.handlerEnd?.calls : undefined) ?? this.top.calls.length;
  }

  /** The failures before this position came before a call of an earlier run that this one has not made. */
  get unreached(): number {
    const made = new Set(this.top.calls.slice(0, this.countedCalls).map(({ id }) => id));
    const calls: Entry[] = [...this.entries.values(), ...journalOf(this.lease.job).waits];
    let position = 0;
    for (const call of calls) {
      const isGone = call.isLeftOut || (call.isForgotten && !call.hasFailed);
      if (!made.has(idOf(call)) && !call.within && !isGone)
        position = Math.max(position, call.began);
    }
    return position;
  }

  get hasThrown(): boolean {
    return !!this.handlerEnd && "error" in this.handlerEnd;
  }

  /** Has the run look at what to do next, once the handler has got as far as it can. */
  poke(): void {
    this.cancelEnd?.();
    this.top.run();
  }

  /** The playback of the steps inside a step. */
  innerPlayback(outer: Call, within: string, stored: Ended[]): Playback<Call> {
    const playback = new Playback(
      this.#playbackOptions(),
      stored,
      [],
      outer.began,
      within,
      outer.playback,
    );
    playback.run();
    return playback;
  }

  #playbackOptions(): PlaybackOptions {
    return {
      clock: this.engine.clock,
      onRest: () => this.onRest(),
      patienceFor: (entries) => this.patienceFor(entries),
    };
  }

  /** A plain `await` may take twice as long as it once did, and a second more. A job with much to lose is given longer. */
  protected patience(lagMs: number, isLong: boolean): number {
    const { patienceSeconds = DEFAULT_PATIENCE_SECONDS } = this.engine.host;
    const ms = Math.max(1000 + 2 * lagMs, isLong ? 1000 * patienceSeconds : 0);
    return Math.min(ms, 500 * this.queue.timeoutSeconds);
  }

  /** How long the handler may take to make a call again, once it has been given all that came before. */
  patienceForLag({ lagMs }: Pick<Begun, "lagMs">): number {
    return lagMs === undefined ? 0 : this.patience(lagMs, false);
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
    if (waitTypeOf(call) && this.signal.aborted) this.cutOff ??= STOPPED;
    else if (!call.ended) call.promise?.fail(error);
    if (this.signal.aborted) call.playback.cutShort();
  }

  /**
   * Stores a call's outcome, and delivers it in its order. `give` is the result, or how to read it. A
   * failure or a final outcome that nothing is under way beside is stored only once the handler goes on.
   */
  async end(
    call: Call,
    { isFinal, ...outcome }: Omit<Ending, "result">,
    give: Result | Request,
    write: Write = {},
  ): Promise<void> {
    const { writer } = this;
    const first = firstOf(call.known);
    const entry: Ended = { ...begunOf(call), ...outcome, first, position: this.nextPosition++ };
    const whole = { ...write, lines: [...(write.lines ?? []), entry] };
    writer.unnamed.delete(call);
    const isAlone = !call.within && this.top.unfinished === 1 && call.began === this.top.began;
    if (entry.threw && isAlone && call.isWanted && !write.lines?.length && !write.edit)
      writer.failure = whole;
    else if (isFinal && isAlone) writer.noteGiven(whole);
    else {
      let isStored = true;
      await writer.save({ ...whole, onlyIf: (job) => (isStored = write.onlyIf?.(job) ?? true) });
      if (!isStored) return;
    }
    this.entries.set(call.id, entry);
    this.onEnd(call, entry);
    this.deliver(call, entry, give);
  }

  /** Forgets the failures inside a step, so that they run again if that step does. */
  forget(entries: Ended[]): void {
    for (const entry of entries) this.entries.set(idOf(entry), { ...entry, isForgotten: true });
    this.count -= entries.length;
  }

  protected deliver(call: Call, entry: Ended, give: Result | Request): void {
    call.ended = entry;
    if (entry.error !== undefined) call.failure = { isHistory: entry.isHistory };
    const { position, began, lagMs } = entry;
    const result = "read" in give ? this.#read(call, entry, give) : give;
    call.playback.add({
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
    if (waitTypeOf(call) && !("isClosed" in result) && !call.ended?.threw)
      this.waitsGiven.push(call);
    if (call.failure && "error" in result) call.failure.error = result.error;
    call.settle(result);
    this.cancelEnd?.();
  }
}
