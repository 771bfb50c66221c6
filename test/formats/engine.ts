/** All that this suite imports from today's engine. */
export { defineApp } from "../../shared/app.js";
export { systemClock } from "../../shared/clock.js";
export { createEngine } from "../../shared/engine.js";
export { PermanentError } from "../../shared/errors.js";
export { serverFor } from "../../shared/http/index.js";
export { defineQueue } from "../../shared/queues/definition.js";
export { deliverPoisoned, deliverWakeUp } from "../../shared/running/deliver.js";
export { deliverSource } from "../../shared/sources.js";
export { createAzureStore } from "../../shared/storage/azure/index.js";
export { createMemoryStore } from "../../shared/storage/memory.js";
export { webhookHandler } from "../../shared/webhooks/handler.js";
export { readAddressPolicy } from "../../shared/webhooks/policy.js";
