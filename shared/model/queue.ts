import type { StandardSchemaV1 } from "@standard-schema/spec";
import { MAX } from "../base/limits.js";
import type { Engine } from "../engine/engine.js";
import type { WebhookSecrets } from "../features/webhooks/secrets.js";
import type { QueueSettings, Rate } from "./api.js";
import type { Handler, QueueOptions, Source } from "./definition.js";
import { etagOf } from "./etags.js";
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
  lastSettings?: Pick<QueueOptions, "retentionSeconds" | "interruptions" | "deadLetterQueue">;
  /** For a retired queue that is listed under another name than its own: its storage name. */
  storage?: string;
  overrides?: Omit<Overrides, "retentionSeconds">;
  /** Changes whenever the limits may have. */
  revision?: string;
  /** Bindings made at run time. */
  bindings?: { topic: string; patterns: string[] }[];
  /** The digest of the token that an exclusive queue's consumers must show. */
  consumerDigest?: string;
  /** Until when a temporary queue counts as in use. */
  usedUntil?: number;
  /** A webhook queue's whole URL and signing secrets. */
  secrets?: WebhookSecrets;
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
  schema?: StandardSchemaV1;
  source?: Source;
  example?: unknown;
  timeoutSeconds: number;
  leaseSeconds: number;
  retentionSeconds: number;
  maxLength?: number;
  paused: boolean;
  concurrency?: number;
  rate?: Rate;
  workers: number;
}

export const DEFAULT_TIMEOUT_SECONDS = 240;

/** Whether a job needs leave to start. */
export function isLimited(queue: Queue): boolean {
  return queue.paused || queue.concurrency !== undefined || queue.rate !== undefined;
}

export function storageNameOf(name: string, { storage, generation }: QueueRecord): string {
  return storage ?? (generation ? `${name}.${generation}` : name);
}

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
  const concurrency = overrides.concurrency ?? options.concurrency;
  const rate = overrides.rate ?? options.rate;
  const kind = defined ? "code" : (declaration?.kind ?? "retired");
  const queue: Queue = {
    name,
    // Code that takes over a declared queue's name takes over its jobs.
    storageName: storageNameOf(name, record),
    kind,
    record,
    handler: options.handler,
    schema: options.schema,
    source: options.source,
    example: options.example,
    attempts: options.attempts ?? 15,
    interruptions: options.interruptions ?? 5,
    timeoutSeconds:
      options.timeoutSeconds ?? Math.min(DEFAULT_TIMEOUT_SECONDS, 0.8 * engine.host.timeoutSeconds),
    leaseSeconds: options.leaseSeconds ?? 30,
    retentionSeconds: options.retentionSeconds ?? 604_800,
    deadLetterQueue: options.deadLetterQueue,
    maxLength: options.maxLength,
    paused: overrides.paused ?? false,
    concurrency,
    rate,
    workers: options.workers ?? (concurrency || rate ? 256 : 64),
    retrySeconds: (failures) =>
      chosenBackoff(options.backoffSeconds, failures) ??
      Math.min(3600, 2 ** failures * (0.8 + 0.4 * engine.random())),
    // Jobs that died together come back apart, so that they do not share a worker again.
    resumeSeconds: (interruptions) =>
      kind === "pull" ? 0 : engine.random() * engine.host.pollingSeconds * 3 * interruptions,
  };
  if (kind === "webhook") queue.handler = engine.webhookHandler?.(engine, queue);
  return queue;
}

/** A faulty back-off function must not keep an outcome from being stored, so it yields nothing. */
function chosenBackoff(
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

/** A queue's settings as operators see them. Never a secret. */
export function settingsOf(queue: Queue): QueueSettings {
  const declaration = queue.kind === "code" ? undefined : queue.record.declaration;
  const pull = declaration?.kind === "pull" ? declaration : undefined;
  return {
    name: queue.name,
    kind: queue.kind,
    etag: etagOf([queue.concurrency, queue.rate, queue.retentionSeconds, declaration]),
    paused: queue.paused,
    concurrency: queue.concurrency,
    rate: queue.rate,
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
