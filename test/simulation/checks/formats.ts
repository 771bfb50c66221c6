/** A row has the lowest format that handles it rightly, so that 0.1.0 can work beside today's code. */
import type { RowChange } from "../engine.js";
import type { World } from "../model/world.js";
import type { Entry } from "./ledger.js";

/** Written apart from the engine's own rule, so that each checks the other. */
function needsFormat2({ job, life }: Entry) {
  const richStep = job.steps.some(({ name }) => name === "rich" || name === "unstorable");
  // A rich value that 0.1.0 stored is JSON, so such a row may have either format.
  const marked = job.movingTo || job.cancelRequested || job.sends?.length > 0;
  const isLabelled = job.state !== "done" && (job.lane || job.debounce || job.parent || job.waits);
  const hasWaited =
    job.steps.some(({ wait }) => wait) || job.events || job.hasChildren || job.owedSince;
  const hasOtherSlots = job.state === "running" && job.slotsIn;
  if (marked || hasWaited || isLabelled || hasOtherSlots || (job.state === "dead" && job.blocked))
    return true;
  return richStep && life.ranOnOld ? undefined : richStep;
}

export function checkJobFormat(world: World, entry: Entry, { before, after }: RowChange) {
  const { id } = entry.job;
  const newer = [before, after].map((row) => Number(row?.fields.format) > 1);
  const intrudes = world.caller.instance.build.old && newer[0];
  world.check(!intrudes, "0.1.0 is never led to write a newer row", id);
  if (!after) return;
  const right = (needsFormat2(entry) ?? newer[1]) === newer[1];
  world.check(right, "a job has format 2 exactly while 0.1.0 would mishandle it", id);
  if (newer[0] && !newer[1]) world.count("row back in format 1");
}

/** One newer record in a list would stop every publish and sweep of 0.1.0. */
export function checkDocumentFormat(world: World, { key, after }: RowChange) {
  const listed = after && /^(queue|topic|remains)\|/.test(key);
  world.check(!listed || after.fields.format === "1", "0.1.0 can read what it lists", key);
}
