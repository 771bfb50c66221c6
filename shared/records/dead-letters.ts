/** The last errors of dead letters, which their index rows have so that grouping them reads no job. */
import { inRounds } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import type { LastError } from "../model/causes.js";
import type { Queue } from "../model/queue.js";
import type { Row } from "../storage/store.js";
import { errorOf, idOf, readJob } from "./rows.js";

const READS_AT_ONCE = 100;

/** By the position of the rows. One that an earlier release wrote lacks the step, until the migration has got to it. */
export async function lastErrorsOf(
  engine: Engine,
  queue: Queue,
  rows: Row[],
): Promise<LastError[]> {
  const errors = rows.map(errorOf);
  const partial = rows.flatMap((row, i) => (row.fields.cause ? [] : { row, i }));
  await inRounds(partial, READS_AT_ONCE, async ({ row, i }) => {
    const { step, codes } = (await readJob(engine, queue, idOf(row)))?.job.errors.at(-1) ?? {};
    errors[i] = { ...(errors[i] as LastError), step, codes };
  });
  return errors;
}
