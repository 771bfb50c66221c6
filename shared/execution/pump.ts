/**
 * Runs the jobs of a queue that has limits. A job that may not start is parked: it stays `queued`
 * and its wake-up is dropped. The pump starts as many as the gate allows, and runs again when a
 * job ends, when the rate allows, and on a message from a settings change or the sweep.
 */
import { sleep } from "../base/clock.js";
import { perEngine, token } from "../engine/engine.js";
import { windowMs, type Invocation } from "../engine/invocation.js";
import { workersOf } from "../engine/workers.js";
import type { Candidate, Snapshot } from "../model/job.js";
import { LONGEST_SLEEP_MS, pacing } from "../model/limiter-rules.js";
import { isLimited, type Queue } from "../model/queue.js";
import type { Claim } from "../model/transitions.js";
import { sendTake } from "../notify/wake.js";
import { mergeShards, scanShards } from "../records/indexes.js";
import { findQueue, readQueue } from "../records/queue-records.js";
import { idOf, rangeUntil } from "../records/rows.js";
import { claimJob } from "../scheduler/claim.js";
import { askGate, bookStart, clearBacklog, releaseSlot } from "../scheduler/limiter.js";
import { runAttempt } from "./attempt.js";
import { startFollower } from "./dispatch.js";

const LOOK_PER_SHARD = 16;
const MOST_CANDIDATES = 256;

/** After this long without a start, other instances have probably run the jobs that we know of. */
const CANDIDATES_FRESH_MS = 10_000;

/** A start later than this after its admission could join a burst, so it books a new place. */
const ADMISSION_FRESH_MS = 250;

const CALL_FOR_HELP_MS = 2000;

/** What this process knows of one queue's due jobs. Only one invocation pumps them at a time. */
class Backlog {
  candidates: Candidate[] = [];
  /** Whether the index may hold due jobs beyond `candidates`. */
  incomplete = false;
  freshAt = 0;
  readonly claiming = new Set<string>();
  pumping = false;
  again = false;
  called = false;
  /** The time for which a message is already on its way. */
  messageAt = 0;

  constructor(readonly id: string) {}

  get hasWork(): boolean {
    return this.incomplete || this.candidates.length > 0;
  }

  forget(): void {
    this.candidates = [];
    this.incomplete = false;
  }
}

const backlogs = perEngine((engine) => new Backlog(token(engine)));

/** `offered` are jobs that were just woken. Without them, a message asked for a look at the index. */
export function pump(invocation: Invocation, queue: Queue, offered?: Candidate[]): Promise<void> {
  const backlog = backlogs(invocation.engine, queue.storageName);
  if (!offered) backlog.called = true;
  if (!backlog.hasWork) backlog.freshAt = invocation.engine.clock.now();
  // Behind a backlog, new jobs wait their turn in the index.
  if (offered && !backlog.incomplete && backlog.candidates.length < MOST_CANDIDATES) {
    backlog.candidates.push(...offered);
  } else backlog.incomplete = true;
  return run(invocation, queue, backlog);
}

async function run(invocation: Invocation, queue: Queue, backlog: Backlog): Promise<void> {
  backlog.again = true;
  if (backlog.pumping) return;
  backlog.pumping = true;
  try {
    while (backlog.again) {
      backlog.again = false;
      if (await turn(invocation, queue, backlog)) backlog.again = true;
    }
  } finally {
    backlog.pumping = false;
    backlog.called = false;
  }
}

/** Starts what can start now, and says whether to go on. */
async function turn(invocation: Invocation, known: Queue, backlog: Backlog): Promise<boolean> {
  const { engine, tasks } = invocation;
  const pumps = (queue: Queue | undefined): boolean =>
    queue?.storageName === known.storageName && !queue.paused && isLimited(queue);
  let queue = await findQueue(engine, known.name);
  // A change of settings sends a message of its own, but cached settings may be older than that.
  if (!pumps(queue)) queue = await readQueue(engine, known.name);
  if (!pumps(queue)) backlog.forget();
  if (!queue || !backlog.hasWork) return false;
  if (windowMs(invocation, queue) <= 0 || tasks.failed) {
    backlog.forget();
    await sendTake(engine, queue, tasks.failed ? CALL_FOR_HELP_MS : 0);
    return false;
  }

  const stale = engine.clock.now() - backlog.freshAt > CANDIDATES_FRESH_MS;
  if (backlog.candidates.length === 0 || stale) await look(invocation, queue, backlog);
  if (backlog.candidates.length === 0) return false;

  const workers = workersOf(engine, queue);
  const taken = workers.take(backlog.candidates.length);
  if (taken === 0) {
    const at = engine.clock.now() + CALL_FOR_HELP_MS;
    if (at - backlog.messageAt > CALL_FOR_HELP_MS * 0.75)
      await callBack(invocation, queue, backlog, at);
    return false;
  }
  const holders = Array.from({ length: taken }, () => token(engine));
  const leaseEnd = engine.clock.now() + Math.ceil(queue.leaseSeconds * 1000);
  const request = { holders, leaseEnd, pump: { id: backlog.id, called: backlog.called } };
  const {
    granted,
    retryAt,
    at,
    backlog: parked,
  } = await askGate(engine, queue, request).catch((error: unknown) => {
    workers.release(taken);
    throw error;
  });
  workers.release(taken - granted.length);
  backlog.incomplete ||= parked;
  if (request.pump.called) backlog.called = false;
  const holdsSlot = queue.concurrency !== undefined || undefined;
  for (const holder of granted) {
    tasks.add(usePermit(invocation, queue, backlog, { holder, leaseEnd, holdsSlot }, at));
  }

  if (retryAt === undefined) return granted.length === taken;
  const waitMs = retryAt - engine.clock.now();
  if (waitMs > LONGEST_SLEEP_MS) {
    if (backlog.messageAt !== retryAt) await callBack(invocation, queue, backlog, retryAt);
    return false;
  }
  if (waitMs > 0) await sleep(engine.clock, waitMs);
  return true;
}

async function callBack(
  { engine }: Invocation,
  queue: Queue,
  backlog: Backlog,
  at: number,
): Promise<void> {
  await sendTake(engine, queue, at - engine.clock.now());
  backlog.messageAt = at;
}

/** Reads the oldest due jobs of each shard. */
async function look({ engine }: Invocation, queue: Queue, backlog: Backlog): Promise<void> {
  backlog.forget();
  await clearBacklog(engine, queue);
  backlog.freshAt = engine.clock.now();
  const taken = new Set(backlog.claiming);
  const due = rangeUntil("queued", backlog.freshAt);
  const shards = await scanShards(engine, queue, due, LOOK_PER_SHARD + taken.size);
  for (const { id } of backlog.candidates) taken.add(id);
  const ids = mergeShards(shards)
    .map(idOf)
    .filter((id) => !taken.has(id));
  backlog.candidates.unshift(...ids.map((id) => ({ id })));
  backlog.incomplete ||= shards.some((rows) => rows.length >= LOOK_PER_SHARD);
}

/** Runs the first candidate that can still be claimed, and then passes the permit's slot on. */
async function usePermit(
  invocation: Invocation,
  queue: Queue,
  backlog: Backlog,
  permit: Claim,
  admittedAt: number,
): Promise<void> {
  const { engine, tasks } = invocation;
  try {
    const claimed = await claimNext(invocation, queue, backlog, permit);
    const keepPace = (): Promise<void> => rebookIfLate(invocation, queue, admittedAt);
    const next = claimed && (await runAttempt(invocation, queue, claimed, keepPace)).next;
    if (next) tasks.add(startFollower(invocation, queue, next));
  } finally {
    if (permit.holdsSlot && (await releaseSlot(engine, queue, permit.holder)))
      backlog.incomplete = true;
  }
  if (backlog.hasWork) tasks.add(run(invocation, queue, backlog));
}

async function claimNext(
  { engine }: Invocation,
  queue: Queue,
  backlog: Backlog,
  permit: Claim,
): Promise<Snapshot | undefined> {
  let claimed: Snapshot | undefined;
  try {
    for (let next; !claimed && (next = backlog.candidates.shift());) {
      const { id } = next;
      backlog.claiming.add(id);
      claimed = await claimJob(engine, queue, next, permit).finally(() =>
        backlog.claiming.delete(id),
      );
    }
    if (claimed) backlog.freshAt = engine.clock.now();
    return claimed;
  } finally {
    if (!claimed) workersOf(engine, queue).release(1);
  }
}

async function rebookIfLate(
  { engine }: Invocation,
  queue: Queue,
  admittedAt: number,
): Promise<void> {
  const { rate } = queue;
  if (!rate) return;
  const freshMs = Math.max(ADMISSION_FRESH_MS, pacing(rate).intervalMs);
  let startAt = admittedAt;
  // Storage that is always slow must not keep the job from starting at all.
  for (let tries = 0; tries < 3 && engine.clock.now() - startAt > freshMs; tries++) {
    startAt = await bookStart(engine, queue, rate);
    if (startAt > engine.clock.now()) await sleep(engine.clock, startAt - engine.clock.now());
  }
}
