import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { Limits, QueueSettings, Rate } from "./api.js";
import type { BatchHandler, BatchOptions } from "./batch-definition.js";
import type { Handler, Source } from "./definition.js";
import { etagOf } from "./etags.js";
import type { SharedLimit } from "./limiter.js";
import type { Declaration, Overrides } from "./settings.js";
import type { Policy } from "./transitions.js";

/** What is stored about a queue. Most of one that is defined in code is not stored. */
export interface QueueRecord {
  declaration?: Declaration;
  /** New with each declaration, so that a name declared again shares no row with its past. */
  generation?: string;
  /** Set while the queue holds jobs, and neither the code nor a declaration defines it. */
  retired?: boolean;
  /** The settings in code that still matter once the queue is retired, as last seen. */
  lastSettings?: Partial<Pick<Queue, "retentionSeconds" | "interruptions" | "deadLetterQueue">>;
  /** For a retired queue that is listed under another name than its own: its storage name. */
  storage?: string;
  overrides?: Omit<Overrides, "retentionSeconds">;
  /** Changes whenever the limits may have. */
  revision?: string;
  /** Set by the first job with a priority or a tenant, or the first resumed parent. Schedulers then watch for more. */
  hasLanes?: boolean;
  /** Set by the first job that has a row under its key. Until then, a search of all queues reads none here. */
  hasKeyRows?: boolean;
  /** The shared limit that a declaration names, as it then was. It holds if it leaves the code. */
  lastLimit?: SharedLimit;
  /** Bindings made at run time. */
  bindings?: { topic: string; patterns: string[] }[];
  /** The digest of the token that an exclusive queue's consumers must show. */
  consumerDigest?: string;
  /** Until when a temporary queue counts as in use. */
  usedUntil?: number;
  /** A webhook queue's whole URL and signing secrets. */
  secrets?: WebhookSecrets;
  /** The id of the last migration that has finished with all its shards. */
  migratedBy?: string;
  /** Set while a delete waits for every instance to stop accepting jobs. */
  closing?: { at: number; by: string; idle?: boolean };
}

/** A queue with every setting resolved. */
export interface Queue extends Policy {
  name: string;
  /** Names its partitions and blobs. */
  storageName: string;
  kind: QueueSettings["kind"];
  record: QueueRecord;
  handler?: Handler;
  /** For a batch handler. The queue's `handler` then has no steps, and only gets the jobs that are being undone. */
  batch?: Required<BatchOptions> & { handler: BatchHandler };
  schema?: StandardSchemaV1;
  events?: Record<string, StandardSchemaV1>;
  version?: number;
  source?: Source;
  example?: unknown;
  timeoutSeconds: number;
  leaseSeconds: number;
  retentionSeconds: number;
  maxLength?: number;
  paused: boolean;
  concurrency?: number;
  rate?: Rate;
  perTenant?: Limits;
  sharedLimit?: SharedLimit;
  /** The limits without an operator's overrides. */
  ownLimits: QueueSettings["ownLimits"];
  workers: number;
}

export type BatchQueue = Queue & Required<Pick<Queue, "batch">>;

export function isBatchQueue(queue: Queue): queue is BatchQueue {
  return !!queue.batch;
}

/** The most jobs in one call of the queue's handler. */
export function callSize({ batch }: Queue): number {
  return batch?.size ?? 1;
}

export function hasLimits(
  queue: Pick<Queue, "concurrency" | "rate" | "perTenant" | "sharedLimit">,
): boolean {
  return (queue.concurrency ?? queue.rate ?? queue.perTenant ?? queue.sharedLimit) !== undefined;
}

/** Whether a due job may have to wait although a worker is free. */
export function isLimited(queue: Queue): boolean {
  return queue.paused || hasLimits(queue);
}

export function storageNameOf(name: string, { storage, generation }: QueueRecord): string {
  return storage ?? (generation ? `${name}.${generation}` : name);
}

/** A queue's settings as operators see them. Never a secret. */
export function settingsOf(queue: Queue): QueueSettings {
  const declaration = queue.kind === "code" ? undefined : queue.record.declaration;
  const pull = declaration?.kind === "pull" ? declaration : undefined;
  return {
    name: queue.name,
    kind: queue.kind,
    etag: etagOf([
      queue.concurrency,
      queue.rate,
      queue.perTenant,
      queue.retentionSeconds,
      declaration,
    ]),
    paused: queue.paused,
    concurrency: queue.concurrency,
    rate: queue.rate,
    perTenant: queue.perTenant,
    ownLimits: queue.ownLimits,
    sharedLimit: queue.sharedLimit?.name,
    batch: queue.batch && { size: queue.batch.size, seconds: queue.batch.seconds },
    attempts: queue.attempts,
    timeoutSeconds: queue.timeoutSeconds,
    leaseSeconds: queue.leaseSeconds,
    retentionSeconds: Number.isFinite(queue.retentionSeconds) ? queue.retentionSeconds : undefined,
    maxLength: queue.maxLength,
    deadLetterQueue: queue.deadLetterQueue,
    autoDeleteAfterIdleSeconds: pull?.autoDeleteAfterIdleSeconds,
    exclusive: pull?.exclusive,
    example: queue.example,
    url: declaration?.kind === "webhook" ? declaration.url : undefined,
  };
}

export interface WebhookSecrets {
  /** The whole URL, with any credentials. */
  url: string;
  /** Newest first. A replaced one has an end. */
  signing: { secret: string; until?: number }[];
}

/**
 * Whether a job that cannot start is parked: its wake-up is dropped, and the scheduler finds it in
 * the index. Otherwise the wake-up waits or goes back on its Storage queue, where Azure sees it and
 * adds instances. Webhook queues share one Storage queue, so none of them may keep a message waiting.
 */
export function parksJobs(queue: Queue): boolean {
  return isLimited(queue) || queue.kind === "webhook";
}
