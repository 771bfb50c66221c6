/** Steps through strict JSON without building anything, and refuses it at the first fault. */
import { Refusal } from "./errors.js";
import { MAX } from "./limits.js";
import { SLICE_BYTES } from "./slices.js";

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

/** `big` is an integer past 2^53, and `literal` is any other number, true, false or null. */
export type Token = "{" | "}" | "[" | "]" | "key" | "string" | "literal" | "big" | "end";
type Lexeme = Exclude<Token, "key"> | "," | ":";

const WORD = /(?:true|false|null)(?![^ \t\r\n{}[\]":,/])/y;
const ESCAPE = /["\\/bfnrt]|u[\da-fA-F]{4}/y;
const [TAB, LINE_FEED, RETURN, SPACE, QUOTE, PLUS, MINUS] = [9, 10, 13, 32, 34, 43, 45];
const [DOT, ZERO, NINE, UPPER_E, BACKSLASH, LOWER_E] = [46, 48, 57, 69, 92, 101];

/** The punctuation, by character code. */
const MARKS = Array.from({ length: 128 }, (_, code) =>
  (["{", "}", "[", "]", ",", ":"] as const).find((mark) => mark.charCodeAt(0) === code),
);

const isDigit = (code: number): boolean => code >= ZERO && code <= NINE;

export class JsonScanner {
  /** Where the latest token lies. */
  start = 0;
  end = 0;
  /** Whether the latest string or key has an escape. */
  escaped = false;
  /** The closing bracket of each object and array that is open, innermost last. */
  readonly #closers: ("}" | "]")[] = [];
  #previous: "nothing" | "bracket" | "key" | "value" = "nothing";
  #values = 0;
  #containers = 0;
  #sliceEnd = SLICE_BYTES;

  constructor(
    private readonly text: string,
    private readonly limits: JsonLimits,
  ) {}

  /** How many objects and arrays are open after the latest token. */
  get depth(): number {
    return this.#closers.length;
  }

  get source(): string {
    return this.text.slice(this.start, this.end);
  }

  /** What the latest string or key says. */
  get string(): string {
    return this.escaped
      ? (JSON.parse(this.source) as string)
      : this.text.slice(this.start + 1, this.end - 1);
  }

  /** True once for each slice of the text. */
  endsSlice(): boolean {
    if (this.end < this.#sliceEnd) return false;
    this.#sliceEnd = this.end + SLICE_BYTES;
    return true;
  }

  next(): Token {
    let lexeme = this.#read();
    const previous = this.#previous;
    if (previous === "nothing") return this.#value(lexeme);
    if (previous === "key") {
      return lexeme === ":" ? this.#value(this.#read()) : this.#fail("colon expected");
    }
    const closers = this.#closers;
    if (closers.length === 0) return lexeme === "end" ? lexeme : this.#fail("end of file expected");
    const closer = closers[closers.length - 1];
    if (lexeme === closer) {
      closers.pop();
      this.#previous = "value";
      return closer;
    }
    if (lexeme === "end") this.#fail(`close ${closer === "}" ? "brace" : "bracket"} expected`);
    if (previous === "value") lexeme = lexeme === "," ? this.#read() : this.#fail("comma expected");
    else if (lexeme === ",") this.#fail("value expected");
    if (closer === "]") return this.#value(lexeme);
    if (lexeme !== "string") this.#fail("property name expected");
    return (this.#previous = "key");
  }

  #value(lexeme: Lexeme): Token {
    const { limits } = this;
    if (++this.#values > limits.values) throw tooMany(limits.values, "values");
    if (lexeme === "literal" || lexeme === "string" || lexeme === "big") {
      this.#previous = "value";
      return lexeme;
    }
    if (lexeme !== "{" && lexeme !== "[") return this.#fail("value expected");
    if (++this.#containers > limits.containers) {
      throw tooMany(limits.containers, "objects and arrays");
    }
    if (this.#closers.push(lexeme === "{" ? "}" : "]") > limits.depth) {
      throw new Refusal("invalid_json", `JSON may nest ${MAX.jsonDepth} levels at most.`);
    }
    this.#previous = "bracket";
    return lexeme;
  }

  /** The code of a character, or -1 past the end, where `charCodeAt` would be slow. */
  #code(at: number): number {
    return at < this.text.length ? this.text.charCodeAt(at) : -1;
  }

  #read(): Lexeme {
    const { text } = this;
    let at = this.end;
    let code = this.#code(at);
    while (code === SPACE || code === LINE_FEED || code === RETURN || code === TAB) {
      code = this.#code(++at);
    }
    this.start = at;
    if (code === QUOTE) return this.#string(at + 1);
    if (isDigit(code)) return this.#number(at);
    if (code === MINUS && isDigit(this.#code(at + 1))) return this.#number(at + 1);
    if (code < 0) return "end";
    const mark = MARKS[code];
    if (mark) {
      this.end = at + 1;
      return mark;
    }
    WORD.lastIndex = at;
    if (!WORD.test(text)) {
      const isComment = text.startsWith("//", at) || text.startsWith("/*", at);
      this.#fail(isComment ? "invalid comment token" : "invalid symbol");
    }
    this.end = WORD.lastIndex;
    return "literal";
  }

  #string(from: number): Lexeme {
    let at = from;
    this.escaped = false;
    for (let code; (code = this.#code(at++)) !== QUOTE;) {
      if (code < SPACE) {
        const ended = code < 0 || code === LINE_FEED || code === RETURN;
        this.#fail(ended ? "unexpected end of string" : "invalid character");
      }
      if (code !== BACKSLASH || at === this.text.length) continue;
      ESCAPE.lastIndex = at;
      if (!ESCAPE.test(this.text)) {
        this.#fail(this.text[at] === "u" ? "invalid unicode" : "invalid escape character");
      }
      at = ESCAPE.lastIndex;
      this.escaped = true;
    }
    this.end = at;
    return "string";
  }

  #number(from: number): Lexeme {
    const whole = this.#code(from) === ZERO ? from + 1 : this.#digits(from);
    let at = whole;
    if (this.#code(at) === DOT) at = this.#digits(at + 1);
    if (this.#code(at) === LOWER_E || this.#code(at) === UPPER_E) {
      const sign = this.#code(at + 1);
      at = this.#digits(at + (sign === PLUS || sign === MINUS ? 2 : 1));
    }
    this.end = at;
    if (at - this.start > this.limits.numberCharacters) {
      const limit = `${this.limits.numberCharacters} characters`;
      throw new Refusal("invalid_json", `A JSON number may have ${limit} at most.`);
    }
    const isBig = at === whole && at - from > 15 && !Number.isSafeInteger(Number(this.source));
    return isBig ? "big" : "literal";
  }

  #digits(from: number): number {
    let at = from;
    while (isDigit(this.#code(at))) at++;
    return at > from ? at : this.#fail("unexpected end of number");
  }

  #fail(fault: string): never {
    let line = 1;
    let lineStart = 0;
    for (let at = 0; at < this.start; at++) {
      const code = this.#code(at);
      if (code !== LINE_FEED && (code !== RETURN || this.#code(at + 1) === LINE_FEED)) continue;
      line++;
      lineStart = at + 1;
    }
    const where = `line ${line}, column ${this.start - lineStart + 1}`;
    throw new Refusal("invalid_json", `Not valid JSON: ${fault} at ${where}.`);
  }
}

function tooMany(limit: number, what: string): Refusal {
  return new Refusal("too_large", `JSON may have ${limit} ${what} at most.`);
}
