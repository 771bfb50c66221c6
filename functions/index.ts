/** The package's entry point. Importing it registers nothing and connects to nothing. */
export type * from "../shared/model/api.js";
export { PermanentError, Refusal, RetryAfter } from "../shared/base/errors.js";
export type { SendItem, SendManyResult, SendOptions } from "../shared/model/definition.js";
export { ChildFailed } from "../shared/model/child-failed.js";
export type { JobRef, WaitOptions } from "../shared/model/definition.js";
export type { RaceWinner, StepContext, StepOptions } from "../shared/model/definition.js";
export type { EventOptions, EventSchemas } from "../shared/model/event-types.js";
export type {
  Middleware,
  MiddlewareJob,
  MiddlewareRun,
  RunOutcome,
} from "../shared/model/middleware.js";
export { defineLimit } from "../shared/app/define-limit.js";
export type { SharedLimit } from "../shared/model/limiter.js";
export { defineQueue } from "../shared/app/define-queue.js";
export type { Handler, JobContext, Source } from "../shared/model/definition.js";
export type { BatchContext, BatchHandler, BatchJob } from "../shared/model/batch-definition.js";
export type { BatchOptions, BatchQueueOptions } from "../shared/model/batch-definition.js";
export type { DefinedQueue, QueueDefinition, QueueOptions } from "../shared/model/definition.js";
export type { Schedule } from "../shared/model/schedule.js";
export { StorageError } from "../shared/storage/store.js";
export type { Json, Stored, Unstorable } from "../shared/base/value-types.js";
export type {
  HookEvent,
  HookOptions,
  HookRequest,
  VerifyHook,
} from "../shared/features/webhooks/hooks.js";
export { register, type RegisterOptions } from "./register.js";
