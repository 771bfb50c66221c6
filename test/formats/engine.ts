/** All that this suite imports from today's engine. */
export { defineApp } from "../../shared/model/app.js";
export { systemClock } from "../../shared/base/clock.js";
export { createEngine } from "../../shared/engine/engine.js";
export { PermanentError } from "../../shared/base/errors.js";
export { serverFor } from "../../shared/http/index.js";
export { defineQueue } from "../../shared/app/define-queue.js";
export {
  handlePoisonedWakeUp as deliverPoisoned,
  handleWakeUp as deliverWakeUp,
} from "../../shared/app/wake-ups.js";
export { handleSourceMessage as deliverSource } from "../../shared/features/sources.js";
export { createAzureStore } from "../../shared/storage/azure/index.js";
export { createMemoryStore } from "../../shared/storage/memory.js";
export { webhooksFor } from "../../shared/features/webhooks/handler.js";
