import { groupBy } from "../base/tasks.js";
import { tell, type Engine } from "../engine/engine.js";
import { sendSweep } from "../notify/wake.js";
import { flushActivity } from "../records/activity.js";

/** The host gives a worker this long to shut down. Handlers get most of it. */
const SHUTDOWN_MS = 5000;
const HANDLERS_MS = 3500;
const LAST_WRITES_MS = 1000;

/**
 * Starts no more jobs, and aborts those that run. One whose handler and steps settle in time is
 * given back at once. Any other runs again when its lease ends. Neither costs an attempt.
 */
export async function shutDown(engine: Engine): Promise<void> {
  engine.stopping = true;
  const marks = [...engine.attempts].map((attempt) => attempt.shutDown());
  for (const state of engine.queues.values()) tell(engine, state);
  await within(engine, HANDLERS_MS, [
    ...marks,
    ...[...engine.invocations].map(({ tasks }) => tasks.wait()),
  ]);

  const left = groupBy(engine.attempts, ({ queue }) => queue.name);
  const now = engine.clock.now();
  const sweeps = [...left].flatMap(([queue, attempts]) => {
    const leaseEnd = Math.max(...attempts.map(({ job }) => job.leaseEnd ?? 0));
    // A lease may be renewed once more before the worker ends, so a second sweep covers that.
    const leaseMs = 1000 * Math.max(...attempts.map((attempt) => attempt.queue.leaseSeconds));
    return [leaseEnd - now, SHUTDOWN_MS - HANDLERS_MS + leaseMs].map((ms) =>
      sendSweep(engine, queue, ms),
    );
  });
  const drops = [...engine.queues.values()].flatMap(({ block }) => block?.close?.() ?? []);
  await within(engine, LAST_WRITES_MS, [...sweeps, ...drops, flushActivity(engine)]);
}

function within({ clock }: Engine, ms: number, work: Promise<unknown>[]): Promise<void> {
  return new Promise((resolve) => {
    const cancel = clock.after(ms, resolve);
    void Promise.allSettled(work).then(() => resolve(cancel()));
  });
}
