// The entry point `quayside/client`. It imports no other package at run time.
import type {
  BatchReply,
  Debounce,
  EventReply,
  JobStatus,
  Priority,
  PublishReply,
  SubmitReply,
} from "../model/api.js";
import type { EventArguments, EventSchemas } from "../model/event-types.js";
import { jobAddress, type JobRef } from "./job-address.js";
import type { Handler } from "./leased-job.js";
import type { InputOf, ProgressOf, QueueRef, ResultOf } from "./queue.js";
import {
  publish,
  send,
  sendEvent,
  sendMany,
  type BatchItem,
  type PublishOptions,
  type SendEventOptions,
  type SendManyOptions,
  type SendOptions,
} from "./send.js";
import { Subscription, type SubscribeOptions } from "./subscription.js";
import { createTransport, type ClientOptions } from "./transport.js";
import { run, wait, type RunOptions, type WaitOptions } from "./wait.js";
import { nameOf } from "../base/queue-name.js";

export type { BatchReply, Debounce, EventReply, JobStatus, Priority, PublishReply, SubmitReply };
export type { BatchItem, PublishOptions, SendEventOptions, SendManyOptions, SendOptions };
export type { ClientOptions, Handler, RunOptions, SubscribeOptions, Subscription, WaitOptions };
export type { EventSchemas, InputOf, JobRef, ProgressOf, QueueRef, ResultOf };
export type { JobOptions } from "./batch.js";
export type { DeliveredJob } from "./leased-job.js";
export type { SubscriptionEvents } from "./subscription.js";
export { QuaysideError } from "./error.js";
export { queueRef } from "./queue.js";

export interface Client {
  /** Stores one job. Unless it is debounced it has a key, so no retry makes a second. */
  send<Queue extends QueueRef>(
    queue: Queue,
    data: InputOf<Queue>,
    options?: SendOptions,
  ): Promise<SubmitReply<ResultOf<Queue>, ProgressOf<Queue>>>;

  /** Stores any number of jobs, in order. A refused item does not throw: see `jobs[i].error`. */
  sendMany<Queue extends QueueRef>(
    queue: Queue,
    items: Iterable<BatchItem<InputOf<Queue>>> | AsyncIterable<BatchItem<InputOf<Queue>>>,
    options?: SendManyOptions,
  ): Promise<BatchReply>;

  /** Stores one job in each queue whose binding matches the routing key. */
  publish(topic: string, data: unknown, options?: PublishOptions): Promise<PublishReply>;

  get<Queue extends QueueRef>(
    queue: Queue,
    job: JobRef,
    options?: { signal?: AbortSignal },
  ): Promise<JobStatus<ResultOf<Queue>, ProgressOf<Queue>>>;

  /** Resolves with the job once it is done, dead or cancelled. */
  wait<Queue extends QueueRef>(
    queue: Queue,
    job: JobRef,
    options?: WaitOptions,
  ): Promise<JobStatus<ResultOf<Queue>, ProgressOf<Queue>>>;

  /** Sends a job and waits for it. If its queue's timeout is 60 s or less and fits in `timeoutSeconds`, it starts at once. */
  run<Queue extends QueueRef>(
    queue: Queue,
    data: InputOf<Queue>,
    options?: RunOptions,
  ): Promise<JobStatus<ResultOf<Queue>, ProgressOf<Queue>>>;

  /**
   * A job that has steps to undo is still `queued` or `running` in the reply, with `undoing`, and
   * `wait` gives its end. Fails with status 409 if the job is already done or dead.
   */
  cancel<Queue extends QueueRef>(
    queue: Queue,
    job: JobRef,
    options?: { signal?: AbortSignal },
  ): Promise<JobStatus<ResultOf<Queue>, ProgressOf<Queue>>>;

  /**
   * Stores an event with a job, which may wait for it now or later. Without a `key` it is an answer:
   * a repeat is a duplicate, or fails with `event_reused` if its data differs.
   */
  sendEvent<
    Events extends EventSchemas = EventSchemas,
    Name extends keyof Events & string = keyof Events & string,
  >(
    queue: string | { readonly name: string; readonly "~events"?: Events },
    job: JobRef,
    name: Name,
    ...rest: EventArguments<Events[Name], SendEventOptions>
  ): Promise<EventReply>;

  /**
   * Consumes a pull queue, starting at once. A job is finished with what the callback returns,
   * failed with what it throws, and kept leased meanwhile.
   */
  subscribe<Data = unknown, Result = unknown>(
    queue: QueueRef,
    handler: Handler<Data, Result>,
    options?: SubscribeOptions,
  ): Subscription;
}

/** A client for one app. It makes no request until it is used, and holds nothing open. */
export function createClient(options: ClientOptions): Client {
  const transport = createTransport(options);
  return {
    send: (queue, data, options = {}) => send(transport, nameOf(queue), data, options),
    sendMany: (queue, items, options = {}) => sendMany(transport, nameOf(queue), items, options),
    publish: (topic, data, options = {}) => publish(transport, topic, data, options),
    get: async (queue, job, { signal } = {}) =>
      transport({ method: "GET", ...jobAddress(nameOf(queue), job), signal }),
    wait: (queue, job, options = {}) => wait(transport, nameOf(queue), job, options),
    run: (queue, data, options = {}) => run(transport, nameOf(queue), data, options),
    cancel: async (queue, job, { signal } = {}) =>
      transport({ method: "DELETE", ...jobAddress(nameOf(queue), job), signal }),
    sendEvent: (queue, job, name, ...[data, options = {}]) =>
      sendEvent(transport, nameOf(queue), job, name, data, options),
    subscribe: (queue, handler, options = {}) =>
      new Subscription(transport, nameOf(queue), handler as Handler, options),
  };
}
