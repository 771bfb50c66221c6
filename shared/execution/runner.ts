/**
 * Runs the jobs of a queue on this instance. A wake-up only adds its jobs to the queue's due list.
 * One loop for each queue calls `take`, and starts an attempt for each job that it gets.
 *
 * The host gives a Storage queue 24 invocations at a time, and each lasts until its jobs have ended.
 * So the jobs of all wake-ups start under one invocation, the runner, and the others return. A
 * runner starts jobs for a minute at most. With a backlog it sends for a successor well before
 * then, since a message can take 30 s to find an instance. A successor that arrives on another
 * instance stands by there, and takes whatever this one leaves.
 */
import { sleep } from "../base/clock.js";
import { PACK_JOBS } from "../base/limits.js";
import { all, chunks } from "../base/tasks.js";
import { stateOf, tell, type Engine, type Invocation } from "../engine/engine.js";
import { spareMs, windowMs } from "../engine/invocation.js";
import { QueueState } from "../engine/queue-state.js";
import { orderOf, type Candidate } from "../model/job.js";
import { TAKE } from "../model/messages.js";
import { parksJobs, type Queue } from "../model/queue.js";
import { sendPack, sendTake, sendWakeUp, wake, wakeQueueOf } from "../notify/wake.js";
import { findQueue, readQueue } from "../records/queue-records.js";
import { callQueues } from "../scheduler/call-queues.js";
import { hasBacklog, releaseReservations } from "../scheduler/limiter.js";
import { freeMemory } from "../scheduler/memory.js";
import { take, type Claimed, type Taken } from "../scheduler/take.js";
import { runAttempt } from "./attempt.js";

/** How long a pack waits for slow handlers before the rest of it is offered to other instances. */
const PATIENCE_MS = 1000;

/** How often a queue with parked jobs and no free worker asks other instances for help. */
const HELP_EVERY_MS = 2000;

/** A wait shorter than this is spent here, since a message's delay is whole seconds. */
export const SHORT_WAIT_MS = 1500;

/** A successor is sent for three times in a runner's window, and each stands by a little longer. */
const CALLS_PER_WINDOW = 3;
const STANDBY_SHARE = 1.25 / CALLS_PER_WINDOW;
const STANDBY_POLL_MS = 1000;

/** The share of its window after which a runner gives way to a wake-up, and to a successor. */
const WAKE_UP_SHARE = 5 / 6;
const SUCCESSOR_SHARE = 0.9 / CALLS_PER_WINDOW;

/** Starts the jobs of a wake-up, or leaves them waiting. */
export async function runJobs(
  invocation: Invocation,
  queue: Queue,
  hints: Candidate[],
): Promise<void> {
  const { engine } = invocation;
  const state = stateOf(engine, queue);
  const { due } = state;
  const since = engine.clock.now();
  due.add(hints, since);
  offerToRun(invocation, queue, WAKE_UP_SHARE);
  wakeScheduler(invocation, queue, state);
  if (parksJobs(queue)) return;

  // The message stays undeleted until its jobs are claimed, or are in other messages.
  const waiting = new Set(hints.map(({ id }) => id));
  try {
    for (const id of waiting) due.awaited.add(id);
    while (engine.queues.get(queue.storageName) === state) {
      await engine.news.next(state.id, PATIENCE_MS / 4);
      for (const id of waiting) if (!due.has(id) && waiting.delete(id)) due.awaited.delete(id);
      if (waiting.size === 0) return;
      const isSlow = state.attempts > queue.workers / 2 || state.waitsForMemory;
      const givesUp = isSlow && waiting.size > 1 && engine.clock.now() - since >= PATIENCE_MS;
      if (givesUp || windowMs(invocation, queue) <= 0) break;
      if (offerToRun(invocation, queue, WAKE_UP_SHARE) || !state.loop)
        wakeScheduler(invocation, queue, state);
    }
  } finally {
    for (const id of waiting) due.awaited.delete(id);
  }
  const left = due.remove((id) => waiting.has(id));
  // An invocation that has failed throws to the host, which then delivers its message again.
  if (!invocation.tasks.failed) await sendBack(engine, queue, left);
}

/** Smaller packs spread over more instances. */
async function sendBack(engine: Engine, queue: Queue, jobs: Candidate[]): Promise<void> {
  const size = Math.min(Math.ceil(jobs.length / 4), PACK_JOBS);
  if (size > 0) await all(chunks(jobs, size).map((pack) => sendPack(engine, queue, pack)));
}

/** Starts parked jobs. `successorOf` is the scheduler that sent for a successor, if one did. */
export function runParked(invocation: Invocation, queue: Queue, successorOf?: string): void {
  const { engine } = invocation;
  const state = stateOf(engine, queue);
  if (successorOf === undefined) state.due.expire();
  else if (successorOf !== state.id)
    state.standbyUntil = engine.clock.now() + STANDBY_SHARE * spareMs(engine, queue);
  state.takesOver = true;
  state.isAwaited ||= successorOf === undefined && queue.sharedLimit !== undefined;
  offerToRun(invocation, queue, successorOf === undefined ? WAKE_UP_SHARE : SUCCESSOR_SHARE);
  wakeScheduler(invocation, queue, state);
}

/** Starts the parked jobs of another queue whose turn at a shared limit has come, if it can run here. */
function runCalled(invocation: Invocation, queue: Queue): boolean {
  if (!queue.handler || windowMs(invocation, queue) <= 0) return false;
  const state = stateOf(invocation.engine, queue);
  if (state.due.size === 0) state.due.expire();
  state.takesOver = state.isAwaited = true;
  offerToRun(invocation, queue, WAKE_UP_SHARE);
  wakeScheduler(invocation, queue, state);
  return true;
}

/** The invocation under which the queue's jobs start now, if any may. */
function runnerOf(engine: Engine, queue: Queue): Invocation | undefined {
  const runner = engine.runners.get(wakeQueueOf(engine, queue));
  return runner && windowMs(runner, queue) > 0 ? runner : undefined;
}

/** Makes the invocation the runner, unless the present one has used less than `share` of its window. */
function offerToRun(invocation: Invocation, queue: Queue, share: number): boolean {
  const { engine } = invocation;
  const runner = runnerOf(engine, queue);
  const leftMs = runner ? windowMs(runner, queue) : 0;
  if (leftMs > (1 - share) * spareMs(engine, queue) || windowMs(invocation, queue) <= leftMs)
    return false;
  engine.runners.set(wakeQueueOf(engine, queue), invocation);
  return true;
}

/** Has the queue's loop look again, and starts it if it is not running. */
function wakeScheduler(caller: Invocation, queue: Queue, state: QueueState): void {
  const { engine } = caller;
  tell(engine, state);
  const runner = runnerOf(engine, queue);
  if (state.loop) {
    // A loop in a storage call has yet to see a new runner, which must not end before it does.
    if (runner && runner !== state.loop.invocation) runner.tasks.add(state.loop.ended);
    return;
  }
  const invocation = runner ?? caller;
  const running = new Loop(invocation, queue, state).run();
  state.loop = { invocation, ended: running.catch(() => {}) };
  invocation.tasks.add(running);
}

/** A queue's scheduler, for as long as it runs under one invocation. */
class Loop {
  readonly #engine: Engine;
  #helpAt = 0;
  /** Whether this instance has left jobs for others, and may free slots that they are waiting for. */
  #leftBacklog = false;

  constructor(
    private readonly invocation: Invocation,
    private queue: Queue,
    private readonly state: QueueState,
  ) {
    this.#engine = invocation.engine;
  }

  async run(): Promise<void> {
    const { invocation, state } = this;
    const engine = this.#engine;
    let next: Invocation | undefined;
    try {
      for (;;) {
        state.hasNews = false;
        if (!this.#follow(await findQueue(engine, this.queue.name))) return;
        // The runner may have been another queue's invocation, which has since ended.
        offerToRun(invocation, this.queue, 1);
        const runner = runnerOf(engine, this.queue);
        if (runner && runner !== invocation) return void (next = runner);
        let againAt = runner ? await this.#startJobs() : await this.#leave();
        if (state.calls.size > 0)
          await callQueues(engine, this.queue, (other) => runCalled(invocation, other));
        if (againAt !== undefined || this.#holdsUpOthers())
          againAt = await this.#callSuccessor(againAt);
        if (state.hasNews) continue;
        if (againAt === undefined) return;
        const waitMs = Math.min(
          againAt - engine.clock.now(),
          runner ? windowMs(runner, this.queue) : Infinity,
        );
        if (waitMs > 0) await engine.news.next(state.id, waitMs, () => state.hasNews);
      }
    } catch (error) {
      // The host will deliver this invocation's own message again, but not the others' that it took on.
      const retryAt = engine.clock.now() + HELP_EVERY_MS;
      await (parksJobs(this.queue) ? this.#callBack(retryAt) : this.#leave()).catch(() => {});
      throw error;
    } finally {
      state.loop = undefined;
      if (next) wakeScheduler(next, this.queue, state);
    }
  }

  /** Takes the latest settings, and says whether the queue is still there. */
  #follow(latest: Queue | undefined): boolean {
    if (latest?.storageName !== this.queue.storageName) return false;
    this.queue = latest;
    return true;
  }

  /** Starts what can start. Returns when to look again, unless news comes first, or nothing when idle. */
  async #startJobs(): Promise<number | undefined> {
    const { invocation, queue, state } = this;
    const engine = this.#engine;
    const { due } = state;
    const now = engine.clock.now();
    const standsBy = now < state.standbyUntil;
    const pollAt = standsBy ? now + STANDBY_POLL_MS : undefined;
    if (standsBy && due.isEmpty && !queue.paused && (await hasBacklog(engine, queue))) due.expire();

    const max = queue.paused ? 1 : queue.workers - state.busyWorkers;
    const taken: Taken =
      max > 0 && !due.isEmpty ? await take(engine, queue, { max }) : { claims: [] };
    for (const claim of taken.claims) invocation.tasks.add(runJob(invocation, queue, state, claim));
    const { heldBy = max > 0 || due.isEmpty ? undefined : "workers", retryAt, waitMs = 0 } = taken;
    if (!heldBy && !due.isEmpty) return now;
    const withdraws = state.released.length === 0;
    if (!withdraws || (state.isAwaited && heldBy !== "limiter" && heldBy !== "index")) {
      due.learn(await releaseReservations(engine, queue, { more: due.hasUnheld, withdraws }));
      return now;
    }
    if (!heldBy) {
      due.lacksWakeUps = false;
      return pollAt;
    }
    if (heldBy === "index") return retryAt;
    if (heldBy === "workers" || heldBy === "memory") return this.#callForHelp();
    if (retryAt !== undefined) {
      if (retryAt - engine.clock.now() <= waitMs) return retryAt;
      await this.#callBack(retryAt - waitMs + 1000);
    } else if (heldBy !== "pause" && (standsBy || state.activeJobs > 0)) {
      return pollAt ?? Infinity;
    }
    return this.#park();
  }

  /** Drops the due list, which the index also has. Whoever lifts the limit or frees a slot reads that. */
  async #park(): Promise<undefined> {
    const { queue, state } = this;
    // A change of settings sends a message of its own, but that may have come before these jobs did.
    const latest = await readQueue(this.#engine, queue.name);
    if (latest?.record.revision !== queue.record.revision || latest?.paused !== queue.paused)
      state.hasNews = true;
    if (state.hasNews) return undefined;
    state.due.clear();
    state.isAwaited = false;
    return undefined;
  }

  async #callBack(at: number): Promise<void> {
    const { state } = this;
    if (
      state.messageFor > this.#engine.clock.now() + 1000 &&
      Math.abs(state.messageFor - at) < HELP_EVERY_MS
    )
      return;
    await sendTake(this.#engine, this.queue, at - this.#engine.clock.now());
    state.messageFor = at;
  }

  async #callForHelp(): Promise<number> {
    const now = this.#engine.clock.now();
    // A queue keeps its turn for memory by asking again.
    if (!parksJobs(this.queue)) return this.state.waitsForMemory ? now + HELP_EVERY_MS : Infinity;
    // The first call waits a while, since a worker often comes free at once.
    if (this.#helpAt > 0 && now >= this.#helpAt) await sendTake(this.#engine, this.queue);
    if (now >= this.#helpAt) this.#helpAt = now + HELP_EVERY_MS;
    return this.#helpAt;
  }

  /** No job may start here any more, so all that is waiting goes to another invocation. */
  async #leave(): Promise<undefined> {
    const { queue, state } = this;
    const engine = this.#engine;
    const { due } = state;
    const { lacksWakeUps } = due;
    const parks = parksJobs(queue);
    // A job that only the index told of has a wake-up of its own, unless it was parked.
    const more = parks ? !due.isEmpty : lacksWakeUps && due.hasUnread;
    const jobs = due
      .clear((id) => parks || !due.awaited.has(id))
      .filter(({ isListed }) => parks || lacksWakeUps || !isListed);
    const hadJobs = more || jobs.length > 0;
    try {
      // This sets the limiter's `backlog` flag, which a successor on another instance polls.
      const marks =
        hadJobs && (parks || jobs.some(({ known }) => orderOf(known?.job) !== undefined));
      const grant =
        marks || state.isAwaited || state.released.length > 0
          ? await releaseReservations(engine, queue, { more: marks, withdraws: true })
          : undefined;
      const backlog = !!grant && (grant.backlog || grant.marked.length > 0);
      if (!parks) await sendBack(engine, queue, jobs);
      if (parks ? hadJobs || backlog : more) {
        if (this.invocation.tasks.failed) await this.#callBack(engine.clock.now() + HELP_EVERY_MS);
        else await sendTake(engine, queue);
      }
      this.#leftBacklog ||= parks && !queue.paused && (hadJobs || backlog);
    } catch (error) {
      due.putBack(jobs);
      due.more ||= more;
      due.lacksWakeUps ||= lacksWakeUps;
      throw error;
    }
    return undefined;
  }

  /** Whether other jobs may be waiting for the jobs that run here to end. */
  #holdsUpOthers(): boolean {
    return this.state.orderedJobs > 0 || (this.#leftBacklog && this.state.activeJobs > 0);
  }

  /** Sends for a successor if it is time. Returns the earlier of `againAt` and the next such time. */
  async #callSuccessor(againAt = Infinity): Promise<number | undefined> {
    const { queue, state } = this;
    const engine = this.#engine;
    const now = engine.clock.now();
    if (engine.stopping) return undefined;
    // One that only stands by sends for nobody, or two instances would keep each other awake.
    const isWorking = state.activeJobs > 0 || state.isAwaited || now >= state.standbyUntil;
    if (!isWorking || !((parksJobs(queue) && !state.due.isEmpty) || this.#holdsUpOthers()))
      return againAt;
    const everyMs = spareMs(engine, queue) / CALLS_PER_WINDOW;
    // The time counts from the last call, even if an earlier runner made it.
    const { startedAt } = this.invocation;
    const callAt = (): number =>
      (state.calledAt > startedAt - 2 * everyMs ? state.calledAt : startedAt) + everyMs;
    if (now >= callAt()) {
      state.calledAt = now;
      await sendWakeUp(engine, queue, { task: TAKE, queue: queue.name, successorOf: state.id });
    }
    return Math.min(againAt, callAt());
  }
}

/** Runs one job, and then gives back its worker, its memory and its slot. */
async function runJob(
  invocation: Invocation,
  queue: Queue,
  state: QueueState,
  claim: Promise<Claimed | undefined>,
): Promise<void> {
  const { engine } = invocation;
  state.activeJobs++;
  state.busyWorkers++;
  let claimed: Claimed | undefined;
  let hasWorker = true;
  const freeWorker = (): void => {
    if (!hasWorker) return;
    hasWorker = false;
    state.busyWorkers--;
    if (claimed) state.attempts--;
    freeMemory(engine, state, claimed?.bytes ?? 0);
    // Under a concurrency limit the next job waits for this one's slot, so the two go back together.
    if (!claimed?.reservation.slotsIn && !state.due.isEmpty)
      wakeScheduler(invocation, queue, state);
  };
  let ordered = 0;
  let next: Candidate | undefined;
  try {
    claimed = await claim;
    engine.news.emit(state.id);
    // The scheduler lets the claims end before it reads on in a lane.
    if (state.due.hasLanes && !state.due.hasTaken && state.due.upcoming(1).unread)
      tell(engine, state);
    if (!claimed) return;
    state.attempts++;
    state.orderedJobs += ordered = Number(orderOf(claimed.known.job) !== undefined);
    if (claimed.reservation.slotsIn) state.heldSlots.add(claimed.reservation.holder);
    if (ordered && !state.loop) wakeScheduler(invocation, queue, state);
    ({ next } = await runAttempt(invocation, queue, claimed, freeWorker));
  } finally {
    freeWorker();
    if (claimed && state.heldSlots.delete(claimed.reservation.holder)) {
      state.released.push({ ...claimed.reservation, startAt: undefined });
    }
    if (next) invocation.tasks.add(followOn(invocation, queue, state, next));
    state.activeJobs--;
    state.orderedJobs -= ordered;
    const hasNews = state.released.length > 0 || !state.due.isEmpty;
    if (hasNews || (state.loop && state.activeJobs === 0) || ordered)
      wakeScheduler(invocation, queue, state);
  }
}

/** The next job of an order key joins the due list here, rather than wait for the host to poll. */
async function followOn(
  invocation: Invocation,
  queue: Queue,
  state: QueueState,
  next: Candidate,
): Promise<void> {
  const { engine } = invocation;
  const waitMs = (next.known?.job.runAt ?? 0) - engine.clock.now();
  // Only a wake-up follows a debounced job when a later send puts it off.
  if (waitMs > SHORT_WAIT_MS || next.known?.job.debounce) return wake(engine, queue, next);
  if (waitMs > 0) await sleep(engine.clock, waitMs);
  state.due.add([next], engine.clock.now());
  wakeScheduler(invocation, queue, state);
}
