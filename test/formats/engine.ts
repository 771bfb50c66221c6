/** Today's engine, in the shape that `loadRelease` gives. */
export { defineQueue } from "../../shared/app/define-queue.js";
export { send, sendMany } from "../../shared/app/send.js";
export { handlePoisonedWakeUp, handleWakeUp } from "../../shared/app/wake-ups.js";
export { PermanentError, Refusal, RetryAfter } from "../../shared/base/errors.js";
export { createEngine } from "../../shared/engine/engine.js";
export { handleSourceMessage } from "../../shared/features/sources.js";
export { serverFor } from "../../shared/http/index.js";
export { defineApp } from "../../shared/model/app.js";
export { sweep } from "../../shared/operations/sweep/sweep.js";
export { countOutcomes } from "../../shared/records/activity.js";
export { ConflictError, StorageError } from "../../shared/storage/store.js";
