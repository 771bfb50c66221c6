import { MAX } from "../base/limits.js";
import { deadLetterName } from "../model/app.js";
import type { BatchQueueOptions } from "../model/batch-definition.js";
import type { QueueOptions } from "../model/definition.js";
import { hasLimits, storageNameOf, type Queue, type QueueRecord } from "../model/queue.js";
import type { Engine } from "./engine.js";

const DEFAULT_TIMEOUT_SECONDS = 240;

/** Joins a queue's definition or declaration with its stored overrides and the defaults. */
export function resolveQueue(
  engine: Engine,
  name: string,
  record: QueueRecord = {},
): Queue | undefined {
  const { declaration, overrides = {} } = record;
  const defined = engine.app.queues.get(name)?.options;
  const options: Partial<QueueOptions> | undefined =
    defined ??
    declaration ??
    (record.retired ? { retentionSeconds: Infinity, ...record.lastSettings } : undefined);
  if (!options) return undefined;
  const batch = batchOf(options);
  const shared = options.sharedLimit;
  const limits = {
    concurrency: overrides.concurrency ?? options.concurrency,
    rate: overrides.rate ?? options.rate,
    // An override may date from before the queue had a batch handler.
    perTenant: batch ? undefined : (overrides.perTenant ?? options.perTenant),
    sharedLimit:
      typeof shared === "string" ? (engine.app.limits.get(shared) ?? record.lastLimit) : shared,
  };
  const kind = defined ? "code" : (declaration?.kind ?? "retired");
  const queue: Queue = {
    name,
    // Code that takes over a declared queue's name takes over its jobs.
    storageName: storageNameOf(name, record),
    kind,
    record,
    handler: batch ? () => {} : options.handler,
    batch,
    schema: options.schema,
    events: options.events,
    version: options.version,
    source: options.source,
    example: options.example,
    attempts: options.attempts ?? 15,
    interruptions: options.interruptions ?? 5,
    timeoutSeconds:
      options.timeoutSeconds ?? Math.min(DEFAULT_TIMEOUT_SECONDS, 0.8 * engine.host.timeoutSeconds),
    leaseSeconds: options.leaseSeconds ?? 30,
    retentionSeconds: options.retentionSeconds ?? 604_800,
    deadLetterQueue: engine.app.deadLetterQueues.get(name) ?? deadLetterName(options),
    maxLength: options.maxLength,
    paused: overrides.paused ?? false,
    ...limits,
    ownLimits: {
      concurrency: options.concurrency,
      rate: options.rate,
      perTenant: options.perTenant,
    },
    workers: options.workers ?? (hasLimits(limits) ? 256 : 64),
    retrySeconds: (failures) =>
      chosenBackoff(options.backoffSeconds, failures) ??
      Math.min(3600, 2 ** failures * (0.8 + 0.4 * engine.random())),
    // Jobs that died together come back apart, so that they do not share a worker again.
    resumeSeconds: (interruptions) =>
      kind === "pull" ? 0 : engine.random() * engine.host.pollingSeconds * 3 * interruptions,
  };
  if (kind === "webhook") queue.handler = engine.webhooks?.handler(engine, queue);
  return queue;
}

function batchOf(options: object): Queue["batch"] {
  const { batch, handler } = options as Partial<BatchQueueOptions>;
  return batch && handler && { size: batch.size, seconds: batch.seconds ?? 1, handler };
}

/** A faulty back-off function must not keep an outcome from being stored, so it yields nothing. */
export function chosenBackoff(
  backoff: QueueOptions["backoffSeconds"],
  failures: number,
): number | undefined {
  try {
    const seconds = typeof backoff === "function" ? backoff(failures) : backoff;
    return typeof seconds === "number" && seconds >= 0 ? Math.min(seconds, MAX.seconds) : undefined;
  } catch {
    return undefined;
  }
}
