/** Running jobs share a budget of memory. A job's row gives its payload's size before that is read. */
import { tell, type Engine } from "../engine/engine.js";
import { QueueState } from "../engine/queue-state.js";
import { scaleToInstance } from "../model/host.js";
import { payloadSize, type Job } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { INLINE_BYTES } from "../records/values.js";

const MIB = 1024 * 1024;

/** The budget on an instance of 2,048 MB. */
const INSTANCE_BYTES = 384 * MIB;

/** One queue leaves the others a third. The largest payload just fits in this, at 2,048 MB. */
const QUEUE_BYTES = 256 * MIB;

/** What a running job takes beside its payload: its row, its lease and its context. */
const JOB_BYTES = 4096;

/** The most that one queue's running jobs may take. */
export function queueBytes({ host }: Engine): number {
  return scaleToInstance(host, QUEUE_BYTES);
}

/** About how much memory a job takes while it runs. Small payloads are bounded by `workers`, unless that counts calls. */
export function weightOf(queue: Queue, job: Job): number {
  const size = payloadSize(job);
  if (size <= INLINE_BYTES && !queue.batch) return 0;
  // Beside the bytes there are the text and the parsed values, or the base64 of a reply.
  const isParsed = queue.schema || queue.kind === "pull" || /json|text/i.test(job.contentType);
  return size * (isParsed ? 8 : 2) + (queue.batch ? JOB_BYTES : 0);
}

/** A queue keeps its turn this long after it last asked, since its message may be on its way back. */
const TURN_MS = 35_000;

/**
 * Takes the bytes if they are free, and says whether it did. What the longest-waiting queue needs
 * is kept for it, or a stream of small payloads would keep a large one waiting for ever. A job
 * that is larger than a budget needs all of that budget, so it runs alone.
 */
export function reserveMemory(engine: Engine, state: QueueState, bytes: number): boolean {
  if (bytes === 0) return true;
  const { memoryWaits } = engine;
  const now = engine.clock.now();
  for (const [other, { until }] of memoryWaits) if (until < now) memoryWaits.delete(other);
  const exceeds = (budgetBytes: number, usedBytes: number): boolean =>
    usedBytes > 0 && usedBytes + bytes > scaleToInstance(engine.host, budgetBytes);
  if (exceeds(QUEUE_BYTES, state.payloadBytes)) return false;
  const [first] = memoryWaits;
  const kept = first && first[0] !== state ? first[1].bytes : 0;
  if (exceeds(INSTANCE_BYTES, engine.payloadBytes + kept)) {
    memoryWaits.set(state, { bytes, until: now + TURN_MS });
    return false;
  }
  memoryWaits.delete(state);
  engine.payloadBytes += bytes;
  state.payloadBytes += bytes;
  return true;
}

export function freeMemory(engine: Engine, state: QueueState, bytes: number): void {
  if (bytes === 0) return;
  engine.payloadBytes -= bytes;
  state.payloadBytes -= bytes;
  for (const other of engine.queues.values())
    if (other !== state && other.waitsForMemory) tell(engine, other);
}
