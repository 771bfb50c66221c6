/** A submit that waits for its job: `Prefer: wait`, and a definition's `run`. */
import type { Scope } from "../base/scope.js";
import type { Engine, Invocation } from "../engine/engine.js";
import { invoke } from "../engine/invocation.js";
import type { JobRequest, SubmitOptions } from "../enqueue/new-job.js";
import { submit } from "../enqueue/submit.js";
import { AtOnce } from "../execution/at-once.js";
import type { Log } from "../model/host.js";
import type { Job } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import type { Accepted } from "../records/job-status.js";
import { readJob } from "../records/rows.js";
import { StorageError } from "../storage/store.js";
import { waitForEnd } from "./lookup.js";

export interface Submitted extends Accepted {
  /** Gives the job once it has ended, or as it stands when the time is up. Any run of it here has then ended. */
  follow: () => Promise<Job>;
}

/**
 * Stores a job, and starts it here if the caller's `seconds` outlast its handler's timeout. Nothing
 * protects work after a reply, so await `follow` first. Whatever the job makes due gets a wake-up.
 * The job runs in `scope`, or else in the caller's context.
 */
export async function submitAndRun(
  { engine, log, scope }: { engine: Engine; log: Log; scope?: Scope },
  queue: Queue,
  request: JobRequest,
  seconds: number,
  options?: SubmitOptions,
): Promise<Submitted> {
  let running: Promise<void> | undefined;
  const [accepted] = await new Promise<readonly [Accepted]>((resolve, reject) => {
    if (seconds < queue.timeoutSeconds) return resolve(submit(engine, [queue], request, options));
    const store = async (invocation: Invocation): Promise<void> => {
      const starter = new AtOnce(invocation, scope);
      resolve(await submit(engine, [queue], request, { ...options, starter }));
    };
    running = invoke(engine, log, store, { isRequest: true });
    running.catch(reject);
  });
  return { ...accepted, follow: follower(engine, accepted, seconds, running) };
}

/** It is a function apart so that the request's body is not kept in memory while the caller waits. */
function follower(
  engine: Engine,
  { queue, job }: Accepted,
  seconds: number,
  running: Promise<void> | undefined,
): Submitted["follow"] {
  const deadline = engine.clock.now() + 1000 * seconds;
  return async () => {
    await running?.catch((error: unknown) => {
      // The job is stored, and its lease covers an outcome that is not.
      if (!(error instanceof StorageError)) throw error;
    });
    const latest = running && (await readJob(engine, queue, job.id));
    return waitForEnd(engine, queue, latest?.job ?? job, (deadline - engine.clock.now()) / 1000);
  };
}
