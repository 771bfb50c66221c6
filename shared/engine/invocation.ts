import { Tasks } from "../base/tasks.js";
import type { Log } from "../model/host.js";
import type { Queue } from "../model/queue.js";
import type { Engine } from "./engine.js";

/** One call from the host. It lasts until every job that it started has ended. */
export interface Invocation {
  engine: Engine;
  log: Log;
  startedAt: number;
  tasks: Tasks;
}

export async function invoke(
  engine: Engine,
  log: Log,
  work: (invocation: Invocation) => Promise<void>,
): Promise<void> {
  const invocation = { engine, log, startedAt: engine.clock.now(), tasks: new Tasks() };
  invocation.tasks.add(work(invocation));
  await invocation.tasks.wait();
}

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
export function windowMs({ engine, startedAt }: Invocation, queue: Queue): number {
  return engine.stopping ? 0 : startedAt + spareMs(engine, queue) - engine.clock.now();
}
