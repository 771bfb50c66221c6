/** Groups a queue's dead letters by their last error. */
import { isoTime } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { ErrorGroups } from "../model/api.js";
import type { Queue } from "../model/queue.js";
import { visitRows } from "../records/indexes.js";
import { errorOf, idOf, indexRange, timeOf } from "../records/rows.js";

const MOST_JOBS = 10_000;
const ERROR_GROUPS = 100;
const IDS_PER_GROUP = 5;

/** The most common last errors among the most recent dead letters. */
export async function errorGroups(engine: Engine, queue: Queue): Promise<ErrorGroups> {
  const asOf = isoTime(engine.clock.now());
  const byError = new Map<string, { id: string; at: number }[]>();
  const seen = await visitRows(engine, queue, indexRange("dead"), MOST_JOBS, (row) => {
    const error = errorOf(row);
    const jobs = byError.get(error) ?? [];
    jobs.push({ id: idOf(row), at: timeOf(row) });
    byError.set(error, jobs);
  });
  const largest = [...byError].sort(([, a], [, b]) => b.length - a.length).slice(0, ERROR_GROUPS);
  const groups = largest.map(([error, jobs]) => {
    const latest = jobs.sort((a, b) => b.at - a.at).slice(0, IDS_PER_GROUP);
    const ids = latest.map(({ id }) => id);
    return { error, count: jobs.length, lastAt: isoTime(latest[0]?.at ?? 0), ids };
  });
  return { groups, partial: seen > MOST_JOBS || byError.size > ERROR_GROUPS, asOf };
}
