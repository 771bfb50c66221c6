/**
 * A parent's rows about its children, in the partition `family|<the parent's incarnation>`:
 *
 *     tally|<wait>             how far the children of one wait are
 *     report|<wait>|<time>…    the reports that were made together
 *
 * Reports are stored before the tally counts them, so a complete tally means that all are there.
 */
import { all, inRounds } from "../base/tasks.js";
import { token, type Engine } from "../engine/engine.js";
import { ageOf, newTally, withReports, type Report, type Tally } from "../model/tally.js";
import { decodeRecord } from "../model/format.js";
import { labelHash } from "../model/ids.js";
import type { Family, Job, ParentLink, Snapshot } from "../model/job.js";
import { callNameOf, type CallName } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { familyOf, isSameFamily, waitForFamily } from "../model/waits.js";
import { prefixRange, scan } from "../storage/scan.js";
import { skipConflict } from "../storage/store.js";
import {
  APP_PARTITION,
  updateDocument,
  listDocuments,
  putDocument,
  readDocument,
  type Address,
} from "./documents.js";
import { findAnyQueue } from "./queue-records.js";
import { readJob } from "./rows.js";

/** The JSON of one row's reports, in characters. With three bytes for each, that fits a row. */
export const ROW_CHARACTERS = 150_000;

/** The rows of a page, each of which may have half a megabyte. */
export const PAGE_ROWS = 100;

const partitionOf = (incarnation: string): string => `family|${incarnation}`;
const blobPrefix = (incarnation: string): string => `results/${incarnation}/`;
const hashOf = ({ wait, serial }: Family): string => labelHash(wait) + (serial ? `.${serial}` : "");
export const reportPrefix = (family: Family): string => `report|${hashOf(family)}|`;

export function newReportAddress(engine: Engine, family: Family): Address {
  const key = reportPrefix(family) + new Date(engine.clock.now()).toISOString() + token(engine);
  return { partition: partitionOf(family.incarnation), key };
}

export function tallyAddress(family: Family): Address {
  return { partition: partitionOf(family.incarnation), key: `tally|${hashOf(family)}` };
}

/** Names a family among those of all parents. */
export function familyKey(family: Family): string {
  return `${family.incarnation} ${hashOf(family)}`;
}

export function isChildIn(job: Job | undefined, family: Family): boolean {
  return !!job?.parent && isSameFamily(job.parent, family);
}

export function readTally(engine: Engine, family: Family): Promise<Tally | undefined> {
  return readDocument(engine, tallyAddress(family));
}

export async function readTallies(
  engine: Engine,
  { incarnation }: Pick<Job, "incarnation">,
): Promise<Tally[]> {
  const rows = await scan(
    engine.store.table,
    partitionOf(incarnation),
    prefixRange("tally|"),
    Infinity,
  );
  return rows.map(({ fields }) => decodeRecord<Tally>(fields));
}

export function editTally(
  engine: Engine,
  family: Family,
  edit: (tally: Tally | undefined) => Tally | undefined,
): Promise<Tally | undefined> {
  return updateDocument(engine, tallyAddress(family), edit);
}

/** Makes the tally of a wait for `count` children if there is none, and has it name the parent where it is now. */
export async function openTally(
  engine: Engine,
  queue: Queue,
  job: Job,
  wait: CallName,
  count: number,
): Promise<Tally> {
  const parent = { queue: queue.name, id: job.id };
  const made = newTally(callNameOf(wait), parent, count, engine.clock.now());
  return (await editTally(engine, familyOf(job, wait), (tally = made) => ({
    ...tally,
    parent,
  }))) as Tally;
}

/** Stores reports, and returns the tally that counts them. There is none once the parent has been removed. */
export async function addReports(
  engine: Engine,
  family: Family,
  reports: Report[],
): Promise<Tally | undefined> {
  const rows: Report[][] = [];
  let characters = Infinity;
  for (const made of reports) {
    const report = await withOwnResult(engine, family, made);
    const { length } = JSON.stringify(report);
    if (characters + length > ROW_CHARACTERS) {
      rows.push([]);
      characters = 0;
    }
    characters += length;
    rows.at(-1)?.push(report);
  }
  await all(rows.map((row) => putDocument(engine, newReportAddress(engine, family), row)));
  const tally = await editTally(
    engine,
    family,
    (stored) => stored && withReports(stored, reports, engine.clock.now()),
  );
  if (!tally) await removeFamily(engine, family);
  return tally;
}

/** A child's blobs go when it does, so the parent gets a copy. */
async function withOwnResult(
  engine: Engine,
  { incarnation }: Family,
  report: Report,
): Promise<Report> {
  const { result } = report;
  if (typeof result !== "object") return report;
  const bytes = await engine.store.blobs.get(result.blob);
  if (!bytes)
    return { ...report, result: undefined, resultOmitted: "The result's blob has been deleted." };
  const blob = blobPrefix(incarnation) + token(engine);
  await engine.store.blobs.put(blob, bytes);
  return { ...report, result: { ...result, blob } };
}

/** Each child's latest report, by position. `keep` says what to hold of each, so that not all results need be in memory. */
export async function readReports(
  engine: Engine,
  family: Family,
  keep: (report: Report) => Report = (report) => ({ ...report, result: undefined }),
): Promise<Report[]> {
  const latest: Report[] = [];
  let cursor: string | undefined;
  do {
    const range = { ...prefixRange(reportPrefix(family)), limit: PAGE_ROWS, cursor };
    const page = await engine.store.table.list(partitionOf(family.incarnation), range);
    for (const report of page.items.flatMap(({ fields }) => decodeRecord<Report[]>(fields))) {
      const known = latest[report.position];
      // A child that was yet to be sent when its queue was renamed has a second first report.
      const isRenamed = known && ageOf(known) === 0 && known.queue !== report.queue;
      if (!known || isRenamed || ageOf(report) > ageOf(known))
        latest[report.position] = keep(report);
    }
    cursor = page.cursor;
  } while (cursor !== undefined);
  return latest;
}

/** The job that a tally belongs to, where it is now. */
export async function readParent(
  engine: Engine,
  { incarnation }: Pick<Job, "incarnation">,
  tally: Tally | undefined,
): Promise<{ queue: Queue; known: Snapshot } | undefined> {
  const queue = tally && (await findAnyQueue(engine, tally.parent.queue));
  const known = queue && (await readJob(engine, queue, tally.parent.id));
  return queue && known?.job.incarnation === incarnation ? { queue, known } : undefined;
}

/**
 * Where a child's parent is, and whether it `waits` for the child or would once it is redriven. One
 * that no longer does may still be deciding what to do about the child's failure, unless it `hasLeft`.
 */
export function findParent(
  engine: Engine,
  link: ParentLink,
): Promise<{ queue: string; id: string; waits: boolean; hasLeft: boolean }> {
  return engine.batches.share(`parent ${familyKey(link)}`, async () => {
    const tally = await readTally(engine, link);
    const job = (await readParent(engine, link, tally))?.known.job;
    const { queue, id } = tally?.parent ?? link;
    const wait = job && waitForFamily(job, link);
    const isOver = !job || job.state === "done" || job.state === "cancelled" || !!job.undo;
    // Further up, a job may have made up for this one's failure.
    const above = job?.state === "dead" && job.parent && (await findParent(engine, job.parent));
    const hasLeft =
      isOver || !!wait?.isAbandoned || (job.state === "dead" && !!job.parent?.hasLeft);
    return { queue, id, waits: !!wait && !hasLeft && (!above || above.waits), hasLeft };
  });
}

/** Has a parent's tallies name the place that it has moved to. */
export async function moveFamily(engine: Engine, queue: Queue, job: Job): Promise<void> {
  const parent = { queue: queue.name, id: job.id };
  for (const { name, serial } of await readTallies(engine, job))
    await editTally(
      engine,
      { incarnation: job.incarnation, wait: name, serial },
      (tally) => tally && { ...tally, parent },
    );
}

/** Deletes all that a parent was told. */
export async function removeFamily(
  engine: Engine,
  { incarnation }: Pick<Job, "incarnation">,
): Promise<void> {
  const { table, blobs } = engine.store;
  let cursor: string | undefined;
  do {
    const page = await blobs.list(blobPrefix(incarnation), cursor);
    await inRounds(page.items, PAGE_ROWS, ({ name }) => blobs.delete(name));
    cursor = page.cursor;
  } while (cursor !== undefined);
  const partition = partitionOf(incarnation);
  for (let rows; (rows = await scan(table, partition, prefixRange(""), PAGE_ROWS)).length > 0;) {
    await table
      .commit(
        partition,
        rows.map(({ key }) => ({ type: "delete", key })),
      )
      .catch(skipConflict);
  }
}

const DISCARDED_PREFIX = "discarded|";

/** By this long after its mark, a discard has removed its job or never will, and no late write will land. */
const DISCARD_MS = 60 * 60_000;

/**
 * Call this before a parent is discarded. A redrive may win instead, so the family's rows can only go
 * after the job has. The mark lets `collectFamilies` find them if a crash comes in between.
 * It does the same for a row that storage writes late, after a parent with a short retention has gone.
 */
export function markRemoval(engine: Engine, { incarnation }: Job): Promise<void> {
  const key = DISCARDED_PREFIX + incarnation;
  return putDocument(engine, { partition: APP_PARTITION, key }, { at: engine.clock.now() });
}

/** Finishes the discards that were cut short, and deletes the marks of all that are over. */
export async function collectFamilies(engine: Engine): Promise<void> {
  const marks = await listDocuments<{ at?: number }>(engine, DISCARDED_PREFIX);
  for (const { name: incarnation, etag, value } of marks) {
    const [tally] = await readTallies(engine, { incarnation });
    if (!(await readParent(engine, { incarnation }, tally)))
      await removeFamily(engine, { incarnation });
    if (engine.clock.now() < (value.at ?? 0) + DISCARD_MS) continue;
    await engine.store.table.delete(APP_PARTITION, DISCARDED_PREFIX + incarnation, etag);
  }
}
