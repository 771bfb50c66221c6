import { Tasks } from "../base/tasks.js";
import type { Log } from "../model/host.js";
import type { Queue } from "../model/queue.js";
import type { Engine, Invocation } from "./engine.js";

export async function invoke(
  engine: Engine,
  log: Log,
  work: (invocation: Invocation) => Promise<void>,
  cause: Pick<Invocation, "wakeQueue" | "isRequest"> = {},
): Promise<void> {
  const invocation = { ...cause, engine, log, startedAt: engine.clock.now(), tasks: new Tasks() };
  engine.invocations.add(invocation);
  // The task is counted before it begins, so the invocation is open from its first line.
  invocation.tasks.add(Promise.resolve(invocation).then(work));
  await invocation.tasks.wait().finally(() => engine.invocations.delete(invocation));
}

/** The host never says that it is draining, so no invocation starts jobs for longer than this. */
const LONGEST_WINDOW_SECONDS = 60;

/**
 * Half the time between the job's timeout and the host's. An invocation starts jobs for this long,
 * and has as long again to store their outcomes, so it ends before the host would kill the worker.
 */
export function spareMs(engine: Engine, queue: Queue): number {
  const spare = (engine.host.timeoutSeconds - queue.timeoutSeconds) / 2;
  return 1000 * Math.min(LONGEST_WINDOW_SECONDS, spare);
}

/** How much longer the invocation may start jobs. */
export function windowMs(invocation: Invocation, queue: Queue): number {
  const { engine, startedAt, tasks, isRequest } = invocation;
  return engine.stopping || isRequest || tasks.failed || !tasks.running
    ? 0
    : startedAt + spareMs(engine, queue) - engine.clock.now();
}
