import { all, groupBy } from "../base/tasks.js";
import { token, type Engine } from "../engine/engine.js";
import { orderOf, type Job, type Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { LIMITS, type Operation } from "../storage/store.js";
import { commitCounted, counterOf } from "./counters.js";
import { advance, append, ORDER_OPERATIONS, orderRole, readTail } from "./order-keys.js";
import { stamp, writeOperations, type Write } from "./rows.js";
import { SharedIndexRows } from "./shared-index-rows.js";

/** Leaves space for base64, and for the rows of promoted jobs. */
const BYTES_BUDGET = LIMITS.transactionBytes / 2;
const OPERATION_OVERHEAD_BYTES = 1024;

function jobOf({ before, after }: Write): Job {
  return (after ?? before?.job) as Job;
}

function bytesOf(operation: Operation): number {
  let bytes = OPERATION_OVERHEAD_BYTES;
  if (operation.type === "delete") return bytes;
  for (const name in operation.fields) bytes += operation.fields[name]?.length ?? 0;
  return bytes;
}

/** Gathers writes to one shard for as long as one transaction can hold them. */
export class Transaction {
  readonly writes: Write[] = [];
  readonly #ids = new Set<string>();
  readonly #orderRoles = new Map<string, ReturnType<typeof orderRole>>();
  readonly #sharedRows: SharedIndexRows;
  /** One is kept for the shard's counts. */
  #operations = 1;
  #bytes = 0;

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
    private readonly now: number,
  ) {
    this.#sharedRows = new SharedIndexRows(engine, queue);
  }

  /** Returns the write, or `undefined` if it must wait for the next transaction. */
  add(before: Snapshot | undefined, after: Job | undefined, writer: string): Write | undefined {
    const write = this.#writeOf(before, after, writer);
    const { id } = jobOf(write);
    const orderKey = orderOf(jobOf(write));
    const role = orderRole(before?.job, after);
    const present = orderKey === undefined ? undefined : this.#orderRoles.get(orderKey);
    const isNewKey = orderKey !== undefined && !present;
    const sharing = this.#sharedRows.consider(write);
    const operations =
      this.#operations +
      write.operations.length +
      sharing.operations +
      (isNewKey ? ORDER_OPERATIONS : 0);
    const bytes = write.operations.reduce((sum, next) => sum + bytesOf(next), this.#bytes);
    // Advancing an order key writes its next job too, so no other write may touch that key.
    const clashes = this.#ids.has(id) || (present && (present !== role || role === "advance"));
    const fits = operations <= LIMITS.transactionOperations && bytes <= BYTES_BUDGET;
    if (this.writes.length > 0 && (clashes || !fits)) return undefined;

    sharing.include();
    this.#ids.add(id);
    if (orderKey !== undefined) this.#orderRoles.set(orderKey, role);
    this.#operations = operations;
    this.#bytes = bytes;
    this.writes.push(write);
    return write;
  }

  /** Reads the other rows that the writes change, completes the writes, and lists all operations. */
  async build(): Promise<Operation[]> {
    const ordered = this.writes.filter((write) => orderOf(jobOf(write)) !== undefined);
    const byKey = [...groupBy(ordered, (write) => orderOf(jobOf(write)) as string)];
    const edits = byKey.map(([orderKey, writes]) => this.#editOrderKey(orderKey, writes));
    const extra = await all(edits);
    extra.push(await this.#sharedRows.build());
    const operations: Operation[] = [];
    for (const write of this.writes) operations.push(...write.operations);
    for (const { promotion } of this.writes)
      if (promotion) operations.push(...promotion.operations);
    return operations.concat(...extra);
  }

  /** Commits what `build` gave, and returns the new ETags by position. */
  async commit(operations: Operation[]): Promise<string[]> {
    const { engine, queue, writes } = this;
    const promotions = writes.flatMap((write) => write.promotion ?? []);
    const change = counterOf([...writes, ...promotions]);
    const etags = await commitCounted(
      engine,
      queue,
      jobOf(writes[0] as Write).id,
      operations,
      change,
    );
    this.#sharedRows.remember();
    return etags;
  }

  #writeOf(before: Snapshot | undefined, after: Job | undefined, writer: string): Write {
    const stamped = after && stamp(before?.job, after, writer, this.now);
    return { before, after: stamped, operations: writeOperations(before, stamped) };
  }

  async #editOrderKey(orderKey: string, writes: Write[]): Promise<Operation[]> {
    const { engine, queue } = this;
    const role = this.#orderRoles.get(orderKey);
    if (role === "stay") return [];
    if (role === "append") {
      const tail = await readTail(engine, queue, jobOf(writes[0] as Write));
      writes.forEach(
        (write, i) => (write.follows = i > 0 ? jobOf(writes[i - 1] as Write).id : tail?.last),
      );
      const { placed, operations } = append(engine, writes.map(jobOf), tail);
      placed.forEach((job, i) => {
        const write = writes[i] as Write;
        Object.assign(write, this.#writeOf(write.before, job, job.writer));
      });
      return operations;
    }
    const head = writes[0] as Write;
    const { operations, promotion } = await advance(engine, queue, jobOf(head));
    head.promotion = promotion && this.#writeOf(promotion.before, promotion.after, token(engine));
    return operations;
  }
}
