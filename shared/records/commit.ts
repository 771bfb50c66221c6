/** The one path by which a job is written. */
import type { Ticket } from "../base/batches.js";
import { all } from "../base/tasks.js";
import { EVERY_JOB, jobTopic, token, type Engine, type JobChange } from "../engine/engine.js";
import { partitionOf } from "../model/ids.js";
import { hasEnded, type Candidate, type Job, type Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { withFamilyEffects } from "../model/waits.js";
import { ConflictError, type Operation, type StorageError } from "../storage/store.js";
import { isMarked, markActive } from "./idle.js";
import { retryable, WriteTries } from "./retry.js";
import { readJob, type Write } from "./rows.js";
import { Transaction } from "./transaction.js";

export const REMOVE = Symbol("remove");

export interface Change {
  id: string;
  /** The row as last seen, or `null` if there should be none. Either saves a read. */
  known?: Snapshot | null;
  /** For a new debounced job: it is stored only if the last job of its key is this one, or `null` for none. */
  follows?: string | null;
  /** Gives the next job, or nothing to leave it alone. It is asked again after a conflict. */
  decide: (job: Job | undefined, now: number) => Job | typeof REMOVE | undefined;
}

export interface Outcome {
  changed: boolean;
  /** The job after the change, or as it was found. */
  current: Snapshot | undefined;
  /** The job that the change removed. */
  removed?: Job;
  /** The job that the change made the head of its order key. */
  promoted?: Candidate;
}

interface Entry extends Pick<Change, "id" | "decide" | "follows"> {
  queue: Queue;
  writer: string;
  known: Snapshot | undefined;
  /** Whether `known` was read for this change. An older copy may be stale, so it can be used for a
   * conditional write, but not to decide that nothing needs writing. */
  fresh: boolean;
  /** The latest write tried, if any try got no clear reply. */
  unclear?: Write;
}

type Pending = Ticket<Entry, Outcome>;

/**
 * Decides a change from the job's row, and writes it under that row's ETag. Changes to one shard
 * that are made together share a transaction, in the order made, and a conflict on one row never
 * fails the others.
 */
export function commit(engine: Engine, queue: Queue, change: Change): Promise<Outcome> {
  const { id, decide, follows, known: given } = change;
  const write = (known: Snapshot | undefined, fresh: boolean): Promise<Outcome> => {
    const entry = { id, decide, follows, queue, known, fresh, writer: token(engine) };
    return engine.batches.add<Entry, Outcome>(
      `commit ${partitionOf(queue, id)}`,
      entry,
      (tickets) => new ShardWriter(engine, tickets).run(),
    );
  };
  return given === undefined
    ? readJob(engine, queue, id).then((known) => write(known, true))
    : write(given ?? undefined, false);
}

/** The job that a decision stores. Whatever ends or redrives a job, its parent and children must hear of it. */
function completed(
  before: Job | undefined,
  next: Job | typeof REMOVE,
  now: number,
): Job | undefined {
  if (next === REMOVE) return undefined;
  return before && hasEnded(before) !== hasEnded(next) ? withFamilyEffects(next, now) : next;
}

class ShardWriter {
  readonly #pending: Set<Pending>;
  #tries: WriteTries;

  constructor(
    private readonly engine: Engine,
    tickets: Pending[],
  ) {
    this.#pending = new Set(tickets);
    this.#tries = new WriteTries(engine);
  }

  async run(): Promise<void> {
    while (this.#pending.size > 0) {
      const { transaction, members, unverified } = this.#plan();
      const queue = members[0]?.item.queue;
      if (queue && !isMarked(this.engine, queue)) {
        // The changes are decided again afterwards, so that their times are fresh.
        await markActive(this.engine, queue);
        continue;
      }
      if (queue) await this.#write(transaction, members);
      await this.#reread(unverified);
    }
  }

  #plan(): { transaction: Transaction; members: Pending[]; unverified: Pending[] } {
    const [first] = this.#pending;
    const now = this.engine.clock.now();
    const transaction = new Transaction(this.engine, (first as Pending).item.queue, now);
    const members: Pending[] = [];
    const unverified: Pending[] = [];
    for (const ticket of this.#pending) {
      const { known, fresh, decide, writer } = ticket.item;
      const next = decide(known?.job, now);
      if (next === undefined) {
        if (fresh) this.#resolve(ticket, { changed: false, current: known });
        else unverified.push(ticket);
      } else if (transaction.add(known, completed(known?.job, next, now), writer)) {
        members.push(ticket);
      } else break;
    }
    return { transaction, members, unverified };
  }

  async #write(transaction: Transaction, members: Pending[]): Promise<void> {
    const operations = await transaction.build();
    const overtaken = members.filter(
      ({ item: { follows } }, i) =>
        follows !== undefined && follows !== (transaction.writes[i]?.follows ?? null),
    );
    for (const ticket of overtaken) this.#resolve(ticket, { changed: false, current: undefined });
    if (overtaken.length > 0) return;
    let etags: string[];
    try {
      etags = await transaction.commit(operations);
    } catch (error) {
      return this.#recover(retryable(error), operations, transaction.writes, members);
    }
    const snapshotOf = ({ after, operations: [own] }: Write): Snapshot | undefined =>
      after && { job: after, etag: etags[operations.indexOf(own as Operation)] as string };
    transaction.writes.forEach((write, i) => {
      const promoted = write.promotion && snapshotOf(write.promotion);
      this.#succeed(members[i] as Pending, write, snapshotOf(write), promoted);
    });
    this.#tries = new WriteTries(this.engine);
  }

  async #recover(
    error: ConflictError | StorageError,
    operations: Operation[],
    writes: Write[],
    members: Pending[],
  ): Promise<void> {
    let suspects = members;
    if (error instanceof ConflictError) {
      // A transaction names only its first conflict, so we read that job again. After a second
      // conflict we read every pending job, or each stale copy would fail a transaction of its own.
      // The shard's counts come after these operations, and a conflict there is no job's.
      const failed = operations[error.index];
      const named = writes.map(
        (write) => !!failed && (write.guard === failed || write.operations.includes(failed)),
      );
      const doubtAll = named.includes(true) && this.#tries.conflicts > 0;
      suspects = doubtAll ? [...this.#pending] : members.filter((_, i) => named[i]);
    } else {
      members.forEach(({ item }, i) => (item.unclear = writes[i]));
    }
    const before = this.#pending.size;
    await this.#tries.after(error, async () => {
      await this.#reread(suspects);
      return this.#pending.size < before;
    });
  }

  /** Our token on the row means that a write with no clear reply did land. */
  async #reread(tickets: Pending[]): Promise<void> {
    const rereadOne = async (ticket: Pending): Promise<void> => {
      const entry = ticket.item;
      entry.known = await readJob(this.engine, entry.queue, entry.id);
      entry.fresh = true;
      const { unclear, known, writer } = entry;
      if (unclear && (known ? known.job.writer === writer : !unclear.after)) {
        this.#succeed(ticket, unclear, known, undefined);
      }
    };
    await all(tickets.map(rereadOne));
  }

  #succeed(
    ticket: Pending,
    { before, promotion }: Write,
    current: Snapshot | undefined,
    promoted: Snapshot | undefined,
  ): void {
    const { id, queue } = ticket.item;
    this.#resolve(ticket, {
      changed: true,
      current,
      removed: current ? undefined : before?.job,
      promoted: promotion?.after && { id: promotion.after.id, known: promoted },
    });
    this.#announce(id, { queue, before: before?.job, after: current?.job });
    if (promotion?.after)
      this.#announce(promotion.after.id, {
        queue,
        before: promotion.before?.job,
        after: promotion.after,
      });
  }

  #announce(id: string, change: JobChange): void {
    for (const topic of [jobTopic(change.queue, id), change.queue.name, EVERY_JOB])
      this.engine.changes.emit(topic, change);
  }

  #resolve(ticket: Pending, outcome: Outcome): void {
    this.#pending.delete(ticket);
    ticket.resolve(outcome);
  }
}
