/** Stores new jobs in one queue: checks their keys and its capacity, inserts them, and starts or wakes them. */
import { Refusal } from "../base/errors.js";
import { PACK_JOBS } from "../base/limits.js";
import { all, chunks, groupBy, inRounds, Tasks } from "../base/tasks.js";
import { quote } from "../base/text.js";
import { traced } from "../base/tracing.js";
import { token, type Engine } from "../engine/engine.js";
import type { Starter } from "../engine/starter.js";
import { shardOf } from "../model/ids.js";
import {
  hasEnded,
  isRunnable,
  orderOf,
  type Job,
  type JobInput,
  type Snapshot,
} from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { claim, create, die } from "../model/transitions.js";
import { wake } from "../notify/wake.js";
import { commit } from "../records/commit.js";
import type { Accepted } from "../records/job-status.js";
import { findQueue, noteLabels } from "../records/queue-records.js";
import { readJob } from "../records/rows.js";
import { INLINE_BYTES, storePayload } from "../records/values.js";
import { StorageError } from "../storage/store.js";
import { queueFull, reserveCapacity, type Capacity } from "./capacity.js";
import { fitsDebounced, storeDebounced } from "./debounce.js";
import type { NewJob, SubmitOptions } from "./new-job.js";
import { placeIn, runTimes } from "./run-times.js";

export type SubmitResult = Accepted | Refusal;

/** A group or an expiry adds an operation to each claim, and a pack must fit one transaction. */
const LABELLED_PACK_JOBS = 25;

interface Item {
  newJob: NewJob;
  position: number;
  /** Takes the place of "now" as the job's `runAt`. */
  dueAt?: number;
  place?: number;
}

/** A payload that is stored as a dead letter merges with nothing. */
const isDebounced = ({ newJob }: Item): boolean => !!newJob.input.debounce && !newJob.dead;

const DEBOUNCED_AT_ONCE = 256;

/** It has two phases, `check` and `store`, so that a publish can check every queue first. */
export class Insert {
  readonly results: (SubmitResult | undefined)[];
  #items: Item[];
  #capacity: Capacity | undefined;
  /** The jobs whose write has begun and not succeeded. Storage may apply it even after a failure. */
  #unclear = 0;
  readonly #wakeUps = new Tasks();
  /** Set once it has admitted the jobs that are due. */
  #starter: Starter | undefined;

  constructor(
    private readonly engine: Engine,
    readonly queue: Queue,
    newJobs: (NewJob | Refusal)[],
    private readonly options: SubmitOptions,
  ) {
    this.results = newJobs.map((newJob) => (newJob instanceof Refusal ? newJob : undefined));
    this.#items = newJobs.flatMap((newJob, position) =>
      newJob instanceof Refusal ? [] : { newJob, position },
    );
  }

  get #isBounded(): boolean {
    return this.queue.maxLength !== undefined && !this.options.unrefusable;
  }

  /**
   * Settles what can be settled before any write. An insert finds a used key by itself, so keys are
   * looked up only when `thorough`, or when a duplicate would take up capacity or leave a blob behind.
   */
  async check({ thorough }: { thorough: boolean }): Promise<void> {
    const { engine, queue } = this;
    const bounded = this.#isBounded;
    const lookUps = this.#items.filter(({ newJob: { input } }) => {
      return (
        input.key !== undefined && (thorough || bounded || input.payload.length > INLINE_BYTES)
      );
    });
    await this.#byPack(lookUps, async (pack) => {
      const found = await all(pack.map(({ newJob }) => readJob(engine, queue, newJob.input.id)));
      found.forEach((snapshot, i) => snapshot && this.#record(pack[i] as Item, snapshot, true));
    });
    this.#dropSettled();
    if (!bounded) return;

    const plain = this.#items.filter((item) => !isDebounced(item));
    const ids = [...new Set(plain.map(({ newJob }) => newJob.input.id))];
    if (ids.length > 0) this.#capacity = await reserveCapacity(engine, queue, ids.length);
    const excess = new Set(ids.slice(this.#capacity?.jobs));
    // A debounced send takes its capacity when it finds that it needs a new job.
    for (const { newJob } of thorough ? this.#items.filter(isDebounced) : [])
      if (!(await fitsDebounced(engine, queue, newJob))) excess.add(newJob.input.id);
    const refusal = excess.size > 0 ? queueFull(queue) : undefined;
    for (const { newJob, position } of this.#items) {
      if (excess.has(newJob.input.id)) this.results[position] = refusal;
    }
    this.#dropSettled();
  }

  /** What `store` would refuse among the items that `check` left: a key with two payloads. */
  refusals(): (Refusal | undefined)[] {
    const first = new Map<string, string | undefined>();
    for (const { newJob, position } of this.#items) {
      const { id, key = "", fingerprint } = newJob.input;
      if (!first.has(id)) first.set(id, fingerprint);
      if (first.get(id) === fingerprint) continue;
      const detail = `An earlier item has the key ${quote(key)}, and another payload.`;
      this.results[position] = new Refusal("key_reused", detail);
    }
    return this.results.map((result) => (result instanceof Refusal ? result : undefined));
  }

  /** `following` is how many more items of the same batch are still to come. */
  store(following = 0): Promise<SubmitResult[]> {
    const now = this.engine.clock.now();
    for (const item of this.#items.filter(({ newJob }) => newJob.input.lane)) {
      item.place = placeIn(this.engine, this.queue, now);
      if (item.newJob.runAt <= now) item.dueAt = now;
    }
    const due = this.#items.filter(({ newJob }) => !newJob.input.lane && newJob.runAt <= now);
    const times = runTimes(this.engine, this.queue, due.length, following);
    due.forEach((item, i) => (item.dueAt = times[i]));
    const jobs = this.#items.map(({ newJob }) => ({ id: newJob.input.id }));
    return traced("send", this.queue.name, jobs, (traceparent) => this.#store(traceparent));
  }

  async #store(traceparent: string | undefined): Promise<SubmitResult[]> {
    for (const { newJob } of this.#items) newJob.input.traceparent ??= traceparent;
    const inputs = this.#items.map(({ newJob }) => newJob.input);
    await noteLabels(this.engine, this.queue, inputs);
    await this.#askStarter();
    await this.#byPack(
      this.#items.filter((item) => !isDebounced(item)),
      (pack) => this.#insert(pack),
    );
    await this.release();
    await this.#debounce(this.#items.filter(isDebounced));
    if (this.queue.record.declaration) await this.#confirmOpen();
    try {
      await this.#wakeUps.wait();
    } catch (error) {
      // The jobs are stored, and the sweep will wake them. A caller with keys can safely repeat
      // the submit, which wakes them sooner. One without would only make duplicates.
      const repeatable = this.#items.every(({ newJob }) => newJob.input.key !== undefined);
      if (!(error instanceof StorageError) || (repeatable && !this.options.unrefusable))
        throw error;
    }
    return this.results as SubmitResult[];
  }

  async #askStarter(): Promise<void> {
    const { starter } = this.options;
    if (!starter) return;
    const ids = this.#items
      .filter((item) => this.#isDue(item))
      .map(({ newJob }) => newJob.input.id);
    if (ids.length > 0 && (await starter.admits(this.queue, ids))) this.#starter = starter;
  }

  #isDue({ newJob: { input, runAt, dead }, dueAt = runAt }: Item): boolean {
    return !dead && !input.debounce && dueAt <= this.engine.clock.now();
  }

  /** Gives back the capacity that `check` reserved. It is safe to repeat. */
  release(): Promise<void> | undefined {
    const capacity = this.#capacity;
    this.#capacity = undefined;
    return capacity?.release(this.#unclear);
  }

  #dropSettled(): void {
    this.#items = this.#items.filter(({ position }) => !this.results[position]);
  }

  /** Shards proceed side by side. Within one, packs go in order and stop at a failure. */
  #byPack(items: Item[], work: (pack: Item[]) => Promise<void>): Promise<unknown> {
    const labelled = items.some(({ newJob }) => newJob.input.group ?? newJob.input.expiresAt);
    const shards = groupBy(items, ({ newJob }) => shardOf(newJob.input.id));
    const workShard = async (shard: Item[]): Promise<void> => {
      for (const pack of chunks(shard, labelled ? LABELLED_PACK_JOBS : PACK_JOBS)) await work(pack);
    };
    return all([...shards.values()].map(workShard));
  }

  async #insert(pack: Item[]): Promise<void> {
    const { engine, queue } = this;
    const blobs = new Map<Item, Job["payload"]>();
    const putBlob = async (item: Item): Promise<void> => {
      const { id, payload } = item.newJob.input;
      blobs.set(item, await storePayload(engine, queue, id, payload));
    };
    const large = pack.filter(({ newJob }) => newJob.input.payload.length > INLINE_BYTES);
    await all(large.map(putBlob));
    const inserts = pack.map(async (item) => {
      const { input, runAt, dead } = item.newJob;
      // After a lost reply, the job that we then find is ours if it has one of these incarnations.
      const tried: string[] = [];
      // Only `take` knows of memory, and only the write finds a job's place in its order key.
      const isPlain = this.#isDue(item) && !blobs.has(item) && orderOf(input) === undefined;
      const worker = isPlain ? this.#starter?.keepWorker(queue) : undefined;
      const decide = (existing: Job | undefined, now: number): Job | undefined => {
        if (existing || now > (this.#capacity?.until ?? Infinity)) return undefined;
        const incarnation = token(engine, 32);
        tried.push(incarnation);
        const job = create(input, incarnation, runAt, now);
        job.payload = blobs.get(item) ?? input.payload;
        job.runAt = item.dueAt ?? job.runAt;
        job.place = item.place;
        const unordered = { orderKey: undefined, debounce: undefined };
        if (dead) return die({ ...job, ...unordered }, dead.reason, dead, queue, now);
        return worker ? asClaimed(queue, job, worker.holder, now) : job;
      };
      this.#unclear++;
      let current: Snapshot | undefined;
      try {
        ({ current } = await commit(engine, queue, { id: input.id, known: null, decide }));
      } finally {
        worker?.use(current);
      }
      if (!current) throw new StorageError(`Storing jobs in "${queue.name}" took too long.`);
      this.#unclear--;
      this.#record(item, current, !tried.includes(current.job.incarnation));
    });
    await all(inserts);
  }

  /** The sends of one key go together, and so take one write. */
  async #debounce(items: Item[]): Promise<void> {
    const { engine, queue } = this;
    const store = async ({ newJob, position }: Item): Promise<void> => {
      const stored = await storeDebounced(engine, queue, { ...newJob, bounded: this.#isBounded });
      if (stored instanceof Refusal) return void (this.results[position] = stored);
      const { current, duplicate } = stored;
      this.results[position] = { queue, job: current.job, duplicate };
      if (stored.needsWakeUp)
        this.#wakeUps.add(wake(engine, queue, { id: current.job.id, known: current }));
      stored.needsWakeUp = false;
    };
    const keys = [...groupBy(items, ({ newJob }) => orderOf(newJob.input)).values()];
    await inRounds(keys, DEBOUNCED_AT_ONCE, (sends) => all(sends.map(store)));
  }

  #record(item: Item, snapshot: Snapshot, duplicate: boolean): void {
    const { newJob, position } = item;
    const { engine, queue } = this;
    const { job } = snapshot;
    const refusal = duplicate && keyClash(newJob, job, this.options);
    this.results[position] = refusal || { queue, job, duplicate };
    // A duplicate may be the repeat of a submit that failed before its wake-up.
    if (refusal || !isRunnable(job) || job.runs > 0) return;
    const starter = !duplicate && this.#isDue(item) ? this.#starter : undefined;
    this.#wakeUps.add(
      starter?.start(queue, snapshot) ?? wake(engine, queue, { id: job.id, known: snapshot }),
    );
  }

  /** A delete waits for cached settings to expire. If the queue is open now, it will see these jobs. */
  async #confirmOpen(): Promise<void> {
    const { name, storageName } = this.queue;
    const current = await findQueue(this.engine, name);
    if (current?.storageName !== storageName || current.record.closing) {
      throw new StorageError(`The queue "${name}" began to close during the submit.`);
    }
  }
}

/** A job that has expired already stays queued, so that it ends as any other does. */
function asClaimed({ leaseSeconds, version }: Queue, job: Job, holder: string, now: number): Job {
  const leaseEnd = now + Math.ceil(leaseSeconds * 1000);
  const claimed = claim(job, { holder, leaseEnd, version }, now);
  return claimed?.state === "running" ? claimed : job;
}

function keyClash(
  { input, hasOwnKey }: NewJob,
  job: Job,
  options: SubmitOptions,
): Refusal | undefined {
  if (hasOwnKey || options.keyNamesEvent) return undefined;
  const taken = `The key ${quote(input.key ?? "")} belongs to the job ${job.id}`;
  const isSamePayload =
    job.fingerprint === input.fingerprint ||
    (!!input.fingerprint && job.editedFingerprint === input.fingerprint);
  if (input.parent) {
    const placeOf = ({ parent }: JobInput): string =>
      [parent?.incarnation, parent?.position, parent?.serial, parent?.wait].join();
    // Only a job that was made as this child will report to its parent. One that has ended need not.
    return placeOf(job) === placeOf(input) || (isSamePayload && hasEnded(job))
      ? undefined
      : new Refusal("key_reused", `${taken}, which is not this child.`);
  }
  if (!isSamePayload) return new Refusal("key_reused", `${taken}, which has another payload.`);
  return job.state === "cancelled" && !options.checked
    ? new Refusal("job_cancelled", `${taken}, which was cancelled.`)
    : undefined;
}
