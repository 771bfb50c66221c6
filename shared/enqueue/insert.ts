/** Submit: insert the row, send the wake-up, and only then answer. */
import { orRefusal, Refusal } from "../base/errors.js";
import { MAX, PACK_JOBS } from "../base/limits.js";
import { all, chunks, groupBy, Tasks } from "../base/tasks.js";
import { quote } from "../base/text.js";
import { traced } from "../base/tracing.js";
import { token, type Engine } from "../engine/engine.js";
import { isRunnable, type Job, type Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { create, die } from "../model/transitions.js";
import { wake } from "../notify/wake.js";
import { commit } from "../records/commit.js";
import { findQueue, retiredQueue } from "../records/queue-records.js";
import { readJob } from "../records/rows.js";
import { INLINE_BYTES, putBlob } from "../records/values.js";
import { StorageError } from "../storage/store.js";
import { reserveRoom, type Room } from "./capacity.js";
import { draftJob, type Draft, type Submission, type SubmitOptions } from "./new-job.js";

export interface Accepted {
  queue: Queue;
  job: Job;
  duplicate: boolean;
}

export type SubmitResult = Accepted | Refusal;

/** A group or an expiry adds an operation to each claim, and a pack must fit one transaction. */
const LABELLED_PACK_JOBS = 25;

/** Stores the submissions that it can. A refusal among them is passed through to its position. */
export async function submitMany(
  engine: Engine,
  queue: Queue,
  submissions: (Submission | Refusal)[],
  options: SubmitOptions = {},
): Promise<SubmitResult[]> {
  if (submissions.length > MAX.batchJobs) throw tooManyJobs();
  const intake = new Intake(
    engine,
    queue,
    await draftJobs(engine, queue, submissions, options),
    options,
  );
  try {
    await intake.check({ thorough: false });
    return await intake.store();
  } finally {
    intake.release();
  }
}

/** The refusal that each submission would meet, whatever room the queue has. Stores nothing. */
export async function checkSubmissions(
  engine: Engine,
  queue: Queue,
  submissions: Submission[],
): Promise<(Refusal | undefined)[]> {
  const drafts = await draftJobs(engine, queue, submissions, {});
  const intake = new Intake(engine, queue, drafts, { unrefusable: true });
  await intake.check({ thorough: true });
  const fingerprints = new Map<string, string | undefined>();
  return drafts.map((draft, i) => {
    const result = intake.results[i];
    if (result instanceof Refusal) return result;
    const { id, key = "", fingerprint } = (draft as Draft).origin;
    if (!fingerprints.has(id)) fingerprints.set(id, fingerprint);
    if (fingerprints.get(id) === fingerprint) return undefined;
    return new Refusal(
      "key_reused",
      `An earlier item has the key ${quote(key)}, and another payload.`,
    );
  });
}

async function draftJobs(
  engine: Engine,
  queue: Queue,
  submissions: (Submission | Refusal)[],
  options: SubmitOptions,
): Promise<(Draft | Refusal)[]> {
  const drafts: (Draft | Refusal)[] = [];
  for (const item of submissions) {
    drafts.push(
      item instanceof Refusal
        ? item
        : await orRefusal(() => draftJob(engine, queue, item, options)),
    );
  }
  return drafts;
}

export async function submit(
  engine: Engine,
  queue: Queue,
  submission: Submission,
  options?: SubmitOptions,
): Promise<Accepted> {
  const [result] = await submitMany(engine, queue, [submission], options);
  if (result instanceof Refusal) throw result;
  return result as Accepted;
}

export function tooManyJobs(): Refusal {
  return new Refusal("too_large", `A batch may have ${MAX.batchJobs} jobs at most.`);
}

interface Item {
  draft: Draft;
  position: number;
}

/** One submit to one queue, in two phases so that a publish can check every queue first. */
export class Intake {
  readonly results: (SubmitResult | undefined)[];
  #items: Item[];
  #room: Room | undefined;
  readonly #wakeUps = new Tasks();

  constructor(
    private readonly engine: Engine,
    readonly queue: Queue,
    drafts: (Draft | Refusal)[],
    private readonly options: SubmitOptions,
  ) {
    this.results = drafts.map((draft) => (draft instanceof Refusal ? draft : undefined));
    this.#items = drafts.flatMap((draft, position) =>
      draft instanceof Refusal ? [] : { draft, position },
    );
  }

  /**
   * Settles what can be settled before any write. An insert finds a used key by itself, so keys are
   * looked up only when `thorough`, or when a duplicate would take up room or leave a blob behind.
   */
  async check({ thorough }: { thorough: boolean }): Promise<void> {
    const { engine, queue } = this;
    if (queue.kind === "retired") throw retiredQueue(queue.name);
    if (queue.record.closing) {
      throw new Refusal("queue_closing", `The queue "${queue.name}" is being deleted.`);
    }
    const bounded = queue.maxLength !== undefined && !this.options.unrefusable;
    const lookUps = this.#items.filter(({ draft: { origin } }) => {
      return (
        origin.key !== undefined && (thorough || bounded || origin.payload.length > INLINE_BYTES)
      );
    });
    await this.#byPack(lookUps, async (pack) => {
      const found = await all(pack.map(({ draft }) => readJob(engine, queue, draft.origin.id)));
      found.forEach((snapshot, i) => snapshot && this.#record(pack[i] as Item, snapshot, true));
    });
    this.#dropSettled();
    if (!bounded || this.#items.length === 0) return;

    const ids = [...new Set(this.#items.map(({ draft }) => draft.origin.id))];
    this.#room = await reserveRoom(engine, queue, ids);
    const excess = new Set(ids.slice(this.#room.jobs));
    const full = `The queue "${queue.name}" holds its maxLength of ${queue.maxLength} unfinished jobs.`;
    const refusal = new Refusal("queue_full", full);
    for (const { draft, position } of this.#items) {
      if (excess.has(draft.origin.id)) this.results[position] = refusal;
    }
    this.#dropSettled();
  }

  store(): Promise<SubmitResult[]> {
    const jobs = this.#items.map(({ draft }) => ({ id: draft.origin.id }));
    return traced("send", this.queue.name, jobs, (traceparent) => this.#store(traceparent));
  }

  async #store(traceparent: string | undefined): Promise<SubmitResult[]> {
    for (const { draft } of this.#items) draft.origin.traceparent ??= traceparent;
    await this.#byPack(this.#items, (pack) => this.#insert(pack));
    await this.#confirmOpen();
    try {
      await this.#wakeUps.wait();
    } catch (error) {
      // The jobs are stored, and the sweep will wake them. A caller with keys can safely repeat
      // the submit, which wakes them sooner. One without would only make duplicates.
      const repeatable = this.#items.every(({ draft }) => draft.origin.key !== undefined);
      if (!(error instanceof StorageError) || (repeatable && !this.options.unrefusable))
        throw error;
    }
    return this.results as SubmitResult[];
  }

  release(): void {
    this.#room?.release();
  }

  #dropSettled(): void {
    this.#items = this.#items.filter(({ position }) => !this.results[position]);
  }

  /** Shards proceed side by side. Within one, packs go in order and stop at a failure. */
  async #byPack(items: Item[], work: (pack: Item[]) => Promise<void>): Promise<void> {
    const labelled = items.some(({ draft }) => draft.origin.group ?? draft.origin.expiresAt);
    const shards = groupBy(items, ({ draft }) => draft.origin.id.charAt(0));
    const workShard = async (shard: Item[]): Promise<void> => {
      for (const pack of chunks(shard, labelled ? LABELLED_PACK_JOBS : PACK_JOBS)) await work(pack);
    };
    await all([...shards.values()].map(workShard));
  }

  async #insert(pack: Item[]): Promise<void> {
    const { engine, queue } = this;
    const payloads = await all(
      pack.map(async ({ draft: { origin } }) =>
        origin.payload.length > INLINE_BYTES
          ? putBlob(engine, queue, origin.id, origin.payload)
          : origin.payload,
      ),
    );
    const inserts = pack.map(async (item, i) => {
      const { origin, runAt, dead } = item.draft;
      // The row may have been written and moved on before a lost reply is looked into.
      const tried: string[] = [];
      const decide = (existing: Job | undefined, now: number): Job | undefined => {
        if (existing) return undefined;
        const incarnation = token(engine, 32);
        tried.push(incarnation);
        const payload = payloads[i] as Job["payload"];
        const job = create({ ...origin, payload }, incarnation, runAt, now);
        return dead ? die({ ...job, orderKey: undefined }, dead.reason, dead, queue, now) : job;
      };
      const { current } = await commit(engine, queue, { id: origin.id, known: null, decide });
      const snapshot = current as Snapshot;
      this.#record(item, snapshot, !tried.includes(snapshot.job.incarnation));
    });
    await all(inserts);
  }

  #record({ draft, position }: Item, snapshot: Snapshot, duplicate: boolean): void {
    const { engine, queue } = this;
    const { job } = snapshot;
    const refusal = duplicate && keyClash(draft, job, this.options);
    this.results[position] = refusal || { queue, job, duplicate };
    // A duplicate may be the repeat of a submit that failed before its wake-up.
    if (!refusal && isRunnable(job) && job.runs === 0) {
      this.#wakeUps.add(wake(engine, queue, { id: job.id, known: snapshot }));
    }
  }

  /** A delete outwaits the settings cache, so if the queue is open now it will see these jobs. */
  async #confirmOpen(): Promise<void> {
    const { name, storageName, record } = this.queue;
    if (!record.declaration) return;
    const current = await findQueue(this.engine, name);
    if (current?.storageName !== storageName || current.record.closing) {
      throw new StorageError(`The queue "${name}" began to close during the submit.`);
    }
  }
}

function keyClash(
  { origin, hasOwnKey }: Draft,
  job: Job,
  options: SubmitOptions,
): Refusal | undefined {
  if (hasOwnKey || options.keyNamesEvent) return undefined;
  const taken = `The key ${quote(origin.key ?? "")} belongs to the job ${job.id}`;
  if (job.fingerprint !== origin.fingerprint) {
    return new Refusal("key_reused", `${taken}, which has another payload.`);
  }
  return job.state === "cancelled" && !options.checked
    ? new Refusal("job_cancelled", `${taken}, which was cancelled.`)
    : undefined;
}
