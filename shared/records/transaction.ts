import { all, groupBy } from "../base/tasks.js";
import { token, type Engine } from "../engine/engine.js";
import type { Job, Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { LIMITS, type Operation } from "../storage/store.js";
import { advance, append, ORDER_OPERATIONS, orderRole } from "./order-keys.js";
import { stamp, writeOperations, type Write } from "./rows.js";
import { SharedIndexRows } from "./shared-index-rows.js";

/** Leaves room for base64, and for the rows of promoted jobs. */
const BYTES_BUDGET = LIMITS.transactionBytes / 2;
const OPERATION_OVERHEAD_BYTES = 1024;

function writeOf(before: Snapshot | undefined, after: Job | undefined, writer: string): Write {
  const stamped = after && stamp(before?.job, after, writer);
  return { before, after: stamped, operations: writeOperations(before, stamped) };
}

function jobOf({ before, after }: Write): Job {
  return (after ?? before?.job) as Job;
}

function bytesOf(operation: Operation): number {
  const values = operation.type === "delete" ? [] : Object.values(operation.fields);
  return values.reduce((sum, value) => sum + value.length, OPERATION_OVERHEAD_BYTES);
}

/** Gathers writes to one shard for as long as one transaction can hold them. */
export class Transaction {
  readonly writes: Write[] = [];
  readonly #ids = new Set<string>();
  readonly #lines = new Map<string, ReturnType<typeof orderRole>>();
  readonly #packRows: SharedIndexRows;
  #operations = 0;
  #bytes = 0;

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
  ) {
    this.#packRows = new SharedIndexRows(engine, queue);
  }

  /** Returns the write, or `undefined` if it must wait for the next transaction. */
  add(before: Snapshot | undefined, after: Job | undefined, writer: string): Write | undefined {
    const write = writeOf(before, after, writer);
    const { id, orderKey } = jobOf(write);
    const role = orderRole(before?.job, after);
    const present = orderKey === undefined ? undefined : this.#lines.get(orderKey);
    const opensLine = orderKey !== undefined && !present;
    const sharing = this.#packRows.consider(write);
    const operations =
      this.#operations +
      write.operations.length +
      sharing.operations +
      (opensLine ? ORDER_OPERATIONS : 0);
    const bytes = write.operations.reduce((sum, next) => sum + bytesOf(next), this.#bytes);
    // Advancing a line writes its next job too, so nothing else may touch that line.
    const clashes = this.#ids.has(id) || (present && (present !== role || role === "advance"));
    const fits = operations <= LIMITS.transactionOperations && bytes <= BYTES_BUDGET;
    if (this.writes.length > 0 && (clashes || !fits)) return undefined;

    sharing.include();
    this.#ids.add(id);
    if (orderKey !== undefined) this.#lines.set(orderKey, role);
    this.#operations = operations;
    this.#bytes = bytes;
    this.writes.push(write);
    return write;
  }

  /** Reads the lines and shared rows that the writes change, completes the writes, and lists all operations. */
  async build(): Promise<Operation[]> {
    const ordered = this.writes.filter((write) => jobOf(write).orderKey !== undefined);
    const lines = [...groupBy(ordered, (write) => jobOf(write).orderKey as string)];
    const extra = await all(lines.map(([orderKey, writes]) => this.#editLine(orderKey, writes)));
    extra.push(await this.#packRows.build());
    const own = this.writes.flatMap((write) => write.operations);
    const promoted = this.writes.flatMap((write) => write.promotion?.operations ?? []);
    return [...own, ...promoted, ...extra.flat()];
  }

  /** Call once the operations have been committed. */
  succeeded(): void {
    this.#packRows.remember();
  }

  async #editLine(orderKey: string, writes: Write[]): Promise<Operation[]> {
    const { engine, queue } = this;
    const role = this.#lines.get(orderKey);
    if (role === "stay") return [];
    if (role === "append") {
      const { placed, operations } = await append(engine, queue, writes.map(jobOf));
      placed.forEach((job, i) => {
        Object.assign(writes[i] as Write, writeOf(undefined, job, job.writer));
      });
      return operations;
    }
    const head = writes[0] as Write;
    const { operations, promotion } = await advance(engine, queue, jobOf(head));
    head.promotion = promotion && writeOf(promotion.before, promotion.after, token(engine));
    return operations;
  }
}
