/** `quayside/memory`: the engine on the memory store. Nothing here imports from Azure or Node. */
export type * from "../model/api.js";
export { PermanentError, Refusal, RetryAfter } from "../base/errors.js";
export type { SendItem, SendManyResult, SendOptions } from "../model/definition.js";
export { ChildFailed } from "../model/child-failed.js";
export type { JobRef, WaitOptions } from "../model/definition.js";
export type { RaceWinner, StepContext, StepOptions } from "../model/definition.js";
export type { EventOptions, EventSchemas } from "../model/event-types.js";
export { defineLimit } from "../app/define-limit.js";
export type { SharedLimit } from "../model/limiter.js";
export { defineQueue } from "../app/define-queue.js";
export type { Handler, JobContext } from "../model/definition.js";
export type { DefinedQueue, QueueDefinition, QueueOptions } from "../model/definition.js";
export type { Json, Stored, Unstorable } from "../base/value-types.js";
export { createMemoryQueue } from "./queue.js";
export type { MemoryQueue, MemoryQueueEvents, MemoryQueueOptions } from "./queue.js";
export type { MemoryJob } from "./runner.js";
export { createTestApp } from "./test-app.js";
export type { TestApp, TestAppOptions } from "./test-app.js";
