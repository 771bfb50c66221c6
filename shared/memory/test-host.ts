/** Does for a test app what the Functions host does: delivers wake-ups and runs the sweep. */
import { shutDown } from "../app/shutdown.js";
import { handleWakeUp } from "../app/wake-ups.js";
import { settle, type ManualClock } from "../base/manual-clock.js";
import { afterRealTime, realNow } from "../base/real-time.js";
import { all } from "../base/tasks.js";
import { toBytes } from "../base/text.js";
import { EVERY_JOB, type Engine, type JobChange, type RunningAttempt } from "../engine/engine.js";
import type { Log } from "../model/host.js";
import { hasEnded, isRunnable } from "../model/job.js";
import { owesWork } from "../model/outbox.js";
import { NEARLY_DUE_MS, nextLook, wakeTimeOf } from "../model/timer.js";
import { NEVER } from "../model/waits.js";
import { wakeQueueName } from "../notify/wake.js";
import { sweep } from "../operations/sweep/sweep.js";
import type { MemoryStore } from "../storage/memory.js";
import { LIMITS } from "../storage/store.js";

const MINUTE_MS = 60_000;

/**
 * A run is slow once it has waited for a second of real time, or a quarter of its timeout. Until
 * then it leaves the clock alone, so that tests can expect exact times.
 */
function slowFromMs({ queue }: RunningAttempt): number {
  return Math.min(1000, (queue.timeoutSeconds * 1000) / 4);
}

export interface Drive {
  /** The clock goes no further. */
  until: number;
  /** Asked whenever the engine has nothing to do at this instant. */
  isDone?: () => boolean;
  /** Whether time passes at full speed while handlers run. */
  hurry?: boolean;
}

export class TestHost {
  /** The ids of the jobs that wait only for their time or their queue's limits, by queue. */
  readonly runnable = new Map<string, Set<string>>();
  readonly running = new Set<string>();
  /** The ids of the jobs that owe work to a parent or to children. */
  readonly owing = new Set<string>();
  /** The end of the latest sleep or timeout that any job has begun. */
  lastWaitEnd = 0;
  isDriving = false;
  /** The minutes at which a sweep will run, and whether each is a full one. */
  readonly #sweeps = new Map<number, boolean>();
  readonly #failures: unknown[] = [];
  readonly #watchers = new Set<() => void>();
  /** The real time that each run has waited. */
  readonly #waitedMs = new WeakMap<RunningAttempt, number>();

  constructor(
    private engine: Engine,
    private readonly store: MemoryStore,
    private readonly clock: ManualClock,
    private readonly log: Log,
  ) {
    store.onSend((name, { visibleAt }) => this.#at(visibleAt, () => this.#deliver(name)));
    clock.onTimer(() => this.#notify());
    engine.changes.on(EVERY_JOB, (change) => this.#track(change));
    if (engine.app.schedules.length > 0) this.#at(clock.now(), () => sweep(engine, log));
  }

  /** Shuts the engine down, and gives all wake-ups to `next`, which must share its `changes`. */
  replace(next: Engine): void {
    shutDown(this.engine).catch((error: unknown) => this.#failures.push(error));
    this.engine = next;
    // A queue that was out of the code may have wake-ups waiting.
    for (const queue of next.app.queues.keys()) {
      const name = wakeQueueName(next.app.namespace, queue);
      for (const { visibleAt } of this.store.queue(name).messages())
        if (visibleAt <= this.clock.now()) this.#at(visibleAt, () => this.#deliver(name));
    }
    this.#at(this.clock.now(), () => sweep(next, this.log));
  }

  /**
   * Jumps from timer to timer, and says whether `isDone` came true. While a handler runs, a timer
   * fires only after its real time has passed, so that real I/O is never overtaken.
   */
  async drive({ until, isDone, hurry }: Drive): Promise<boolean> {
    const { clock } = this;
    await this.engine.app.checked;
    // Moves the clock to the end, and keeps every timer up to then in order.
    const cancel = clock.after(until - clock.now(), () => {});
    this.isDriving = true;
    try {
      for (;;) {
        await settle();
        if (this.#failures.length > 0) throw this.#failures.shift();
        if (this.engine.ticks.nextAt < NEVER)
          this.#sweepAfter(this.engine.ticks.nextAt - MINUTE_MS);
        const at = clock.nextTimerAt() ?? Infinity;
        if (at > clock.now()) {
          if (isDone?.()) return true;
          const asleep = [...this.engine.attempts].filter(({ isAsleep }) => isAsleep).length;
          const busy = this.running.size > asleep && !hurry;
          if (!busy && at > until) return false;
          if (busy && !(await this.#staysQuietUntil(at))) continue;
        }
        clock.fireNext();
      }
    } finally {
      this.isDriving = false;
      cancel();
    }
  }

  /** Waits in real time for the timer at `at`, and says whether nothing else happened first. */
  #staysQuietUntil(at: number): Promise<boolean> {
    const runs = [...this.engine.attempts].filter(({ isAsleep }) => !isAsleep);
    const began = realNow();
    return new Promise((resolve) => {
      const end = (quiet: boolean): void => {
        cancel();
        if (!this.#watchers.delete(disturb)) return;
        this.#countWait(runs, realNow() - began);
        resolve(quiet && this.clock.nextTimerAt() === at);
      };
      const disturb = (): void => end(false);
      const cancel = afterRealTime(at - this.clock.now(), () => end(true));
      this.#watchers.add(disturb);
    });
  }

  /** The clock follows real time once a run is slow, so that many short waits add up to a timeout. */
  #countWait(runs: RunningAttempt[], ms: number): void {
    let isSlow = false;
    for (const run of runs) {
      const total = (this.#waitedMs.get(run) ?? 0) + ms;
      this.#waitedMs.set(run, total);
      isSlow ||= total >= slowFromMs(run);
    }
    if (isSlow) this.clock.drift(Math.round(ms));
  }

  #notify(): void {
    for (const watcher of this.#watchers) watcher();
  }

  #at(time: number, work: () => Promise<unknown>): void {
    this.clock.after(time - this.clock.now(), () => {
      work().catch((error: unknown) => this.#failures.push(error));
    });
  }

  /** All that are due come together, as from the host, so the first to be sent has no head start. */
  async #deliver(name: string): Promise<void> {
    const { namespace, queues } = this.engine.app;
    const owner = [...queues.keys()].find((queue) => wakeQueueName(namespace, queue) === name);
    // A queue that has left the code has no trigger.
    if (!owner && name !== wakeQueueName(namespace)) return;
    const queue = this.store.queue(name);
    const messages = await queue.receive(LIMITS.messagesPerReceive, 1);
    await all(messages.map((message) => queue.delete(message)));
    const deliveries = messages.map((message) => ({ ...message, bytes: toBytes(message.text) }));
    await all(deliveries.map((delivery) => handleWakeUp(this.engine, owner, delivery, this.log)));
  }

  #track({ queue, before, after }: JobChange): void {
    const id = (after ?? before)?.id ?? "";
    const runnable = this.runnable.get(queue.name) ?? new Set();
    this.runnable.set(queue.name, runnable);
    const lookAt = after && nextLook(after);
    runnable[isRunnable(after) || (after?.isSuspended && lookAt) ? "add" : "delete"](id);
    this.owing[after && owesWork(after) ? "add" : "delete"](id);
    this.running[after?.state === "running" ? "add" : "delete"](id);

    const now = this.clock.now();
    this.#sweepAfter(now);
    if (lookAt) this.#sweepAfter(lookAt);
    if (after?.isDistant) this.#sweepAfter((wakeTimeOf(after) as number) - NEARLY_DUE_MS);
    if (after?.isSuspended && after.runAt < NEVER)
      this.lastWaitEnd = Math.max(this.lastWaitEnd, after.runAt);
    if (after && hasEnded(after))
      this.#sweepAfter(now + queue.retentionSeconds * 1000, { full: true });
    this.#notify();
  }

  /** The sweep runs on the minute, as in production, but skips minutes that can bring no work. */
  #sweepAfter(time: number, { full = false } = {}): void {
    const minute = (Math.floor(Math.max(time, this.clock.now()) / MINUTE_MS) + 1) * MINUTE_MS;
    const planned = this.#sweeps.get(minute);
    this.#sweeps.set(minute, planned || full);
    if (planned !== undefined) return;
    this.#at(minute, () => {
      const options = { full: this.#sweeps.get(minute) };
      this.#sweeps.delete(minute);
      return sweep(this.engine, this.log, options);
    });
  }
}
