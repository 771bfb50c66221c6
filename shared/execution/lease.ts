import { jobTopic, type Engine } from "../engine/engine.js";
import type { Job, Snapshot } from "../model/job.js";
import { journalOf } from "../model/journal.js";
import { withLogLine, type JobLog } from "../model/log.js";
import type { Queue } from "../model/queue.js";
import {
  isHeldBy,
  keepLog,
  settle,
  updateLease,
  type AttemptResult,
  type LeaseUpdate,
} from "../model/transitions.js";
import { commit, type Change, type Outcome } from "../records/commit.js";
import { renewSlots } from "../scheduler/limiter.js";

const PROGRESS_EVERY_MS = 1000;
const RENEW_RETRY_MS = 500;
const BLOCKED_MS = 100;
const LAST_CHANCE_MS = 2000;

/** The holder's side of a running job. It renews itself, and makes its writes one at a time. */
export class Lease {
  readonly holder: string;
  /** Why the job is no longer this holder's to run, once that is so. */
  lost: "cancelled" | "superseded" | "expired" | undefined;
  /** Set once the job is to be cancelled, but stays this holder's until it has stopped, since it has steps to undo. */
  isCancelled = false;
  #known: Snapshot;
  #end: number;
  /** The latest write, which the next must wait for. */
  #writing: Promise<unknown> | undefined;
  #progress: string | undefined;
  #progressAt = -Infinity;
  /** The job's whole log, once this holder has added to it. So a write that is repeated repeats no line. */
  #log: JobLog | undefined;
  #closed = false;
  #watcher: ((job: Job | undefined) => void) | undefined;
  readonly #timers = new Map<string, () => void>();
  readonly #unlisten: () => void;

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
    claimed: Snapshot,
    private readonly onLost: () => void,
    private readonly onCancel: () => void = () => {},
  ) {
    this.#known = claimed;
    this.holder = claimed.job.holder as string;
    this.#end = claimed.job.leaseEnd as number;
    this.#unlisten = engine.changes.on(jobTopic(queue, claimed.job.id), ({ after }) => {
      this.#check(after);
      this.#watcher?.(after);
    });
    this.#scheduleRenewal();
  }

  get job(): Job {
    return this.#known.job;
  }

  get end(): number {
    return this.#end;
  }

  /** A worker that froze since its claim may have been superseded, and the job may be done. */
  get hasRunOut(): boolean {
    return this.engine.clock.now() >= this.#end;
  }

  /** Whether the holder's result is sure not to count. One whose lease has only run out may yet be stored. */
  get isRefused(): boolean {
    return this.isCancelled || (!!this.lost && this.lost !== "expired");
  }

  /** Notes a shutdown in the job's row, so that the end of the lease costs it nothing. It never rejects. */
  async markStopping(): Promise<void> {
    await this.update({ stopping: true }).catch(() => {});
  }

  /** Writes to the running job, and says whether it is still this holder's. */
  async update(event: LeaseUpdate): Promise<boolean> {
    const { current } = await this.#write((job, now) =>
      updateLease(job, this.holder, { ...event, progress: this.#progress, log: this.#log }, now),
    );
    this.#check(current?.job);
    return isHeldBy(current?.job, this.holder);
  }

  /** Reads the row again, for what others have written to it. */
  async refresh(): Promise<Job> {
    const { current } = await this.#write(() => undefined);
    this.#check(current?.job);
    return this.job;
  }

  /**
   * Calls back when the row says that a wait may have ended. A write on this instance shows that at
   * once, and one elsewhere with the holder's next write.
   */
  watch(listener: () => void): () => void {
    const endsOf = (job: Job): string =>
      journalOf(job)
        .waits.flatMap(({ endedAt }) => endedAt ?? [])
        .join();
    const look = async (after: Job): Promise<void> => {
      await this.#writing;
      if (endsOf(after) !== endsOf(this.job)) await this.refresh();
      listener();
    };
    this.#watcher = (after) => void (after && endsOf(after) && look(after).catch(() => {}));
    return () => (this.#watcher = undefined);
  }

  /** Stored within a second, or with the next write. A failure to store it is not the job's. */
  progress(json: string): void {
    this.#progress = json;
    if (this.#timers.has("progress")) return;
    this.#after("progress", this.#progressAt + PROGRESS_EVERY_MS - this.engine.clock.now(), () => {
      this.#progressAt = this.engine.clock.now();
      this.update({}).catch(() => {});
    });
  }

  /** Stored with the next write, which is a renewal at the latest. */
  log(text: string): void {
    const line = { at: this.engine.clock.now(), attempt: this.job.attempt, text };
    this.#log = withLogLine(this.jobLog, line);
  }

  get jobLog(): JobLog | undefined {
    return this.#log ?? this.job.log;
  }

  /** Stops renewing. `settle` may follow. */
  close(): void {
    this.#closed = true;
    this.#unlisten();
    for (const cancel of this.#timers.values()) cancel();
    this.#timers.clear();
  }

  settle(attemptResult: AttemptResult, edit?: LeaseUpdate["edit"]): Promise<Outcome> {
    return this.#write((job, now) => {
      const [progress, log] = [this.#progress, this.#log];
      const noted =
        (progress ?? log ?? edit) === undefined
          ? undefined
          : (updateLease(job, this.holder, { progress, log, edit }, now) ??
            keepLog(job, this.holder, log));
      return settle(noted ?? job, this.holder, attemptResult, this.queue, now) ?? noted;
    });
  }

  #write(decide: Change["decide"]): Promise<Outcome> {
    const write = async (): Promise<Outcome> => {
      const known = this.#known;
      const outcome = await commit(this.engine, this.queue, { id: known.job.id, known, decide });
      if (isHeldBy(outcome.current?.job, this.holder)) this.#known = outcome.current;
      return outcome;
    };
    return (this.#writing = this.#writing?.then(write, write) ?? write());
  }

  #check(job: Job | undefined): void {
    if (!isHeldBy(job, this.holder))
      return this.#lose(job?.state === "cancelled" ? "cancelled" : "superseded");
    if (!job.cancelRequested || this.isCancelled || this.#closed) return;
    this.isCancelled = true;
    this.onCancel();
  }

  #lose(cause: Lease["lost"]): void {
    if (this.lost || this.#closed) return;
    this.lost = cause;
    this.onLost();
  }

  #scheduleRenewal(): void {
    const left = this.#end - this.engine.clock.now();
    // Renews when two thirds remain, and gives up only if the lease has really run out.
    this.#after("renew", left - (this.queue.leaseSeconds * 2000) / 3, () => {
      this.#after("expire", this.#end - this.engine.clock.now(), () => this.#expire());
      void this.#renew();
    });
  }

  /**
   * If this runs late, the process was blocked and its renewal has had no chance. Most likely nobody
   * has taken the job meanwhile, so the renewal gets a moment to find out.
   */
  #expire(): void {
    if (this.engine.clock.now() - this.#end < BLOCKED_MS) return this.#lose("expired");
    this.#after("expire", LAST_CHANCE_MS, () => this.#lose("expired"));
  }

  async #renew(): Promise<void> {
    const { engine, queue } = this;
    const leaseEnd = engine.clock.now() + Math.ceil(queue.leaseSeconds * 1000);
    try {
      // The slot goes first, so it outlasts the lease. A cancelled job keeps it until it stops.
      if (this.job.slotsIn && !(await renewSlots(engine, queue, this.job, leaseEnd))) {
        return this.#lose("expired");
      }
      if (!this.lost) await this.update({ leaseEnd });
    } catch {
      const retryMs = Math.min(RENEW_RETRY_MS, queue.leaseSeconds * 100);
      return this.#after("renew", retryMs, () => void this.#renew());
    }
    this.#timers.get("expire")?.();
    this.#end = leaseEnd;
    if (!this.lost || this.job.slotsIn) this.#scheduleRenewal();
  }

  #after(name: string, ms: number, callback: () => void): void {
    if (this.#closed) return;
    const cancel = this.engine.clock.after(Math.max(0, ms), () => {
      this.#timers.delete(name);
      callback();
    });
    this.#timers.set(name, cancel);
  }
}
