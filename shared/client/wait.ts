import type { JobStatus } from "../model/api.js";
import { QuaysideError } from "./error.js";
import { jobAddress, type JobRef } from "./job-address.js";
import { send, type SendOptions } from "./send.js";
import { now, sleep } from "./time.js";
import { held, type ApiRequest, type Transport } from "./transport.js";

export interface WaitOptions {
  /** Past this, the wait fails with the code `wait_timeout`. The job goes on. Default: no limit. */
  timeoutSeconds?: number;
  signal?: AbortSignal;
}

/** Short enough for the idle timeouts of common proxies. */
const POLL_SECONDS = 25;

/** The longest that the server holds a request. A job starts at once only if its timeout fits in that. */
const RUN_SECONDS = 60;

const hasEnded = ({ state }: Pick<JobStatus, "state">): boolean =>
  state !== "queued" && state !== "running";

export interface RunOptions extends SendOptions, WaitOptions {}

/** Sends a job, and waits for it within the same request for as long as the server allows. */
export async function run<Result, Progress>(
  transport: Transport,
  queue: string,
  data: unknown,
  options: RunOptions,
): Promise<JobStatus<Result, Progress>> {
  const { timeoutSeconds = Infinity } = options;
  const began = now();
  const job = await send<Result, Progress>(
    transport,
    queue,
    data,
    options,
    Math.min(RUN_SECONDS, timeoutSeconds),
  );
  return hasEnded(job) ? job : wait(transport, queue, job.id, options, began);
}

/** Long-polls a job until it is done, dead or cancelled. */
export async function wait<Result, Progress>(
  transport: Transport,
  queue: string,
  ref: JobRef,
  { timeoutSeconds = Infinity, signal }: WaitOptions,
  began = now(),
): Promise<JobStatus<Result, Progress>> {
  const deadline = began + timeoutSeconds;
  for (;;) {
    const started = now();
    const left = Math.max(0, deadline - started);
    const request: ApiRequest = {
      method: "GET",
      ...jobAddress(queue, ref),
      retrySeconds: Number.isFinite(left) ? left : undefined,
      signal,
    };
    const job = await transport<JobStatus<Result, Progress>>(
      held(request, Math.min(POLL_SECONDS, left)),
    );
    if (hasEnded(job)) return job;
    if (now() >= deadline) {
      const message = `Job ${job.id} is still ${job.state} after ${timeoutSeconds} s.`;
      throw new QuaysideError("wait_timeout", message);
    }
    // A proxy may drop the header, and the answer then comes at once.
    await sleep(Math.max(0, Math.min(started + 1, deadline) - now()), signal);
  }
}
