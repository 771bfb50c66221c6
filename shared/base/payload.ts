// Node's own decoder reads windows-1252 as Latin-1 in some versions, which loses € and quotes.
import { normalizeEncoding, TextDecoder } from "@exodus/bytes/encoding-browser.js";
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { describeError } from "./describe-error.js";
import { describeIssues, Refusal } from "./errors.js";
import { canonicalJson, parseJson } from "./json.js";
import { asUtf8, copyBytes, isBytes, strictJson } from "./strict-json.js";
import { digest, quote, toBytes } from "./text.js";

export interface Payload {
  bytes: Uint8Array;
  contentType: string;
}

export const JSON_TYPE = "application/json";
export const TEXT_TYPE = "text/plain; charset=utf-8";
export const BYTES_TYPE = "application/octet-stream";

const JSON_TYPES = /^\s*(application\/json|text\/json|[^;]*\+json)\s*(;|$)/i;
const TEXT_TYPES = /^\s*(text\/|application\/x-www-form-urlencoded\s*(;|$))/i;

export function jsonPayload(text: string): Payload {
  return { bytes: toBytes(text), contentType: JSON_TYPE };
}

/** Bytes stay bytes, and so does a string that is given a content type. All else is JSON. */
export function payloadOf(data: unknown, contentType?: string): Payload {
  if (isBytes(data)) return { bytes: copyBytes(data), contentType: contentType ?? BYTES_TYPE };
  if (typeof data === "string" && contentType)
    return { bytes: toBytes(data), contentType: asUtf8(contentType) };
  if (data === undefined) throw new Refusal("empty_payload", "The payload is undefined.");
  let text: string;
  try {
    text = strictJson(data, "data");
  } catch (error) {
    throw new Refusal("invalid_json", `The payload cannot be JSON: ${describeError(error)}`);
  }
  return { bytes: toBytes(text), contentType: asUtf8(contentType ?? JSON_TYPE) };
}

function charsetOf({ contentType }: Payload): string {
  return /;\s*charset="?([^\s";]+)/i.exec(contentType)?.[1] ?? "utf-8";
}

/** The payload in its declared charset. Bytes that are not valid there are refused. */
export function strictText(payload: Payload): string {
  const charset = charsetOf(payload);
  try {
    return new TextDecoder(charset, { fatal: true }).decode(payload.bytes);
  } catch {
    const advice = "Declare its charset in Content-Type, or send it as application/octet-stream.";
    throw new Refusal("invalid_request", `The body is not ${quote(charset)} text. ${advice}`);
  }
}

/** The payload as text, whatever its type. Bytes that are not text become U+FFFD. */
export function looseText(payload: Payload): string {
  // Binary types often come with `charset=binary`, which names no encoding.
  return new TextDecoder(normalizeEncoding(charsetOf(payload)) ?? "utf-8").decode(payload.bytes);
}

function isJson(payload: Payload, schema: StandardSchemaV1 | undefined): boolean {
  return schema !== undefined || JSON_TYPES.test(payload.contentType);
}

/** What a handler sees as `job.data`. Refuses a payload that is malformed or fails the schema. */
export async function dataOf(payload: Payload, schema?: StandardSchemaV1): Promise<unknown> {
  if (!isJson(payload, schema)) {
    return TEXT_TYPES.test(payload.contentType) ? strictText(payload) : payload.bytes;
  }
  const value = parseJson(strictText(payload));
  if (!schema) return value;
  let result: StandardSchemaV1.Result<unknown>;
  try {
    result = await schema["~standard"].validate(value);
  } catch (error) {
    throw new Refusal("schema_failed", `The schema threw ${quote(describeError(error), 300)}.`);
  }
  if (result.issues) throw new Refusal("schema_failed", describeIssues(result.issues));
  return result.value;
}

/** Equal for payloads that count as the same. The payload must have passed `dataOf`. */
export function fingerprintOf(payload: Payload, schema?: StandardSchemaV1): string {
  return digest(isJson(payload, schema) ? canonicalJson(strictText(payload)) : payload.bytes);
}
