/**
 * The part of a migration that cannot be done as rows are read: counts, rows under keys, the causes of
 * dead letters, and topics' lists. It goes over every shard in rounds, while jobs are accepted and run. An old instance may
 * write for some minutes after the fence, and for as long as it holds a job. So a shard is migrated only
 * by a round that comes after both. An old instance can also declare a queue, which has no fence until
 * the next round. So the pass ends when all shards are migrated, and no old instance should be left.
 *
 * A round is done in slices, by one instance at a time. Each step is safe to repeat, so after a crash
 * the sweep begins that slice again.
 */
import { all } from "../base/tasks.js";
import { token, type Engine } from "../engine/engine.js";
import { FORMAT, formatOf } from "../model/format.js";
import { partitionOf, SHARDS } from "../model/ids.js";
import {
  SHARD_STATES,
  type Migration,
  type Namespace,
  type Round,
  type ShardState,
} from "../model/namespace.js";
import { storageNameOf, type Queue } from "../model/queue.js";
import { sendTake, sendWakeUp } from "../notify/wake.js";
import { markActive } from "../records/idle.js";
import { updateDocument } from "../records/documents.js";
import { readCounts } from "../records/counters.js";
import { scanShard } from "../records/indexes.js";
import { updateQueue } from "../records/queue-records.js";
import { takeInventory } from "../records/retired.js";
import { idOf, indexRange, JOB_ROWS } from "../records/rows.js";
import { mendTopics } from "../records/topics.js";
import { prefixRange, scan } from "../storage/scan.js";
import { addCauses } from "./dead-letters.js";
import { fenceQueues, OLD_INSTANCES_MS } from "./fence.js";
import { addKeyRows } from "./key-rows.js";
import { NAMESPACE, openNamespace, outwaitOldCode } from "./namespace.js";
import { recount, saveProgress, type ShardProgress } from "./recount.js";
import { markUnmarked } from "./unmarked.js";

const SLICE_MS = 10_000;

/** A slice that has not ended by then has crashed. */
const ABANDONED_MS = 50_000;

/** By then the requests that old code had accepted are over: Azure allows one 230 s. */
const QUIET_MS = 240_000;

const SHORTEST_PAUSE_MS = 30_000;

/** 0.2.0 deletes the counts of a queue whose record it cannot read, once it is empty and unmarked for 55 minutes. */
const LONGEST_PAUSE_MS = 30 * 60_000;

/** Has the pass go over every shard anew, for an operator who doubts the counts. */
export async function restartMigration(engine: Engine): Promise<void> {
  const id = token(engine);
  await edit(engine, ({ migration }) => {
    return { ...migration, id, nextAt: 0, slice: undefined, round: undefined };
  });
}

/** Does a slice if one is due, and sends a wake-up for the next. */
export async function continueMigration(engine: Engine): Promise<void> {
  if (!(await openNamespace(engine)).migration) return;
  await outwaitOldCode(engine);
  const slice = token(engine);
  const now = engine.clock.now();
  const { migration, fencedAt = -Infinity } = await edit(engine, ({ migration: stored }) => {
    if (!stored || now < stored.nextAt) return stored;
    const { round = { id: slice, startedAt: now, state: "migrated" } } = stored;
    return { ...stored, round, slice, nextAt: now + ABANDONED_MS };
  });
  if (migration?.slice !== slice) return;
  const round = { ...(migration.round as Round) };
  const ageMs = round.startedAt - fencedAt;
  const isQuiet = ageMs >= QUIET_MS;
  const hasEnded = await doSlice({ engine, migration, round, isQuiet, deadline: now + SLICE_MS });

  let next: Migration | undefined = { ...migration, round, nextAt: 0 };
  if (hasEnded) {
    const isPartial = round.state === "partial";
    const pauseMs = Math.min(Math.max(ageMs, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS);
    const nextAt = Math.max(engine.clock.now() + pauseMs, isPartial ? 0 : fencedAt + QUIET_MS);
    const isOver = round.state === "migrated" && ageMs >= OLD_INSTANCES_MS;
    next = isOver ? undefined : { ...next, isPartial, mustWake: false, nextAt, round: undefined };
  }
  await edit(engine, ({ migration: stored }) => (stored?.slice === slice ? next : stored));
  // The timer may be with an old instance. A delay is rounded down, and an early wake-up does nothing.
  const delayMs = next?.nextAt ? next.nextAt - engine.clock.now() + 1000 : 0;
  if (next) await sendWakeUp(engine, undefined, { task: "migrate" }, delayMs);
}

/** Replaces the migration with what `change` gives. If that is nothing, the migration has ended. */
async function edit(
  engine: Engine,
  change: (stored: Namespace) => Migration | undefined,
): Promise<Namespace> {
  const readAt = engine.clock.now();
  const value = await updateDocument<Namespace>(engine, NAMESPACE, (stored = {}) => {
    return { ...stored, migration: change(stored) };
  });
  engine.namespace = { value, readAt };
  return value;
}

interface Slice {
  engine: Engine;
  migration: Migration;
  /** The slice changes it in place. */
  round: Round;
  /** Whether the round began after the requests of old code had ended. */
  isQuiet: boolean;
  deadline: number;
}

/** Says whether it got to the end of the round. */
async function doSlice(slice: Slice): Promise<boolean> {
  const { engine, migration, round, deadline } = slice;
  if (round.after === undefined) {
    // Old code may have declared or bound a queue since the fence, or have had one with no record.
    await fenceQueues(engine);
    await all([markUnmarked(engine), mendTopics(engine)]);
  }
  const { queues } = await takeInventory(engine);
  // An old instance may have died with wake-ups in hand, or sent them to the poison queue.
  if (round.after === undefined && migration.mustWake)
    for (const queue of queues) if (queue.handler) await sendTake(engine, queue);
  const after = (round.after ??= "");
  for (const queue of queues.filter(({ name }) => name > after)) {
    const shards = queue.record.migratedBy === migration.id ? [] : SHARDS;
    const states = await all(shards.map((shard) => migrateShard(slice, queue, shard)));
    // This has the sweep and the status look again at a queue that they took to be idle.
    await markActive(engine, queue);
    if (states.includes(undefined)) return false;
    if (states.length > 0 && states.every((state) => state === "migrated")) {
      await updateQueue(engine, queue.name, (record = {}) =>
        storageNameOf(queue.name, record) === queue.storageName
          ? { ...record, migratedBy: migration.id }
          : undefined,
      );
    }
    round.after = queue.name;
    round.state = SHARD_STATES.find((one) => [round.state, ...states].includes(one)) as ShardState;
    if (engine.clock.now() >= deadline) return false;
  }
  return true;
}

/** Gives nothing if time ran out. */
async function migrateShard(
  { engine, migration, round, isQuiet, deadline }: Slice,
  queue: Queue,
  shard: string,
): Promise<ShardState | undefined> {
  // Counters that have been kept will do until the final count.
  if (!isQuiet && !migration.isUncounted) return "usable";
  const [row] = await scan(engine.store.table, partitionOf(queue, shard), prefixRange(""), 1);
  if (!row) return isQuiet ? "migrated" : "usable";
  let progress: ShardProgress = (await readCounts(engine, queue, shard)).totals;
  if (progress.migratedBy === migration.id) return "migrated";
  if (progress.migratedBy)
    progress = await saveProgress(engine, queue, shard, { migratedBy: undefined, wasWrong: false });
  // This comes first, so that a final count sees all that the holders wrote.
  const isHeld = await isHeldByOldCode(engine, queue, shard);
  const count = { round: round.id, isFinal: isQuiet && !isHeld };
  while (!progress.migratedBy) {
    const { counted, keysAfter, deadAfter, wasWrong, corrections } = progress;
    const lacksCounters = migration.isUncounted || wasWrong || keysAfter !== undefined;
    if (counted?.round !== count.round) progress = await recount(engine, queue, shard, count);
    // An old holder will spoil the count. And a write to a job would keep it from ending or promoting that.
    else if (isHeld && lacksCounters) return "partial";
    else if (keysAfter !== undefined) progress = await addKeyRows(engine, queue, shard, keysAfter);
    // Counters that have been kept throughout stand, unless a count has shown them wrong.
    else if (!counted.isFinal || (lacksCounters && !counted.isExact)) return "usable";
    else if (deadAfter !== indexRange("dead").to)
      progress = await addCauses(engine, queue, shard, deadAfter);
    else {
      const done = { corrections, deadAfter: undefined, migratedBy: migration.id };
      progress = await saveProgress(engine, queue, shard, done);
    }
    const isMidway = progress.recount ?? progress.keysAfter ?? progress.deadAfter;
    if (engine.clock.now() >= deadline && isMidway) return undefined;
  }
  return "migrated";
}

/** A pull queue's leases are its consumers', and they come to today's code with their outcomes. */
async function isHeldByOldCode(engine: Engine, queue: Queue, shard: string): Promise<boolean> {
  if (queue.kind === "pull") return false;
  for (const row of await scanShard(engine, queue, shard, indexRange("running"), Infinity)) {
    const job = await engine.store.table.get(partitionOf(queue, shard), JOB_ROWS.from + idOf(row));
    if (job && formatOf(job.fields) < FORMAT) return true;
  }
  return false;
}
