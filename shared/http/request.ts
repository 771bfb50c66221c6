/** Reading a request's body, query and headers. */
import { isUtf8 } from "node:buffer";
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import { z } from "zod";
import { checked, Refusal } from "../base/errors.js";
import { NEW_JSON, parseJson } from "../base/json.js";
import { MAX } from "../base/limits.js";
import { BYTES_TYPE, strictText, type Payload } from "../base/payload.js";
import { quote } from "../base/text.js";
import { SMALL_BYTES } from "./body-budget.js";
import type { Call, Incoming, RequestHeaders, Route } from "./route.js";

function tooLarge(): Refusal {
  return new Refusal("too_large", `A request may have 32 MiB (${MAX.bytes} bytes) at most.`);
}

export type BodySource = Pick<Call, "request" | "share">;

/** The body as it was sent. It takes none of the budget, which a slow sender could then hold. */
export async function readBytes({ headers, read }: Incoming): Promise<Uint8Array> {
  if (Number(headers.get("content-length")) > MAX.bytes) throw tooLarge();
  const sent = await read();
  if (sent.length > MAX.bytes) throw tooLarge();
  if (sent.length === 0 && headers.has("transfer-encoding")) {
    const detail =
      "The Functions host drops a chunked body, which is what C#'s PostAsJsonAsync sends. " +
      "Either buffer the body so that it has a Content-Length (in C#, await " +
      "content.LoadIntoBufferAsync() before PostAsync), or turn HTTP streams on in the " +
      "Function App with app.setup({ enableHttpStream: true }).";
    throw new Refusal("length_required", detail);
  }
  return sent;
}

/** The body, inflated if it came with gzip, and its content type. A large one waits its turn. */
export async function readPayload(
  { request, share }: BodySource,
  sent?: Uint8Array,
): Promise<Payload> {
  let bytes = sent ?? (await readBytes(request));
  const encoding = request.headers.get("content-encoding")?.toLowerCase() || "identity";
  if (encoding === "gzip") {
    // Only inflating tells the size, so a body that proves not to be small counts as the largest.
    let inflated = await inflate(bytes, SMALL_BYTES);
    if (!inflated) await share.resize(MAX.bytes);
    inflated ??= await inflate(bytes, MAX.bytes);
    if (!inflated) throw tooLarge();
    bytes = inflated;
  } else if (encoding !== "identity") {
    const detail = `Content-Encoding may be gzip, but not ${quote(encoding)}.`;
    throw new Refusal("unsupported_encoding", detail);
  }
  await share.resize(bytes.length);
  return { bytes, contentType: request.headers.get("content-type") || BYTES_TYPE };
}

/** Gives nothing if there are more than `maxOutputLength` bytes. */
async function inflate(
  bytes: Uint8Array,
  maxOutputLength: number,
): Promise<Uint8Array | undefined> {
  try {
    return await promisify(gunzip)(bytes, { maxOutputLength });
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw new Refusal("invalid_request", `The body is not gzip: ${(error as Error).message}.`);
  }
}

/** JSON whatever the content type, since `curl -d` calls it a form. No body stands for `{}`. */
export async function readJsonBody(source: BodySource, holdsResult = false): Promise<unknown> {
  const payload = await readPayload(source);
  if (payload.bytes.length === 0) return {};
  // A schema makes an error of every wrong value, and millions of those would fill the memory.
  const limits = holdsResult ? NEW_JSON : { ...NEW_JSON, values: MAX.commandValues };
  return parseJson(strictText(payload), limits);
}

const NO_PARAMETERS = z.object({});
/** A function key and its name, which addresses copied from Azure may have as well. */
const HOST_PARAMETERS = ["code", "clientid"];

/** A misspelt or misplaced parameter is refused: ignoring it could run a job early, or hide one. */
export function readQuery({ url }: Incoming, { query, method, body }: Route): unknown {
  // Monitors, browsers and the senders of hooks add parameters of their own.
  const open = method === "GET" || method === "OPTIONS" || typeof body === "string";
  if (open && !query) return undefined;
  const schema = query ?? NO_PARAMETERS;
  const takesOthers = schema.def.catchall !== undefined;
  const values: Record<string, string> = {};
  for (const [name, value] of url.searchParams) {
    if (takesOthers && !Object.hasOwn(schema.shape, name)) continue;
    if (Object.hasOwn(values, name)) {
      throw new Refusal("invalid_request", `The parameter ${name} is given twice.`);
    }
    // Bytes that are not UTF-8 are read as U+FFFD, which would make different keys equal.
    if (value.includes("\ufffd") && !/%EF%BF%BD/i.test(url.search)) {
      throw new Refusal("invalid_request", `The parameter ${quote(name)} is not escaped as UTF-8.`);
    }
    if (Object.hasOwn(schema.shape, name)) values[name] = value;
    else if (!HOST_PARAMETERS.includes(name.toLowerCase())) {
      const known = Object.keys(schema.shape).join(", ") || (body ? "a JSON body" : "none");
      const detail = `There is no parameter ${quote(name)}. This route takes: ${known}.`;
      throw new Refusal("invalid_request", detail);
    }
  }
  return checked(schema, values);
}

/** Has the OpenAPI document show what a parameter means, rather than the text that carries it. */
function asJsonSchema(schema: z.ZodType): (context: { jsonSchema: object }) => void {
  return ({ jsonSchema }) => {
    const { type, minimum, maximum } = z.toJSONSchema(schema);
    Object.assign(jsonSchema, { type, minimum, maximum, pattern: undefined });
  };
}

export function numberParameter<Schema extends z.ZodType<number, number>>(
  schema: Schema,
): z.ZodType<z.output<Schema>, string> {
  return z
    .string()
    .regex(/^-?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i, "must be a number")
    .transform(Number)
    .pipe(schema)
    .meta({ override: asJsonSchema(schema) });
}

export const BooleanParameter = z
  .stringbool({ truthy: ["true", "1"], falsy: ["false", "0"] })
  .meta({ override: { type: "boolean" } });

/** The headers by their lower-case names, with each value read as UTF-8 if it is that. */
export function headerTexts(headers: RequestHeaders): Record<string, string> {
  const entries = [...headers].map(([name, value]) => {
    const bytes = Buffer.from(value, "latin1");
    return [name, isUtf8(bytes) ? bytes.toString() : value] as const;
  });
  return Object.fromEntries(entries);
}

/** An RFC 8941 string, or the same without quotes. */
export function idempotencyKey({ headers }: Incoming, parameter?: string): string | undefined {
  const header = headers.get("idempotency-key") ?? undefined;
  if (header === undefined) return parameter;
  const quoted = /^"((?:[^"\\]|\\["\\])*)"$/.exec(header)?.[1]?.replace(/\\(.)/g, "$1");
  const key = header.startsWith('"') ? quoted : header;
  if (!key || !/^[ -~]+$/.test(key)) {
    const detail =
      "Idempotency-Key must be printable ASCII, bare or in quotes. For other text use ?key=.";
    throw new Refusal("invalid_request", detail);
  }
  if (parameter !== undefined && parameter !== key) {
    throw new Refusal("invalid_request", "Idempotency-Key and ?key= give different keys.");
  }
  return key;
}

/** The seconds of `Prefer: wait=N`. A preference is never an error, so a long one is cut short. */
export function preferredWait({ headers }: Incoming): number {
  const seconds = /(?:^|,)\s*wait\s*=\s*"?(\d+(?:\.\d+)?)/i.exec(headers.get("prefer") ?? "")?.[1];
  return Math.min(Number(seconds ?? 0), MAX.waitSeconds);
}
