import type { Snapshot } from "../model/job.js";
import type { Queue } from "../model/queue.js";

/** Starts the jobs that an invocation makes due, with no wake-up. See execution/at-once.ts. */
export interface Starter {
  /** Whether these jobs may start here. They need not be stored yet. */
  admits(queue: Queue, ids: string[]): Promise<boolean>;
  /** Keeps a worker for an admitted job that is to be stored as claimed, unless it must go through `take`. */
  keepWorker(queue: Queue): KeptWorker | undefined;
  /** Has an admitted job claimed here, or else sends its wake-up. */
  start(queue: Queue, known: Snapshot): Promise<void>;
}

export interface KeptWorker {
  holder: string;
  /** Runs the job if it was stored with this holder, and otherwise frees the worker. */
  use(stored: Snapshot | undefined): void;
}
