/** Finds jobs in any state: by key, by the start of an id, by group or by tenant. */
import { Refusal } from "../base/errors.js";
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { openNamespace } from "../migration/namespace.js";
import type { JobPage, JobState } from "../model/api.js";
import { isJobId, partitionOf, SHARDS, type Placement } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import { forEachQueue } from "../records/queues.js";
import { rangeAfter, scanShards } from "../records/indexes.js";
import { groupRange, idOf, JOB_ROWS, keyRange } from "../records/rows.js";
import { readWalk, tenantWalk } from "../records/selections.js";
import { decodeCursor, encodeCursor, readPage, type Position } from "../records/walk.js";
import { prefixRange, scan } from "../storage/scan.js";
import { LIMITS, StorageError } from "../storage/store.js";
import { findByKey, pageOf, type Listed } from "./lookup.js";

interface Paging {
  state?: JobState;
  limit: number;
  /** The id after which the page begins. */
  cursor?: string;
}

/** The dashboard shows eight digits of an id. */
const ID_START = /^[0-9a-f]{8,32}$/i;
const MOST_BY_ID = 20;

/** A page of a group or a tenant ends after this many reads, however few jobs they found. */
const PAGE_READS = 32;

function checkCursor(cursor: string | undefined): void {
  if (cursor !== undefined && !isJobId(cursor))
    throw new Refusal("invalid_request", "cursor: does not come from this list.");
}

/** The ids past `cursor`, each once and in order. */
function idsAfter(found: string[], cursor = ""): string[] {
  return [...new Set(found)].filter((id) => id > cursor).sort();
}

function pageOfIds(
  engine: Engine,
  queue: Queue,
  found: string[],
  paging: Paging,
): Promise<JobPage> {
  const entries = idsAfter(found, paging.cursor).map((id) => ({ queue, id, cursor: id }));
  return pageOf(engine, entries, paging);
}

/** The first `limit` ids past `after` of the jobs that have one of these keys, and an order key or a tenant. */
async function labelledIds(
  engine: Engine,
  queue: Queue,
  keys: string[],
  limit: number,
  after = "",
): Promise<string[]> {
  // A search must not deny a job that exists.
  if ((await openNamespace(engine)).migration?.isPartial) {
    throw new StorageError(
      "The migration has yet to index the jobs by key. Give the order key too, or try again soon.",
    );
  }
  const ranges = keys.map(keyRange).map((range) => rangeAfter(range, range.from + after));
  const rows = await all(ranges.map((range) => scanShards(engine, queue, range, limit)));
  return rows.flat(2).map(idOf).sort().slice(0, limit);
}

async function keyedIds(
  engine: Engine,
  queue: Queue,
  keys: string[],
  { limit, cursor }: Paging,
  hasKeyRows = true,
): Promise<string[]> {
  const [plain, labelled] = await all([
    all(keys.map((key) => findByKey(engine, queue, key, {}))),
    hasKeyRows ? labelledIds(engine, queue, keys, limit + 1, cursor) : Promise.resolve([]),
  ]);
  return [...plain.flatMap((known) => known?.job.id ?? []), ...labelled];
}

/** Every job with this key. If an order key or a tenant is given, only the job that has just those. */
export async function jobsWithKey(
  engine: Engine,
  queue: Queue,
  key: string,
  query: Paging & Placement,
): Promise<JobPage> {
  checkCursor(query.cursor);
  if ((query.orderKey ?? query.tenant) === undefined)
    return pageOfIds(engine, queue, await keyedIds(engine, queue, [key], query), query);
  const known = await findByKey(engine, queue, key, query);
  return pageOfIds(engine, queue, known ? [known.job.id] : [], query);
}

/** The jobs that a text names, as a key or as the start of an id. Spaces around it may have come with a paste. */
async function namedIds(
  engine: Engine,
  queue: Queue,
  text: string,
  paging: Paging,
  hasKeyRows = true,
): Promise<string[]> {
  const reads = [keyedIds(engine, queue, [...new Set([text, text.trim()])], paging, hasKeyRows)];
  const start = text.trim().toLowerCase();
  if (ID_START.test(start)) {
    const rows = scan(
      engine.store.table,
      partitionOf(queue, start),
      prefixRange(JOB_ROWS.from + start),
      MOST_BY_ID,
    );
    reads.push(rows.then((found) => found.map(({ key }) => key.slice(JOB_ROWS.from.length))));
  }
  return (await all(reads)).flat();
}

export async function findJobs(
  engine: Engine,
  queue: Queue,
  text: string,
  paging: Paging,
): Promise<JobPage> {
  checkCursor(paging.cursor);
  return pageOfIds(engine, queue, await namedIds(engine, queue, text, paging), paging);
}

/**
 * As `findJobs` in every queue, in the order of their names. A queue costs a read for a key and one for
 * an id, and one for each shard if it has rows under keys. An idle queue without jobs costs none.
 */
export async function findEverywhere(
  engine: Engine,
  text: string,
  { cursor, ...paging }: Paging,
): Promise<JobPage> {
  const [firstName = "", afterId] = cursor?.split(".") ?? [];
  if (cursor !== undefined) checkCursor(afterId ?? "");
  const { migration } = await openNamespace(engine);
  const found = await forEachQueue(engine, async (queue, { idle }): Promise<Listed[]> => {
    const { name, kind, record } = queue;
    const isEmpty = idle && !migration && !Object.values(idle.figures.counts).some(Boolean);
    if (name < firstName || isEmpty) return [];
    const after = name === firstName ? afterId : undefined;
    // Earlier formats set no flag, and a retired queue's record may be newer than its jobs.
    const hasKeyRows =
      !!(record.hasKeyRows ?? record.migratedBy ?? migration) || kind === "retired";
    const ids = await namedIds(engine, queue, text, { ...paging, cursor: after }, hasKeyRows);
    return idsAfter(ids, after).map((id) => ({ queue, id, cursor: `${name}.${id}` }));
  });
  const byName = ({ queue: a }: Listed, { queue: b }: Listed): number =>
    Number(a.name > b.name) - Number(a.name < b.name);
  return pageOf(engine, found.flat().sort(byName), paging);
}

/** A tenant's jobs: the queued ones first, and then those of each other state. */
export async function jobsOfTenant(
  engine: Engine,
  queue: Queue,
  tenant: string,
  { state, limit, cursor }: Paging,
): Promise<JobPage> {
  const walk = tenantWalk(tenant, state && [state]);
  const { shard } = walk;
  const entries: Listed[] = [];
  let position: Position | undefined = cursor ? decodeCursor(cursor).position : { shard };
  for (let reads = 0; position && entries.length <= limit && reads < PAGE_READS; reads++) {
    const { rows, next } = await readWalk(engine, queue, walk, position, LIMITS.pageRows);
    for (const row of rows)
      entries.push({ queue, id: idOf(row), cursor: encodeCursor({ shard, after: row.key }) });
    position = next;
  }
  const page = await pageOf(engine, entries, { state, limit });
  return { ...page, cursor: page.cursor ?? (position && encodeCursor(position)) };
}

/** A group's jobs, in the order of their ids. */
export async function jobsInGroup(
  engine: Engine,
  queue: Queue,
  group: string,
  paging: Paging,
): Promise<JobPage> {
  const { state, limit, cursor = "" } = paging;
  checkCursor(paging.cursor);
  const range = groupRange(group);
  const ids: string[] = [];
  let after = cursor;
  const size = state ? LIMITS.pageRows : limit + 1;
  // A job's id begins with its shard.
  let position: Position | undefined = {
    shard: SHARDS.indexOf(cursor[0] ?? "0"),
    after: range.from + cursor,
  };
  for (let reads = 0; position && ids.length <= limit && reads < PAGE_READS; reads++) {
    const { rows, next } = await readPage(engine, queue, [range], position, size);
    ids.push(...rows.filter(({ fields }) => fields.state === (state ?? fields.state)).map(idOf));
    after = rows.map(idOf).at(-1) ?? after;
    position = next;
  }
  const page = await pageOfIds(engine, queue, ids, paging);
  return { ...page, cursor: page.cursor ?? (position ? after : undefined) };
}
