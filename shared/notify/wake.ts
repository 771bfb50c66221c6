/**
 * Sending wake-ups. The table is the truth, so an extra or a lost one does no harm.
 *
 * Under load, wake-ups with few jobs wait a moment for each other, so that they can share a message.
 */
import type { Ticket } from "../base/batches.js";
import { PACK_JOBS } from "../base/limits.js";
import { chunks, groupBy, inRounds } from "../base/tasks.js";
import { stateOf, type Engine } from "../engine/engine.js";
import { shardOf } from "../model/ids.js";
import { hasEnded, type Candidate, type Job } from "../model/job.js";
import { encodeWakeUp, packEntries, TAKE, type WakeUp } from "../model/messages.js";
import type { Queue } from "../model/queue.js";
import { DISTANT_MS, punctualLook } from "../model/timer.js";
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

/** A later send may put a debounced job off, so only its row can say whether its time has come. */
function taskFor({ known }: Candidate): PackTask {
  return known?.job.debounce ? "look" : "run";
}

export type PackTask = "run" | "look";

/** Sends one pack as it is. Any instance can tend the jobs of a queue that has no handler here, but not start them. */
export function sendPack(
  engine: Engine,
  queue: Queue,
  pack: Candidate[],
  at?: number,
  task: PackTask = pack.map(taskFor).includes("look") ? "look" : "run",
): Promise<void> {
  const wakeUp: WakeUp =
    task === "run"
      ? { task, queue: queue.name, at, jobs: packEntries(pack) }
      : { task, queue: queue.name, at, ids: pack.map(({ id }) => id) };
  const starts = task === "run" || pack.some(({ known }) => known?.job.debounce);
  const to = starts || queue.handler ? queue : undefined;
  return sendWakeUp(engine, to, wakeUp, at === undefined ? 0 : at - engine.clock.now());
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
  task: PackTask;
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
  const packs = [...groupBy(tickets, ({ item }) => `${item.task} ${item.at}`).values()].flatMap(
    packsOf,
  );
  const send = async (pack: Ticket<Call, void>[]): Promise<void> => {
    const { queue, at, task } = pack[0]?.item as Call;
    await sendPack(
      engine,
      queue,
      pack.map(({ item }) => item.candidate),
      at,
      task,
    );
    for (const ticket of pack) ticket.resolve();
  };
  await inRounds(packs, PARALLEL_SENDS, send);
}

/** Sends a job's wake-up for a time, unless that is left to the sweep. Jobs woken at about the same moment share a message. */
function wakeAt(
  engine: Engine,
  call: Call & { at: number },
  job?: Job,
  alone = false,
): Promise<void> {
  const { queue, candidate, task } = call;
  const leftMs = call.at - engine.clock.now();
  if (job?.isDistant && leftMs > DISTANT_MS) return Promise.resolve();
  const at = leftMs > 0 ? call.at : undefined;
  if (alone) return sendPack(engine, queue, [candidate], at, task);
  return engine.batches.add<Call, void>(`wake ${queue.storageName}`, { ...call, at }, (tickets) =>
    sendTogether(engine, tickets),
  );
}

/** Has a job started when it is due. */
export function wake(
  engine: Engine,
  queue: Queue,
  candidate: Candidate,
  { alone = false } = {},
): Promise<void> {
  const state = stateOf(engine, queue);
  state.due.notice(candidate, engine.clock.now());
  if (queue.kind === "pull") return notifyConsumers(engine, queue);
  const job = candidate.known?.job;
  if (!state.backlog?.exists && (job?.runAt ?? 0) <= engine.clock.now()) state.backlog = undefined;
  const call = { queue, candidate, at: job?.runAt ?? 0, task: taskFor(candidate) };
  return wakeAt(engine, call, job, alone);
}

/** Has a job tended at its next look. Gives the send, if there is one to make. */
export function wakeToLook(engine: Engine, queue: Queue, job: Job): Promise<void>[] {
  const at = punctualLook(job);
  if (at === undefined) return [];
  // An ended job needs no handler, and the shared Storage queue keeps its trigger through a deployment.
  if (hasEnded(job) && !job.isDistant) {
    const wakeUp: WakeUp = { task: "look", queue: queue.name, at, ids: [job.id] };
    return [sendWakeUp(engine, undefined, wakeUp, at - engine.clock.now())];
  }
  return [wakeAt(engine, { queue, candidate: { id: job.id }, at, task: "look" }, job)];
}
