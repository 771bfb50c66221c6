/** One call of a batch handler. Each of its jobs has a lease of its own, and may get a result of its own. */
import { looseText, type Payload } from "../../base/payload.js";
import { all } from "../../base/tasks.js";
import type { Invocation } from "../../engine/engine.js";
import type { BatchContext, BatchJob } from "../../model/batch-definition.js";
import { orderOf, type Job } from "../../model/job.js";
import { sendsOf } from "../../model/outbox.js";
import type { BatchQueue } from "../../model/queue.js";
import type { AttemptResult } from "../../model/transitions.js";
import { drain } from "../../outbox/effects.js";
import { tenderOf } from "../../outbox/tend.js";
import { loadPayload, storeResult } from "../../records/values.js";
import type { Claimed } from "../../scheduler/take.js";
import { StorageError } from "../../storage/store.js";
import { factsOf, inputOf, showProgress, type Input } from "../job-facts.js";
import { logOf } from "../job-log.js";
import { Lease } from "../lease.js";
import { DONE, LOST, NOT_NOW, NOT_STARTED, NOT_STORED, STOPPED } from "../supervisor.js";
import { Supervisor } from "../supervisor.js";
import { resultOfThrow } from "../thrown.js";

/** A job of the call. */
export interface Member {
  claimed: Job;
  lease: Lease;
  /** Its result whatever becomes of the call, because its payload is bad or the handler has failed it. */
  own?: AttemptResult;
  /** Its result if the call succeeds. */
  onSuccess?: AttemptResult;
}

export class BatchCall {
  readonly members: Member[];
  /** Those that the handler was given, or all until it has started. */
  given: Member[];
  readonly supervisor: Supervisor;
  #hasEnded = false;
  /** Set once a job that was cancelled has had to give up its order key. */
  #hasLostKey = false;
  readonly #timers: (() => void)[] = [];

  constructor(
    private readonly invocation: Invocation,
    private readonly queue: BatchQueue,
    private readonly claimed: Claimed,
  ) {
    const { engine } = invocation;
    this.given = this.members = claimed.jobs.map((known) => {
      const onStop = (): void => this.#onStop(lease);
      const lease: Lease = new Lease(engine, queue, known, onStop, onStop);
      return { claimed: known.job, lease };
    });
    this.supervisor = new Supervisor(engine, queue, {
      isLost: () => this.#isLost,
      isRefused: () => this.#isRefused,
      resultOf: (thrown) => this.#resultOf(thrown),
    });
  }

  /** Gives the result of the call as a whole. */
  async run(): Promise<AttemptResult> {
    try {
      return await this.supervisor.run(() => this.#handle());
    } finally {
      this.#hasEnded = true;
      for (const { lease } of this.members) lease.close();
      for (const cancel of this.#timers) cancel();
    }
  }

  /** Whether another instance may be running one of the jobs, or the next of its order key. */
  get #isLost(): boolean {
    return (
      this.#hasLostKey || this.members.some(({ lease: { lost } }) => lost && lost !== "cancelled")
    );
  }

  get #isRefused(): boolean {
    return this.members.every(({ lease }) => lease.isRefused);
  }

  /** The cancel of one job does not stop the others. But its order key is kept only until its lease ends. */
  #onStop({ job }: Lease): void {
    const { supervisor } = this;
    if (this.#isLost) return supervisor.stop("A job of the call lost its lease.");
    if (this.#isRefused) return supervisor.stop("Every job of the call was cancelled.");
    if (orderOf(job) === undefined) return;
    const { clock } = this.invocation.engine;
    const loseKey = (): void => {
      this.#hasLostKey = true;
      supervisor.stop("The call has outlasted the lease of an ordered job that was cancelled.");
    };
    this.#timers.push(clock.after(Math.max(0, (job.leaseEnd ?? 0) - clock.now()), loseKey));
  }

  #resultOf(thrown: unknown): AttemptResult {
    if (this.#isLost) return LOST;
    return this.supervisor.isShuttingDown || this.#isRefused ? STOPPED : resultOfThrow(thrown);
  }

  async #handle(): Promise<AttemptResult> {
    const { members, supervisor } = this;
    const payloads = await supervisor.waitFor(all(members.map((member) => this.#load(member))));
    const inputs = await all(members.map((member, i) => this.#check(member, payloads[i])));
    try {
      return await supervisor.startOnTime(this.claimed.reservation, () => this.#start(inputs));
    } catch (error) {
      return error instanceof StorageError ? NOT_STARTED : this.#resultOf(error);
    }
  }

  /** Gives nothing for a job that cannot be given to the handler. It then has its result. */
  async #load(member: Member): Promise<Payload | undefined> {
    const { invocation, queue, supervisor } = this;
    const { engine } = invocation;
    const job = member.claimed;
    try {
      // Code from before the queue had a batch handler may have sent only a part of a list.
      if (job.outbox)
        await supervisor.persist(() => drain(tenderOf(engine), queue, job, sendsOf(job)));
      return await supervisor.persist(() => loadPayload(engine, job));
    } catch (error) {
      member.own = error instanceof StorageError ? NOT_STARTED : resultOfThrow(error);
      return undefined;
    }
  }

  /** As `#load`, for the queue's schema. */
  async #check(member: Member, payload: Payload | undefined): Promise<Input | undefined> {
    const input = payload && (await inputOf(this.queue, payload));
    if (!input || !("type" in input)) return input;
    member.own = input;
    return undefined;
  }

  #start(inputs: (Input | undefined)[]): AttemptResult | Promise<AttemptResult> {
    if (this.members.some(({ lease }) => !lease.isRefused && lease.hasRunOut)) return NOT_NOW;
    const byJob = new Map<BatchJob, Member>();
    this.members.forEach((member, i) => {
      const input = inputs[i];
      if (input && !member.lease.isRefused) byJob.set(this.#jobOf(member, input), member);
    });
    this.given = [...byJob.values()];
    const [first, ...others] = byJob.keys();
    if (!first) return NOT_NOW;
    return this.supervisor.throughMiddleware(
      () => ({ jobs: [first, ...others] }),
      () => this.#callHandler(byJob),
    );
  }

  #jobOf(member: Member, input: Input): BatchJob {
    const { invocation, queue } = this;
    const { lease } = member;
    let text: string | undefined;
    return {
      ...factsOf(queue, lease.job, input),
      get text() {
        return (text ??= looseText(input.payload));
      },
      log: logOf(invocation.log, queue, lease),
      progress: (value) => showProgress(lease, value),
      now: () => new Date(invocation.engine.clock.now()),
      fail: (error) => {
        if (this.#hasEnded) return;
        // What fails after an abort has most likely failed because of it. It pays nothing, but is not done.
        if (this.supervisor.signal.aborted) member.onSuccess = this.#resultOf(error);
        else member.own ??= resultOfThrow(error);
      },
    };
  }

  async #callHandler(byJob: Map<BatchJob, Member>): Promise<AttemptResult> {
    const { signal } = this.supervisor;
    const { handler } = this.queue.batch;
    const jobs = [...byJob.keys()];
    let heedsSignal = false;
    const context: BatchContext = {
      get signal() {
        heedsSignal = true;
        return signal;
      },
    };
    try {
      signal.throwIfAborted();
      const returned = await handler(jobs, context);
      // `jobs.map(async ...)` returns before its work is done.
      const value = Array.isArray(returned) ? await all(returned as Promise<unknown>[]) : returned;
      // A handler that watches its signal may have returned early, with its work half done.
      if (heedsSignal) signal.throwIfAborted();
      if (value === undefined) return DONE;
      // The results are in the order of the handler's list, which it may have sorted.
      const listed = [...new Set(jobs)].flatMap((job) => byJob.get(job) ?? []);
      await this.supervisor.waitFor(this.#storeResults(listed, value), NOT_STORED);
      return DONE;
    } catch (error) {
      return this.#resultOf(error);
    }
  }

  async #storeResults(listed: Member[], value: unknown): Promise<void> {
    const { invocation, queue, supervisor, given } = this;
    if (!Array.isArray(value) || value.length !== given.length)
      return this.#omitResults("the handler did not return an array with one for each job");
    if (listed.length !== given.length)
      return this.#omitResults("the handler took jobs out of its list, so their order is unknown");
    const stores = listed.map(async (member, i) => {
      if (member.own ?? member.onSuccess) return;
      const store = (): ReturnType<typeof storeResult> =>
        storeResult(invocation.engine, queue, member.claimed.id, value[i]);
      const stored = await supervisor.persist(store);
      member.onSuccess ??= { type: "done", ...stored };
    });
    await all(stores);
  }

  #omitResults(why: string): void {
    const resultOmitted = `The result was left out: ${why}.`;
    for (const member of this.given) member.onSuccess ??= { type: "done", resultOmitted };
  }
}
