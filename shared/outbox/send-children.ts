/** Sends the children of one `job.run` or `job.runMany`, as far as their queue has capacity. */
import { orRefusal, Refusal } from "../base/errors.js";
import { PACK_JOBS } from "../base/limits.js";
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import type { JobRequest } from "../enqueue/new-job.js";
import { submitBatch } from "../enqueue/submit.js";
import { isHeardOf, type Report } from "../model/tally.js";
import { orderIn } from "../model/ids.js";
import { hasEnded, type Family, type Job } from "../model/job.js";
import { callNameOf, effectOf, withEffects, type Effect } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { familyOf, resume } from "../model/waits.js";
import { hasOnlyBlocked } from "../records/counters.js";
import { addReports, isChildIn, openTally, readTally } from "../records/family.js";
import { openKnownFamily } from "../records/known-family.js";
import { readJob } from "../records/rows.js";
import { report, reportsOf, type ListPlace } from "./reports.js";
import { openList, type OpenList } from "./send-list.js";
import type { Done, Tender } from "./tender.js";

/** A queue with `maxLength` is offered this many at first, since each offer costs a read. */
const FIRST_SLICE = 16;

/** Fewer than a batch sends at once, since the parent's list is in memory too. */
const SLICE = 500;

/** Children that find their queue full are tried again after a quarter of the time that it has been, within these bounds. */
const FULL_RETRY_MS = { least: 5000, most: 300_000 };

/** A run of the handler passes `named`, the queue that it names. */
export async function sendChildren(
  tender: Tender,
  queue: Queue,
  parent: Job,
  effect: Effect<"children">,
  named: string | undefined,
): Promise<Done> {
  const done = await orRefusal(() => sendSome(tender, queue, parent, effect, named));
  if (!(done instanceof Refusal)) return done;
  if (named !== undefined) throw done;
  // The children's queue has gone or is retired. The handler may name another, or else fails with the reason.
  const edit: Done["edit"] = (job, now) => (job.isSuspended ? resume(job, now) : job);
  return { rest: { ...effect, at: undefined }, edit };
}

async function sendSome(
  tender: Tender,
  queue: Queue,
  parent: Job,
  effect: Effect<"children">,
  named: string | undefined,
): Promise<Done> {
  const { engine } = tender;
  const list = await openList(engine, parent, effect, named);
  const { target, isOnly } = list;
  const family = familyOf(parent, effect);
  const isRun = named !== undefined;
  const places = list.items.map((item, position): ListPlace => {
    return { position, also: typeof item === "object" ? item.also : undefined, isOnly };
  });
  const isFew = effect.count <= PACK_JOBS;
  let { unsent } = list;
  // A cancel finds the children by their first reports, so those come first.
  const isKnown =
    isRun &&
    isFew &&
    (await openKnownFamily(engine, queue, parent, effect, firstReports(list, places)));
  if (!isKnown) {
    const tally = await (isRun
      ? openTally(engine, queue, parent, effect, effect.count)
      : readTally(engine, family));
    unsent = unsent.filter((position) => !tally || !isHeardOf(tally, position));
    if (isRun) await addReports(engine, family, firstReports({ ...list, unsent }, places));
  }
  const starter = isFew ? tender.starter : undefined;

  const waiting = [parent.parent?.orders ?? [], orderIn(queue, parent) ?? []].flat();
  const link = {
    queue: queue.name,
    id: parent.id,
    ...family,
    orders: waiting.length > 0 ? waiting : undefined,
  };
  const requestAt = (position: number): JobRequest | Refusal => {
    const request = list.takeRequest(position);
    return request instanceof Refusal
      ? request
      : { ...request, parent: { ...link, ...(places[position] as ListPlace) } };
  };

  // A cancel of the parent may have come too early for some of these. Its repeat stays, for any other sender.
  const edit: Done["edit"] = (job, now) => {
    if (job.state !== "cancelled" && !job.undo) return job;
    const repeatAt = effectOf(job, "cancel", effect)?.repeatAt;
    return withEffects(job, [{ type: "cancel", ...callNameOf(effect), at: now, repeatAt }]);
  };
  // The jobs that fill the queue may be behind this parent in its order key, and so wait for these children.
  let unrefusable =
    !!link.orders && effect.fullSince !== undefined && (await hasOnlyBlocked(engine, target));
  for (let size = target.maxLength ? FIRST_SLICE : SLICE; unsent.length > 0; size *= 4) {
    const positions = unsent.splice(
      0,
      Math.min(size, SLICE, (unrefusable && target.maxLength) || SLICE),
    );
    const requests = positions.map(requestAt);
    const { jobs } = await submitBatch(engine, target, requests, { starter, unrefusable });
    unrefusable = false;
    const full = jobs.findIndex((item) => "error" in item && item.error.code === "queue_full");
    // No child will report for an item that was refused, or that has the key of another job.
    const reports = jobs.slice(0, full < 0 ? undefined : full).flatMap((item, i) => {
      const place = places[positions[i] as number] as ListPlace;
      if ("error" in item) return Promise.resolve(refusals(target, place, item.error.detail));
      const isOver = item.state && item.state !== "queued" && item.state !== "running";
      return isOver ? sharedReports(engine, target, item.id, family, place) : [];
    });
    const made = (await all(reports)).flat();
    if (made.length > 0) await report(tender, family, made);
    if (full >= 0) {
      const rest = tryLater(effect, positions[full] as number, engine.clock.now());
      return { rest: { ...rest, queue: target.name }, edit };
    }
  }
  return { edit };
}

function reportsAt(
  { position, also = [] }: ListPlace,
  report: Omit<Report, "position" | "round">,
): Report[] {
  return [position, ...also].map((position) => ({ ...report, position, round: 0 }));
}

function refusals({ name: queue }: Queue, place: ListPlace, error: string): Report[] {
  return reportsAt(place, { queue, state: "refused", error });
}

function firstReports({ target, unsent, idAt }: OpenList, places: ListPlace[]): Report[] {
  return unsent.flatMap((position) => {
    const id = idAt(position);
    const place = places[position] as ListPlace;
    return id ? reportsAt(place, { queue: target.name, state: "unfinished", id }) : [];
  });
}

/** The reports for an item whose key belongs to a job that has ended, unless that job is this child. */
async function sharedReports(
  engine: Engine,
  queue: Queue,
  id: string,
  family: Family,
  place: ListPlace,
): Promise<Report[]> {
  const job = (await readJob(engine, queue, id))?.job;
  if (isChildIn(job, family) && job?.parent?.position === place.position) return [];
  if (job && hasEnded(job)) return reportsOf(queue, job, place);
  return refusals(queue, place, `Its key belongs to the job ${id}, which is not this child.`);
}

function tryLater(effect: Effect<"children">, from: number, now: number): Effect<"children"> {
  const fullSince = from > effect.from ? now : (effect.fullSince ?? now);
  const { least, most } = FULL_RETRY_MS;
  const at = now + Math.min(most, Math.max(least, Math.ceil((now - fullSince) / 4)));
  return { ...effect, from, fullSince, at };
}
