/**
 * Takes one message at a time through the engine. The memory queue decides what starts when, so
 * wake-ups are dropped. Messages and results stay outside the store, and so need not be JSON.
 */
import { defineQueue } from "../app/define-queue.js";
import { systemClock, type Clock } from "../base/clock.js";
import { MAX } from "../base/limits.js";
import { jsonPayload } from "../base/payload.js";
import { afterRealTime } from "../base/real-time.js";
import { createEngine, stateOf } from "../engine/engine.js";
import { invoke } from "../engine/invocation.js";
import { resolveQueue } from "../engine/resolve-queue.js";
import { changeJob } from "../outbox/tend.js";
import { submit } from "../enqueue/submit.js";
import { runAttempt } from "../execution/attempt.js";
import { defineApp } from "../model/app.js";
import type { Handler, JobContext, QueueOptions } from "../model/definition.js";
import type { HostSettings } from "../model/host.js";
import { hasEnded, type Job, type Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import type { AttemptResult } from "../model/transitions.js";
import { REMOVE } from "../records/commit.js";
import { readJob } from "../records/rows.js";
import { take } from "../scheduler/take.js";
import { createMemoryStore } from "../storage/memory.js";
import type { MessageQueue } from "../storage/store.js";

/** The second argument of a memory queue's handler. */
export type MemoryJob = Pick<
  JobContext,
  "id" | "attempt" | "idempotencyKey" | "signal" | "step" | "stepKey"
>;

export type RunPolicy = Pick<QueueOptions, "attempts" | "backoffSeconds" | "timeoutSeconds">;

export interface Entry<Message> {
  message: Message;
  /** Set by the first run. */
  id?: string;
  /** What the handler threw, while its steps are being undone. */
  cause?: { error: unknown };
}

export type RunOutcome<Result> =
  | { type: "done"; result: Result }
  | { type: "dead"; error: unknown }
  | { type: "retry"; error: unknown; attempt: number; runAt: number; delaySeconds: number }
  | { type: "later"; runAt: number };

const HOST: HostSettings = {
  timeoutSeconds: Infinity,
  pollingSeconds: 0,
  decodesMessages: false,
  development: true,
};

const NO_WAKE_UPS: MessageQueue = {
  send: () => Promise.resolve(),
  receive: () => Promise.resolve([]),
  delete: () => Promise.resolve(),
  count: () => Promise.resolve(0),
};

/** Under a test runner's fake timers, only back-offs and timeouts wait for the test to move them. */
const CLOCK: Clock = {
  ...systemClock,
  after: (ms, callback) => (ms > 0 ? systemClock.after(ms, callback) : afterRealTime(0, callback)),
};

const NO_LOG = { log() {}, warn() {} };

/** The longest lease. With no other process to take a job over, a shorter one protects nothing. */
const LEASE_SECONDS = 43_200;

export function createRunner<Message, Result>(
  handler: (message: Message, job: MemoryJob) => Result | Promise<Result>,
  { attempts = 1, backoffSeconds, timeoutSeconds = MAX.seconds }: RunPolicy,
): (entry: Entry<Message>) => Promise<RunOutcome<Result>> {
  const definition = defineQueue({
    name: "memory",
    handler() {},
    attempts,
    backoffSeconds,
    timeoutSeconds,
    leaseSeconds: LEASE_SECONDS,
    workers: Number.MAX_SAFE_INTEGER,
  });
  const engine = createEngine({
    app: defineApp({ queues: [definition] }, HOST),
    host: HOST,
    clock: CLOCK,
    store: { ...createMemoryStore({ now: () => Date.now() }), queue: () => NO_WAKE_UPS },
  });
  const queue = resolveQueue(engine, definition.name) as Queue;

  /** Makes one attempt. There is no result if the wall clock went back, and the job is not due. */
  async function attempt(id: string, call: Handler): Promise<AttemptResult | undefined> {
    // Each worker takes its own message: the list is empty again before this function first waits.
    stateOf(engine, queue).due.add([{ id }], 0);
    const claimed = await (await take(engine, queue, { max: 1 })).claims[0];
    if (!claimed) return undefined;
    let attemptResult: AttemptResult | undefined;
    await invoke(engine, NO_LOG, async (invocation) => {
      ({ attemptResult } = await runAttempt(invocation, { ...queue, handler: call }, claimed));
    });
    return attemptResult;
  }

  return async (entry) => {
    const id = (entry.id ??= (
      await submit(engine, [queue], { payload: jsonPayload("0") })
    )[0].job.id);
    let result: Result | undefined;
    const attemptResult = await attempt(id, async (job) => {
      const { attempt, idempotencyKey, signal, step, stepKey } = job;
      result = await handler(entry.message, { id, attempt, idempotencyKey, signal, step, stepKey });
    });
    const known = (await readJob(engine, queue, id)) as Snapshot;
    if (hasEnded(known.job)) await changeJob(engine, queue, { id, known, decide: () => REMOVE });
    if (known.job.state === "done") return { type: "done", result: result as Result };
    return failure(entry, known.job, attemptResult);
  };
}

function failure(
  entry: Entry<unknown>,
  { state, reason, undo, attempt, runAt, errors }: Job,
  attemptResult: AttemptResult | undefined,
): RunOutcome<never> {
  const error = attemptResult && "error" in attemptResult ? attemptResult.error.thrown : undefined;
  const { error: cause } = undo ? (entry.cause ??= { error }) : { error };
  if (reason === "undo_failed")
    return { type: "dead", error: new Error(errors.at(-1)?.message, { cause }) };
  if (state === "dead") return { type: "dead", error: cause };
  if (undo || attemptResult?.type !== "failed") return { type: "later", runAt };
  const delaySeconds = (runAt - (errors.at(-1)?.at ?? runAt)) / 1000;
  return { type: "retry", error, attempt, runAt, delaySeconds };
}
