// Node's own decoder reads windows-1252 as Latin-1 in some versions, which loses € and quotes.
import { normalizeEncoding, TextDecoder } from "@exodus/bytes/encoding-browser.js";
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { canonicalJson } from "./canonical-json.js";
import { charsetOf, isJsonType, isTextType } from "./content-type.js";
import { describeError } from "./describe-error.js";
import { describeIssues, Refusal } from "./errors.js";
import { checkSyntaxInTurns, JsonReader, NEW_JSON, STORED_JSON, type JsonLimits } from "./json.js";
import { TURN_BYTES, yieldTurn } from "./manual-clock.js";
import { asUtf8, copyBytes, isBytes, strictJson } from "./strict-json.js";
import { digest, quote, toBytes } from "./text.js";

export interface Payload {
  bytes: Uint8Array;
  contentType: string;
}

export const JSON_TYPE = "application/json";
export const TEXT_TYPE = "text/plain; charset=utf-8";
export const BYTES_TYPE = "application/octet-stream";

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

const strictUtf8 = new TextDecoder("utf-8", { fatal: true });

/** The payload in its declared charset. Bytes that are not valid there are refused. */
export function strictText(payload: Payload): string {
  const charset = charsetOf(payload.contentType);
  try {
    const decoder = charset === "utf-8" ? strictUtf8 : new TextDecoder(charset, { fatal: true });
    return decoder.decode(payload.bytes);
  } catch {
    const advice = "Declare its charset in Content-Type, or send it as application/octet-stream.";
    throw new Refusal("invalid_request", `The body is not ${quote(charset)} text. ${advice}`);
  }
}

/** The payload as text, whatever its type. Bytes that are not text become U+FFFD. */
export function looseText(payload: Payload): string {
  // Binary types often come with `charset=binary`, which names no encoding.
  return new TextDecoder(normalizeEncoding(charsetOf(payload.contentType)) ?? "utf-8").decode(
    payload.bytes,
  );
}

function isJson(payload: Payload, schema: StandardSchemaV1 | undefined): boolean {
  return schema !== undefined || isJsonType(payload.contentType);
}

/** What a handler sees as `job.data`. Refuses a payload that is malformed or fails the schema. */
export async function dataOf(payload: Payload, schema?: StandardSchemaV1): Promise<unknown> {
  if (!isJson(payload, schema)) {
    return isTextType(payload.contentType) ? strictText(payload) : payload.bytes;
  }
  return parsed(new JsonReader(strictText(payload), STORED_JSON), schema);
}

async function parsed(reader: JsonReader, schema: StandardSchemaV1 | undefined): Promise<unknown> {
  reader.finish();
  // `JSON.parse` cannot pause, so a long one gets a turn of the event loop to itself.
  if (reader.text.length > TURN_BYTES) await yieldTurn();
  const value = reader.value();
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

interface CheckOptions {
  schema?: StandardSchemaV1;
  limits?: JsonLimits;
  /** Takes the fingerprint in the same pass as the limits, and keeps it for `fingerprint`. */
  hasKey?: boolean;
}

/**
 * Checks the payloads of one request. What a payload's queues have in common is worked out once,
 * and the event loop turns now and then, also between many small payloads.
 */
export class PayloadChecks {
  #bytesSinceTurn = 0;
  #payload: Payload | undefined;
  /** The work done on that payload, by its name or its schema. */
  readonly #done = new Map<unknown, Promise<unknown>>();

  /** Refuses what `dataOf` would, and JSON that passes the limits. */
  async check(
    payload: Payload,
    { schema, limits = NEW_JSON, hasKey }: CheckOptions,
  ): Promise<void> {
    if (payload.bytes.length === 0) throw new Refusal("empty_payload", "The payload is empty.");
    if (!isJson(payload, schema)) {
      return this.#once(payload, "text", async () => void (await dataOf(payload)));
    }
    // A schema may change the value that it is given, so no two schemas share one.
    await this.#once(payload, schema ?? "json", async () => {
      const reader = new JsonReader(strictText(payload), limits);
      if (hasKey) await this.fingerprint(payload, schema, reader);
      reader.finish();
      await (schema ? parsed(reader, schema) : checkSyntaxInTurns(reader.text));
    });
  }

  /** Equal for payloads that count as the same. The payload must pass `check`. */
  fingerprint(payload: Payload, schema?: StandardSchemaV1, reader?: JsonReader): Promise<string> {
    if (!isJson(payload, schema)) {
      return this.#once(payload, "hash of bytes", () => Promise.resolve(digest(payload.bytes)));
    }
    return this.#once(payload, "hash of json", async () =>
      digest(await canonicalJson(reader ?? new JsonReader(strictText(payload), STORED_JSON))),
    );
  }

  #once<T>(payload: Payload, name: unknown, work: () => Promise<T>): Promise<T> {
    if (payload !== this.#payload) this.#done.clear();
    this.#payload = payload;
    if (!this.#done.has(name)) {
      const mustTurn = (this.#bytesSinceTurn += payload.bytes.length) >= TURN_BYTES;
      if (mustTurn) this.#bytesSinceTurn = 0;
      this.#done.set(name, mustTurn ? yieldTurn().then(work) : work());
    }
    return this.#done.get(name) as Promise<T>;
  }
}
