import { MAX } from "../base/limits.js";
import { looseText, type Payload } from "../base/payload.js";
import type { Invocation } from "../engine/engine.js";
import type { JobContext, WaitOptions } from "../model/definition.js";
import { priorityOf } from "../model/lanes.js";
import type { Queue } from "../model/queue.js";
import { toJson } from "../records/values.js";
import type { Lease } from "./lease.js";
import type { Steps } from "./steps.js";
import type { Waits } from "./waits.js";

/** What a handler's `job` needs from its attempt. */
export interface AttemptAccess {
  lease: Lease;
  readSignal: () => AbortSignal;
  waits: () => Waits;
  /** Starts a step or a send, which the attempt then waits for. */
  start: <T>(name: string, work: (steps: Steps) => Promise<T>) => Promise<T>;
}

/** The `job` that a handler is given. */
export function createContext(
  { engine, log }: Invocation,
  queue: Queue,
  { lease, readSignal, start, waits }: AttemptAccess,
  payload: Payload,
  data: unknown,
): JobContext {
  const { job } = lease;
  let text: string | undefined;
  return {
    id: job.id,
    queue: queue.name,
    key: job.key,
    orderKey: job.orderKey,
    group: job.group,
    priority: priorityOf(job),
    tenant: job.tenant,
    attempt: job.attempt,
    idempotencyKey: job.incarnation,
    headers: { ...job.headers },
    routingKey: job.routingKey,
    data,
    bytes: payload.bytes,
    contentType: payload.contentType,
    get text() {
      return (text ??= looseText(payload));
    },
    get signal() {
      return readSignal();
    },
    log: (...values) => log.log(...values),
    progress(value) {
      // Progress is only a display, so a value that cannot be stored must not fail the job.
      const { text: json = "null", fault } = toJson(value, "progress", MAX.progressBytes);
      lease.progress(fault ? JSON.stringify(`The progress was left out: ${fault}`) : json);
    },
    step: (name, work) => start(name, (steps) => steps.run(name, work) as Promise<never>),
    send: (name, target, item, options) =>
      start(name, async (steps) => {
        const [id = ""] = await steps.send(name, target, [{ ...options, data: item }]);
        return { id };
      }),
    now: () => new Date(engine.clock.now()),
    sleep: (name, time) => waits().sleep(name, time) as Promise<never>,
    waitForEvent: (name: string, options?: WaitOptions) =>
      waits().event(name, options) as Promise<never>,
    run: (name, target, item, options) =>
      waits().children(name, target, [{ ...options, data: item }], true) as Promise<never>,
    runMany: (name, target, items) => waits().children(name, target, items) as Promise<never>,
    sendMany: (name, target, items) =>
      start(name, async (steps) => ({ ids: await steps.send(name, target, items) })),
  };
}
