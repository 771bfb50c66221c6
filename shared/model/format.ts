import { toBytes, toText } from "../base/text.js";
import { LIMITS, StorageError, type Fields } from "../storage/store.js";
import { withAllFields, type StoredNames } from "./job-shape.js";
import type { Job } from "./job.js";

/**
 * The newest format that this code reads. Each row and wake-up is stamped with the lowest format
 * that can handle it rightly, so that during a deployment the old code still runs all that it can.
 */
export const FORMAT = 2;

/** During a deployment, old code meets rows of a newer format. It leaves them to the new code. */
export class NewerFormatError extends StorageError {
  override name = "NewerFormatError";

  constructor(format: number) {
    super(`A row has format ${format}, and this version of Quayside reads up to ${FORMAT}.`);
  }
}

/** A record as JSON, in as many binary fields as it needs. */
export function encodeRecord(record: object, format = 1): Fields {
  const bytes = toBytes(JSON.stringify(record));
  const size = bytes.length;
  const part0 = size > LIMITS.fieldBytes ? bytes.subarray(0, LIMITS.fieldBytes) : bytes;
  const fields: Fields = { format: String(format), size: String(size), part0 };
  for (let part = 1; part * LIMITS.fieldBytes < size; part++) {
    const start = part * LIMITS.fieldBytes;
    fields[`part${part}`] = bytes.subarray(start, start + LIMITS.fieldBytes);
  }
  return fields;
}

export function isNewer(fields: Fields): boolean {
  return Number(fields.format) > FORMAT;
}

/** For `catch`, in a list: a row of a newer format counts as missing. */
export function skipNewer(error: unknown): undefined {
  if (error instanceof NewerFormatError) return undefined;
  throw error;
}

/** An update merges, so parts of an earlier and longer record may remain. `size` excludes them. */
export function decodeRecord<T>(fields: Fields): T {
  if (isNewer(fields)) throw new NewerFormatError(Number(fields.format));
  const bytes = new Uint8Array(Number(fields.size));
  for (let part = 0; part * LIMITS.fieldBytes < bytes.length; part++) {
    bytes.set(fields[`part${part}`] as Uint8Array, part * LIMITS.fieldBytes);
  }
  return JSON.parse(toText(bytes)) as T;
}

/** A job's JSON, in which two fields have other names than in the code. */
export type StoredJob = Omit<Job, "blocked" | "lastResult"> & StoredNames;

export function toStored(job: Job): StoredJob {
  const stored: Job & StoredNames = { ...job };
  stored.behind = job.blocked;
  stored.verdict = job.lastResult;
  stored.blocked = stored.lastResult = undefined;
  return stored;
}

export function fromStored(stored: StoredJob): Job {
  const job = withAllFields<Job>(stored);
  job.blocked = stored.behind;
  job.lastResult = stored.verdict;
  job.behind = job.verdict = undefined;
  return job;
}

/** The lowest format whose code handles this job rightly. */
export function formatOf(job: StoredJob & Pick<Job, "blocked">): number {
  const isNew =
    job.sends ??
    job.movingTo ??
    job.cancelRequested ??
    job.stepBytes ??
    job.owedSince ??
    job.hasChildren ??
    job.events ??
    (job.state === "done" ? undefined : (job.lane ?? job.debounce ?? job.parent ?? job.waits)) ??
    (job.state === "running" ? job.slotsIn : undefined) ??
    ((job.state === "dead" && (job.blocked ?? job.behind)) ||
      job.steps.some(({ encoding, wait }) => encoding ?? wait));
  return isNew ? 2 : 1;
}
