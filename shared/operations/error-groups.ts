/** Lists a queue's dead letters by cause. An instance remembers what it has read of each shard while that holds. */
import { all } from "../base/tasks.js";
import { isoTime } from "../base/text.js";
import { stateOf, type Engine } from "../engine/engine.js";
import type { ErrorGroup, ErrorGroups } from "../model/api.js";
import { groupCauses, holds, joinCauses, nameOf, patternOf } from "../model/causes.js";
import type { Cause, ShardCauses } from "../model/causes.js";
import { SHARDS } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import { readCounts } from "../records/counters.js";
import { lastErrorsOf } from "../records/dead-letters.js";
import { rangeAfter, scanShard, visitRows } from "../records/indexes.js";
import { idOf, indexRange, timeOf } from "../records/rows.js";
import type { KeyRange } from "../storage/scan.js";
import { LIMITS, type Row } from "../storage/store.js";

const MOST_GROUPS = 100;

/** In one shard. Dead letters beyond these limits are in no group. */
const MOST_LETTERS = 125_000;
const MOST_CAUSES = 2000;

/** A shard's dead letters are kept one by one up to this many, so that a few are judged with those of all shards. */
const UNGROUPED = 200;

/** How many of the latest dead letters are searched for a text that no pattern has, such as an order's number. */
const SEARCHED_JOBS = 10_000;

async function lettersOf(engine: Engine, queue: Queue, rows: Row[]): Promise<Cause[]> {
  return (await lastErrorsOf(engine, queue, rows)).map((example, i) => {
    const row = rows[i] as Row;
    return { example, masks: [], count: 1, latest: [{ id: idOf(row), at: timeOf(row) }] };
  });
}

const largestFirst = (a: Cause, b: Cause): number =>
  b.count - a.count || (a.example.message < b.example.message ? -1 : 1);

/** A copy of `known`, with the dead letters of a range added. */
async function addRange(
  engine: Engine,
  queue: Queue,
  shard: string,
  range: KeyRange,
  known: ShardCauses,
): Promise<ShardCauses> {
  const found = { ...known };
  for (let after: string | undefined, read = 0; read < MOST_LETTERS;) {
    const rows = await scanShard(engine, queue, shard, rangeAfter(range, after), LIMITS.pageRows);
    const causes = found.causes.concat(await lettersOf(engine, queue, rows));
    found.causes = causes.length > UNGROUPED ? groupCauses(causes).sort(largestFirst) : causes;
    if (found.causes.splice(MOST_CAUSES).length > 0) found.isPartial = true;
    if (rows[0] && rows[0].key < found.newestKey) found.newestKey = rows[0].key;
    found.count += rows.length;
    if (rows.length < LIMITS.pageRows) return found;
    [after, read] = [rows.at(-1)?.key, read + rows.length];
  }
  return { ...found, isPartial: true };
}

async function readShard(engine: Engine, queue: Queue, shard: string): Promise<ShardCauses> {
  const remembered = stateOf(engine, queue).causes;
  const { counter, counts } = await readCounts(engine, queue, shard);
  const { dead: entered = 0 } = counter.entered;
  const { dead: left = 0 } = counter.left;
  const whole = indexRange("dead");
  const known = remembered.get(shard);
  let found: ShardCauses | undefined;
  if (known?.left === left) {
    // The index lies newest first, so any new dead letters come before the first that was seen.
    const newer = { from: whole.from, to: known.newestKey };
    found = known.entered === entered ? known : await addRange(engine, queue, shard, newer, known);
  }
  if (!found || (found.count !== (counts.dead ?? 0) && !found.isPartial)) {
    const none = { causes: [], count: 0, newestKey: whole.to, isPartial: false };
    found = await addRange(engine, queue, shard, whole, { ...none, entered, left });
  }
  remembered.set(shard, { ...found, entered });
  return found;
}

/** `total` is the size of the whole cause, if a search has picked these from it one by one. */
type Match = Cause & { total?: number };

/** The causes that a text names, and of the others the dead letters that hold it. */
async function search(
  engine: Engine,
  queue: Queue,
  causes: Cause[],
  text: string,
): Promise<{ matches: Match[]; isPartial: boolean }> {
  const named = causes.filter((cause) => nameOf(cause) === text);
  if (named.length > 0) return { matches: named, isPartial: false };
  const isWhole = (cause: Cause): boolean => {
    const { error, step } = patternOf(cause);
    return holds({ message: error, step, codes: cause.example.codes }, text);
  };
  const matches: Match[] = causes.filter(isWhole);
  const others = causes.filter(
    (cause) => !isWhole(cause) && /[#*]/.test(JSON.stringify(patternOf(cause))),
  );
  if (others.length === 0) return { matches, isPartial: false };

  const rows: Row[] = [];
  const seen = await visitRows(engine, queue, indexRange("dead"), SEARCHED_JOBS, (row) =>
    rows.push(row),
  );
  const letters = (await lettersOf(engine, queue, rows)).filter(({ example }) =>
    holds(example, text),
  );
  // Most causes have the same masks, so a dead letter is named once for each set of them.
  const byName = new Map(others.map((cause) => [nameOf(cause), { cause, found: [] as Cause[] }]));
  for (const masks of new Map(others.map(({ masks }) => [masks.join(), masks])).values())
    for (const letter of letters) byName.get(nameOf({ ...letter, masks }))?.found.push(letter);
  for (const { cause, found } of byName.values())
    if (found.length > 0) matches.push({ ...joinCauses(found, cause.masks), total: cause.count });
  return { matches, isPartial: seen > SEARCHED_JOBS };
}

function groupOf(cause: Match, text: string): ErrorGroup {
  const { example, count, latest, total } = cause;
  return {
    cause: nameOf(cause),
    ...patternOf(cause),
    codes: example.codes,
    example: example.message,
    count,
    // Even if all match now, one that dies later may not.
    search: total === undefined ? undefined : text,
    total: total !== undefined && total > count ? total : undefined,
    lastAt: isoTime(latest[0]?.at ?? 0),
    ids: latest.map(({ id }) => id),
  };
}

/** The largest groups. If a text is `given`, each has only its dead letters that hold it. */
export async function errorGroups(engine: Engine, queue: Queue, given = ""): Promise<ErrorGroups> {
  const text = given.trim();
  const { asOf, shards } = await engine.batches.share(`errors ${queue.storageName}`, async () => {
    const asOf = isoTime(engine.clock.now());
    return { asOf, shards: await all(SHARDS.map((shard) => readShard(engine, queue, shard))) };
  });
  const causes = groupCauses(shards.flatMap((shard) => shard.causes));
  const { matches, isPartial } = text
    ? await search(engine, queue, causes, text)
    : { matches: causes, isPartial: false };
  const groups = matches
    .sort(largestFirst)
    .slice(0, MOST_GROUPS)
    .map((cause) => groupOf(cause, text));
  const partial =
    isPartial || matches.length > groups.length || shards.some(({ isPartial }) => isPartial);
  return { groups, partial, asOf };
}
