/** Groups a queue's dead letters by cause. An instance remembers each shard's groups while they hold. */
import { all } from "../base/tasks.js";
import { digest, isoTime } from "../base/text.js";
import { stateOf, type Engine } from "../engine/engine.js";
import type { ErrorGroups } from "../model/api.js";
import { addToGroups, type Cause, type ShardCauses } from "../model/causes.js";
import { errorPattern } from "../model/error-pattern.js";
import { SHARDS } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import { readCounts } from "../records/counters.js";
import { visitRows, visitShard } from "../records/indexes.js";
import { errorOf, idOf, indexRange, timeOf } from "../records/rows.js";
import type { KeyRange } from "../storage/scan.js";

const MOST_GROUPS = 100;

/** In one shard. Dead letters beyond these limits are in no group. */
const MOST_PAGES = 125;
const MOST_CAUSES = 2000;

const NAME_DIGITS = 12;

const nameOf = (pattern: string): string => digest(pattern).slice(0, NAME_DIGITS);

/** A copy of `known`, with the dead letters of a range added. */
async function addRange(
  engine: Engine,
  queue: Queue,
  shard: string,
  range: KeyRange,
  known: ShardCauses,
): Promise<ShardCauses> {
  const found = { ...known, causes: new Map(known.causes) };
  const next = await visitShard(engine, queue, shard, range, MOST_PAGES, (row) => {
    const { message, pattern } = errorOf(row);
    found.count++;
    if (row.key < found.newestKey) found.newestKey = row.key;
    const cause = { count: 1, example: message, latest: [{ id: idOf(row), at: timeOf(row) }] };
    if (found.causes.size < MOST_CAUSES || found.causes.has(pattern))
      addToGroups(found.causes, pattern, cause);
    else found.isPartial = true;
  });
  return { ...found, isPartial: found.isPartial || next !== undefined };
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
    const none = { causes: new Map(), count: 0, newestKey: whole.to, isPartial: false };
    found = await addRange(engine, queue, shard, whole, { ...none, entered, left });
  }
  remembered.set(shard, { ...found, entered });
  return found;
}

/** How many of the latest dead letters are searched for a text that no pattern has, such as an order's number. */
const SEARCHED_JOBS = 10_000;

async function patternsHolding(engine: Engine, queue: Queue, text: string): Promise<Set<string>> {
  const patterns = new Set<string>();
  await visitRows(engine, queue, indexRange("dead"), SEARCHED_JOBS, (row) => {
    const { message, pattern } = errorOf(row);
    if (message.toLowerCase().includes(text)) patterns.add(pattern);
  });
  return patterns;
}

/** The largest groups, or with `search` the largest of those whose pattern or example holds that text. */
export async function errorGroups(engine: Engine, queue: Queue, search = ""): Promise<ErrorGroups> {
  const { asOf, shards } = await engine.batches.share(`errors ${queue.storageName}`, async () => {
    const asOf = isoTime(engine.clock.now());
    return { asOf, shards: await all(SHARDS.map((shard) => readShard(engine, queue, shard))) };
  });
  const causes = new Map<string, Cause>();
  for (const shard of shards)
    for (const [pattern, cause] of shard.causes) addToGroups(causes, pattern, cause);

  const text = search.trim().toLowerCase();
  const pasted = errorPattern(search);
  let matching = [...causes].filter(
    ([pattern, { example }]) =>
      pattern === pasted ||
      (text.length === NAME_DIGITS && nameOf(pattern) === text) ||
      [pattern, example].some((own) => own.toLowerCase().includes(text)),
  );
  if (matching.length === 0 && text) {
    const patterns = await patternsHolding(engine, queue, text);
    matching = [...causes].filter(([pattern]) => patterns.has(pattern));
  }
  const groups = matching
    .sort(([a, first], [b, second]) => second.count - first.count || (a < b ? -1 : 1))
    .slice(0, MOST_GROUPS)
    .map(([error, { count, example, latest }]) => {
      const ids = latest.map(({ id }) => id);
      return {
        cause: nameOf(error),
        error,
        example,
        count,
        lastAt: isoTime(latest[0]?.at ?? 0),
        ids,
      };
    });
  const partial = matching.length > groups.length || shards.some(({ isPartial }) => isPartial);
  return { groups, partial, asOf };
}
