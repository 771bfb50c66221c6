/** A submit that waits for its job: `Prefer: wait`, and a definition's `run`. */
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
 */
export async function submitAndRun(
  { engine, log }: { engine: Engine; log: Log },
  queue: Queue,
  request: JobRequest,
  seconds: number,
  options?: SubmitOptions,
): Promise<Submitted> {
  if (seconds < queue.timeoutSeconds) {
    const [accepted] = await submit(engine, [queue], request, options);
    return { ...accepted, follow: () => waitForEnd(engine, queue, accepted.job, seconds) };
  }
  let running: Promise<void> | undefined;
  const [accepted] = await new Promise<readonly [Accepted]>((resolve, reject) => {
    const store = async (invocation: Invocation): Promise<void> =>
      resolve(
        await submit(engine, [queue], request, { ...options, starter: new AtOnce(invocation) }),
      );
    (running = invoke(engine, log, store, { isRequest: true })).catch(reject);
  });
  const deadline = engine.clock.now() + 1000 * seconds;
  async function follow(): Promise<Job> {
    await running?.catch((error: unknown) => {
      // The job is stored, and its lease covers an outcome that is not.
      if (!(error instanceof StorageError)) throw error;
    });
    const { job } = (await readJob(engine, queue, accepted.job.id)) ?? accepted;
    return waitForEnd(engine, queue, job, (deadline - engine.clock.now()) / 1000);
  }
  return { ...accepted, follow };
}
