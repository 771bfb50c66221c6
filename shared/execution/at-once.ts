/**
 * An invocation that makes a job due starts it on its own instance, and so saves the host's poll.
 *
 *     a child, a follow-up,       is there time, a worker for each, no pause and no backlog?
 *     a resumed parent, or  ──>       │ no            │ yes
 *     a request's job             a wake-up           ├── new, small, unordered, no limits: stored as claimed
 *                                                     └── any other: stored as queued, and given to `take`
 *
 * If the worker dies, its lease covers a job that was claimed, and the sweep one that was only queued.
 *
 * Nothing protects work after a reply. So a request starts a job only if it will outlast the handler's
 * timeout. It never becomes a runner, and whatever its job makes due gets a wake-up.
 */
import { PACK_JOBS } from "../base/limits.js";
import { createScope } from "../base/scope.js";
import { stateOf, token, type Invocation } from "../engine/engine.js";
import { windowMs } from "../engine/invocation.js";
import type { KeptWorker, Starter } from "../engine/starter.js";
import { oldCodeMs } from "../migration/namespace.js";
import type { Snapshot } from "../model/job.js";
import { parksJobs, type Queue } from "../model/queue.js";
import { isHeldBy } from "../model/transitions.js";
import { wake } from "../notify/wake.js";
import { findQueue } from "../records/queue-records.js";
import { passesBacklog } from "../scheduler/backlog.js";
import { callQueues } from "../scheduler/call-queues.js";
import { slotsOf } from "../scheduler/limiter.js";
import { take, type Claimed } from "../scheduler/take.js";
import { StorageError } from "../storage/store.js";
import { runnerOf } from "./choose-runner.js";
import { wakeScheduler } from "./loop.js";
import { runJob } from "./run-job.js";
import { runJobs } from "./runner.js";

export class AtOnce implements Starter {
  /** Jobs run in `scope`, so that they see nothing of the context of whatever made them due. */
  constructor(
    private readonly invocation: Invocation,
    private readonly scope = createScope(),
  ) {}

  async admits(queue: Queue, ids: string[]): Promise<boolean> {
    const { engine } = this.invocation;
    // Jobs that are too many for one message must spread over instances.
    if (ids.length > PACK_JOBS || !this.#hasRoom(queue, ids.length)) return false;
    try {
      if ((await oldCodeMs(engine)) > 0 || (await passesBacklog(engine, queue, ids))) return false;
      const latest = await findQueue(engine, queue.name);
      return (
        latest?.storageName === queue.storageName &&
        parksJobs(latest) === parksJobs(queue) &&
        this.#hasRoom(latest, ids.length)
      );
    } catch (error) {
      if (error instanceof StorageError) return false;
      throw error;
    }
  }

  keepWorker(queue: Queue): KeptWorker | undefined {
    if (parksJobs(queue) || this.#busyRunner(queue) || !this.#hasRoom(queue, 1)) return undefined;
    const holder = token(this.invocation.engine);
    const give = this.#awaitClaim(queue);
    return {
      holder,
      use(known) {
        if (!isHeldBy(known?.job, holder)) return give(undefined);
        give({ jobs: [known], reservation: slotsOf(known.job), bytes: 0 });
      },
    };
  }

  async start(queue: Queue, known: Snapshot): Promise<void> {
    const { invocation } = this;
    const { engine } = invocation;
    const candidate = { id: known.job.id, known };
    const runner = invocation.isRequest ? this.#busyRunner(queue) : invocation;
    if (!this.#hasRoom(queue, 1)) return wake(engine, queue, candidate);
    if (!runner) {
      if (!(await this.#claimAlone(queue, known))) await wake(engine, queue, candidate);
      return;
    }
    const run = async (): Promise<void> => {
      await runJobs(runner, queue, [candidate]);
      // The message that the host will deliver again does not name this job.
      if (runner.tasks.failed) await wake(engine, queue, candidate);
    };
    runner.tasks.add(this.scope(run));
  }

  #hasRoom(queue: Queue, jobs: number): boolean {
    const { invocation } = this;
    const { engine } = invocation;
    const hasTime = invocation.isRequest ? !engine.stopping : windowMs(invocation, queue) > 0;
    // The jobs of a batch handler wait for each other, and a wake-up is no slower than that.
    if (!hasTime || !queue.handler || queue.batch || queue.paused) return false;
    return stateOf(engine, queue).busyWorkers + jobs <= queue.workers;
  }

  /** The runner of a loop that is at work. It may have counted on the free workers, so it alone gives them out. */
  #busyRunner(queue: Queue): Invocation | undefined {
    const { engine } = this.invocation;
    return stateOf(engine, queue).loop && runnerOf(engine, queue);
  }

  /** Takes a worker now, and gives the function that hands it its job. */
  #awaitClaim(queue: Queue): (claimed: Claimed | undefined) => void {
    const { invocation } = this;
    const state = stateOf(invocation.engine, queue);
    let give: (claimed: Claimed | undefined) => void = () => {};
    const claim = new Promise<Claimed | undefined>((resolve) => (give = resolve));
    const wakeLoop = (): void => wakeScheduler(invocation, queue, state);
    invocation.tasks.add(this.scope(() => runJob(invocation, queue, state, claim, wakeLoop)));
    return give;
  }

  /** Claims this job and no other, and says whether it did. */
  async #claimAlone(queue: Queue, known: Snapshot): Promise<boolean> {
    const { engine } = this.invocation;
    const { due } = stateOf(engine, queue);
    const { id } = known.job;
    const give = this.#awaitClaim(queue);
    let claimed: Claimed | undefined;
    try {
      due.add([{ id, known }], engine.clock.now());
      claimed = await (await take(engine, queue, { max: 1, only: id })).claims[0];
      await callQueues(engine, queue);
    } catch (error) {
      if (!(error instanceof StorageError)) throw error;
    } finally {
      due.remove((other) => other === id);
      give(claimed);
    }
    return !!claimed;
  }
}
