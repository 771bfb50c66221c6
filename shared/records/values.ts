/** Payloads, results and step values: in the job's row when they fit, and otherwise in blobs. */
import { RawJson } from "../base/bigint-json.js";
import { describeError } from "../base/describe-error.js";
import { PermanentError } from "../base/errors.js";
import { JsonReader, NEW_JSON, parseJson } from "../base/json.js";
import { MAX } from "../base/limits.js";
import type { Payload } from "../base/payload.js";
import { strictJson } from "../base/strict-json.js";
import { clip, toBytes, toText, utf8Length } from "../base/text.js";
import { token, type Engine } from "../engine/engine.js";
import type { Job } from "../model/job.js";
import type { BlobRef, StoredJson } from "../model/stored-json.js";
import { journalOf, type Line } from "../model/journal.js";
import { listsOf } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { LIMITS } from "../storage/store.js";

/**
 * The room in a row for the payload, for the result, for a step's value, and for all lists of jobs
 * to send. With JSON escapes doubling the last three, and every other part at its limit, a row stays under 1 MiB.
 */
export const INLINE_BYTES = LIMITS.fieldBytes;

export const BLOB_PREFIX = "jobs/";

/** Ends the name of a payload's blob, which a submit writes before its job exists. */
export const PAYLOAD_ENDING = "-payload";

export function blobFolder({ storageName }: Queue, id: string): string {
  return `${BLOB_PREFIX}${storageName}/${id}/`;
}

/** A blob is written before the row that refers to it, under a name that is never used again. */
export async function putBlob(
  engine: Engine,
  queue: Queue,
  id: string,
  bytes: Uint8Array,
  ending = "",
): Promise<BlobRef> {
  const blob = blobFolder(queue, id) + token(engine) + ending;
  await engine.store.blobs.put(blob, bytes);
  return { blob, size: bytes.length };
}

/** A payload as a job's row holds it. */
export async function storePayload(
  engine: Engine,
  queue: Queue,
  id: string,
  bytes: Uint8Array,
): Promise<Job["payload"]> {
  return bytes.length > INLINE_BYTES ? putBlob(engine, queue, id, bytes, PAYLOAD_ENDING) : bytes;
}

async function getBlob(engine: Engine, { blob }: BlobRef): Promise<Uint8Array> {
  const bytes = await engine.store.blobs.get(blob);
  if (!bytes) throw new MissingBlobError(`The blob ${blob} has been deleted.`);
  return bytes;
}

/** No retry brings a blob back. */
export class MissingBlobError extends PermanentError {}

/** Gives nothing for a payload that is in a blob. */
export function inlinePayload({ payload, contentType }: Job): Payload | undefined {
  // A copy, since a handler may change its bytes while the row is still in use.
  return "blob" in payload ? undefined : { bytes: new Uint8Array(payload), contentType };
}

export async function loadPayload(engine: Engine, job: Job): Promise<Payload> {
  const { payload, contentType } = job;
  return inlinePayload(job) ?? { bytes: await getBlob(engine, payload as BlobRef), contentType };
}

/** A value as JSON that reads back the same, or else why it cannot be. `root` starts each path. */
export function toJson(
  value: unknown,
  root: string,
  maxBytes: number = MAX.bytes,
): { text?: string; fault?: string } {
  if (value === undefined) return {};
  try {
    const text = strictJson(value, root);
    if (text.length * 3 > maxBytes && utf8Length(text) > maxBytes) {
      return { fault: `it is over ${maxBytes} bytes.` };
    }
    // The reader has limits of its own, such as on the length of a number.
    new JsonReader(text, NEW_JSON).finish();
    return { text };
  } catch (error) {
    return { fault: clip(describeError(error), 500) };
  }
}

/** A result that JSON cannot hold is left out, and the job says why: its work is done all the same. */
export async function storeResult(
  engine: Engine,
  queue: Queue,
  id: string,
  value: unknown,
): Promise<Pick<Job, "result" | "resultOmitted">> {
  const { text, fault } = toJson(value, "result");
  if (fault) return { resultOmitted: `The result was left out: ${fault}` };
  return { result: await storeJson(engine, queue, id, text) };
}

export async function storeJson(
  engine: Engine,
  queue: Queue,
  id: string,
  text: string | undefined,
  inlineBytes = INLINE_BYTES,
): Promise<StoredJson | undefined> {
  if (text === undefined) return undefined;
  return utf8Length(text) <= inlineBytes ? text : putBlob(engine, queue, id, toBytes(text));
}

export async function loadText(
  engine: Engine,
  stored: StoredJson | undefined,
): Promise<string | undefined> {
  return typeof stored === "object" ? toText(await getBlob(engine, stored)) : stored;
}

export async function loadJson(engine: Engine, stored: StoredJson | undefined): Promise<unknown> {
  const text = await loadText(engine, stored);
  return text === undefined ? undefined : parseJson(text);
}

/** For a value that is only passed on in a reply. */
export async function loadRawJson(
  engine: Engine,
  stored: StoredJson | undefined,
): Promise<unknown> {
  const text = await loadText(engine, stored);
  return text === undefined ? undefined : new RawJson(text);
}

export function isBlob(value: unknown): value is BlobRef {
  return typeof value === "object" && value !== null && "blob" in value;
}

/** The blobs that some lines of a journal refer to. */
export function blobsIn(lines: Line[]): BlobRef[] {
  return lines
    .flatMap((line) =>
      "kind" in line ? [line.value, line.success?.value] : ["data" in line && line.data],
    )
    .filter(isBlob);
}

/** The blobs that a job's row refers to. The pages among them may refer to more. See job-blobs.ts. */
export function blobsOf(job: Job): BlobRef[] {
  const { pages = [], lines } = journalOf(job);
  return [
    ...blobsIn(lines),
    ...[job.payload, job.result, ...listsOf(job)].filter(isBlob),
    ...pages,
  ];
}
