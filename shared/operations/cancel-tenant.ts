/**
 * Cancels a tenant's unfinished jobs, a slice at a time. Those behind an order key go first, from the
 * last backwards, so that none runs past one that was cancelled. The others change index as they
 * run, so the walk over them is repeated until it has nothing left to cancel.
 */
import type { Engine } from "../engine/engine.js";
import type { BulkReply } from "../model/api.js";
import { SHARDS } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import { visitShard } from "../records/indexes.js";
import { idOf, indexRange } from "../records/rows.js";
import { readWalk, tenantWalk } from "../records/selections.js";
import { decodeCursor, encodeCursor, type Position } from "../records/walk.js";
import type { Row } from "../storage/store.js";
import { manageJobs, PAGE_JOBS, SLICE_JOBS, SLICE_MS } from "./manage.js";

/**
 * A cursor's note has the time of the first call, since later jobs are left alone. It then says if
 * the cancel is still at the `blocked` jobs, or else if the walk is to be made `again`.
 */
const NOTE = /^(\d{1,14})(blocked|again)?$/;

export async function cancelTenant(
  engine: Engine,
  queue: Queue,
  tenant: string,
  cursor?: string,
): Promise<BulkReply> {
  const startedAt = engine.clock.now();
  const resumed = cursor === undefined ? undefined : decodeCursor(cursor, NOTE);
  const cutoff = Math.floor(Number(resumed?.note[0] ?? startedAt));
  const walk = tenantWalk(tenant, ["queued", "running"]);
  const { shard } = walk;
  let stage = resumed ? (resumed.note[1] ?? "") : "blocked";
  let position: Position | undefined = resumed?.position;
  let count = 0;
  const cancel = async (rows: Row[]): Promise<number> => {
    const selection = { ids: rows.map(idOf), diedBefore: cutoff };
    const changed = (await manageJobs(engine, queue, "cancel", selection)).count;
    count += changed;
    return changed;
  };
  const pause = (at: Position): BulkReply => ({ count, cursor: encodeCursor(at, cutoff + stage) });

  if (stage === "blocked") {
    const { from, to } = indexRange("blocked");
    const range = { from, to: position?.after || to };
    // An index cannot be read backwards, so only the end of it is kept.
    const last: Row[] = [];
    await visitShard(engine, queue, SHARDS[shard] as string, range, Infinity, (row) => {
      if (walk.chooses(row) && last.push(row) > SLICE_JOBS) last.shift();
    });
    await cancel(last);
    if (last.length === SLICE_JOBS) return pause({ shard, after: last[0]?.key });
    [stage, position] = ["", undefined];
  }
  for (;;) {
    const { rows, next } = await readWalk(engine, queue, walk, position, PAGE_JOBS);
    if ((await cancel(rows)) > 0) stage = "again";
    if (!next && !stage) return { count };
    if (!next) stage = "";
    position = next ?? { shard };
    if (count >= SLICE_JOBS || engine.clock.now() - startedAt > SLICE_MS) return pause(position);
  }
}
