/**
 * The schedules, in the partition `schedules`. Each has two equal rows:
 *
 *     name|<name> or code|<name>     by which it is found: made at run time, or defined in code
 *     due|<time>|<name>|<token>      by which its next tick is found, with no read of any other
 *
 * Every change deletes the `due` row that it read, so of two that race, one fails.
 */
import { token, type Engine } from "../engine/engine.js";
import { decodeRecord, encodeRecord, FORMAT } from "../model/format.js";
import { labelHash } from "../model/ids.js";
import type { Schedule } from "../model/schedule.js";
import { prefixRange, scan } from "../storage/scan.js";
import type { Operation } from "../storage/store.js";
import { readDocument } from "./documents.js";
import { rangeAfter } from "./indexes.js";
import { retryable, WriteTries } from "./retry.js";
import { sortable } from "./rows.js";

const PARTITION = "schedules";

export interface StoredSchedule extends Omit<Schedule, "data"> {
  /** If so, the code has its data and `skipIfUnfinished`. */
  inCode?: boolean;
  /** Otherwise, this is the payload of each job, as JSON. */
  json?: string;
  /** For a declared queue, its storage name. The schedule goes when that queue is deleted. */
  declared?: string;
  /** The first tick that has not been dealt with, or `NEVER`. */
  nextAt: number;
  /** The latest tick that made a job. A run that an operator asks for counts as a tick. */
  lastTick?: number;
  /** The few before it, latest first. */
  earlierTicks?: number[];
  /** While it is, `nextAt` is `NEVER`, so no sweep reads it. */
  paused?: boolean;
  /** When it was last resumed. No tick before that is owed. */
  resumedAt?: number;
  writer: string;
}

/** A schedule as it is given to a write. */
export type ScheduleRow = Omit<StoredSchedule, "writer">;

type ScheduleId = Pick<StoredSchedule, "name" | "inCode">;

export const nameKey = ({ name, inCode }: ScheduleId): string =>
  `${inCode ? "code" : "name"}|${labelHash(name)}`;

export const dueKey = ({ nextAt, name, writer }: StoredSchedule): string =>
  `due|${sortable(nextAt)}|${labelHash(name)}|${writer}`;

export function readSchedule(engine: Engine, id: ScheduleId): Promise<StoredSchedule | undefined> {
  return readDocument(engine, { partition: PARTITION, key: nameKey(id) });
}

/** A page in the order of one kind of key. `after` is the key of the last on the page before. */
export async function readSchedules(
  engine: Engine,
  by: "name" | "code" | "due",
  limit: number,
  after?: string,
): Promise<StoredSchedule[]> {
  const range = rangeAfter(prefixRange(`${by}|`), after);
  const rows = await scan(engine.store.table, PARTITION, range, limit);
  return rows.map(({ fields }) => decodeRecord(fields));
}

export interface ScheduleChange {
  before?: StoredSchedule;
  after?: ScheduleRow;
}

/** Writes the changes together. Throws a `ConflictError` if any schedule is not as `before` has it. */
export async function writeSchedules(engine: Engine, changes: ScheduleChange[]): Promise<void> {
  const operations = changes.flatMap(({ before, after }): Operation[] => {
    const guard: Operation[] = before ? [{ type: "delete", key: dueKey(before) }] : [];
    if (!after) return before ? [...guard, { type: "delete", key: nameKey(before) }] : [];
    const stored = { ...after, writer: token(engine) };
    const fields = encodeRecord(stored, FORMAT);
    const named: Operation = {
      type: before ? "upsert" : "insert",
      key: nameKey(after),
      fields,
    };
    return [...guard, named, { type: "insert", key: dueKey(stored), fields }];
  });
  if (operations.length > 0) await engine.store.table.commit(PARTITION, operations);
}

/** `next` gives the new value, nothing to delete the schedule, or what it was given to leave it alone. */
export async function editSchedule(
  engine: Engine,
  id: ScheduleId,
  next: (before: StoredSchedule | undefined) => ScheduleChange["after"],
): Promise<ScheduleChange> {
  for (const tries = new WriteTries(engine); ;) {
    const before = await readSchedule(engine, id);
    const change = { before, after: next(before) };
    try {
      if (change.after !== before) await writeSchedules(engine, [change]);
      return change;
    } catch (error) {
      await tries.after(retryable(error));
    }
  }
}
