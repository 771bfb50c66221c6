/** All that the simulation imports from today's engine. */
export type { Rate, ReceivedJob } from "../../shared/api.js";
export { defineApp, type App } from "../../shared/app.js";
export { sleep } from "../../shared/clock.js";
export { createEngine, type Engine } from "../../shared/engine.js";
export { PermanentError, Refusal, RetryAfter } from "../../shared/errors.js";
export { decodeRecord } from "../../shared/format.js";
export { labelHash } from "../../shared/jobs/ids.js";
export { hasEnded, type Job, type StoredJson } from "../../shared/jobs/job.js";
export { cancelJob, manageJobs } from "../../shared/jobs/manage.js";
export { moveJobs } from "../../shared/jobs/move.js";
export { entriesOf } from "../../shared/jobs/pack-rows.js";
export { decodeJob, idOf, readJob, timeOf } from "../../shared/jobs/rows.js";
export { send, sendMany, submissionOf } from "../../shared/jobs/send.js";
export { submit, submitMany, type Accepted } from "../../shared/jobs/submit.js";
export { blobsOf, INLINE_BYTES } from "../../shared/jobs/values.js";
export { createManualClock, settle } from "../../shared/manual-clock.js";
export { openForConsumer } from "../../shared/pull/access.js";
export { receive } from "../../shared/pull/receive.js";
export { finishJob, settleJob, touchJob } from "../../shared/pull/settle.js";
export { declareQueue, overrideQueue } from "../../shared/queues/declare.js";
export { defineQueue, type JobContext } from "../../shared/queues/definition.js";
export { deleteQueue } from "../../shared/queues/delete.js";
export { resolveQueue, storageNameOf, type QueueRecord } from "../../shared/queues/queue.js";
export { forEachQueue, requireQueue } from "../../shared/queues/registry.js";
export { deliverPoisoned, deliverWakeUp } from "../../shared/running/deliver.js";
export { workersOf } from "../../shared/running/workers.js";
export { runSchedules } from "../../shared/schedules.js";
export { deliverSource } from "../../shared/sources.js";
export { createMemoryStore, type RowChange } from "../../shared/storage/memory.js";
export {
  ConflictError,
  StorageError,
  type Message,
  type Row,
  type Store,
} from "../../shared/storage/store.js";
export { purgeDeletedQueues } from "../../shared/sweep/leftovers.js";
export { sweep } from "../../shared/sweep/sweep.js";
export { toBytes, toText } from "../../shared/text.js";
export { bind } from "../../shared/topics/bindings.js";
export { publish } from "../../shared/topics/publish.js";
