/**
 * A family is known while its parent's run is here, and this instance has made every write to it. Its
 * reports and its tally are then written in one transaction, and neither is read. Any failure, such as
 * a conflict with another instance, makes it unknown, and the caller goes the usual way of family.ts.
 *
 * A child of a known family costs six writes: the parent's wait, the tally, the child's insert, its
 * outcome, its report, and the emptying of its outbox. The end of the wait goes with the parent's next
 * write.
 */
import type { Engine } from "../engine/engine.js";
import { encodeRecord } from "../model/format.js";
import type { Family, Job } from "../model/job.js";
import { callNameOf, type Effect } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { ageOf, newTally, withReports } from "../model/tally.js";
import type { KnownFamily, Report, Tally } from "../model/tally.js";
import { familyOf } from "../model/waits.js";
import type { Operation } from "../storage/store.js";
import { familyKey, newReportAddress, ROW_CHARACTERS, tallyAddress } from "./family.js";
import { retryable } from "./retry.js";
import { isBlob } from "./values.js";

/** Stores a new tally with its first reports, and says whether it did. The caller's run must forget the family. */
export async function openKnownFamily(
  engine: Engine,
  queue: Queue,
  parent: Job,
  effect: Effect<"children">,
  reports: Report[],
): Promise<boolean> {
  const family = familyOf(parent, effect);
  const address = { queue: queue.name, id: parent.id };
  const tally = newTally(callNameOf(effect), address, effect.count, engine.clock.now());
  const known: KnownFamily = { tally, reports: [] };
  const isOpened = await write(engine, family, known, reports);
  if (isOpened) engine.families.set(familyKey(family), known);
  return isOpened;
}

/** Stores reports if their family is known, and gives the tally that counts them. */
export async function addKnownReports(
  engine: Engine,
  family: Family,
  reports: Report[],
): Promise<Tally | undefined> {
  const known = engine.families.get(familyKey(family));
  if (!known) return undefined;
  if (await write(engine, family, known, reports)) return known.tally;
  forgetFamily(engine, family);
  return undefined;
}

export function forgetFamily(engine: Engine, family: Family): void {
  engine.families.delete(familyKey(family));
  engine.news.emit(familyKey(family));
}

async function write(
  engine: Engine,
  family: Family,
  known: KnownFamily,
  reports: Report[],
): Promise<boolean> {
  if (reports.some(({ result }) => isBlob(result))) return false;
  if (JSON.stringify(reports).length > ROW_CHARACTERS) return false;
  const { partition, key } = tallyAddress(family);
  const tally = withReports(known.tally, reports, engine.clock.now());
  const { etag } = known;
  const fields = encodeRecord(tally);
  const operations: Operation[] = [
    etag ? { type: "update", key, fields, etag } : { type: "insert", key, fields },
    { type: "upsert", key: newReportAddress(engine, family).key, fields: encodeRecord(reports) },
  ];
  try {
    [known.etag] = await engine.store.table.commit(partition, operations);
  } catch (error) {
    retryable(error);
    return false;
  }
  known.tally = tally;
  for (const report of reports) {
    const last = known.reports[report.position];
    if (!last || ageOf(report) > ageOf(last)) known.reports[report.position] = report;
  }
  return true;
}
