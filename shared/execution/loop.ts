/** One loop for each queue calls `take`, and starts an attempt for each job that it gets. */
import { PACK_JOBS } from "../base/limits.js";
import { all, chunks } from "../base/tasks.js";
import { stateOf, tell, type Engine, type Invocation } from "../engine/engine.js";
import { spareMs, windowMs } from "../engine/invocation.js";
import { QueueState } from "../engine/queue-state.js";
import { orderOf, type Candidate } from "../model/job.js";
import { TAKE } from "../model/messages.js";
import { parksJobs, type Queue } from "../model/queue.js";
import { sendPack, sendTake, sendWakeUp } from "../notify/wake.js";
import { findQueue, readQueue } from "../records/queue-records.js";
import { callQueues } from "../scheduler/call-queues.js";
import { hasBacklog, releaseReservations } from "../scheduler/limiter.js";
import { take, type Taken } from "../scheduler/take.js";
import { CALLS_PER_WINDOW, offerToRun, runnerOf, WAKE_UP_SHARE } from "./choose-runner.js";
import { runJob } from "./run-job.js";

/** How often a queue with parked jobs and no free worker asks other instances for help. */
const HELP_EVERY_MS = 2000;

const STANDBY_POLL_MS = 1000;

/** Smaller packs spread over more instances. */
export async function sendBack(engine: Engine, queue: Queue, jobs: Candidate[]): Promise<void> {
  const size = Math.min(Math.ceil(jobs.length / 4), PACK_JOBS);
  if (size > 0) await all(chunks(jobs, size).map((pack) => sendPack(engine, queue, pack)));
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

/** Has the queue's loop look again, and starts it if it is not running. */
export function wakeScheduler(caller: Invocation, queue: Queue, state: QueueState): void {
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
        if (againAt !== undefined || this.#keepsOthersWaiting())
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
    const wakeThis = (): void => wakeScheduler(invocation, queue, state);
    for (const claim of taken.claims)
      invocation.tasks.add(runJob(invocation, queue, state, claim, wakeThis));
    const {
      stoppedBy = max > 0 || due.isEmpty ? undefined : "workers",
      retryAt,
      waitMs = 0,
    } = taken;
    if (!stoppedBy && !due.isEmpty) return now;
    // Ended jobs go back first, since the reply may tell of a backlog. With none, a place that others
    // keep for this queue is given up if it cannot use it.
    const withdraws = state.released.length === 0;
    if (!withdraws || (state.isAwaited && stoppedBy !== "limiter" && stoppedBy !== "index")) {
      due.learn(await releaseReservations(engine, queue, { more: due.hasUnparked, withdraws }));
      return now;
    }
    if (!stoppedBy) {
      due.lacksWakeUps = false;
      return pollAt;
    }
    if (stoppedBy === "index") return retryAt;
    if (stoppedBy === "workers" || stoppedBy === "memory") return this.#callForHelp();
    if (retryAt !== undefined) {
      if (retryAt - engine.clock.now() <= waitMs) return retryAt;
      await this.#callBack(retryAt - waitMs + 1000);
    } else if (stoppedBy !== "pause" && (standsBy || state.activeJobs > 0)) {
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
  #keepsOthersWaiting(): boolean {
    return this.state.orderedJobs > 0 || (this.#leftBacklog && this.state.activeJobs > 0);
  }

  /** Sends for a successor if it is time. Returns the earlier of `againAt` and the next such time. */
  async #callSuccessor(againAt = Infinity): Promise<number | undefined> {
    const { queue, state } = this;
    const engine = this.#engine;
    const now = engine.clock.now();
    if (engine.stopping || this.invocation.isRequest) return undefined;
    // One that only stands by sends for nobody, or two instances would keep each other awake.
    const isWorking = state.activeJobs > 0 || state.isAwaited || now >= state.standbyUntil;
    if (!isWorking || !((parksJobs(queue) && !state.due.isEmpty) || this.#keepsOthersWaiting()))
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
