/** `quayside/memory`: the engine on the memory store. Nothing here imports from Azure or Node. */
export type * from "../api.js";
export { PermanentError, Refusal, RetryAfter } from "../errors.js";
export type { SendItem, SendManyResult, SendOptions } from "../jobs/send.js";
export { defineQueue } from "../queues/definition.js";
export type { Handler, JobContext, QueueDefinition, QueueOptions } from "../queues/definition.js";
export type { Json, Stored, Unstorable } from "../value-types.js";
export { createMemoryQueue } from "./queue.js";
export type { MemoryQueue, MemoryQueueEvents, MemoryQueueOptions } from "./queue.js";
export type { MemoryJob } from "./runner.js";
export { createTestApp } from "./test-app.js";
export type { TestApp, TestAppOptions } from "./test-app.js";
