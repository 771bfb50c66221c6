/** The children of one `job.run` or `job.runMany`: sending them, and collecting how they ended. */
import { orRefusal, Refusal } from "../base/errors.js";
import { stringifyJson } from "../base/json.js";
import { MAX } from "../base/limits.js";
import { PayloadChecks } from "../base/payload.js";
import { all, chunks, groupBy } from "../base/tasks.js";
import { utf8Length } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { cancelChildren, PARALLEL_CHANGES, report, reportsOf } from "../enqueue/family.js";
import { changeJob, settleDebts } from "../enqueue/follow-up.js";
import type { JobRequest } from "../enqueue/new-job.js";
import { submitBatch } from "../enqueue/submit.js";
import type { ChildOutcome } from "../model/api.js";
import { isHeardOf, newTally, type Report, type Tally } from "../model/family.js";
import { orderIn } from "../model/ids.js";
import { hasEnded, type Job } from "../model/job.js";
import type { Begun, Wait } from "../model/journal.js";
import type { Queue } from "../model/queue.js";
import { redrive } from "../model/transitions.js";
import { familyNameOf } from "../model/waits.js";
import { addReports, editTally, isChildIn, readReports, type Family } from "../records/family.js";
import { findAnyQueue } from "../records/queue-records.js";
import { readJob } from "../records/rows.js";
import { loadText } from "../records/values.js";
import { destinationOf, idIn, requestFrom, storedItem, type StoredItem } from "./send-list.js";

interface List {
  isOnly?: boolean;
  /** Text is why that item cannot be sent. A number is the position of an earlier item that it repeats. */
  items: (StoredItem | string | number)[];
}

type Unsent = NonNullable<Wait["unsent"]>;

/** A queue with `maxLength` is offered this many at first, since each offer costs a read. */
const FIRST_SLICE = 16;

/** Fewer than a batch sends at once, since the parent's list is in memory too. */
const SLICE = 500;

/** Children that find their queue full are tried again after a quarter of the time that it has been, within these bounds. */
const FULL_RETRY_MS = { least: 5000, most: 300_000 };

export function familyOf({ incarnation }: Job, wait: Begun): Family {
  return { incarnation, ...familyNameOf(wait) };
}

/** An item with the key and payload of an earlier one is not sent, and gets that one's outcome. */
export async function childList(
  { schema }: Queue,
  requests: (JobRequest | Refusal)[],
  isOnly: boolean,
): Promise<string> {
  const items: List["items"] = requests.map((item) =>
    "payload" in item ? storedItem(item) : item.message,
  );
  const scopedKeyAt = (position: number): string | undefined => {
    const { key, orderKey, tenant } = (items[position] as Partial<StoredItem>).options ?? {};
    return typeof key === "string" ? JSON.stringify([key, orderKey, tenant]) : undefined;
  };
  const checks = new PayloadChecks();
  const fingerprintAt = (position: number): Promise<string | Refusal> =>
    orRefusal(() => checks.fingerprint((requests[position] as JobRequest).payload, schema));
  for (const [key, [first = 0, ...later]] of groupBy(items.keys(), scopedKeyAt)) {
    if (key === undefined || later.length === 0) continue;
    const fingerprint = await fingerprintAt(first);
    for (const position of later) {
      if ((await fingerprintAt(position)) !== fingerprint) continue;
      ((items[first] as StoredItem).also ??= []).push(position);
      items[position] = first;
    }
  }
  return JSON.stringify({ isOnly: isOnly || undefined, items } satisfies List);
}

/** Makes the tally if there is none, and has it name the parent where it is now. */
export async function openTally(
  engine: Engine,
  queue: Queue,
  job: Job,
  wait: Wait,
): Promise<Tally> {
  const parent = { queue: queue.name, id: job.id };
  const made = newTally(familyNameOf(wait), parent, wait.unsent?.count ?? 0, engine.clock.now());
  return (await editTally(engine, familyOf(job, wait), (tally = made) => ({
    ...tally,
    parent,
  }))) as Tally;
}

/**
 * Sends the children that are not stored yet, as far as their queue has capacity, and returns how the
 * wait changes. It is safe to repeat. A run of the handler passes `named`, the queue that it names, and
 * the tally. Then the children's ids are noted first, so that a cancel finds them all.
 */
export async function sendChildren(
  engine: Engine,
  queue: Queue,
  job: Job,
  wait: Begun,
  unsent: Unsent,
  named?: string,
  tally?: Tally,
): Promise<Pick<Wait, "unsent" | "until">> {
  const family = familyOf(job, wait);
  const { isOnly, items } = await loadList(engine, unsent);
  const idsIn = (queue: string): string[] =>
    items.map((item, i) => (typeof item === "object" ? idIn(queue, item, job, wait, i) : ""));
  const { destination: target, sent } = await destinationOf(engine, unsent.queue, named, idsIn);
  const isSent = (i: number): boolean =>
    i < unsent.from || sent.has(i) || (!!tally && isHeardOf(tally, i));
  const rest = [...items.keys()].filter((i) => !isSent(i) && typeof items[i] !== "number");
  const repeats = items.map((item) => (typeof item === "object" ? item.also : undefined));
  if (named !== undefined) await noteIds(engine, family, target, rest, repeats, idsIn);

  const waiting = [job.parent?.orders ?? [], orderIn(queue, job) ?? []].flat();
  const orders = waiting.length > 0 ? waiting : undefined;
  const { id } = job;
  const requestAt = (position: number): JobRequest | Refusal => {
    const item = items[position] as StoredItem | string;
    // Each item is asked for once, so its memory can go.
    items[position] = "";
    if (typeof item === "string") return new Refusal("invalid_request", item);
    const { payload, options, ownKey } = requestFrom(item, job, wait, position);
    const parent = { queue: queue.name, id, ...family, position, also: item.also, isOnly, orders };
    return { payload, options, ownKey, parent };
  };

  for (let size = target.maxLength ? FIRST_SLICE : SLICE; rest.length > 0; size *= 4) {
    const positions = rest.splice(0, Math.min(size, SLICE));
    const { jobs } = await submitBatch(engine, target, positions.map(requestAt));
    const full = jobs.findIndex((item) => "error" in item && item.error.code === "queue_full");
    // No child will report for an item that was refused, or that has the key of another job.
    const reports = jobs.slice(0, full < 0 ? undefined : full).flatMap((item, i) => {
      const position = positions[i] as number;
      const place = { position, also: repeats[position], isOnly };
      if ("error" in item) return Promise.resolve(refusals(target, place, item.error.detail));
      const isOver = item.state && item.state !== "queued" && item.state !== "running";
      return isOver ? sharedReports(engine, target, item.id, family, place) : [];
    });
    const made = (await all(reports)).flat();
    if (made.length > 0) await report(engine, family, made, changeJob);
    if (full >= 0)
      return tryLater(
        { ...unsent, queue: target.name },
        positions[full] as number,
        engine.clock.now(),
      );
  }
  return { unsent: undefined, until: undefined };
}

type Place = Parameters<typeof reportsOf>[2];

function refusals({ name: queue }: Queue, { position, also = [] }: Place, error: string): Report[] {
  return [position, ...also].map((position) => ({
    position,
    round: 0,
    queue,
    state: "refused",
    error,
  }));
}

/** The reports for an item whose key belongs to a job that has ended, unless that job is this child. */
async function sharedReports(
  engine: Engine,
  queue: Queue,
  id: string,
  family: Family,
  place: Place,
): Promise<Report[]> {
  const job = (await readJob(engine, queue, id))?.job;
  if (isChildIn(job, family) && job.parent?.position === place.position) return [];
  const found: Job | undefined = job;
  if (found && hasEnded(found)) return reportsOf(queue, { ...found, round: 0 }, place);
  return refusals(queue, place, `Its key belongs to the job ${id}, which is not this child.`);
}

async function loadList(engine: Engine, { list }: Unsent): Promise<List> {
  return JSON.parse((await loadText(engine, list)) as string) as List;
}

async function noteIds(
  engine: Engine,
  family: Family,
  { name: queue }: Queue,
  positions: number[],
  repeats: (number[] | undefined)[],
  idsIn: (queue: string) => string[],
): Promise<void> {
  const ids = idsIn(queue);
  const reports = positions.flatMap((first): Report[] => {
    const id = ids[first];
    const places = id ? [first, ...(repeats[first] ?? [])] : [];
    return places.map((position) => ({ position, round: 0, queue, state: "unfinished", id }));
  });
  await addReports(engine, family, reports);
}

function tryLater(unsent: Unsent, from: number, now: number): Pick<Wait, "unsent" | "until"> {
  const fullSince = from > unsent.from ? now : (unsent.fullSince ?? now);
  const { least, most } = FULL_RETRY_MS;
  const until = now + Math.min(most, Math.max(least, Math.ceil((now - fullSince) / 4)));
  return { unsent: { ...unsent, from, fullSince }, until };
}

/** Cancels the children if their parent was cancelled while they were being sent. That cancel may have come too early for some. */
export async function cancelIfUnwanted(engine: Engine, queue: Queue, id: string): Promise<void> {
  const job = (await readJob(engine, queue, id))?.job;
  if (job) await cancelChildren(engine, queue, job, changeJob);
}

/** Redrives the children that are dead, and brings the tally up to their states. */
export async function redriveChildren(engine: Engine, family: Family): Promise<void> {
  const redriveOne = async (last: Report): Promise<Report[]> => {
    const { id = "", position, round, job: status } = last;
    const queue = await findAnyQueue(engine, last.queue);
    const found = await readJob(engine, queue, id);
    if (!found) return [];
    const place = { position, isOnly: !!status };
    // A job that the item only shares is not this parent's to redrive, but may have been mended.
    if (!isChildIn(found.job, family)) {
      const job: Job = found.job;
      return job.state === "done" ? reportsOf(queue, { ...job, round: round + 1 }, place) : [];
    }
    const known = await settleDebts(engine, queue, found);
    const decide = (job: Job | undefined, now: number): Job | undefined =>
      redrive(job, Infinity, now);
    const { current } = await changeJob(engine, queue, { id, known, decide });
    return current ? reportsOf(queue, current.job, place) : [];
  };
  const dead = (await readReports(engine, family)).filter(({ state }) => state === "dead");
  for (const round of chunks(dead, PARALLEL_CHANGES))
    await report(engine, family, (await all(round.map(redriveOne))).flat(), changeJob);
}

/** The children's outcomes without their results, and as JSON with them. Gives nothing if one has been redriven since the tally was read. */
export async function collectOutcomes(
  engine: Engine,
  family: Family,
): Promise<{ outcomes: ChildOutcome[]; text: string } | undefined> {
  let bytes = 0;
  const keep = (found: Report): Report => {
    const { result = "" } = found;
    const size = typeof result === "string" ? utf8Length(result) : result.size;
    if (bytes + size > MAX.bytes) {
      const resultOmitted = `The results together are over ${MAX.bytes} bytes. Read this job by its id.`;
      return { ...found, result: undefined, resultOmitted };
    }
    bytes += size;
    return found;
  };
  const outcomes: ChildOutcome[] = [];
  const texts: string[] = [];
  for (const { state, id, error, resultOmitted, job, result } of await readReports(
    engine,
    family,
    keep,
  )) {
    if (state === "unfinished") return undefined;
    const rest = stringifyJson({ state, id, error, resultOmitted, job });
    const text = await loadText(engine, result);
    outcomes.push({ state, error });
    texts.push(text === undefined ? rest : `${rest.slice(0, -1)},"result":${text}}`);
  }
  return { outcomes, text: `[${texts.join()}]` };
}
