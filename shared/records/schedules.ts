/**
 * The schedules that are made at run time, in the partition `schedules`. Each has two equal rows:
 *
 *     name|<name>                    by which it is found
 *     due|<time>|<name>|<token>      by which its next tick is found, with no read of any other
 *
 * Every change deletes the `due` row that it read, so of two that race, one fails.
 */
import { token, type Engine } from "../engine/engine.js";
import { decodeRecord, encodeRecord } from "../model/format.js";
import { labelHash } from "../model/ids.js";
import type { Schedule } from "../model/schedule.js";
import { prefixRange, scan } from "../storage/scan.js";
import type { Operation } from "../storage/store.js";
import { readDocument } from "./documents.js";
import { rangeAfter } from "./indexes.js";
import { sortable } from "./rows.js";

const PARTITION = "schedules";

export interface StoredSchedule extends Omit<Schedule, "data"> {
  /** The payload of each job, as JSON. */
  json: string;
  /** For a declared queue, its storage name. The schedule goes when that queue is deleted. */
  declared?: string;
  nextAt: number;
  lastTick?: number;
  writer: string;
}

export const nameKey = (name: string): string => `name|${labelHash(name)}`;

export const dueKey = ({ nextAt, name, writer }: StoredSchedule): string =>
  `due|${sortable(nextAt)}|${labelHash(name)}|${writer}`;

export function readSchedule(engine: Engine, name: string): Promise<StoredSchedule | undefined> {
  return readDocument(engine, { partition: PARTITION, key: nameKey(name) });
}

/** A page in the order of one kind of key. `after` is the key of the last on the page before. */
export async function readSchedules(
  engine: Engine,
  by: "name" | "due",
  limit: number,
  after?: string,
): Promise<StoredSchedule[]> {
  const range = rangeAfter(prefixRange(`${by}|`), after);
  const rows = await scan(engine.store.table, PARTITION, range, limit);
  return rows.map(({ fields }) => decodeRecord(fields));
}

export interface ScheduleChange {
  before?: StoredSchedule;
  after?: Omit<StoredSchedule, "writer">;
}

/** Writes the changes together. Throws a `ConflictError` if any schedule is not as `before` has it. */
export async function writeSchedules(engine: Engine, changes: ScheduleChange[]): Promise<void> {
  const operations = changes.flatMap(({ before, after }): Operation[] => {
    const guard: Operation[] = before ? [{ type: "delete", key: dueKey(before) }] : [];
    if (!after) return before ? [...guard, { type: "delete", key: nameKey(before.name) }] : [];
    const stored = { ...after, writer: token(engine) };
    const fields = encodeRecord(stored);
    const named: Operation = {
      type: before ? "upsert" : "insert",
      key: nameKey(after.name),
      fields,
    };
    return [...guard, named, { type: "insert", key: dueKey(stored), fields }];
  });
  if (operations.length > 0) await engine.store.table.commit(PARTITION, operations);
}
