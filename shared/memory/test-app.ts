/** Runs an app's real definitions in memory, under a clock that the test moves. */
import type { z } from "zod";
import { bindQueues } from "../app/define-queue.js";
import { queueCalls, type QueueCalls } from "../app/queue-calls.js";
import { send } from "../app/send.js";
import { checked } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { createManualClock } from "../base/manual-clock.js";
import type { Uninferred } from "../base/value-types.js";
import { createEngine, jobTopic, type Engine } from "../engine/engine.js";
import { requestOf } from "../enqueue/new-job.js";
import { publish } from "../enqueue/publish.js";
import { textOf } from "../execution/job-log.js";
import type {
  JobDetail,
  JobState,
  JobStatus,
  PublishReply,
  QueueStatus,
  RedriveOptions,
} from "../model/api.js";
import { defineApp, type AppOptions, type ScheduleList } from "../model/app.js";
import type { QueueTarget as Target, SendOptions } from "../model/definition.js";
import type { HostSettings } from "../model/host.js";
import { hasEnded, type Job } from "../model/job.js";
import { RoutingKey } from "../model/patterns.js";
import type { Queue } from "../model/queue.js";
import { LimitOverrides, Overrides, Seconds } from "../model/settings.js";
import { overrideQueue } from "../operations/declare.js";
import { eraseJobs } from "../operations/erase.js";
import { listJobs, requireJob } from "../operations/lookup.js";
import {
  cancelJob,
  DeadSelection,
  JobSelection,
  manageJobs,
  RedriveSelection,
} from "../operations/manage.js";
import { retryJobs } from "../operations/mend.js";
import { overrideLimit } from "../operations/shared-limits.js";
import { queueStatus } from "../operations/status.js";
import type { SweepReport } from "../operations/sweep/queue.js";
import { sweep } from "../operations/sweep/sweep.js";
import { jobDetail, submitReply } from "../records/job-status.js";
import { requireQueue } from "../records/queues.js";
import { createMemoryStore } from "../storage/memory.js";
import { TestHost } from "./test-host.js";
import { nameOf } from "../base/queue-name.js";

export interface TestAppOptions<
  Schedules extends ScheduleList = ScheduleList[number][],
> extends AppOptions<Schedules> {
  /** Where the clock starts. Default: the present. */
  now?: Date | string;
}

type Selection = z.input<typeof DeadSelection>;

type TestJob<Result, Progress> = JobDetail & JobStatus<Result, Progress>;

interface Patience {
  /** Throws if this much time on the app's clock is not enough. Default: 7 days, beyond any sleep or timeout. */
  withinSeconds?: number;
}

/** Jobs start, and time passes, only during `run`, `wait`, `drain` and `advance`. */
export interface TestApp {
  now(): Date;
  /** What the engine and `job.log` wrote, a line each. */
  readonly logs: string[];
  /** Sends a job, and returns it once it is done, dead or cancelled. */
  run<Input, Result, Progress>(
    queue: Target<Input, Result, Progress>,
    data: Uninferred<Input>,
    options?: SendOptions & Patience,
  ): Promise<TestJob<Result, Progress>>;
  /** Returns a job once it is done, dead or cancelled. */
  wait<Result, Progress>(
    queue: Target<unknown, Result, Progress>,
    id: string,
    options?: Patience,
  ): Promise<TestJob<Result, Progress>>;
  /** Runs until every job has ended, is paused, is blocked by a dead one, or waits for an event with no timeout. */
  drain(options?: Patience): Promise<void>;
  /** Runs what falls due in this time. With `hurry`, time does not wait for running handlers. */
  advance(seconds: number, options?: { hurry?: boolean }): Promise<void>;
  publish(
    topic: string,
    data: unknown,
    options?: SendOptions & { routingKey?: string; mandatory?: boolean },
  ): Promise<PublishReply>;
  get<Result, Progress>(
    queue: Target<unknown, Result, Progress>,
    id: string,
  ): Promise<TestJob<Result, Progress>>;
  list<Result, Progress>(
    queue: Target<unknown, Result, Progress>,
    state: JobState,
  ): Promise<TestJob<Result, Progress>[]>;
  status(queue: Target): Promise<QueueStatus>;
  /** A job that has steps to undo ends only once it has run again, as in `wait` or `drain`. */
  cancel(queue: Target, id: string): Promise<void>;
  /** Returns how many dead jobs it chose. Default: all. */
  redrive(queue: Target, selection?: Selection & RedriveOptions): Promise<number>;
  discard(queue: Target, selection?: Selection): Promise<number>;
  /** Ends a job's back-off, and says whether it was in one. */
  retry(queue: Target, id: string): Promise<boolean>;
  /** Deletes ended jobs with all that is stored of them. Unfinished ones are skipped. */
  erase(
    queue: Target,
    selection: { ids: string[] } | { tenant: string } | { group: string },
  ): Promise<{ count: number; skipped: number }>;
  /** Pauses or resumes a queue, or changes its limits. */
  configure(queue: Target, overrides: Overrides): Promise<void>;
  /** Changes a shared limit. */
  configureLimit(
    limit: string | { readonly name: string },
    overrides: LimitOverrides,
  ): Promise<void>;
  sweep(): Promise<SweepReport>;
  /**
   * Replaces the app's code, and keeps its jobs, clock and logs. As in a real deployment, a running
   * handler is aborted, and its job runs again under the new code.
   */
  deploy<Schedules extends ScheduleList = ScheduleList>(
    code: Omit<AppOptions<Schedules>, "namespace">,
  ): void;
}

const WEEK_SECONDS = 604_800;

const REDRIVE_OPTIONS = ["acceptChanges", "retrySteps", "from"];

/** No host limits a handler here, so every `timeoutSeconds` is allowed. */
const HOST: HostSettings = {
  timeoutSeconds: Infinity,
  pollingSeconds: 1,
  decodesMessages: false,
  development: true,
  // While a handler runs, the clock keeps real time.
  patienceSeconds: 2,
  // Its wake-ups take no time, and a test should meet the replay that any wait for children may bring.
  startsAtOnce: false,
};

/** Also points each definition's methods at the new app. */
export function createTestApp<Schedules extends ScheduleList = ScheduleList>({
  now = new Date(),
  ...options
}: TestAppOptions<Schedules>): TestApp {
  const start = new Date(now).getTime();
  if (Number.isNaN(start)) throw new RangeError(`now: "${String(now)}" is not a time.`);
  const clock = createManualClock(start);
  const store = createMemoryStore({ now: () => clock.now() });
  const engineOf = (code: unknown): Engine =>
    createEngine({ app: defineApp(code as AppOptions, HOST), host: HOST, store, clock });
  let engine = engineOf(options);
  /** Those of earlier deployments too, so that a test may go on using them. */
  const definitions = new Set(engine.app.queues.values());

  function callsOf(_: Engine, name: string): QueueCalls {
    const calls = queueCalls(engine, name);
    // Time passes only when it is driven. A handler that waits for a job is inside such a drive already.
    const wait: typeof calls.wait = async (job, options) => {
      if (host.isDriving) return calls.wait(job, options);
      const id = (await calls.get(job))?.id;
      if (id && options?.timeoutSeconds === undefined) await app.wait(name, id);
      const waiting = calls.wait(job, options);
      let isOver = false;
      void waiting.catch(() => {}).then(() => (isOver = true));
      await driveUntil(() => isOver, { withinSeconds: MAX.seconds });
      return waiting;
    };
    const run: typeof calls.run = async (data, { timeoutSeconds, ...options } = {}) =>
      wait((await calls.send(data, options)).id, { timeoutSeconds });
    return { ...calls, wait, run };
  }

  bindQueues(engine, callsOf);
  const logs: string[] = [];
  const write = (...values: unknown[]): void => void logs.push(textOf(values));
  const log = { log: write, warn: write };
  const host = new TestHost(engine, store, clock, log);
  const paused = new Set<string>();

  const queueOf = (target: Target): Promise<Queue> => requireQueue(engine, nameOf(target));
  const isActive = (name: string): boolean => engine.app.queues.has(name) && !paused.has(name);
  const activeQueues = (): string[] =>
    [...host.runnable].flatMap(([name, ids]) => (ids.size > 0 && isActive(name) ? name : []));
  const isDrained = (): boolean =>
    host.running.size + host.owing.size === 0 && activeQueues().length === 0;

  async function driveUntil(isDone: () => boolean, patience: Patience = {}): Promise<void> {
    const { withinSeconds = WEEK_SECONDS } = patience;
    const withinMs = checked(Seconds, withinSeconds) * 1000;
    for (let until = clock.now() + withinMs; until > clock.now() || withinMs === 0;) {
      if (await host.drive({ until, isDone })) return;
      if (patience.withinSeconds !== undefined) break;
      until = host.lastWaitEnd + withinMs;
    }
    throw new Error(
      `Jobs of "${activeQueues().join('", "')}" are unfinished after ${withinSeconds} s. ` +
        "Raise withinSeconds, or use advance() for work that never ends.",
    );
  }

  async function view(queue: Queue, job: Job): Promise<TestJob<never, never>> {
    return (await jobDetail(engine, queue, job)) as TestJob<never, never>;
  }

  async function manage(
    action: "redrive" | "discard",
    target: Target,
    selection: Selection & RedriveOptions = { all: true },
  ): Promise<number> {
    // A selection that is empty, or whose selector is unset, is more likely a mistake than a wish for all.
    const names = Object.keys(selection);
    const isOnlyOptions = names.length > 0 && names.every((name) => REDRIVE_OPTIONS.includes(name));
    const schema = action === "redrive" ? RedriveSelection : DeadSelection;
    const chosen = checked(schema, isOnlyOptions ? { ...selection, all: true } : selection);
    let total = 0;
    do {
      const { count, cursor } = await manageJobs(engine, await queueOf(target), action, chosen);
      total += count;
      chosen.cursor = cursor;
    } while (chosen.cursor);
    return total;
  }

  const app: TestApp = {
    now: () => new Date(clock.now()),
    logs,
    async run(target, data, { withinSeconds, ...sendOptions } = {}) {
      const { id } = await send(engine, nameOf(target), data, sendOptions);
      return app.wait(target, id, { withinSeconds });
    },
    async wait(target, id, patience) {
      const queue = await queueOf(target);
      let { job } = await requireJob(engine, queue, id);
      const unlisten = engine.changes.on(jobTopic(queue, id), ({ after }) => (job = after ?? job));
      await driveUntil(() => hasEnded(job) || isDrained(), patience).finally(unlisten);
      const found = await view(queue, job);
      if (hasEnded(job)) return found;
      const { blockedBy, waitingFor } = found;
      const cause = blockedBy
        ? `the dead job ${blockedBy} blocks its order key`
        : waitingFor && isActive(queue.name)
          ? `it waits for the ${waitingFor.type} "${waitingFor.name}"`
          : `the queue "${queue.name}" is ${queue.kind === "retired" ? "not in the deployed code" : "paused"}`;
      throw new Error(`The job ${id} cannot run: ${cause}.`);
    },
    drain: (patience) => driveUntil(isDrained, patience),
    async advance(seconds, { hurry } = {}) {
      await host.drive({
        until: clock.now() + Math.round(checked(Seconds, seconds) * 1000),
        hurry,
      });
    },
    async publish(topic, data, { routingKey = "", mandatory = true, ...sendOptions } = {}) {
      const jobRequest = {
        ...requestOf({ ...sendOptions, data }),
        routingKey: checked(RoutingKey, routingKey),
      };
      const copies = await publish(engine, topic, jobRequest, { mandatory });
      return { jobs: await Promise.all(copies.map((copy) => submitReply(engine, copy))) };
    },
    async get(target, id) {
      const queue = await queueOf(target);
      return view(queue, (await requireJob(engine, queue, id)).job);
    },
    async list(target, state) {
      const { jobs } = await listJobs(engine, await queueOf(target), { state, limit: Infinity });
      return Promise.all(jobs.map(({ id }) => app.get(target, id)));
    },
    status: async (target) => queueStatus(engine, await queueOf(target)),
    cancel: async (target, id) => void (await cancelJob(engine, await queueOf(target), id)),
    redrive: (target, selection) => manage("redrive", target, selection),
    discard: (target, selection) => manage("discard", target, selection),
    async retry(target, id) {
      const queue = await queueOf(target);
      await requireJob(engine, queue, id);
      return (await retryJobs(engine, queue, [id])).count > 0;
    },
    async erase(target, selection) {
      const chosen = checked(JobSelection, selection);
      const total = { count: 0, skipped: 0 };
      do {
        const { count, skipped, cursor } = await eraseJobs(engine, await queueOf(target), chosen);
        total.count += count;
        total.skipped += skipped;
        chosen.cursor = cursor;
      } while (chosen.cursor);
      return total;
    },
    async configure(target, overrides) {
      const queue = await overrideQueue(engine, nameOf(target), checked(Overrides, overrides));
      paused[queue.paused ? "add" : "delete"](queue.name);
    },
    async configureLimit(limit, overrides) {
      await overrideLimit(engine, nameOf(limit), checked(LimitOverrides, overrides));
    },
    sweep: () => sweep(engine, log),
    deploy(code) {
      // With one `changes`, whatever follows a job sees the writes of both the old code and the new.
      engine = {
        ...engineOf({ ...code, namespace: engine.app.namespace }),
        changes: engine.changes,
      };
      for (const definition of engine.app.queues.values()) definitions.add(definition);
      bindQueues(engine, callsOf, definitions);
      host.replace(engine);
    },
  };
  return app;
}
