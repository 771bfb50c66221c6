/** The package's entry point. Importing it registers nothing and connects to nothing. */
export type * from "../shared/api.js";
export { PermanentError, Refusal, RetryAfter } from "../shared/errors.js";
export type { SendItem, SendManyResult, SendOptions } from "../shared/jobs/send.js";
export { defineQueue } from "../shared/queues/definition.js";
export type { Handler, JobContext, Source } from "../shared/queues/definition.js";
export type { QueueDefinition, QueueOptions } from "../shared/queues/definition.js";
export type { Schedule } from "../shared/schedules.js";
export { StorageError } from "../shared/storage/store.js";
export type { Json, Stored, Unstorable } from "../shared/value-types.js";
export type { HookEvent, HookOptions, HookRequest, VerifyHook } from "../shared/webhooks/hooks.js";
export { register, type RegisterOptions } from "./register.js";
