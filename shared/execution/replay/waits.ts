/**
 * The calls of a run that wait, and the steps that are between two of their own tries. Once the handler
 * has had all that is stored, the run looks at them together: it stores the new ones, and ends those
 * whose time, event or children have come, in the order that they did.
 */
import { PermanentError } from "../../base/errors.js";
import { MAX } from "../../base/limits.js";
import { all } from "../../base/tasks.js";
import type { Job } from "../../model/job.js";
import { begunOf, idOf, isForChildren, journalOf, waitTypeOf } from "../../model/journal.js";
import type { Begun, Contents, Ended, Wait } from "../../model/journal.js";
import { effectOf, withEffects, type Effect } from "../../model/outbox.js";
import {
  changeWaits,
  mayHaveEnded,
  NEVER,
  withLeaving,
  withoutWaits,
  withWaits,
} from "../../model/waits.js";
import { isBlob } from "../../records/values.js";
import type { Call, Ending, Request } from "./call.js";
import { storeError } from "./errors.js";
import { Inbox } from "./inbox.js";
import type { Run } from "./run.js";
import { withFreshAttempts } from "../../model/undo.js";
import { jsonBytes } from "../../base/text.js";

export interface Beginning {
  until?: number;
  effect?: Effect<"children">;
}

/** What one kind of wait does. */
export interface Waiter {
  request: Request;
  /** Gives what is stored of a new wait: its time, or the effect that sends its children. */
  begin?: () => Beginning | Promise<Beginning>;
  /** Gives its outcome if it has ended. With `closing`, it has lost a race, and that is its outcome unless it must win. */
  look?: (wait: Wait, closing?: Ending) => Ending | undefined | Promise<Ending | undefined>;
  /** For a step, starts its next try, and whether the last was in this run. */
  retry?: () => void;
  hasJustFailed?: boolean;
}

interface Open extends Waiter {
  /** Whether storage has been asked about it since it was called or closed. */
  isAsked?: boolean;
  closing?: Ending;
}

export class Waits {
  readonly #open = new Map<Call, Open>();
  #inbox: Inbox | undefined;
  #isLooking = false;
  #cancelTimer: (() => void) | undefined;
  #unwatch: (() => void) | undefined;

  constructor(
    private readonly run: Run,
    private readonly contents: Contents,
  ) {}

  get inbox(): Inbox {
    return (this.#inbox ??= new Inbox(this.run, this.contents));
  }

  add(call: Call, waiter: Waiter): void {
    this.#open.set(call, waiter);
    this.#unwatch ??= this.run.lease.watch(() => this.run.poke());
  }

  isOpen(call: Call): boolean {
    return this.#open.has(call);
  }

  /** Says whether it was a wait, and open. */
  drop(call: Call): boolean {
    return !!waitTypeOf(call) && this.#open.delete(call);
  }

  /** Closes a wait for good, since another has won its race. */
  close(call: Call, timedOut?: true): void {
    const open = this.#open.get(call);
    if (!open || open.closing) return;
    open.closing = { at: this.run.engine.clock.now(), isClosed: true, timedOut };
    open.isAsked = false;
    this.run.poke();
  }

  /** The waits that a deployment added, which a probe must answer to get past them. */
  takeAdded(): Call[] {
    return [...this.#open.keys()].filter((call) => call.isAdded && this.#open.delete(call));
  }

  onEnd(call: Call, entry: Ended): void {
    if (!this.#open.delete(call)) return;
    if (entry.event !== undefined) this.inbox.take(entry.event);
    this.run.hasWorked = true;
    this.run.hasWaitEnded = true;
  }

  stop(): void {
    this.#cancelTimer?.();
    this.#unwatch?.();
  }

  #stored(): Map<string, Wait> {
    return new Map(journalOf(this.run.lease.job).waits.map((wait) => [idOf(wait), wait]));
  }

  /** The waits that some code is waiting for. */
  get blocking(): Call[] {
    return [...this.#open.keys()].filter((call) => call.isWanted);
  }

  /** The calls that the job must be suspended for. Steps and children to send count even once the handler has returned. */
  awaited(hasReturned: boolean): Call[] {
    if (this.#open.size === 0) return [];
    const isOwed = (call: Call): boolean =>
      call.kind === "step" ||
      (isForChildren(call) && !!effectOf(this.run.lease.job, "children", call));
    if (!hasReturned && this.blocking.length === 0) return [];
    return [...this.#open.keys()].filter((call) => isOwed(call) || (!hasReturned && call.isWanted));
  }

  /** What the handler may be on its way to, and must reach before a wait ends or the job is suspended. */
  predecessors(): Begun[] {
    const { top } = this.run;
    const calls =
      top.uncalled.size > 0 ? [...this.#open.keys()].filter(({ isAdded }) => !isAdded) : [];
    if (calls.length === 0) return [];
    const began = Math.min(...calls.map((call) => call.began));
    const { lagMs } = calls.find((call) => call.lagMs !== undefined) ?? {};
    const waits = [...top.uncalled].filter((one) => !("position" in one) && top.isExpected(one));
    return [...top.predecessorsOf({ began, lagMs }), ...waits];
  }

  /** Stores which children the handler has gone on without, if that has changed. */
  saveAbandoned(): Promise<void> | undefined {
    const calls = [...this.#open.keys()].filter(isForChildren);
    if (calls.length === 0 || this.run.hasThrown) return undefined;
    const stored = this.#stored();
    const changed = calls.filter(
      ({ id, hasLost }) => stored.has(id) && !stored.get(id)?.isAbandoned === hasLost,
    );
    if (changed.length === 0) return undefined;
    const changes = new Map(
      changed.map(({ id, hasLost }) => [id, { isAbandoned: hasLost || undefined }]),
    );
    const lost = changed.filter(({ hasLost }) => hasLost);
    return this.run.writer.save({
      edit: (job, now) =>
        withLeaving(
          changeWaits(job, (wait) => changes.get(idOf(wait))),
          lost,
          now,
        ),
    });
  }

  /** Starts what is due, and sets a timer for the next time. The run is busy meanwhile. */
  look(): void {
    const { run } = this;
    const { clock } = run.engine;
    this.#cancelTimer?.();
    if (this.#isLooking || this.#open.size === 0) return;
    const now = clock.now();
    const stored = this.#stored();
    const due: Call[] = [];
    let next = NEVER;
    for (const [call, { isAsked, retry, hasJustFailed }] of this.#open) {
      const wait = stored.get(call.id);
      const isDue = !wait || mayHaveEnded(wait, now);
      if (!retry && (isDue || !isAsked)) due.push(call);
      // A try gets a run of its own, with a whole timeout, unless this run must last anyway.
      else if (retry && isDue && (!hasJustFailed || run.runningSteps.size > 0)) {
        this.#open.delete(call);
        retry();
      } else if (!isDue) next = Math.min(next, wait.until ?? NEVER);
    }
    if (next < NEVER) this.#cancelTimer = clock.after(next - now, () => run.poke());
    if (due.length === 0) return;
    this.#isLooking = true;
    void run.track(
      due,
      this.#lookAt(due, stored).finally(() => (this.#isLooking = false)),
    );
  }

  async #lookAt(calls: Call[], stored: Map<string, Wait>): Promise<void> {
    const { run } = this;
    const { writer } = run;
    const failures: Promise<void>[] = [];
    /** A wait that fails does not hold up the others. */
    const each = async <T>(
      work: (call: Call, open: Open) => T | undefined | Promise<T | undefined>,
    ): Promise<T[]> => {
      const results = calls.map(async (call) => {
        const open = this.#open.get(call);
        try {
          return open && (await work(call, open));
        } catch (error) {
          this.#open.delete(call);
          failures.push(this.#fail(call, error).catch((cause: unknown) => run.abort(call, cause)));
          return undefined;
        }
      });
      return (await all(results)).flatMap((result) => result ?? []);
    };

    const effects: Effect[] = [];
    let room = MAX.openWaitBytes - jsonBytes([...stored.values()]) - stored.size * FLAG_BYTES;
    for (const effect of run.lease.job.outbox ?? []) room -= bytesBesideList(effect);
    const added = await each(async (call, open) => {
      open.isAsked = true;
      if (stored.has(call.id)) return undefined;
      const { until, effect } = (await open.begin?.()) ?? {};
      const wait: Wait = { ...begunOf(call), until };
      if ((room -= jsonBytes(wait) + FLAG_BYTES + (effect ? bytesBesideList(effect) : 0)) < 0)
        throw new PermanentError(
          `The waits that are open at once may take ${MAX.openWaitBytes} bytes. Use job.runMany for many children.`,
        );
      stored.set(call.id, wait);
      if (effect) effects.push(effect);
      return wait;
    });
    run.hasWorked ||= added.length > 0;
    const begin = { edit: (job: Job) => withEffects(withWaits(job, added), effects) };
    // Children are sent only once their list is stored.
    const isBegun = effects.length > 0;
    if (isBegun) await writer.save(begin);

    const hasEvents = calls.some(({ kind }) => kind === "event");
    const seen = hasEvents ? await this.inbox.refresh() : 0;
    const endings = await each(async (call, { look, closing }) => {
      const ending = await look?.(stored.get(call.id) as Wait, closing);
      return ending && { call, ending };
    });
    const hasNoNews = (job: Job): boolean => (journalOf(job).events ?? 0) === seen;
    const onlyIf = endings.some(({ ending }) => ending.timedOut) ? hasNoNews : undefined;
    const writes = added.length > 0 && !isBegun ? [writer.save(begin)] : [];
    for (const { call, ending } of endings.sort((a, b) => a.ending.at - b.ending.at)) {
      const { result, ...outcome } = ending;
      const isProgress = !outcome.isClosed && !stored.get(call.id)?.isReopened;
      const edit = (job: Job): Job => endWait(job, call, isProgress);
      const open = this.#open.get(call);
      if (!open) continue;
      // If an event has come since, the write is left out, and the run looks again.
      open.isAsked = false;
      writes.push(
        run.end(call, outcome, result ?? open.request, {
          edit,
          onlyIf: hasEvents ? onlyIf : undefined,
        }),
      );
    }
    const ended = new Set(endings.map(({ call }) => call));
    const waiting = calls.filter((call) => call.kind === "event" && !ended.has(call));
    const ids = new Set(waiting.map(({ id }) => id));
    if (
      waiting.some(({ id }) => stored.get(id)?.endedAt !== undefined) ||
      added.some(({ kind }) => kind === "event")
    )
      writes.push(
        writer.save({
          edit: (job, now) =>
            changeWaits(
              job,
              (wait) => ids.has(idOf(wait)) && { endedAt: hasNoNews(job) ? undefined : now },
            ),
        }),
      );
    await all([...writes, ...failures]);
  }

  async #fail(call: Call, error: unknown): Promise<void> {
    const { run } = this;
    if (run.signal.aborted) throw error;
    const stored = await storeError(run.writer, error);
    await run.end(call, { ...stored, at: run.engine.clock.now() }, { error });
  }
}

/** What the fields that are added to an open wait later may take. */
const FLAG_BYTES = 40;

/** The lists that lie in the row have a room of their own. */
function bytesBesideList(effect: Effect): number {
  return jsonBytes("list" in effect && !isBlob(effect.list) ? { ...effect, list: "" } : effect);
}

function endWait(held: Job, call: Call, isProgress: boolean): Job {
  const job = changeWaits(
    withoutWaits(held, call),
    ({ isAwaited }) => isAwaited && { isAwaited: undefined },
  );
  return isProgress ? withFreshAttempts(job) : job;
}
