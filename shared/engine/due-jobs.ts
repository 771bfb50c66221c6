/**
 * The due jobs of one queue that this instance knows of, oldest first. They come from two places:
 * wake-ups give hints, often with a copy of the row, and the `queued` index gives the rest.
 */
import { payloadSize, type Candidate } from "../model/job.js";

export interface DueJob extends Candidate {
  runAt: number;
}

/** What a read of the index found. It has every due job up to `completeUntil`. */
export interface DueRead {
  jobs: DueJob[];
  completeUntil: number;
  /** Whether the index has due jobs past `completeUntil`. */
  more: boolean;
}

const MOST_JOBS = 2048;

/** Past this many jobs, only the copies of small rows are kept. */
const MOST_LARGE_COPIES = 64;
const SMALL_BYTES = 1024;

/** A job can reach the index this long after its `runAt`, as a large batch is being stored. */
const ARRIVAL_MS = 1000;
const STALE_MS = 60_000;

/** After this many jobs in a row that others had taken, reading the index again is cheaper. */
const MOST_MISSES = 8;

export class DueJobs {
  /** Whether the index may hold due jobs that are not in this list. */
  more = false;
  readAt = -Infinity;
  /** The jobs whose wake-up is still open. It sends them back itself if they are not claimed. */
  readonly awaited = new Set<string>();
  #jobs: DueJob[] = [];
  readonly #ids = new Set<string>();
  /** The jobs that have left the list, and whose claims have yet to end. */
  readonly #taken = new Set<string>();
  /** While the index is read: the jobs that this list knows better than that read does. */
  #changed: Set<string> | undefined;
  #completeUntil = -Infinity;
  #misses = 0;
  /** Jobs of a newer format, each with the time at which it was met. */
  readonly #skipped = new Map<string, number>();

  get size(): number {
    return this.#jobs.length;
  }

  get isEmpty(): boolean {
    return this.size === 0 && !this.more;
  }

  get hasTaken(): boolean {
    return this.#taken.size > 0;
  }

  /** Whether the job is in the list, or on its way from there to a claim. */
  has(id: string): boolean {
    return this.#ids.has(id) || this.#taken.has(id);
  }

  /** A job without a copy of its row counts as due since `now`. */
  add(hints: Candidate[], now: number): void {
    const again = new Set(hints.map(({ id }) => id).filter((id) => this.#ids.has(id)));
    // A job's later wake-up may be for another state of it, so neither copy is trusted.
    if (again.size > 0) for (const job of this.#jobs) if (again.has(job.id)) job.known = undefined;
    for (const { id, known } of hints) {
      this.#changed?.add(id);
      if (this.#ids.has(id)) continue;
      const keepsCopy =
        known && (this.size < MOST_LARGE_COPIES || payloadSize(known.job) <= SMALL_BYTES);
      this.#ids.add(id);
      this.#jobs.push({ id, runAt: known?.job.runAt ?? now, known: keepsCopy ? known : undefined });
    }
    this.#sort();
  }

  /** Takes the oldest jobs. End each with `putBack` or `settle`. */
  take(count: number): DueJob[] {
    const jobs = this.#jobs.slice(0, count);
    // Past what the last read covered, an older job may be missing from the list.
    const end = this.more ? jobs.findIndex(({ runAt }) => runAt > this.#completeUntil) : -1;
    return this.#jobs.splice(0, end < 0 ? count : end).map((job) => {
      this.#ids.delete(job.id);
      this.#taken.add(job.id);
      this.#changed?.add(job.id);
      return job;
    });
  }

  putBack(jobs: DueJob[]): void {
    for (const { id } of jobs) this.#taken.delete(id);
    const absent = jobs.filter(({ id }) => !this.#ids.has(id));
    for (const { id } of absent) this.#ids.add(id);
    this.#jobs.unshift(...absent);
    if (absent.length > 0) this.#sort();
  }

  /** A job that was not `claimed` had been taken by another instance, or had ended. */
  settle({ id }: DueJob, claimed: boolean): void {
    this.#taken.delete(id);
    this.#misses = claimed ? 0 : this.#misses + 1;
  }

  /** Keeps a job that this code cannot take out of the list for a while. */
  skip(id: string, now: number): void {
    this.#skipped.set(id, now);
  }

  /** Has each row read again before it is used, since other instances are at work on these jobs. */
  dropCopies(): void {
    for (const job of this.#jobs) job.known = undefined;
  }

  /** Removes the chosen jobs from the list, or all of them, and returns them. */
  remove(chooses: (id: string) => boolean = () => true): DueJob[] {
    const removed = this.#jobs.filter(({ id }) => chooses(id));
    this.#jobs = this.#jobs.filter(({ id }) => !chooses(id));
    for (const { id } of removed) this.#ids.delete(id);
    return removed;
  }

  /** As `remove`, and forgets what is known of the index. */
  clear(chooses?: (id: string) => boolean): DueJob[] {
    this.more = false;
    this.#completeUntil = -Infinity;
    return this.remove(chooses);
  }

  /** Has the next `take` read the index first. */
  expire(): void {
    this.more = true;
    this.#completeUntil = -Infinity;
  }

  /** Whether the index must be read before the first job can be called the oldest. */
  needsRead(now: number): boolean {
    const runAt = this.#jobs[0]?.runAt ?? Infinity;
    const age = now - this.readAt;
    const wasArriving = runAt > this.readAt - ARRIVAL_MS && age > ARRIVAL_MS;
    return (
      this.more &&
      (runAt > this.#completeUntil || wasArriving || age > STALE_MS || this.#misses >= MOST_MISSES)
    );
  }

  /** Brings the list up to date with one read of the index. */
  async refresh(now: number, read: () => Promise<DueRead>): Promise<void> {
    const changed = (this.#changed = new Set(this.#taken));
    // It is cleared before the read, so that a `more` that is set during the read outlasts it.
    this.more = false;
    let found: DueRead;
    try {
      found = await read();
    } catch (error) {
      this.more = true;
      throw error;
    } finally {
      this.#changed = undefined;
    }
    const copies = new Map(this.#jobs.map(({ id, known }) => [id, known]));
    for (const [id, at] of this.#skipped) if (now - at > STALE_MS) this.#skipped.delete(id);
    const fresh = found.jobs.filter(({ id }) => !changed.has(id) && !this.#skipped.has(id));
    const listed = new Set(fresh.map(({ id }) => id));
    const kept = this.#jobs.filter(
      ({ id, runAt }) => changed.has(id) || (runAt > found.completeUntil && !listed.has(id)),
    );
    this.remove();
    for (const job of [...fresh.map((job) => ({ ...job, known: copies.get(job.id) })), ...kept]) {
      if (!this.#ids.has(job.id)) this.#jobs.push(job);
      this.#ids.add(job.id);
    }
    this.more ||= found.more;
    this.readAt = now;
    this.#completeUntil = found.completeUntil;
    this.#misses = 0;
    this.#sort();
  }

  /** The sort is stable, so the jobs of one pack stay together and are claimed together. */
  #sort(): void {
    this.#jobs.sort((a, b) => a.runAt - b.runAt);
    for (const { id, runAt } of this.#jobs.splice(MOST_JOBS)) {
      this.#ids.delete(id);
      this.more = true;
      this.#completeUntil = Math.min(this.#completeUntil, runAt);
    }
  }
}
