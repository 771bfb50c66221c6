/** Sending wake-ups. The table is the truth, so an extra or a lost one does no harm. */
import type { Ticket } from "../base/batches.js";
import { PACK_JOBS } from "../base/limits.js";
import { all, chunks, groupBy } from "../base/tasks.js";
import { stateOf, type Engine } from "../engine/engine.js";
import { shardOf } from "../model/ids.js";
import { DISTANT_MS, type Candidate } from "../model/job.js";
import { encodeWakeUp, packEntries, TAKE, type WakeUp } from "../model/messages.js";
import type { Queue } from "../model/queue.js";
import { LIMITS } from "../storage/store.js";
import { notifyConsumers } from "./pull-notices.js";

/** The Storage queue that wakes a queue in code or, with no name, the one that all else shares. */
export function wakeQueueName(namespace: string, queue = "quayside"): string {
  return `${namespace}-${queue}`;
}

/** A retired queue's messages wait for code that has it, which during a deployment may be running. */
export function wakeQueueOf(engine: Engine, queue: Queue | undefined): string {
  const hasOwn = queue?.kind === "code" || queue?.kind === "retired";
  return wakeQueueName(engine.app.namespace, hasOwn ? queue.name : undefined);
}

/** Azure delays by whole seconds, so the receiver waits out the rest. Past a week it is sent again. */
export function sendWakeUp(
  engine: Engine,
  queue: Queue | undefined,
  wakeUp: WakeUp,
  delayMs = 0,
): Promise<void> {
  const seconds = Math.min(Math.max(0, Math.floor(delayMs / 1000)), LIMITS.messageDelaySeconds);
  return engine.store.queue(wakeQueueOf(engine, queue)).send(encodeWakeUp(wakeUp), seconds);
}

/** Sends one pack as it is. */
export function sendPack(
  engine: Engine,
  queue: Queue,
  pack: Candidate[],
  at?: number,
): Promise<void> {
  const wakeUp: WakeUp = { task: "run", queue: queue.name, at, jobs: packEntries(pack) };
  return sendWakeUp(engine, queue, wakeUp, at === undefined ? 0 : at - engine.clock.now());
}

/** Has a queue's scheduler look for the jobs that it may now start. */
export function sendTake(engine: Engine, queue: Queue, delayMs = 0): Promise<void> {
  if (queue.kind === "pull") return notifyConsumers(engine, queue);
  return sendWakeUp(engine, queue, { task: TAKE, queue: queue.name }, delayMs);
}

/** Has a queue swept once `delayMs` have passed. That is rounded up, since an early sweep finds nothing. */
export function sendSweep(engine: Engine, queue: string, delayMs = 0): Promise<void> {
  return sendWakeUp(engine, undefined, { task: "sweep", queue }, 1000 * Math.ceil(delayMs / 1000));
}

interface Call {
  queue: Queue;
  candidate: Candidate;
  at: number | undefined;
}

/** Keeps the jobs of one shard together, since they are claimed in one transaction. */
function packsOf(tickets: Ticket<Call, void>[]): Ticket<Call, void>[][] {
  const shards = groupBy(tickets, ({ item }) => shardOf(item.candidate.id));
  const packs: Ticket<Call, void>[][] = [];
  for (const part of [...shards.values()].flatMap((shard) => chunks(shard, PACK_JOBS))) {
    const last = packs.at(-1);
    if (last && last.length + part.length <= PACK_JOBS) last.push(...part);
    else packs.push(part);
  }
  return packs;
}

/** The most sends in flight for one queue. */
const PARALLEL_SENDS = 64;

async function sendTogether(engine: Engine, tickets: Ticket<Call, void>[]): Promise<void> {
  const packs = [...groupBy(tickets, ({ item }) => item.at).values()].flatMap(packsOf);
  const send = async (pack: Ticket<Call, void>[]): Promise<void> => {
    const { queue, at } = pack[0]?.item as Call;
    await sendPack(
      engine,
      queue,
      pack.map(({ item }) => item.candidate),
      at,
    );
    for (const ticket of pack) ticket.resolve();
  };
  for (const round of chunks(packs, PARALLEL_SENDS)) await all(round.map(send));
}

/** Wakes a job when it is due, unless that is left to the sweep. Jobs woken at about the same moment share a message. */
export function wake(
  engine: Engine,
  queue: Queue,
  candidate: Candidate,
  { alone = false } = {},
): Promise<void> {
  stateOf(engine, queue).due.notice(candidate, engine.clock.now());
  if (queue.kind === "pull") return notifyConsumers(engine, queue);
  const { runAt = 0, isDistant } = candidate.known?.job ?? {};
  if (isDistant && runAt - engine.clock.now() > DISTANT_MS) return Promise.resolve();
  const at = runAt > engine.clock.now() ? runAt : undefined;
  if (alone) return sendPack(engine, queue, [candidate], at);
  return engine.batches.add<Call, void>(
    `wake ${queue.storageName}`,
    { queue, candidate, at },
    (tickets) => sendTogether(engine, tickets),
  );
}
