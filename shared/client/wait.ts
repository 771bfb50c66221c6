import type { JobStatus } from "../model/api.js";
import { QuaysideError } from "./error.js";
import { jobAddress, type JobRef } from "./job-address.js";
import { now, sleep } from "./time.js";
import type { Transport } from "./transport.js";

export interface WaitOptions {
  /** Past this, the wait fails with the code `wait_timeout`. The job goes on. Default: no limit. */
  timeoutSeconds?: number;
  signal?: AbortSignal;
}

/** Short enough for the idle timeouts of common proxies. */
const POLL_SECONDS = 25;

/** Long-polls a job until it is done, dead or cancelled. */
export async function wait<Result, Progress>(
  transport: Transport,
  queue: string,
  ref: JobRef,
  { timeoutSeconds = Infinity, signal }: WaitOptions,
): Promise<JobStatus<Result, Progress>> {
  const deadline = now() + timeoutSeconds;
  for (;;) {
    const started = now();
    const left = Math.max(0, deadline - started);
    // `Prefer: wait` takes whole seconds.
    const holdSeconds = Math.min(POLL_SECONDS, Math.floor(left));
    const job = await transport<JobStatus<Result, Progress>>({
      method: "GET",
      ...jobAddress(queue, ref),
      headers: holdSeconds ? { prefer: `wait=${holdSeconds}` } : {},
      holdSeconds,
      retrySeconds: Number.isFinite(left) ? left : undefined,
      signal,
    });
    if (job.state !== "queued" && job.state !== "running") return job;
    if (now() >= deadline) {
      const message = `Job ${job.id} is still ${job.state} after ${timeoutSeconds} s.`;
      throw new QuaysideError("wait_timeout", message);
    }
    // A proxy may drop the header, and the answer then comes at once.
    await sleep(Math.max(0, Math.min(started + 1, deadline) - now()), signal);
  }
}
