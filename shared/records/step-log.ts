/**
 * A job's record is written whole each time, so its steps would make each write longer than the
 * last. Past a few steps they are kept apart, as one text that is cut into the fields `steps0`,
 * `steps1` and so on. An update merges, so it need only carry the fields that have changed.
 */
import { toBytes, toText } from "../base/text.js";
import type { Job, Step } from "../model/job.js";
import type { Fields } from "../storage/store.js";

const STEPS_IN_RECORD = 24;

/** The largest text of 500 steps fills about half of a row's 252 fields. */
const FIELD_BYTES = 4096;

const textOf = (steps: Step[]): Uint8Array =>
  toBytes(steps.map((step) => `${JSON.stringify(step)}\n`).join(""));

/** The job's `stepBytes` once `before` has become `after`. */
export function stepBytesOf(before: Job | undefined, { steps }: Job): number | undefined {
  if (steps.length <= STEPS_IN_RECORD) return undefined;
  return (steps === before?.steps ? before.stepBytes : undefined) ?? textOf(steps).length;
}

export function stepFields(before: Job | undefined, { steps, stepBytes }: Job): Fields {
  const fields: Fields = {};
  const stored = before?.stepBytes ? before.steps : [];
  if (!stepBytes || steps === stored) return fields;
  const changedAt = steps.findIndex((step, i) => step !== stored[i]);
  const keptBytes = changedAt < 0 ? stepBytes : textOf(steps.slice(0, changedAt)).length;
  const text = textOf(steps);
  for (let n = Math.floor(keptBytes / FIELD_BYTES); n * FIELD_BYTES < text.length; n++)
    fields[`steps${n}`] = text.subarray(n * FIELD_BYTES, (n + 1) * FIELD_BYTES);
  return fields;
}

export function decodeSteps(fields: Fields, stepBytes: number): Step[] {
  const text = new Uint8Array(stepBytes);
  for (let n = 0; n * FIELD_BYTES < stepBytes; n++)
    text.set(
      (fields[`steps${n}`] as Uint8Array).subarray(0, stepBytes - n * FIELD_BYTES),
      n * FIELD_BYTES,
    );
  return toText(text)
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line) as Step);
}
