import { none, type Many } from "stream-chain/defs.js";
import { jsoncParser, type JsoncToken } from "stream-json/core/jsonc/parser.js";
import { InputError, MAX_RECORD_LENGTH, TOO_LONG, type SourceRecord } from "./record.js";
import { linePieces } from "./text.js";

/**
 * A record for each element of a top-level array, or else for each top-level value.
 * Numbers keep their digits. Comments and trailing commas are allowed.
 */
export async function* readJson(chunks: AsyncIterable<string>): AsyncGenerator<SourceRecord> {
  const parse = jsoncParser({
    jsonStreaming: true,
    streamValues: false,
    streamWhitespace: true,
    streamComments: false,
    packComments: false,
    maxPackedLength: MAX_RECORD_LENGTH,
  }) as (text: string | typeof none) => Many<JsoncToken> | typeof none;
  const tokens = (text: string | typeof none, where: string): JsoncToken[] => {
    try {
      const found = parse(text);
      return found === none ? [] : found.values;
    } catch (error) {
      const cause = (error as Error).message.replace(/^parser( cannot parse input)?:? /i, "");
      const quoted = text !== none && text.length <= 80 ? ` in: ${text.trim()}` : "";
      throw new InputError(`${where}: not valid JSON: ${cause}${quoted}`);
    }
  };

  const records = new RecordAssembler();
  // The parser reports no positions, so it is fed a line at a time.
  for await (const { line, text, ends } of linePieces(chunks)) {
    for (const token of tokens(ends ? `${text}\n` : text, `line ${line}`)) {
      const record = records.add(token, line);
      if (record) yield record;
    }
  }
  tokens(none, "the text ends too early");
}

/** Writes tokens back as the compact JSON text of each record. */
class RecordAssembler {
  #place: "start" | "in array" | "after array" | "values" = "start";
  #depth = 0;
  #line = 0;
  #json = "";
  #comma = false;
  #afterNumber = false;

  /** Returns the record that `token` completes, if any. */
  add(token: JsoncToken, line: number): SourceRecord | undefined {
    // The parser would read a top-level 007 as three values, and 2031-03-03 as five.
    const isNumber = token.name === "numberValue";
    if (isNumber && this.#afterNumber && this.#place === "values" && this.#depth === 0) {
      throw new InputError(`line ${line}: not valid JSON: a code or a date needs quotes`);
    }
    this.#afterNumber = isNumber;
    if (token.name === "whitespace") return undefined;
    if (this.#depth === 0) {
      if (this.#isOuterBracket(token, line)) return undefined;
      this.#line = line;
      this.#json = "";
      this.#comma = false;
    }
    const opens = token.name === "startObject" || token.name === "startArray";
    const closes = token.name === "endObject" || token.name === "endArray";
    if (this.#json.length <= MAX_RECORD_LENGTH) {
      this.#json += (this.#comma && !closes ? "," : "") + textOf(token);
    }
    this.#comma = !opens && token.name !== "keyValue";
    this.#depth += Number(opens) - Number(closes);
    if (this.#depth > 0) return undefined;
    return this.#json.length > MAX_RECORD_LENGTH
      ? { line: this.#line, problem: TOO_LONG }
      : { line: this.#line, json: this.#json };
  }

  #isOuterBracket({ name }: JsoncToken, line: number): boolean {
    if (this.#place === "after array") {
      throw new InputError(
        `line ${line}: more follows the array. If each line is one record, pass --format ndjson`,
      );
    }
    if (this.#place === "start") {
      this.#place = name === "startArray" ? "in array" : "values";
      return name === "startArray";
    }
    if (name === "endArray") this.#place = "after array";
    return name === "endArray";
  }
}

const BRACKETS: Partial<Record<JsoncToken["name"], string>> = {
  startObject: "{",
  endObject: "}",
  startArray: "[",
  endArray: "]",
};

function textOf(token: JsoncToken): string {
  if (token.name === "keyValue") return `${JSON.stringify(token.value)}:`;
  if (token.name === "numberValue") return token.value;
  return "value" in token ? JSON.stringify(token.value) : (BRACKETS[token.name] ?? "");
}
