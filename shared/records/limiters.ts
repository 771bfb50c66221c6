/**
 * The limiters in storage. Each row changes under its ETag:
 *
 *     gate              in a queue's control partition: the queue's own limiter
 *     gate|<group>      beside it: the limiters of a sixteenth of its tenants
 *     paced|<group>     the same for a 65,536th, under a rate so slow that the tenants' limiters pile up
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

/** Where a tenant's limiter may lie. A new one goes in the last of these rows. */
function tenantKeys(queue: Queue, tenantId: string): string[] {
  const paced = hasSlowRate(queue) ? [PACED + tenantId.slice(0, 4)] : [];
  return queue.perTenant ? [`${KEY}|${tenantId.charAt(0)}`, ...paced] : [];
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
  const keys = [...new Set(tenantIds.flatMap((id) => tenantKeys(queue, id)))];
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
      const tenants = Object.assign({}, ...groups) as TenantGroup;
      const result = edit({ shared, queue: own, tenants }, engine.clock.now());

      for (const group of groups) for (const id in group) if (!tenants[id]) delete group[id];
      for (const id of tenantIds) {
        const rows = tenantKeys(queue, id).map((key) => groups[keys.indexOf(key)] as TenantGroup);
        const group = rows.find((row) => id in row) ?? rows.at(-1);
        if (group && tenants[id]) group[id] = tenants[id];
      }
      const isBlank = (value: object, i: number): boolean =>
        !stored[i] && JSON.stringify(value) === JSON.stringify(blank(i));
      return { values: values.map((value, i) => (isBlank(value, i) ? undefined : value)), result };
    },
    { rows: engine.limiterRows, areUsed: usesCopies },
  );
}
