/**
 * Jobs that reach one state and time in one transaction share an index row:
 *
 *     <state>|<time>|pack|<token>|<how many have left>      with the ids that remain
 *
 * A pack that moves on together thus writes its jobs' rows and two more. When only some leave, the
 * row is replaced by one with the rest. A key is never used twice, so a transaction that deletes the
 * row fails if another has changed it.
 */
import { PACK_JOBS } from "../base/limits.js";
import { all } from "../base/tasks.js";
import { stateOf, token, type Engine } from "../engine/engine.js";
import { partitionOf } from "../model/ids.js";
import { orderOf, type Job } from "../model/job.js";
import { isLimited, type Queue } from "../model/queue.js";
import { prefixRange, scan } from "../storage/scan.js";
import type { Fields, Operation, Row } from "../storage/store.js";
import { indexPlace, sweepFields, type Write } from "./rows.js";

const MARK = "|pack|";

/** The most rows whose ids a queue's state holds. They save a read, and may be stale. */
const MOST_REMEMBERED = 1000;

function rowOf(job: Job): { prefix: string; size: number } {
  const { packRow = "" } = job;
  const sizeAt = packRow.indexOf("|") + 1;
  const prefix = indexPlace(job) + MARK + packRow.slice(0, sizeAt);
  return { prefix, size: Number(packRow.slice(sizeAt)) };
}

function keyOf(prefix: string, left: number): string {
  return prefix + String(left).padStart(2, "0");
}

/** The start of the stored row that holds one of the keys that `entriesOf` gives. */
export function storedFrom(key: string): string {
  return key.includes(MARK) ? key.slice(0, key.lastIndexOf("|") + 1) : key;
}

/** An index row as one row for each of its jobs, under keys that do not change when other jobs leave. */
export function entriesOf(row: Row): Row[] {
  if (!row.key.includes(MARK)) return [row];
  const prefix = storedFrom(row.key);
  return (row.fields.ids as string).split(",").map((id) => ({ ...row, key: prefix + id }));
}

/** Jobs that are taken one by one, by any instance, would only contend for a shared row. */
function mayShare(queue: Queue, job: Job): boolean {
  if (
    queue.kind === "pull" ||
    isLimited(queue) ||
    job.lane ||
    job.isSuspended ||
    job.isResumed ||
    orderOf(job) !== undefined
  )
    return false;
  return job.state === "queued" || job.state === "running" || job.state === "done";
}

/** The shared index rows that one transaction's writes leave and join. */
export class SharedIndexRows {
  /** By the prefix of the row. */
  readonly #leaving = new Map<string, Write[]>();
  readonly #joining: Write[][] = [];
  /** The latest group of `#joining` for each state and time. */
  readonly #open = new Map<string, Write[]>();
  readonly #written = new Map<string, string[]>();

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
  ) {}

  /** How the write would change the count of operations, and a function that includes it. */
  consider(write: Write): { operations: number; include: () => void } {
    const { after } = write;
    const before = write.before?.job;
    const moves = before?.indexWriter !== after?.indexWriter;
    const from = moves && before?.packRow ? rowOf(before).prefix : undefined;
    const joins = moves && after && mayShare(this.queue, after);
    const to = joins ? indexPlace(after) + Object.values(sweepFields(after)).join() : undefined;
    const leavers = from === undefined ? undefined : this.#leaving.get(from);
    const open = to === undefined ? undefined : this.#open.get(to);
    const joiners = open && open.length < PACK_JOBS ? open : undefined;
    return {
      operations: (from !== undefined && !leavers ? 2 : 0) - (joiners ? 1 : 0),
      include: () => {
        if (leavers) leavers.push(write);
        else if (from !== undefined) this.#leaving.set(from, [write]);
        if (joiners) joiners.push(write);
        else if (to !== undefined) {
          const group = [write];
          this.#joining.push(group);
          this.#open.set(to, group);
        }
      },
    };
  }

  /** Completes the writes, and lists the operations on shared rows. */
  async build(): Promise<Operation[]> {
    const joins = this.#joining
      .filter((group) => group.length > 1)
      .map((group) => this.#join(group));
    const leaves = await all([...this.#leaving.values()].map((group) => this.#leave(group)));
    return [...joins, ...leaves.flat()];
  }

  /** Call once the transaction has succeeded. */
  remember(): void {
    const rows = stateOf(this.engine, this.queue).sharedRows;
    for (const [prefix, ids] of this.#written) rows.set(prefix, ids);
    while (rows.size > MOST_REMEMBERED) rows.delete(rows.keys().next().value as string);
  }

  #insert(prefix: string, size: number, ids: string[], fields: Fields): Operation {
    this.#written.set(prefix, ids);
    return {
      type: "insert",
      key: keyOf(prefix, size - ids.length),
      fields: { ids: ids.join(), ...fields },
    };
  }

  #join(writes: Write[]): Operation {
    const packRow = `${token(this.engine)}|${writes.length}`;
    const jobs = writes.map((write) => {
      const job = write.after as Job;
      write.operations.splice(1, 1);
      (write.operations[0] as Operation & { type: "insert" | "update" }).fields.packRow = packRow;
      job.packRow = packRow;
      return job;
    });
    const { prefix, size } = rowOf(jobs[0] as Job);
    return this.#insert(prefix, size, jobs.map(({ id }) => id).sort(), sweepFields(jobs[0] as Job));
  }

  async #leave(writes: Write[]): Promise<Operation[]> {
    const { engine, queue } = this;
    const first = writes[0]?.before?.job as Job;
    const { prefix, size } = rowOf(first);
    const leaving = new Set(writes.map((write) => write.before?.job.id));
    const { sharedRows } = stateOf(engine, queue);
    let ids = sharedRows.get(prefix);
    sharedRows.delete(prefix);
    if (!ids && leaving.size < size) {
      const [row] = await scan(
        engine.store.table,
        partitionOf(queue, first.id),
        { ...prefixRange(prefix), urgent: true },
        1,
      );
      ids = (row?.fields.ids as string | undefined)?.split(",");
    }
    const rest = ids?.filter((id) => !leaving.has(id)) ?? [];
    // If a job is missing from the shared row, our copy of that job is stale. We then delete the row
    // by its original key, which is gone, so the transaction fails and is decided again.
    const known = ids?.length === rest.length + leaving.size ? ids : undefined;
    const guard: Operation = { type: "delete", key: keyOf(prefix, size - (known?.length ?? size)) };
    for (const write of writes) write.guard = guard;
    if (!known || rest.length === 0) return [guard];
    // The row's own fields may not have been read, so ended jobs that stay are read before their removal.
    return [
      guard,
      this.#insert(prefix, size, rest, first.state === "queued" ? sweepFields(first) : {}),
    ];
  }
}
