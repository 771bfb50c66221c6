/**
 * The limiters in storage. Each row changes under its ETag:
 *
 *     gate              in a queue's control partition: the queue's own limiter
 *     gate|<group>      beside it: the limiters of a sixteenth of its tenants
 *     paced|<group>     the last starts of a 65,536th, under a rate so slow that they pile up
 *     gate              in the partition `limit|<name>`: a shared limit's
 */
import type { Engine } from "../engine/engine.js";
import { decodeRecord } from "../model/format.js";
import { controlPartition } from "../model/ids.js";
import {
  pacing,
  type Limiters,
  type QueueLimiter,
  type SharedLimiter,
  type TenantGroup,
} from "../model/limiter.js";
import type { Queue } from "../model/queue.js";
import { prefixRange, scan } from "../storage/scan.js";
import { editDocuments, readDocument, type Address } from "./documents.js";

const KEY = "gate";
const PACED = "paced|";

/** A rate is slow if its starts are further apart than this. */
const SLOW_MS = 10_000;

function ownAddress(queue: Queue, key = KEY): Address {
  return { partition: controlPartition(queue), key };
}

export function sharedAddress(name: string): Address {
  return { partition: `limit|${name}`, key: KEY };
}

export function readQueueLimiter(engine: Engine, queue: Queue): Promise<QueueLimiter | undefined> {
  return readDocument(engine, ownAddress(queue));
}

function hasSlowRate({ perTenant }: Queue): boolean {
  return !!perTenant?.rate && pacing(perTenant.rate).intervalMs > SLOW_MS;
}

/** The limiters that have piled up under a slow rate. */
export async function readPacedTenants(engine: Engine, queue: Queue): Promise<TenantGroup> {
  if (!hasSlowRate(queue)) return {};
  const rows = await scan(
    engine.store.table,
    controlPartition(queue),
    prefixRange(PACED),
    Infinity,
  );
  return Object.fromEntries(
    rows.flatMap(({ fields }) => Object.entries(decodeRecord<TenantGroup>(fields))),
  );
}

const groupKey = (tenantId: string): string => `${KEY}|${tenantId.charAt(0)}`;
const pacedKey = (tenantId: string): string => PACED + tenantId.slice(0, 4);

/** The rows of these tenants' limiters. A later row has the last word on a tenant. */
function tenantKeys(queue: Queue, tenantIds: string[]): string[] {
  const paced = hasSlowRate(queue) ? tenantIds.map(pacedKey) : [];
  return queue.perTenant ? [...new Set([...paced, ...tenantIds.map(groupKey)])] : [];
}

function joinTenants(rows: TenantGroup[]): TenantGroup {
  const tenants: TenantGroup = {};
  for (const [id, part] of rows.flatMap((row) => Object.entries(row)))
    tenants[id] = { ...tenants[id], ...part };
  return tenants;
}

/** Slots always lie in the group's row, where they are still found if the rate changes. */
function splitTenants(tenants: TenantGroup, keys: string[]): TenantGroup[] {
  const rows = new Map<string, TenantGroup>(keys.map((key) => [key, {}]));
  for (const [id, limiter] of Object.entries(tenants)) {
    const { slots } = limiter;
    const group = rows.get(groupKey(id)) as TenantGroup;
    const paced = rows.get(pacedKey(id));
    if (paced) paced[id] = { ...limiter, slots: {} };
    if (!paced) group[id] = limiter;
    else if (Object.keys(slots).length > 0) group[id] = { slots };
  }
  return [...rows.values()];
}

/**
 * Lets `edit` change the limiters of a queue and of some of its tenants. A shared limiter is written
 * beside the others. If only one of the writes succeeds, it leaves slots that nobody uses, until the
 * next try or their lease ends. That can waste a start, but never allows one too many.
 */
export function editLimiters<Result>(
  engine: Engine,
  queue: Queue,
  tenantIds: string[],
  edit: (limiters: Limiters, now: number) => Result,
  { usesCopies = false } = {},
): Promise<Result> {
  const keys = tenantKeys(queue, tenantIds);
  const sharedAt = queue.sharedLimit ? [sharedAddress(queue.sharedLimit.name)] : [];
  const addresses = [
    ...sharedAt,
    ownAddress(queue),
    ...keys.map((key) => ({ ...ownAddress(queue, key), isApart: key.startsWith(PACED) })),
  ];
  return editDocuments<object, Result>(
    engine,
    addresses,
    (stored) => {
      const blank = (i: number): object => (i <= sharedAt.length ? { slots: {} } : {});
      const values = stored.map((value, i) => value ?? blank(i));
      const [own, ...groups] = values.slice(sharedAt.length) as [QueueLimiter, ...TenantGroup[]];
      const shared = sharedAt.length > 0 ? (values[0] as SharedLimiter) : undefined;
      const tenants = joinTenants(groups);
      const result = edit({ shared, queue: own, tenants }, engine.clock.now());

      values.splice(sharedAt.length + 1, keys.length, ...splitTenants(tenants, keys));
      const isBlank = (value: object, i: number): boolean =>
        !stored[i] && JSON.stringify(value) === JSON.stringify(blank(i));
      return { values: values.map((value, i) => (isBlank(value, i) ? undefined : value)), result };
    },
    { rows: engine.limiterRows, areUsed: usesCopies },
  );
}
