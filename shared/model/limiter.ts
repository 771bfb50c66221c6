/**
 * What `concurrency` and `rate` keep in storage. A job may be under three limits at once: a shared
 * limit, its queue's and its tenant's. Each has a limiter, and the job needs all of them to start.
 *
 * A job that may start gets a reservation. Under `concurrency` that is a slot, leased as the job is.
 * Under `rate` it is a time: reserved times are evenly spaced, and a job must start at its time or
 * within `lateMs` after it. If it misses that, it reserves another. So slow storage can leave a
 * time unused, but can never bring two starts closer together than the rate allows.
 */
import type { Limits, Rate } from "./api.js";
import type { LimitOverrides } from "./settings.js";

export interface Limiter {
  /** The slots in use, with the end of each one's lease. A crash frees them by expiry. */
  slots: Record<string, number>;
  /** The latest reserved time, and who reserved it. */
  lastStart?: number;
  lastHolder?: string;
}

/** See lead.ts for all but `turns`. */
export interface QueueLimiter extends Limiter {
  lead?: { by: string; until: number };
  backlog?: boolean;
  /** A delayed message will have the queue looked at by then. */
  lookAt?: number;
  /** For each priority, the tenant that had the last turn. A scheduler that starts goes on from there. */
  turns?: string[];
}

/** A queue that has a job waiting for a shared limit. */
export interface WaitingQueue {
  name: string;
  /** The rank of that job's priority. */
  rank: number;
  /** How many jobs it has started in its present turn. */
  starts: number;
  /** Set if it will ask by itself, or has been called. If it has not asked by then, it loses its place. */
  until?: number;
  isPull?: boolean;
}

export interface SharedLimiter extends Limiter {
  line?: WaitingQueue[];
  overrides?: LimitOverrides;
  /** The starts in the period that began `at`, and in the one before it. They are only shown. */
  recent?: { at: number; starts: number; before: number };
}

/** The limiters of many tenants, by their ids. A tenant has one only while it is in use. */
export type TenantGroup = Record<string, Limiter>;

/** The limiters that one request has read. The rules change them in place. */
export interface Limiters {
  shared?: SharedLimiter;
  queue: QueueLimiter;
  tenants: TenantGroup;
}

export interface SharedLimit extends Limits {
  name: string;
}

export interface QueueLimits extends Limits {
  name: string;
  perTenant?: Limits;
  sharedLimit?: SharedLimit;
}

export interface Reservation {
  /** The token of the job's lease. */
  holder: string;
  tenantId: string;
  /** The ids of the levels at which the job has a slot, if it has any. */
  slotsIn?: string[];
  /** Under a rate, the job's time, and how much later it may still start. */
  startAt?: number;
  lateMs?: number;
  /** When the reservation was made. */
  madeAt: number;
}

/** One limit that a job is under, with its limiter. */
export interface Level {
  id: string;
  limits: Limits;
  limiter: Limiter;
}

export const QUEUE_LEVEL = "queue";
export const TENANT_LEVEL = "tenant";

export function withOverrides(limit: Limits, { overrides }: SharedLimiter): Limits {
  return {
    concurrency: overrides?.concurrency ?? limit.concurrency,
    rate: overrides?.rate ?? limit.rate,
  };
}

/** A job's levels, widest first. Without a tenant, those that all of the queue's jobs are under. */
export function levelsOf(limiters: Limiters, queue: QueueLimits, tenantId?: string): Level[] {
  const { shared, tenants } = limiters;
  const { sharedLimit, perTenant } = queue;
  const levels: Level[] = [{ id: QUEUE_LEVEL, limits: queue, limiter: limiters.queue }];
  if (sharedLimit && shared) {
    const limits = withOverrides(sharedLimit, shared);
    levels.unshift({ id: `shared ${sharedLimit.name}`, limits, limiter: shared });
  }
  if (perTenant && tenantId !== undefined) {
    const limiter = (tenants[tenantId] ??= { slots: {} });
    levels.push({ id: TENANT_LEVEL, limits: perTenant, limiter });
  }
  return levels;
}

export function slotsInUse({ slots }: Limiter, now: number): number {
  return Object.values(slots).filter((end) => end > now).length;
}

/** A job may start `lateMs` late. Each period is stretched by more than that, so no window is overfull. */
export function pacing({ limit, perSeconds }: Rate): { intervalMs: number; lateMs: number } {
  const lateMs = Math.min(50 * perSeconds, 1000);
  return { intervalMs: (1000 * perSeconds + 1.2 * lateMs) / limit, lateMs };
}

/** Unused time is not saved up, so a pause is followed by no burst. */
export function nextFreeTime({ limits: { rate }, limiter }: Omit<Level, "id">): number {
  return rate ? (limiter.lastStart ?? -Infinity) + pacing(rate).intervalMs : -Infinity;
}

/**
 * The longest that a scheduler waits for the rate in its invocation. A longer wait is spent in a
 * delayed message. On Azure that can take 30 s to find an instance, so it is sent early, unless
 * the starts are so far apart that such a delay hardly counts.
 */
export function longestWaitMs(rate: Rate | undefined): number {
  return 2000 + Math.max(0, 40_000 - (rate ? pacing(rate).intervalMs : 0) / 10);
}
