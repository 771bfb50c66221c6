/** Moves the unfinished and dead jobs of a queue to another, a slice at a time. */
import { z } from "zod";
import { Refusal } from "../base/errors.js";
import { PACK_JOBS } from "../base/limits.js";
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import type { MoveReply } from "../model/api.js";
import type { Job, Snapshot } from "../model/job.js";
import { owesWork } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { QueueName } from "../model/settings.js";
import { canMove, finishMoves, isWanted, markJobs, readOrderKey } from "../outbox/move.js";
import { tend, tenderOf } from "../outbox/tend.js";
import { scanShard } from "../records/indexes.js";
import { headIdOf, isInOrder, ORDER_ROWS } from "../records/order-keys.js";
import { readQueue } from "../records/queue-records.js";
import { requireQueue, retiredQueue } from "../records/queues.js";
import { blockedRange, idOf, indexRange, readJobs } from "../records/rows.js";
import { decodeCursor, encodeCursor, rangeAt, readPage, type Position } from "../records/walk.js";

export const MoveRequest = z.strictObject({ to: QueueName, cursor: z.string().optional() });

/** A call returns once it has dealt with this many jobs, or has taken this long. */
const SLICE_JOBS = 1000;
const SLICE_MS = 3000;

/**
 * Ordered jobs go by their keys. Running jobs are counted before the others are taken, so one that
 * ends meanwhile is not overlooked.
 */
const RANGES = [ORDER_ROWS, ...(["running", "waiting", "queued", "dead"] as const).map(indexRange)];

const PAGE_ORDER_ROWS = 16;
const PAGE_JOBS = 3 * PACK_JOBS;

export async function moveJobs(
  engine: Engine,
  source: Queue,
  { to, cursor }: z.infer<typeof MoveRequest>,
): Promise<MoveReply> {
  const target = await requireQueue(engine, to, readQueue);
  checkQueues(source, target);
  const move = new Move(engine, source, target);
  let position: Position | undefined =
    cursor === undefined ? { shard: 0 } : decodeCursor(cursor).position;
  while (position) {
    if (move.isSpent) return { ...move.reply, cursor: encodeCursor(position) };
    const isOrdered = rangeAt(RANGES, position) === ORDER_ROWS;
    const limit = isOrdered ? PAGE_ORDER_ROWS : PAGE_JOBS;
    const { rows, next } = await readPage(engine, source, RANGES, position, limit);
    if (!isOrdered) await move.unordered(rows.map(idOf));
    else if (!(await move.orderKeys(rows.flatMap((row) => headIdOf(row) ?? [])))) continue;
    position = next;
  }
  return move.reply;
}

function checkQueues(source: Queue, target: Queue): void {
  if (source.kind !== "retired" && !source.paused) {
    throw new Refusal(
      "queue_conflict",
      `Pause the queue "${source.name}" before you move its jobs.`,
    );
  }
  if (target.name === source.name)
    throw new Refusal("invalid_request", "to: must be another queue.");
  if (target.kind === "retired") throw retiredQueue(target.name);
  if (target.record.closing) {
    throw new Refusal("queue_closing", `The queue "${target.name}" is being deleted.`);
  }
}

class Move {
  readonly reply = { count: 0, skipped: 0 };
  readonly #startedAt: number;

  constructor(
    private readonly engine: Engine,
    private readonly source: Queue,
    private readonly target: Queue,
  ) {
    this.#startedAt = engine.clock.now();
  }

  get isSpent(): boolean {
    const jobs = this.reply.count + this.reply.skipped;
    return jobs >= SLICE_JOBS || this.engine.clock.now() - this.#startedAt > SLICE_MS;
  }

  async unordered(ids: string[]): Promise<void> {
    const { engine, source, target } = this;
    const found = await readJobs(engine, source, ids);
    const jobs = found.filter(({ job }) => !isInOrder(job) && isWanted(job));
    const movable = await this.#movable(jobs);
    const marked = await markJobs(
      engine,
      source,
      target,
      movable.flatMap((known) => known ?? []),
    );
    const count = await finishMoves(tenderOf(engine), source, marked);
    this.reply.count += count;
    this.reply.skipped += jobs.length - count;
  }

  /**
   * Moves the first jobs of each order key, and says whether all the keys are done. If a job stays,
   * the later jobs of its key stay too, since they must not run before it.
   */
  async orderKeys(headIds: string[]): Promise<boolean> {
    const { engine, source } = this;
    const heads = (await readJobs(engine, source, headIds)).map(({ job }) => job);
    // If a head has gone since its row was read, its key may have a new one.
    if (heads.length < headIds.length) return false;
    const left = await all(heads.map((head) => this.#moveFirstJobs(head)));
    if (left.includes(undefined)) return false;
    for (const jobs of left) this.reply.skipped += jobs ?? 0;
    return true;
  }

  /** Returns how many jobs of the head's order key stay, or nothing while more of them may move. */
  async #moveFirstJobs(head: Job): Promise<number | undefined> {
    const { engine, source, target } = this;
    const jobs = await readOrderKey(engine, source, head);
    const movable = await this.#movable(jobs);
    const stop = movable.indexOf(undefined);
    if (jobs.length === 0) return 0;
    if (stop === 0) {
      const blocked = await scanShard(engine, source, head.id, blockedRange(head), Infinity);
      return blocked.length + Number(isWanted((jobs[0] as Snapshot).job));
    }
    // Once the first job is marked, no later one can start.
    const [first, ...rest] = (stop < 0 ? movable : movable.slice(0, stop)) as Snapshot[];
    const marked = await markJobs(engine, source, target, [first as Snapshot]);
    if (marked.length > 0) marked.push(...(await markJobs(engine, source, target, rest)));
    const count = await finishMoves(tenderOf(engine), source, marked);
    this.reply.count += count;
    if (count < marked.length) await this.#checkTarget();
    return undefined;
  }

  /** Each job that can move, by position. A job first does the work that it owes. */
  #movable(jobs: Snapshot[]): Promise<(Snapshot | undefined)[]> {
    const { engine, source, target } = this;
    const checks = jobs.map(async (found) => {
      const known = owesWork(found.job) ? (await tend(engine, source, found)).current : found;
      return known && (await canMove(tenderOf(engine), source, target, known.job))
        ? known
        : undefined;
    });
    return all(checks);
  }

  /** Without this check, an order key would be tried forever once the target had been deleted. */
  async #checkTarget(): Promise<void> {
    const { name, storageName } = this.target;
    if ((await requireQueue(this.engine, name, readQueue)).storageName === storageName) return;
    throw new Refusal("queue_conflict", `The queue "${name}" was deleted during the move.`);
  }
}
