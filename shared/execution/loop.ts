/**
 * One loop for each queue calls `take`, and starts an attempt for each job that it gets. What stopped
 * the last `take` is the loop's state. News, such as a wake-up or the end of a job, ends any wait.
 *
 *     starting ──┬── no job is due ───────────> idle       gives up the lead after a moment, and ends
 *        ^       ├── a limit ─────────────────> held       waits as the leader; or parks the jobs, and ends
 *        │       ├── each tenant's own limit ─> held       the same
 *        │       ├── a call is not full ──────> filling    waits for more jobs, or for its time
 *        │       ├── another instance leads ──> following  drops its jobs, steps back, and ends
 *        │       ├── workers or memory ───────> full       gives up the lead, and sends for help
 *        │       ├── a pause ─────────────────> paused     parks the jobs, and ends
 *        │       └── no runner has time left ─> leaving    hands on all that waits, and ends
 *        └──────────── news, or the end of the wait
 *
 * Help, a successor and a far-off time all take the same message: "look at this queue".
 * model/lead.ts says who leads, and choose-runner.ts under which invocation the loop runs.
 */
import { sleep } from "../base/clock.js";
import { PACK_JOBS } from "../base/limits.js";
import { all, chunks } from "../base/tasks.js";
import { stateOf, tell, type Engine, type Invocation } from "../engine/engine.js";
import { spareMs, windowMs } from "../engine/invocation.js";
import { QueueState } from "../engine/queue-state.js";
import { orderOf, type Candidate } from "../model/job.js";
import { lookAtFor, RENEW_MS } from "../model/lead.js";
import { longestWaitMs } from "../model/limiter.js";
import { TAKE } from "../model/messages.js";
import { hasLimits, parksJobs, type Queue } from "../model/queue.js";
import { sendPack, sendTake, sendWakeUp } from "../notify/wake.js";
import { findQueue, readQueue } from "../records/queue-records.js";
import { callQueues } from "../scheduler/call-queues.js";
import { PAGE_JOBS, readDue } from "../scheduler/due-index.js";
import { askLimiter, clearBacklog } from "../scheduler/limiter.js";
import { ARRIVALS_MS } from "../scheduler/refresh.js";
import { stopOf, type Stop } from "../scheduler/stop.js";
import { take } from "../scheduler/take.js";
import { CALLS_PER_WINDOW, offerToRun, runnerOf, WAKE_UP_SHARE } from "./choose-runner.js";
import { runJob } from "./run-job.js";

/** How often a queue with parked jobs and no free worker asks other instances for help. */
const HELP_EVERY_MS = 2000;

/** A leader that is held asks again after half the time since its last start, within these bounds. */
const SHORTEST_POLL_MS = 100;
const LONGEST_POLL_MS = 500;

/** The longest that a follower pauses, so that its next wake-ups share a request. */
const STEP_BACK_MS = 100;

/** An instance that has filled its workers under a limit will soon be needed again. */
const FULL_STANDBY_MS = 5000;

/** When to look again unless news comes first, or nothing to end the loop. */
type Next = number | undefined;

/** Smaller packs spread over more instances. */
export async function sendBack(engine: Engine, queue: Queue, jobs: Candidate[]): Promise<void> {
  const size = Math.min(Math.ceil(jobs.length / 4), PACK_JOBS);
  if (size > 0) await all(chunks(jobs, size).map((pack) => sendPack(engine, queue, pack)));
}

/** Has this instance take the lead of a queue, and read its index. */
export function takeOver(invocation: Invocation, queue: Queue, share: number): void {
  const state = stateOf(invocation.engine, queue);
  if (state.leads) state.due.more = true;
  else state.due.expire();
  state.due.parked.clear();
  state.takesOver = true;
  offerToRun(invocation, queue, share);
  wakeScheduler(invocation, queue, state);
}

/** The queues of a shared limit gather on one instance, where a slot passes between them with no wait. */
function runCalled(invocation: Invocation, queue: Queue, isAwake: boolean): boolean {
  const { engine } = invocation;
  const state = stateOf(engine, queue);
  // Late in its window, an instance leaves a queue with the successor that has it.
  const leastMs = isAwake ? spareMs(engine, queue) / 2 : 0;
  if (state.leads && isAwake) tell(engine, state);
  else if (!queue.handler || windowMs(invocation, queue) <= leastMs) return false;
  else if (!isAwake || !state.loop) takeOver(invocation, queue, WAKE_UP_SHARE);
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
  #helpMs = HELP_EVERY_MS / 16;
  #waitsForSlot = false;

  constructor(
    private readonly invocation: Invocation,
    private queue: Queue,
    private readonly state: QueueState,
  ) {
    this.#engine = invocation.engine;
  }

  get #now(): number {
    return this.#engine.clock.now();
  }

  async run(): Promise<void> {
    const { invocation, state } = this;
    const engine = this.#engine;
    let next: Invocation | undefined;
    try {
      for (;;) {
        if (state.hasNews) state.hasNews = this.#waitsForSlot = false;
        if (!(await this.#followSettings())) return;
        // The runner may have been another queue's invocation, which has since ended.
        offerToRun(invocation, this.queue, 1);
        const runner = runnerOf(engine, this.queue);
        if (runner && runner !== invocation) return void (next = runner);
        let againAt = runner ? await this.#after(await this.#starting()) : await this.#leaving();
        if (state.calls.size > 0)
          await callQueues(engine, this.queue, (...call) => runCalled(invocation, ...call));
        if (runner && this.#now < state.standbyUntil) againAt ??= this.#pollAt();
        againAt = await this.#callSuccessor(againAt);
        if (state.hasNews) continue;
        if (againAt === undefined) return;
        const leftMs = runner ? windowMs(runner, this.queue) : Infinity;
        const waitMs = Math.min(againAt - this.#now, leftMs);
        if (waitMs > 0) await engine.news.next(state.id, waitMs, () => state.hasNews);
      }
    } catch (error) {
      // The host will deliver this invocation's own message again, but not the others' that it took on.
      const handOn = parksJobs(this.queue) ? this.#sendLook(HELP_EVERY_MS) : this.#leaving();
      await handOn.catch(() => {});
      throw error;
    } finally {
      state.loop = undefined;
      if (next) wakeScheduler(next, this.queue, state);
      else state.leads = false;
      if (!next && state.due.isEmpty) state.due.clear();
    }
  }

  /** Takes the latest settings, and says whether the queue is still there. */
  async #followSettings(): Promise<boolean> {
    const { state } = this;
    const latest = await findQueue(this.#engine, this.queue.name);
    if (latest?.storageName !== this.queue.storageName) return false;
    this.queue = latest;
    // The limits have been lifted. The message has the jobs that were left to this instance woken.
    const isLifted = state.leads ? !hasLimits(latest) : state.due.usesIndex && !parksJobs(latest);
    if (isLifted && (state.leads || !state.due.isEmpty)) await this.#sendLook();
    if (isLifted) state.leads = false;
    state.due.usesIndex = parksJobs(latest);
    return true;
  }

  #sendLook(delayMs = 0): Promise<void> {
    return sendTake(this.#engine, this.queue, delayMs);
  }

  async #starting(): Promise<Stop> {
    const { invocation, queue, state } = this;
    const engine = this.#engine;
    const { due } = state;
    if (queue.paused) return { stoppedBy: "pause" };
    if (due.isEmpty && this.#now < state.standbyUntil) await this.#standBy();
    if (due.isEmpty) return {};
    const max = queue.workers - state.busyWorkers;
    if (max <= 0) return { stoppedBy: "workers" };
    // Until there is a slot, there is no need to choose a job for it.
    if (this.#waitsForSlot && hasLimits(queue)) return stopOf(await askLimiter(engine, queue));
    const taken = await take(engine, queue, { max });
    const wakeThis = (): void => wakeScheduler(invocation, queue, state);
    for (const claim of taken.claims)
      invocation.tasks.add(runJob(invocation, queue, state, claim, wakeThis));
    return taken;
  }

  /** Takes up any jobs that another instance has left. */
  async #standBy(): Promise<void> {
    const { queue, state } = this;
    const engine = this.#engine;
    if (hasLimits(queue)) await askLimiter(engine, queue);
    else if (await clearBacklog(engine, queue))
      state.due.add((await readDue(engine, queue, PAGE_JOBS)).jobs, this.#now);
  }

  async #after({ stoppedBy, retryAt }: Stop): Promise<Next> {
    const { state } = this;
    this.#waitsForSlot = stoppedBy === "limiter" && retryAt === undefined;
    if (!stoppedBy && !state.due.isEmpty) return this.#now;
    if (stoppedBy === "call") return this.#filling(retryAt as number);
    // The reservations that have ended go back with the next request, or else by themselves.
    const asksAnyway = stoppedBy && stoppedBy !== "index" && stoppedBy !== "tenants";
    if (state.released.length > 0 && !asksAnyway) return this.#report();
    switch (stoppedBy) {
      case undefined:
        return this.#idle();
      case "index":
        return retryAt;
      case "limiter":
        return state.leads ? (retryAt ?? this.#pollAt()) : this.#park();
      case "tenants":
        return this.#heldByTenants();
      case "leader":
        return this.#following();
      case "workers":
      case "memory":
        return this.#full();
      case "pause":
        if (this.#isAwaited) await askLimiter(this.#engine, this.queue, { intent: "leaves" });
        return this.#park();
    }
  }

  /** Asks the limiter for no job, and goes on from its answer. */
  async #report(asked: Parameters<typeof askLimiter>[2] = {}): Promise<Next> {
    const stop = stopOf(await askLimiter(this.#engine, this.queue, asked));
    return stop.stoppedBy ? this.#after(stop) : this.#now;
  }

  /** Whether others may be waiting for this instance to make a request. */
  get #isAwaited(): boolean {
    const { leads, takesOver, released } = this.state;
    return leads || released.length > 0 || (takesOver && !!this.queue.sharedLimit);
  }

  #pollAt(): number {
    const { startedAt, due, heldSlots } = this.state;
    // No other instance has a slot to free, so the lead only has to be kept.
    if (heldSlots.size >= (this.queue.concurrency ?? Infinity)) return this.#now + RENEW_MS;
    const quietMs = (this.#now - Math.max(startedAt, due.read.at)) / 2;
    return this.#now + Math.ceil(Math.min(Math.max(SHORTEST_POLL_MS, quietMs), LONGEST_POLL_MS));
  }

  /** A stream of jobs keeps its leader through a short lull, unless other queues may be waiting. */
  async #idle(): Promise<Next> {
    const { leads, startedAt, due } = this.state;
    if (!leads) return undefined;
    const restAt = Math.max(startedAt, due.read.at) + ARRIVALS_MS;
    return this.#now < restAt && !this.queue.sharedLimit
      ? restAt
      : this.#report({ intent: "rests" });
  }

  async #heldByTenants(): Promise<Next> {
    const { queue, state } = this;
    const { parked, list } = state.due;
    const times = [...list.lanes.values()].map(({ tenantId }) => parked.get(tenantId) ?? 0);
    const retryAt = times.reduce((first, at) => Math.min(first, at), Infinity);
    const waitMs = longestWaitMs(queue.perTenant?.rate);
    const lookAt = times.includes(Infinity) ? undefined : lookAtFor(retryAt, waitMs, this.#now);
    const asked = lookAt === undefined ? {} : ({ intent: "rests", lookAt } as const);
    if (lookAt !== undefined || this.#now >= state.askedAt + ARRIVALS_MS) {
      const stop = stopOf(await askLimiter(this.#engine, queue, asked));
      if (stop.stoppedBy) return this.#after(stop);
      if (state.due.more) return this.#now;
      if (!state.leads && lookAt !== undefined) return this.#park();
    }
    return Math.min(retryAt, this.#pollAt());
  }

  /** A leader goes on asking the limiter, which tells it of the jobs that others were woken for. */
  async #filling(readyAt: number): Promise<Next> {
    const { state } = this;
    if (state.released.length > 0 || (state.leads && this.#now >= state.askedAt + ARRIVALS_MS))
      return this.#report({ isFilling: true });
    return state.leads ? Math.min(readyAt, this.#pollAt()) : readyAt;
  }

  async #following(): Promise<Next> {
    const { state } = this;
    state.due.clear();
    // The limiter has not been told of the jobs that came during the request.
    if (state.hasNews) state.due.expire();
    await sleep(this.#engine.clock, Math.floor(STEP_BACK_MS * this.#engine.random()));
    return undefined;
  }

  async #full(): Promise<Next> {
    const { queue, state } = this;
    if (state.leads) state.standbyUntil = Math.max(state.standbyUntil, this.#now + FULL_STANDBY_MS);
    const callsForHelp = parksJobs(queue) && this.#now >= this.#helpAt;
    if (this.#isAwaited || (callsForHelp && hasLimits(queue))) {
      const { role } = await askLimiter(this.#engine, queue, { intent: "leaves" });
      if (role === "follower" && parksJobs(queue)) return this.#following();
    }
    // A queue keeps its turn for memory by asking again.
    if (!parksJobs(queue)) return state.waitsForMemory ? this.#now + HELP_EVERY_MS : Infinity;
    if (callsForHelp) {
      // The first calls come sooner, since they often land on this very instance.
      this.#helpMs = Math.min(2 * this.#helpMs, HELP_EVERY_MS);
      this.#helpAt = this.#now + this.#helpMs;
      await this.#sendLook();
    }
    return this.#helpAt;
  }

  /** Drops the due list, which the index also has. Whoever lifts the limit or makes room reads that. */
  async #park(): Promise<Next> {
    const { queue, state } = this;
    if (state.due.isEmpty) return undefined;
    // A change of settings sends a message of its own, but that may have come before these jobs did.
    const latest = await readQueue(this.#engine, queue.name);
    if (latest?.record.revision !== queue.record.revision || latest?.paused !== queue.paused)
      state.hasNews = true;
    if (!state.hasNews) state.due.clear();
    return undefined;
  }

  async #leaving(): Promise<Next> {
    const { queue, state } = this;
    const engine = this.#engine;
    const { due } = state;
    const parks = parksJobs(queue);
    const hadJobs = !due.isEmpty;
    // A successor that stands by for an order key watches the limiter's `backlog`.
    const isOrdered = [...due.list.jobs.values()].some(({ known }) => orderOf(known?.job));
    const asks = this.#isAwaited || (hadJobs && (hasLimits(queue) || isOrdered));
    const grant = asks ? await askLimiter(engine, queue, { intent: "leaves" }) : undefined;
    if (state.hasNews && grant?.role === "follower") return undefined;
    const waits = !due.isEmpty || grant?.backlog;
    const jobs = due.clear((id) => parks || !due.awaited.has(id));
    const woken = jobs.filter(({ isListed }) => !isListed);
    try {
      if (!parks) await sendBack(engine, queue, woken);
      else if (waits && grant?.role !== "follower")
        await this.#sendLook(this.invocation.tasks.failed ? HELP_EVERY_MS : 0);
    } catch (error) {
      due.putBack(jobs);
      throw error;
    }
    return undefined;
  }

  /** Sends for a successor if jobs wait for this instance. Returns the earlier of `againAt` and the next such time. */
  async #callSuccessor(againAt: Next): Promise<Next> {
    const { queue, state, invocation } = this;
    const engine = this.#engine;
    const isOrdered = state.orderedJobs > 0;
    const keepsWaiting = isOrdered || state.leads || (parksJobs(queue) && !state.due.isEmpty);
    if (!keepsWaiting || engine.stopping || invocation.isRequest) return againAt;
    const everyMs = spareMs(engine, queue) / CALLS_PER_WINDOW;
    // The time counts from the last call, even if an earlier runner made it.
    const { startedAt } = invocation;
    const callAt = (): number =>
      (state.calledAt > startedAt - 2 * everyMs ? state.calledAt : startedAt) + everyMs;
    if (this.#now >= callAt()) {
      state.calledAt = this.#now;
      const successorOf = isOrdered ? state.id : undefined;
      await sendWakeUp(engine, queue, { task: TAKE, queue: queue.name, successorOf });
    }
    return Math.min(againAt ?? Infinity, callAt());
  }
}
