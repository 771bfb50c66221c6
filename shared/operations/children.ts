/** Paging through a job's children. */
import { inRounds } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import type { ChildPage } from "../model/api.js";
import type { Job } from "../model/job.js";
import { statesOf, type ChildState, type Report } from "../model/tally.js";
import { familyOf } from "../model/waits.js";
import { readReports, readTallies } from "../records/family.js";

interface Paging {
  state?: ChildState;
  limit: number;
  cursor?: number;
}

const BY_URGENCY: ChildState[] = ["dead", "refused", "unfinished", "cancelled", "done"];
const WAITS_AT_ONCE = 25;

function childOf({ position, state, queue, id, error }: Report): ChildPage["jobs"][number] {
  return { position, state, queue, id, error };
}

/** One wait's children by position, or those of them in one state. `use` is by default the latest. */
export async function listChildren(
  engine: Engine,
  { incarnation }: Job,
  name: string,
  { use, state, limit, cursor = 0 }: Paging & { use?: number },
): Promise<ChildPage> {
  const serials = use
    ? [use - 1]
    : (await readTallies(engine, { incarnation })).map(
        (tally) => (tally.name === name && tally.serial) || 0,
      );
  const serial = Math.max(0, ...serials) || undefined;
  const reports = (await readReports(engine, { incarnation, wait: name, serial })).slice(cursor);
  const chosen = reports.filter((report) => report.state === (state ?? report.state));
  return {
    jobs: chosen.slice(0, limit).map(childOf),
    cursor: chosen[limit]?.position.toString(),
  };
}

/** The children of all a job's waits, dead first. It reads the reports of only the waits on the page. */
export async function listAllChildren(
  engine: Engine,
  job: Job,
  { state: wanted, limit, cursor = 0 }: Paging,
): Promise<ChildPage> {
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  const places = (await readTallies(engine, job))
    .sort((a, b) => byName(a.name, b.name) || (a.serial ?? 0) - (b.serial ?? 0))
    .flatMap((tally) => statesOf(tally).map((state, position) => ({ tally, position, state })))
    .filter(({ state }) => state === (wanted ?? state))
    .sort((a, b) => BY_URGENCY.indexOf(a.state) - BY_URGENCY.indexOf(b.state));
  const end = cursor + limit;
  const page = places.slice(cursor, end);
  const tallies = [...new Set(page.map(({ tally }) => tally))];
  const reports = await inRounds(tallies, WAITS_AT_ONCE, (tally) =>
    readReports(engine, familyOf(job, tally)),
  );
  return {
    jobs: page.flatMap(({ tally, position }) => {
      const { name, serial } = tally;
      const report = reports[tallies.indexOf(tally)]?.[position];
      return report ? { name, use: serial && serial + 1, ...childOf(report) } : [];
    }),
    cursor: end < places.length ? String(end) : undefined,
  };
}
