import { PACK_JOBS } from "../base/limits.js";
import { digest } from "../base/text.js";
import { orderOf, type JobInput } from "./job.js";
import { tenantHash } from "./lanes.js";
import type { Queue } from "./queue.js";

/** An id's first digit names its shard. */
export const SHARDS: readonly string[] = [..."0123456789abcdef"];

export function shardOf(id: string): string {
  return id.charAt(0);
}

export function isJobId(text: string): boolean {
  return /^[0-9a-f]{32}$/.test(text);
}

/** Leads with the shard, so that Azure can spread one queue's partitions over its servers. */
export function partitionOf(queue: Pick<Queue, "storageName">, idOrShard: string): string {
  return `${shardOf(idOrShard)}|${queue.storageName}`;
}

/** The partition of a queue's records other than jobs. */
export function controlPartition(queue: Pick<Queue, "storageName">): string {
  return `control|${queue.storageName}`;
}

/** Users' text as part of a row key. JSON keeps lone surrogates apart. */
export function labelHash(label: string): string {
  return digest(JSON.stringify(label));
}

/** The keys that Quayside gives the jobs that it makes itself, so that it makes each only once. */
export const ownKeys = {
  tick: (schedule: string, time: string) => `schedule:${schedule}:${time}`,
  death: (queue: string, incarnation: string, runs: number, at: number) =>
    `dead:${queue}:${incarnation}:${runs}:${at}`,
  message: (id: string, insertedAt: number, body: Uint8Array) =>
    `message:${id}:${insertedAt}:${digest(body)}`,
  step: (incarnation: string, name: string, serial: number | undefined, position: number) =>
    `${serial ? digest(`${incarnation} ${serial}`) : incarnation}:${name}:${position}`,
};

/** Matches every key that `ownKeys` can make. */
const OWN_KEY =
  /^(schedule:[\w.-]+:\d{4}-[\d-]+T[\d:.]+Z|dead:[a-z\d-]+:[\da-f]{32}:\d+:[\d.]+|message:.*:[\da-f]{32}|[\da-f]{32}:.+:\d+)$/s;

/** The labels of a job that decide its id and its shard. */
export type Placement = Pick<JobInput, "orderKey" | "tenant" | "debounce">;

/**
 * Jobs of one order key share a shard, so that one transaction can end a job and promote the next.
 * So do those of one tenant, so that one read finds the oldest.
 */
function fixedShard(job: Placement): string | undefined {
  if (job.tenant !== undefined) return tenantHash(job.tenant).charAt(0);
  const order = orderOf(job);
  return order && digest(order).charAt(0);
}

/** Names a job's order key, or its debounce key, among those of all queues. */
export function orderIn(queue: Pick<Queue, "name">, job: Placement): string | undefined {
  const order = orderOf(job);
  return order && digest(queue.name + order);
}

/**
 * The id of the job that has a key. A caller's key that looks like one of Quayside's own is hashed
 * apart, so the two never meet.
 */
export function keyedId(
  queue: string,
  key: string,
  { orderKey, tenant }: Placement = {},
  { own = false } = {},
): string {
  const apart = !own && OWN_KEY.test(key) ? ["caller"] : [];
  const whose = tenant === undefined ? [] : [{ tenant }];
  const id = digest(JSON.stringify([queue, orderKey ?? null, key, ...apart, ...whose]));
  return (fixedShard({ orderKey, tenant }) ?? shardOf(id)) + id.slice(1);
}

/**
 * The id of a job without a key, from 32 random hex digits. `count` rises with each such job, so
 * that they fill one pack and then move on to the next shard.
 */
export function randomId(digits: string, count: number, job: Placement = {}): string {
  const shard = fixedShard(job) ?? SHARDS[Math.floor(count / PACK_JOBS) % SHARDS.length];
  return `${shard}${digits.slice(1)}`;
}
