/**
 * `maxLength`: how many more jobs a queue may accept. An instance knows what it is storing itself,
 * but not what others are, so each can fill the free room once.
 */
import type { Ticket } from "../base/batches.js";
import { all } from "../base/tasks.js";
import { perEngine, type Engine } from "../engine/engine.js";
import type { Queue } from "../model/queue.js";
import { visitRows } from "../records/indexes.js";
import { idOf, indexRange } from "../records/rows.js";

/** How long a count of the queue's unfinished jobs may be used to accept more. */
const COUNT_CACHE_MS = 1000;

/** `length` includes what this instance has granted since; `storing` may be in no index yet. */
const tally = perEngine(() => ({ length: 0, countedAt: -Infinity, storing: new Set<string[]>() }));

export interface Room {
  /** How many of the jobs fit, from the first on. */
  jobs: number;
  /** Call once the jobs have been stored, or have failed to be. */
  release(): void;
}

async function reserve(
  engine: Engine,
  key: string,
  tickets: Ticket<{ queue: Queue; ids: string[] }, Room>[],
): Promise<void> {
  const { queue } = tickets[0]?.item as { queue: Queue };
  const { maxLength = Infinity } = queue;
  const state = tally(engine, key);
  const total = tickets.reduce((sum, { item }) => sum + item.ids.length, 0);
  const now = engine.clock.now();
  // A refusal always rests on a new count, so room that has been freed is usable at once.
  if (now - state.countedAt >= COUNT_CACHE_MS || state.length + total > maxLength) {
    state.length = await countUnfinished(engine, queue, [...state.storing].flat(), maxLength);
    state.countedAt = now;
  }
  for (const { item, resolve } of tickets) {
    const granted = item.ids.slice(0, Math.max(0, maxLength - state.length));
    state.length += granted.length;
    state.storing.add(granted);
    resolve({ jobs: granted.length, release: () => void state.storing.delete(granted) });
  }
}

/** In the order that jobs move. `running` comes twice, to catch both a retry and a claim. */
const UNFINISHED = [["blocked", "running"], ["queued"], ["running"]] as const;

/** Counts by id, since a job that is stored or moves during the count is seen twice. */
async function countUnfinished(
  engine: Engine,
  queue: Queue,
  storing: string[],
  cap: number,
): Promise<number> {
  const ids = new Set(storing);
  for (const round of UNFINISHED) {
    if (ids.size >= cap) break;
    await all(
      round.map((index) =>
        visitRows(engine, queue, indexRange(index), cap, (row) => ids.add(idOf(row))),
      ),
    );
  }
  return ids.size;
}

export function reserveRoom(engine: Engine, queue: Queue, ids: string[]): Promise<Room> {
  return engine.batches.add<{ queue: Queue; ids: string[] }, Room>(
    `capacity ${queue.storageName}`,
    { queue, ids },
    (tickets) => reserve(engine, queue.storageName, tickets),
  );
}
