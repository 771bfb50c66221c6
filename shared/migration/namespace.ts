/**
 * One version works on a namespace at a time. The row `namespace` has that version's format, and an
 * instance reads it before it does anything else:
 *
 *     no row ── the table is empty ───────────────────────────────────────────▶ current
 *        └───── it is not ──▶ fencing ──▶ fenced, with the pass under way ────▶ current
 *
 * Any instance that finds it fencing completes the fence, so a crash there costs nothing. From then on
 * all works, while pass.ts mends what the indexes lack. Code that finds a newer format in the row
 * answers 503 and puts its messages back. So a later release shuts this one out with one write, and
 * must then wait for `CACHE_MS`, and for the cache of queues' settings after that.
 */
import { sleep } from "../base/clock.js";
import { token, type Engine } from "../engine/engine.js";
import { FORMAT, VersionError } from "../model/format.js";
import type { Namespace } from "../model/namespace.js";
import { sendWakeUp } from "../notify/wake.js";
import { APP_PARTITION, readDocument, updateDocument, type Address } from "../records/documents.js";
import { prefixRange } from "../storage/scan.js";
import { FENCE_SEEN_MS, fenceQueues, keepsCounters } from "./fence.js";
import { upgradeSchedules } from "./schedules.js";

export const NAMESPACE: Address = { partition: APP_PARTITION, key: "namespace", format: FORMAT };

/** How long an instance may act on the row, counted from the start of its read. */
const CACHE_MS = 10_000;

/** Makes the namespace this version's if need be. Throws a `VersionError` if it is another's. */
export async function openNamespace(engine: Engine): Promise<Namespace> {
  const cached = (): Namespace | undefined => {
    const age = engine.clock.now() - (engine.namespace?.readAt ?? Infinity);
    return age >= 0 && age < CACHE_MS ? engine.namespace?.value : undefined;
  };
  return cached() ?? engine.batches.share("namespace", async () => cached() ?? open(engine));
}

async function open(engine: Engine): Promise<Namespace> {
  const readAt = engine.clock.now();
  let value = (await readDocument<Namespace>(engine, NAMESPACE)) ?? (await begin(engine));
  if (value.begunAt !== undefined && value.fencedAt === undefined) value = await fence(engine);
  engine.namespace = { value, readAt };
  return value;
}

async function begin(engine: Engine): Promise<Namespace> {
  const { from, to } = prefixRange("");
  const isEmpty = (await engine.store.table.nextPartition(from, to)) === undefined;
  const isUncounted = !isEmpty && !(await keepsCounters(engine));
  const migration = {
    id: token(engine),
    isUncounted,
    isPartial: isUncounted,
    mustWake: true,
    nextAt: 0,
  };
  // This reads the row again, since what the table holds may be another new instance's.
  const value = await updateDocument<Namespace>(engine, NAMESPACE, (stored) => {
    if (stored) return stored;
    if (!isEmpty && engine.host.mayMigrate === false) throw mayNotMigrate(engine);
    return isEmpty ? {} : { begunAt: engine.clock.now(), migration };
  });
  if (isEmpty) await fenceQueues(engine);
  return value;
}

function mayNotMigrate({ app }: Engine): VersionError {
  return new VersionError(
    `The namespace "${app.namespace}" belongs to an earlier version of Quayside, and this app is not known to be its production app. ` +
      "The setting QUAYSIDE_MIGRATE=true would migrate it. That stops the earlier version, and cannot be undone.",
  );
}

async function fence(engine: Engine): Promise<Namespace> {
  await fenceQueues(engine);
  await upgradeSchedules(engine);
  const fencedAt = engine.clock.now();
  const value = await updateDocument<Namespace>(engine, NAMESPACE, (stored) => ({
    fencedAt,
    ...stored,
  }));
  // The timer may be with an old instance, or a minute away. It begins the pass if this fails.
  if (value.fencedAt === fencedAt)
    await sendWakeUp(engine, undefined, { task: "migrate" }).catch(() => {});
  return value;
}

/** How much longer older code may start jobs, which is until a moment after the fence. */
export async function oldCodeMs(engine: Engine): Promise<number> {
  const { fencedAt = -Infinity } = await openNamespace(engine);
  return Math.min(fencedAt - engine.clock.now(), 0) + FENCE_SEEN_MS;
}

export async function outwaitOldCode(engine: Engine): Promise<void> {
  const waitMs = await oldCodeMs(engine);
  if (waitMs > 0) await sleep(engine.clock, waitMs);
}
