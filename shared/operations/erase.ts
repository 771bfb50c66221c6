/** Erases ended jobs, a slice at a time. outbox/erase.ts deletes what is stored of each. */
import { inRounds } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import type { EraseReply } from "../model/api.js";
import { hasEnded, type Job } from "../model/job.js";
import { effectOf } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { beginErase } from "../model/transitions.js";
import { waitForFamily } from "../model/waits.js";
import { changeJob, tend } from "../outbox/tend.js";
import { familyKey, readParent, readTally } from "../records/family.js";
import { idOf, readJob } from "../records/rows.js";
import { groupWalk, readWalk, tenantWalk } from "../records/selections.js";
import { decodeCursor, encodeCursor } from "../records/walk.js";
import { ROWS_AT_ONCE } from "./lookup.js";
import { PAGE_JOBS, SLICE_JOBS, SLICE_MS, type JobSelection } from "./manage.js";

/** Whether an unfinished parent has yet to take this child's outcome, which an erase would spoil. */
async function isAwaited(engine: Engine, { parent: link }: Job): Promise<boolean> {
  if (!link) return false;
  return engine.batches.share(`awaited ${familyKey(link)}`, async () => {
    const parent = (await readParent(engine, link, await readTally(engine, link)))?.known.job;
    return !!parent && !hasEnded(parent) && !!waitForFamily(parent, link);
  });
}

/** Gives nothing if there is no such job. */
async function eraseJob(
  engine: Engine,
  queue: Queue,
  id: string,
): Promise<"count" | "skipped" | undefined> {
  const found = await readJob(engine, queue, id);
  if (!found) return undefined;
  if (!hasEnded(found.job)) return "skipped";
  // This does what the job still owes, which may be an erase that was cut short.
  const known = (await tend(engine, queue, found)).current;
  if (!known || effectOf(found.job, "erase")) return "count";
  if (await isAwaited(engine, known.job)) return "skipped";
  const { changed, current } = await changeJob(engine, queue, {
    id,
    known,
    decide: (job, now) =>
      job?.incarnation === found.job.incarnation ? beginErase(job, now) : undefined,
  });
  return changed ? "count" : current && "skipped";
}

export async function eraseJobs(
  engine: Engine,
  queue: Queue,
  { ids, group, tenant, cursor }: JobSelection,
): Promise<EraseReply> {
  const startedAt = engine.clock.now();
  const reply = { count: 0, skipped: 0 };
  const erase = async (some: string[]): Promise<void> => {
    for (const outcome of await inRounds(some, ROWS_AT_ONCE, (id) => eraseJob(engine, queue, id)))
      if (outcome) reply[outcome]++;
  };
  if (ids) return erase([...new Set(ids)]).then(() => reply);

  const walk = tenant === undefined ? groupWalk(group as string) : tenantWalk(tenant);
  let position = cursor === undefined ? undefined : decodeCursor(cursor).position;
  for (;;) {
    const { rows, next } = await readWalk(engine, queue, walk, position, PAGE_JOBS);
    await erase(rows.map(idOf));
    if (!next) return reply;
    if (reply.count + reply.skipped >= SLICE_JOBS || engine.clock.now() - startedAt > SLICE_MS)
      return { ...reply, cursor: encodeCursor(next) };
    position = next;
  }
}
