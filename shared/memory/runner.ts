/**
 * Takes one message at a time through the engine. The memory queue decides what starts when, so
 * wake-ups are dropped. Messages and results stay outside the store, and so need not be JSON.
 */
import { MAX } from "../base/limits.js";
import { jsonPayload } from "../base/payload.js";
import { createEngine, token, type HostSettings } from "../engine/engine.js";
import { invoke } from "../engine/invocation.js";
import { workersOf } from "../engine/workers.js";
import { changeJob } from "../enqueue/follow-up.js";
import { submit } from "../enqueue/insert.js";
import { runAttempt } from "../execution/attempt.js";
import { defineApp } from "../model/app.js";
import { defineQueue, type Handler, type JobContext, type QueueOptions } from "../model/definition.js";
import { hasEnded, type Job, type Snapshot } from "../model/job.js";
import { resolveQueue, type Queue } from "../model/queue.js";
import type { Verdict } from "../model/transitions.js";
import { REMOVE } from "../records/commit.js";
import { readJob } from "../records/rows.js";
import { claimJob } from "../scheduler/claim.js";
import { createMemoryStore } from "../storage/memory.js";
import type { MessageQueue } from "../storage/store.js";

/** The second argument of a memory queue's handler. */
export type MemoryJob = Pick<JobContext, "id" | "attempt" | "idempotencyKey" | "signal" | "step">;

export type RunPolicy = Pick<QueueOptions, "attempts" | "backoffSeconds" | "timeoutSeconds">;

export interface Entry<Message> {
  message: Message;
  /** Set by the first run. */
  id?: string;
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
    store: { ...createMemoryStore({ now: () => Date.now() }), queue: () => NO_WAKE_UPS },
  });
  const queue = resolveQueue(engine, definition.name) as Queue;

  /** Makes one attempt. There is no verdict if the wall clock went back, and the job is not due. */
  async function attempt(id: string, call: Handler): Promise<Verdict | undefined> {
    const leaseEnd = engine.clock.now() + LEASE_SECONDS * 1000;
    const claimed = await claimJob(engine, queue, { id }, { holder: token(engine), leaseEnd });
    if (!claimed) return undefined;
    workersOf(engine, queue).take(1);
    let verdict: Verdict | undefined;
    await invoke(engine, NO_LOG, async (invocation) => {
      ({ verdict } = await runAttempt(invocation, { ...queue, handler: call }, claimed));
    });
    return verdict;
  }

  return async (entry) => {
    const id = (entry.id ??= (await submit(engine, queue, { payload: jsonPayload("0") })).job.id);
    let result: Result | undefined;
    const verdict = await attempt(id, async ({ attempt, idempotencyKey, signal, step }) => {
      result = await handler(entry.message, { id, attempt, idempotencyKey, signal, step });
    });
    const known = (await readJob(engine, queue, id)) as Snapshot;
    if (hasEnded(known.job)) await changeJob(engine, queue, { id, known, decide: () => REMOVE });
    if (known.job.state === "done") return { type: "done", result: result as Result };
    return failure(known.job, verdict);
  };
}

function failure(
  { state, attempt, runAt, errors }: Job,
  verdict: Verdict | undefined,
): RunOutcome<never> {
  const error = verdict && "fault" in verdict ? verdict.fault.thrown : undefined;
  if (state === "dead") return { type: "dead", error };
  if (verdict?.type !== "failed") return { type: "later", runAt };
  const delaySeconds = (runAt - (errors.at(-1)?.at ?? runAt)) / 1000;
  return { type: "retry", error, attempt, runAt, delaySeconds };
}
