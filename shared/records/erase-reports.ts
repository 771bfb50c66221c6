/** Takes what an erased child said out of its parent's family. Its state and its id stay, so the tally holds. */
import { inRounds } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { decodeRecord, encodeRecord } from "../model/format.js";
import type { Family, ParentLink } from "../model/job.js";
import type { Report } from "../model/tally.js";
import { prefixRange } from "../storage/scan.js";
import { skipConflict, type Row } from "../storage/store.js";
import { familyKey, PAGE_ROWS, reportPrefix, tallyAddress } from "./family.js";
import { isBlob } from "./values.js";

const ERASED = "The job was erased.";

function emptied({ position, round, state, queue, id, isLone }: Report): Report {
  const kept = { position, round, state, queue, id, isLone };
  if (state === "unfinished") return kept;
  return state === "done" ? { ...kept, resultOmitted: ERASED } : { ...kept, error: ERASED };
}

/** The children of one family that are erased together share a pass over its rows. */
export function eraseReports(engine: Engine, link: ParentLink): Promise<void> {
  const own = [link.position, ...(link.also ?? [])];
  return engine.batches.add<number[], void>(`erase ${familyKey(link)}`, own, async (tickets) => {
    const positions = new Set(tickets.flatMap(({ item }) => item));
    const { partition } = tallyAddress(link);
    const range = { ...prefixRange(reportPrefix(link)), limit: PAGE_ROWS };
    let cursor: string | undefined;
    do {
      const page = await engine.store.table.list(partition, { ...range, cursor });
      await inRounds(page.items, PAGE_ROWS, (row) => eraseInRow(engine, link, row, positions));
      cursor = page.cursor;
    } while (cursor !== undefined);
    for (const { resolve } of tickets) resolve();
  });
}

async function eraseInRow(
  engine: Engine,
  family: Family,
  found: Row,
  positions: Set<number>,
): Promise<void> {
  const { table, blobs } = engine.store;
  const { partition } = tallyAddress(family);
  const { key } = found;
  const isErased = ({ position }: Report): boolean => positions.has(position);
  for (let row: Row | undefined = found; row; row = await table.get(partition, key)) {
    const reports = decodeRecord<Report[]>(row.fields);
    const next = reports.map((report) => (isErased(report) ? emptied(report) : report));
    if (JSON.stringify(next) === JSON.stringify(reports)) return;
    // The blobs go first, since only this row names them.
    for (const { result } of reports.filter(isErased))
      if (isBlob(result)) await blobs.delete(result.blob);
    // An update merges, so each part of the longer record is overwritten.
    const blanks = Object.fromEntries(Object.keys(row.fields).map((name) => [name, "erased"]));
    const fields = { ...blanks, ...encodeRecord(next) };
    const update = { type: "update", key, fields, etag: row.etag } as const;
    if (await table.commit(partition, [update]).catch(skipConflict)) return;
  }
}
