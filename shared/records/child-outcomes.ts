import { stringifyJson } from "../base/json.js";
import { MAX } from "../base/limits.js";
import type { Engine } from "../engine/engine.js";
import type { ChildOutcome } from "../model/api.js";
import type { KnownFamily, Report } from "../model/tally.js";
import type { Family } from "../model/job.js";
import { sizeOf } from "../model/stored-json.js";
import { readReports } from "./family.js";
import { loadText } from "./values.js";

/** The children's outcomes without their results, and as JSON with them. Gives nothing if one has been redriven since the tally was read. */
export async function collectOutcomes(
  engine: Engine,
  family: Family,
  known?: KnownFamily,
): Promise<{ outcomes: ChildOutcome[]; text: string } | undefined> {
  let bytes = 0;
  const keep = (found: Report): Report => {
    const size = sizeOf(found.result ?? "");
    if (bytes + size > MAX.bytes) {
      const resultOmitted = `The results together are over ${MAX.bytes} bytes. Read this job by its id.`;
      return { ...found, result: undefined, resultOmitted };
    }
    bytes += size;
    return found;
  };
  const outcomes: ChildOutcome[] = [];
  const texts: string[] = [];
  const reports = known?.reports.map(keep) ?? (await readReports(engine, family, keep));
  for (const { state, id, error, resultOmitted, job, result } of reports) {
    if (state === "unfinished") return undefined;
    const rest = stringifyJson({ state, id, error, resultOmitted, job });
    const text = await loadText(engine, result);
    outcomes.push({ state, error });
    texts.push(text === undefined ? rest : `${rest.slice(0, -1)},"result":${text}}`);
  }
  return { outcomes, text: `[${texts.join()}]` };
}
