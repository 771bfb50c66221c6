/** Moves the bindings, jobs and schedules of a queue to another, a slice at a time. */
import { z } from "zod";
import { orRefusal, Refusal } from "../base/errors.js";
import { PACK_JOBS } from "../base/limits.js";
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { moveBindings } from "../enqueue/bindings.js";
import { hasSchedules, moveSchedules } from "../features/schedules/move.js";
import type { MoveReply } from "../model/api.js";
import type { Job, Snapshot } from "../model/job.js";
import { owesWork } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { QueueName } from "../model/settings.js";
import { canMove, finishMoves, markJobs, mayRun, readOrderKey } from "../outbox/move.js";
import { tend, tenderOf } from "../outbox/tend.js";
import { markActive } from "../records/idle.js";
import { scanShard } from "../records/indexes.js";
import { headIdOf, isInOrder, ORDER_ROWS } from "../records/order-keys.js";
import { anyQueue, readQueue } from "../records/queue-records.js";
import { requireQueue, retiredQueue } from "../records/queues.js";
import { blockedRange, idOf, indexRange, readJobs } from "../records/rows.js";
import { decodeCursor, encodeCursor, rangeAt, readPage, type Position } from "../records/walk.js";
import type { KeyRange } from "../storage/scan.js";
import { SLICE_JOBS, SLICE_MS } from "./manage.js";

export const MoveRequest = z.strictObject({ to: QueueName, cursor: z.string().optional() });

/**
 * Ordered jobs go by their keys. Running jobs are counted before the others are taken, so one that
 * ends meanwhile is not overlooked.
 */
const RANGES = [ORDER_ROWS, ...(["running", "waiting", "queued", "dead"] as const).map(indexRange)];
const ENDED_RANGES = (["done", "cancelled"] as const).map(indexRange);

const PAGE_ORDER_ROWS = 16;
const PAGE_JOBS = 3 * PACK_JOBS;

/**
 * A cursor names its stage, but for the first. Schedules follow the unfinished jobs, so that
 * `skipIfUnfinished` finds the last one. The ended jobs may be many, and hold up nothing.
 */
const STAGES = ["", "schedules", "ended"] as const;
const STAGE_NOTE = new RegExp(`^(${STAGES.join("|")})$`);
const START: Position = { shard: 0 };

export async function moveQueue(
  engine: Engine,
  from: string,
  { to, cursor }: z.infer<typeof MoveRequest>,
): Promise<MoveReply> {
  const source = await sourceOf(engine, from, cursor !== undefined);
  const target = await requireQueue(engine, to, readQueue);
  checkQueues(source, target);
  const move = new Move(engine, source, target);
  const resumed = cursor === undefined ? undefined : decodeCursor(cursor, STAGE_NOTE);
  // A queue that is still in the code will be resumed, so it gives up only its backlog.
  const isLeaving = source.kind !== "code";
  const stages = isLeaving ? STAGES : STAGES.slice(0, 1);
  // These go first, since a retired queue misses what is published.
  if (isLeaving) move.reply.bindings = await moveBindings(engine, source, target);
  // The sweep skips an idle queue, and so would not see that a retired one has nothing left.
  if (move.reply.bindings > 0) await markActive(engine, source);
  let position: Position | undefined = resumed?.position ?? START;
  for (const stage of stages.slice(STAGES.findIndex((name) => name === (resumed?.note[0] ?? "")))) {
    while (position) {
      if (move.isSpent) return { ...move.reply, cursor: encodeCursor(position, stage) };
      position = await (stage === "schedules"
        ? move.schedules(position)
        : move.jobs(stage === "ended" ? ENDED_RANGES : RANGES, position));
    }
    position = START;
  }
  return move.reply;
}

/** A queue that has left the code is listed only while it has jobs or bindings. Its schedules can still be moved. */
async function sourceOf(engine: Engine, name: string, isUnderWay: boolean): Promise<Queue> {
  const found = await orRefusal(() => requireQueue(engine, name, readQueue));
  if (!(found instanceof Error)) return found;
  const isLeft =
    QueueName.safeParse(name).success && (isUnderWay || (await hasSchedules(engine, name)));
  if (!isLeft) throw found;
  return anyQueue(engine, name);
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
  readonly reply = { count: 0, skipped: 0, ended: 0, schedules: 0, bindings: 0 };
  readonly #startedAt: number;

  constructor(
    private readonly engine: Engine,
    private readonly source: Queue,
    private readonly target: Queue,
  ) {
    this.#startedAt = engine.clock.now();
  }

  get isSpent(): boolean {
    const jobs = this.reply.count + this.reply.skipped + this.reply.ended;
    return jobs >= SLICE_JOBS || this.engine.clock.now() - this.#startedAt > SLICE_MS;
  }

  /** Moves a page of jobs, and says where to go on. */
  async jobs(ranges: KeyRange[], position: Position): Promise<Position | undefined> {
    const isOrdered = rangeAt(ranges, position) === ORDER_ROWS;
    const limit = isOrdered ? PAGE_ORDER_ROWS : PAGE_JOBS;
    const { rows, next } = await readPage(this.engine, this.source, ranges, position, limit);
    if (isOrdered)
      return (await this.#orderKeys(rows.flatMap((row) => headIdOf(row) ?? []))) ? next : position;
    const found = await readJobs(this.engine, this.source, rows.map(idOf));
    await (ranges === ENDED_RANGES ? this.#ended(found) : this.#unordered(found));
    return next;
  }

  async schedules({ after }: Position): Promise<Position | undefined> {
    const { count, last } = await moveSchedules(this.engine, this.source, this.target, after);
    this.reply.schedules += count;
    return last === undefined ? undefined : { ...START, after: last };
  }

  async #unordered(found: Snapshot[]): Promise<void> {
    const jobs = found.filter(({ job }) => !isInOrder(job) && mayRun(job));
    const count = await this.#moveAll(jobs);
    this.reply.count += count;
    this.reply.skipped += jobs.length - count;
  }

  /** One whose key the target holds is not missed there, so it stays without being counted. */
  async #ended(found: Snapshot[]): Promise<void> {
    const jobs = found.filter(({ job }) => !mayRun(job));
    this.reply.ended += await this.#moveAll(jobs);
    this.reply.skipped += jobs.filter(({ job }) => job.leaseEnd).length;
  }

  /** Returns how many went. */
  async #moveAll(jobs: Snapshot[]): Promise<number> {
    const { engine, source, target } = this;
    const movable = (await this.#movable(jobs)).flatMap((known) => known ?? []);
    return finishMoves(tenderOf(engine), source, await markJobs(engine, source, target, movable));
  }

  /**
   * Moves the first jobs of each order key, and says whether all the keys are done. If a job stays,
   * the later jobs of its key stay too, since they must not run before it.
   */
  async #orderKeys(headIds: string[]): Promise<boolean> {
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
      return blocked.length + Number(mayRun((jobs[0] as Snapshot).job));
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
