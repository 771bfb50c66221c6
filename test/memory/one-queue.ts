/** Apps whose only queue is "work". */
import { createTestApp, defineQueue, PermanentError } from "../../shared/memory/index.js";
import { memoryApp } from "../support/memory-app.js";

/** A handler that makes a dead letter of every job. */
export const reject = () => Promise.reject(new PermanentError("no"));

/** A test app. `started` has each payload as a run of its job starts. */
export function inTestApp(act = (job) => void job, options = {}) {
  const started = [];
  const handler = (job) => (started.push(job.data), act(job));
  const work = defineQueue({ name: "work", handler, ...options });
  return { work, started, app: createTestApp({ queues: [work], now: "2031-01-01T00:00:00Z" }) };
}

/** A `memoryApp`, which has routes and shows its storage. */
export function inMemoryApp(handler = (job) => void job, options = {}) {
  const work = defineQueue({ name: "work", handler, ...options });
  return { work, app: memoryApp({ queues: [work] }) };
}
