/**
 * The limiters in storage. Each row changes under its ETag:
 *
 *     gate              in a queue's control partition: the queue's own limiter
 *     gate|<group>      beside it: the limiters of a sixteenth of its tenants
 *     gate              in the partition `limit|<name>`: a shared limit's
 */
import type { Engine } from "../engine/engine.js";
import { decodeRecord } from "../model/format.js";
import { controlPartition } from "../model/ids.js";
import {
  groupOf,
  type Limiters,
  type QueueLimiter,
  type SharedLimiter,
  type TenantGroup,
} from "../model/limiter.js";
import type { Queue } from "../model/queue.js";
import { prefixRange, scan } from "../storage/scan.js";
import { editDocuments, readDocument, type Address } from "./documents.js";

const KEY = "gate";

function ownAddress(queue: Queue, key = KEY): Address {
  return { partition: controlPartition(queue), key };
}

export function sharedAddress(name: string): Address {
  return { partition: `limit|${name}`, key: KEY };
}

export function readQueueLimiter(engine: Engine, queue: Queue): Promise<QueueLimiter | undefined> {
  return readDocument(engine, ownAddress(queue));
}

export async function readTenantLimiters(engine: Engine, queue: Queue): Promise<TenantGroup[]> {
  const range = prefixRange(`${KEY}|`);
  const rows = await scan(engine.store.table, controlPartition(queue), range, Infinity);
  return rows.map(({ fields }) => decodeRecord<TenantGroup>(fields));
}

/**
 * Lets `edit` change the limiters of a queue and of some of its tenants. A shared limiter is written
 * first. If the others then fail, it is left with slots that nobody uses, until the next try or
 * their lease ends. That can waste a start, but never allows one too many.
 */
export function editLimiters<Result>(
  engine: Engine,
  queue: Queue,
  tenantIds: string[],
  edit: (limiters: Limiters, now: number) => Result,
): Promise<Result> {
  const groups = queue.perTenant ? [...new Set(tenantIds.map(groupOf))] : [];
  const sharedAt = queue.sharedLimit ? [sharedAddress(queue.sharedLimit.name)] : [];
  const addresses = [
    ...sharedAt,
    ownAddress(queue),
    ...groups.map((group) => ownAddress(queue, `${KEY}|${group}`)),
  ];
  return editDocuments<object, Result>(engine, addresses, (stored) => {
    const blank = (i: number): object => (i <= sharedAt.length ? { slots: {} } : {});
    const values = stored.map((value, i) => value ?? blank(i));
    const [own, ...tenants] = values.slice(sharedAt.length);
    const limiters: Limiters = {
      shared: sharedAt.length > 0 ? (values[0] as SharedLimiter) : undefined,
      queue: own as QueueLimiter,
      tenants: Object.fromEntries(groups.map((group, i) => [group, tenants[i] as TenantGroup])),
    };
    const result = edit(limiters, engine.clock.now());
    const isBlank = (value: object, i: number): boolean =>
      !stored[i] && JSON.stringify(value) === JSON.stringify(blank(i));
    return { values: values.map((value, i) => (isBlank(value, i) ? undefined : value)), result };
  });
}
