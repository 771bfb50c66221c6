/** All that the simulation imports from the engine. */
import { submit as submitToQueues } from "../../shared/enqueue/submit.js";

export type { Rate, ReceivedJob } from "../../shared/model/api.js";
export { defineApp, type App } from "../../shared/model/app.js";
export { shutDown } from "../../shared/app/shutdown.js";
export { PACK_JOBS } from "../../shared/base/limits.js";
export { sleep } from "../../shared/base/clock.js";
export { createEngine, type Engine } from "../../shared/engine/engine.js";
export { PermanentError, Refusal, RetryAfter } from "../../shared/base/errors.js";
export { decodeRecord } from "../../shared/model/format.js";
export { hasEnded, idempotencyKeyOf, isRunnable, type Job } from "../../shared/model/job.js";
export { effectOf, moveOf, owesWork } from "../../shared/model/outbox.js";
export type { StoredJson } from "../../shared/model/stored-json.js";
export { undoPlaceOf } from "../../shared/model/undo.js";
export { NEARLY_DUE_MS } from "../../shared/model/timer.js";
export {
  contentsOf,
  endedIn,
  hasOutcome,
  idOf as placeIdOf,
  isForChildren,
  journalOf,
  takenIn,
  waitTypeOf,
  type Contents,
  type Ended,
  type Line,
  type Place,
} from "../../shared/model/journal.js";
export { cancelJob, manageJobs } from "../../shared/operations/manage.js";
export { eraseJobs } from "../../shared/operations/erase.js";
export { retryJobs } from "../../shared/operations/mend.js";
export { submitAndRun } from "../../shared/operations/run.js";
export { moveQueue } from "../../shared/operations/move.js";
export { entriesOf } from "../../shared/records/shared-index-rows.js";
export { decodeJob, idOf, readJob, timeOf } from "../../shared/records/rows.js";
export { send, sendMany } from "../../shared/app/send.js";
export { requestOf as submissionOf } from "../../shared/enqueue/new-job.js";
export type { Accepted } from "../../shared/records/job-status.js";
export { blobsIn, blobsOf, INLINE_BYTES } from "../../shared/records/values.js";
export { createManualClock, settle } from "../../shared/base/manual-clock.js";
export { openForConsumer } from "../../shared/execution/pull/access.js";
export { receive } from "../../shared/execution/pull/receive.js";
export { finishJob, settleJob, touchJob } from "../../shared/execution/pull/settle.js";
export { declareQueue, overrideQueue } from "../../shared/operations/declare.js";
export { defineQueue } from "../../shared/app/define-queue.js";
export type { JobContext } from "../../shared/model/definition.js";
export type { BatchJob } from "../../shared/model/batch-definition.js";
export { deleteQueue } from "../../shared/operations/delete.js";
export { resolveQueue } from "../../shared/engine/resolve-queue.js";
export { storageNameOf, type QueueRecord } from "../../shared/model/queue.js";
export { forEachQueue, requireQueue } from "../../shared/records/queues.js";
export {
  handlePoisonedWakeUp as deliverPoisoned,
  handleWakeUp as deliverWakeUp,
} from "../../shared/app/wake-ups.js";
export { putSchedule } from "../../shared/features/schedules/manage.js";
export { sendEvent } from "../../shared/enqueue/events.js";
export { requireJob } from "../../shared/operations/lookup.js";
export { runSchedules } from "../../shared/features/schedules/run.js";
export { handleSourceMessage as deliverSource } from "../../shared/features/sources.js";
export { createMemoryStore, type RowChange } from "../../shared/storage/memory.js";
export { StorageError, type Message, type Row, type Store } from "../../shared/storage/store.js";
export { purgeDeletedQueues } from "../../shared/operations/sweep/garbage.js";
export { sweep } from "../../shared/operations/sweep/sweep.js";
export { queueStatus } from "../../shared/operations/status.js";
export { digest, toBytes, toText } from "../../shared/base/text.js";
export { bind } from "../../shared/enqueue/bindings.js";
export { publish } from "../../shared/enqueue/publish.js";

export const submit = async (engine, queue, request) =>
  (await submitToQueues(engine, [queue], request))[0];
