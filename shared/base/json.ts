/** Reads JSON within the stated limits, and refuses other text with its first fault and the place. */
import { none } from "stream-chain/defs.js";
import { jsonVerifier, type VerifierError } from "stream-json/core/utils/verifier.js";
import { valueOf } from "./bigint-json.js";
import { Refusal } from "./errors.js";
import { JsonTokens } from "./json-tokens.js";
import { MAX } from "./limits.js";
import { TURN_BYTES, yieldTurn } from "./manual-clock.js";

export { stringifyJson } from "./bigint-json.js";

export interface JsonLimits {
  depth: number;
  numberCharacters: number;
  values: number;
  /** Objects and arrays, which take several times the memory of other values. */
  containers: number;
}

export const NEW_JSON: JsonLimits = {
  depth: MAX.jsonDepth,
  numberCharacters: MAX.jsonNumberCharacters,
  values: MAX.jsonValues,
  containers: MAX.jsonContainers,
};

/** What has been accepted must be read, however many values it has. */
export const STORED_JSON: JsonLimits = { ...NEW_JSON, values: Infinity, containers: Infinity };

/** A batch wraps each payload in an array and an object. A long number is one payload's fault. */
const WRAPPED: JsonLimits = { ...NEW_JSON, depth: NEW_JSON.depth + 2, numberCharacters: Infinity };

/** Refuses a text at the token that passes a limit, before `JSON.parse` can fill the memory. */
export class JsonReader extends JsonTokens {
  /** How many objects and arrays are open after the latest token. */
  depth = 0;
  #values = 0;
  #containers = 0;

  constructor(
    text: string,
    private readonly limits: JsonLimits,
  ) {
    super(text);
  }

  override next(): string {
    const { limits } = this;
    const token = super.next();
    if (token === "{" || token === "[") {
      if (++this.#containers > limits.containers) {
        throw tooMany(limits.containers, "objects and arrays");
      }
      if (++this.depth > limits.depth) {
        throw new Refusal("invalid_json", `JSON may nest ${MAX.jsonDepth} levels at most.`);
      }
    } else if (token === "}" || token === "]") {
      if (--this.depth < 0) checkSyntax(this.text);
      return token;
    } else if (token === ":") {
      // The string before it was a key.
      this.#values--;
      return token;
    } else if (token === "") return token;
    else if (this.end - this.start > limits.numberCharacters && /^[\d.eE+-]+$/.test(this.source)) {
      const limit = `${limits.numberCharacters} characters`;
      throw new Refusal("invalid_json", `A JSON number may have ${limit} at most.`);
    }
    if (++this.#values > limits.values) throw tooMany(limits.values, "values");
    return token;
  }

  /** What a token says, in a place where only a string is valid. */
  decode(source: string): string {
    if (!source.startsWith('"')) checkSyntax(this.text);
    if (!source.includes("\\")) return source.slice(1, -1);
    return this.#namingFault(() => JSON.parse(source) as string);
  }

  /** Reads any tokens that are left, and then parses the whole text. */
  value(): unknown {
    this.finish();
    return this.#namingFault(() => valueOf(this));
  }

  /** The errors of `JSON.parse` quote the payload, and often name no place. */
  #namingFault<T>(parse: () => T): T {
    try {
      return parse();
    } catch (error) {
      checkSyntax(this.text);
      throw error;
    }
  }
}

function tooMany(limit: number, what: string): Refusal {
  return new Refusal("too_large", `JSON may have ${limit} ${what} at most.`);
}

/** Builds nothing, where `JSON.parse` can take seconds and 15 times the text's size. */
function* verifyInPieces(text: string): Generator<void> {
  const verify = jsonVerifier() as (piece: string | typeof none) => unknown;
  try {
    for (let at = 0; at < text.length; at += TURN_BYTES) {
      if (at > 0) yield;
      verify(text.slice(at, at + TURN_BYTES));
    }
    verify(none);
  } catch (error) {
    const { message, offset } = error as VerifierError;
    const cause = message
      .replace(/.*Verifier (has|cannot parse input:) /, "")
      .replace("escaped characters", "invalid character or escape in a string")
      .replace("a string value", "the end of a string");
    throw new Refusal("invalid_json", `Not valid JSON: ${cause} at ${placeOf(text, offset)}.`);
  }
}

/** The verifier's own count of lines is wrong when a piece ends between \r and \n. */
function placeOf(text: string, offset: number): string {
  let line = 1;
  let start = 0;
  for (let end; (end = text.indexOf("\n", start)) >= 0 && end < offset; start = end + 1) line++;
  return `line ${line}, column ${offset - start + 1}`;
}

/** Refuses text that is not JSON. The limits are a `JsonReader`'s to check, before this. */
export function checkSyntax(text: string): void {
  Array.from(verifyInPieces(text));
}

/** As `checkSyntax`, but lets the event loop turn during a long text. */
export async function checkSyntaxInTurns(text: string): Promise<void> {
  for (const pieces = verifyInPieces(text); !pieces.next().done;) await yieldTurn();
}

/** As `JSON.parse`, but an integer past 2^53 is a `bigint`. */
export function parseJson(text: string, limits = STORED_JSON): unknown {
  return new JsonReader(text, limits).value();
}

/**
 * Passes on the exact text of each member of an array or object, with its key in an object. It
 * checks only the limits, so check the syntax before you use the members.
 */
export function splitJson(text: string, each: (source: string, key: string) => void): void {
  const reader = new JsonReader(text, WRAPPED);
  const isObject = reader.next() === "{";
  let key: string | undefined;
  for (let token; (token = reader.next()) && reader.depth > 0;) {
    if (token === ":") continue;
    const { start } = reader;
    while (reader.depth > 1 && reader.next());
    const source = text.slice(start, reader.end);
    if (isObject && key === undefined) key = reader.decode(source);
    else {
      each(source, key ?? "");
      key = undefined;
    }
  }
}
