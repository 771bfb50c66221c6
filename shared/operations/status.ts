/** What operators see of a queue. Each figure comes from a bounded read of an index. */
import { all } from "../base/tasks.js";
import { isoTime } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { Counts, ErrorGroups, GroupStatus, JobState, QueueStatus } from "../model/api.js";
import { JOB_STATES } from "../model/job.js";
import { settingsOf, type Queue } from "../model/queue.js";
import { visitRows } from "../records/indexes.js";
import { errorOf, groupRange, idOf, indexRange, readJobs, timeOf } from "../records/rows.js";
import type { Row } from "../storage/store.js";

/** Finished jobs are history, which is never scanned far. */
export const COUNT_CAPS: Counts = {
  queued: 10_000,
  running: 10_000,
  dead: 10_000,
  done: 1000,
  cancelled: 1000,
};

function noCounts(): Counts {
  return { queued: 0, running: 0, done: 0, dead: 0, cancelled: 0 };
}

/** How many order keys have their first blocked job read, since its index row holds no time. */
const KEYS_TIMED = 16;

/** The blocked jobs of each order key, as far as their index has been visited. */
class BlockedJobs {
  readonly #byKey = new Map<string, { firstId: string; length: number }>();

  add(row: Row): void {
    const [, orderKey = ""] = row.key.split("|");
    const jobs = this.#byKey.get(orderKey);
    if (jobs) jobs.length++;
    else this.#byKey.set(orderKey, { firstId: idOf(row), length: 1 });
  }

  /** Since when the keys with the most blocked jobs have waited. */
  async waitingSince(engine: Engine, queue: Queue): Promise<number> {
    const longest = [...this.#byKey.values()]
      .sort((a, b) => b.length - a.length)
      .slice(0, KEYS_TIMED);
    const firsts = await readJobs(
      engine,
      queue,
      longest.map(({ firstId }) => firstId),
    );
    return Math.min(...firsts.map((first) => first.job.runAt));
  }
}

/** States that are not asked for count as 0. The jobs that are `waiting` count as queued. */
export async function queueStatus(
  engine: Engine,
  queue: Queue,
  states: readonly (JobState | "waiting")[] = [...JOB_STATES, "waiting"],
): Promise<QueueStatus> {
  const now = engine.clock.now();
  const counts = noCounts();
  let oldest = now;
  const blocked = new BlockedJobs();
  const indexes = [...states, "blocked" as const].map(async (index) => {
    const state = index === "blocked" || index === "waiting" ? "queued" : index;
    const seen = await visitRows(engine, queue, indexRange(index), COUNT_CAPS[state], (row) => {
      if (index === "queued") oldest = Math.min(oldest, timeOf(row));
      if (index !== "blocked") return;
      // A dead job that is also blocked is counted as dead.
      if (row.fields.state === "dead") counts.queued--;
      else blocked.add(row);
    });
    counts[state] += seen;
  });
  await all(indexes);
  oldest = Math.min(oldest, await blocked.waitingSince(engine, queue));
  const lowerBounds = JOB_STATES.filter((state) => counts[state] > COUNT_CAPS[state]);
  for (const state of lowerBounds) counts[state] = COUNT_CAPS[state];
  const oldestQueuedSeconds = (now - oldest) / 1000;
  return { ...settingsOf(queue), counts, lowerBounds, oldestQueuedSeconds, asOf: isoTime(now) };
}

/** Exact, at one page for each 1,000 jobs of the group. */
export async function groupStatus(
  engine: Engine,
  queue: Queue,
  group: string,
): Promise<GroupStatus> {
  const counts = noCounts();
  await visitRows(engine, queue, groupRange(group), Infinity, ({ fields }) => {
    counts[fields.state as JobState]++;
  });
  return { group, counts };
}

const ERROR_GROUPS = 100;
const IDS_PER_GROUP = 5;

/** The most common last errors among the most recent dead letters. */
export async function errorGroups(engine: Engine, queue: Queue): Promise<ErrorGroups> {
  const asOf = isoTime(engine.clock.now());
  const byError = new Map<string, { id: string; at: number }[]>();
  const seen = await visitRows(engine, queue, indexRange("dead"), COUNT_CAPS.dead, (row) => {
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
  return { groups, partial: seen > COUNT_CAPS.dead || byError.size > ERROR_GROUPS, asOf };
}
