/** Checks, parses and splits JSON. An integer past 2^53 keeps its digits, as a `bigint`. */
import { JsonScanner, NEW_JSON, STORED_JSON, type JsonLimits } from "./json-scanner.js";
import { atOnce, SLICE_BYTES, type Sliced } from "./slices.js";

export { stringifyJson } from "./bigint-json.js";

/** Refuses text that is not JSON or passes a limit. It builds nothing, so it comes before parsing. */
export function* checkingJson(text: string, limits = NEW_JSON): Sliced<void> {
  const scanner = new JsonScanner(text, limits);
  while (scanner.next() !== "end") if (scanner.endsSlice()) yield;
}

/** An object or array whose closing bracket is still to come. */
class Container {
  /** The members so far. It stays unset while `JSON.parse` can still take the container whole. */
  value: unknown[] | Record<string, unknown> | undefined;
  /** The text of the members that are not yet in `value`. There are none if `to` is 0. */
  from = 0;
  to = 0;
  /** Where the latest key lies. */
  keyStart = 0;
  keyEnd = 0;

  constructor(
    readonly start: number,
    readonly isArray: boolean,
  ) {}

  /** Notes a member, to be parsed later along with its neighbours. */
  defer(text: string, start: number, end: number): void {
    if (this.to === 0) this.from = this.isArray ? start : this.keyStart;
    this.to = end;
    if (end - this.from > SLICE_BYTES) this.flush(text);
  }

  add(text: string, member: unknown): void {
    const value = this.flush(text);
    if (Array.isArray(value)) value.push(member);
    else define(value, JSON.parse(text.slice(this.keyStart, this.keyEnd)) as string, member);
  }

  flush(text: string): unknown[] | Record<string, unknown> {
    if (this.to === 0) return (this.value ??= this.isArray ? [] : {});
    const members = text.slice(this.from, this.to);
    const piece = JSON.parse(this.isArray ? `[${members}]` : `{${members}}`) as never;
    const { value } = this;
    this.to = 0;
    if (!value) return (this.value = piece);
    if (Array.isArray(value)) for (const item of piece as unknown[]) value.push(item);
    else for (const key of Object.keys(piece)) define(value, key, piece[key]);
    return value;
  }
}

function define(object: Record<string, unknown>, key: string, value: unknown): void {
  // Assigning to an inherited name, such as `__proto__`, could call a setter.
  if (!(key in Object.prototype)) object[key] = value;
  else Object.defineProperty(object, key, { value, ...LIKE_ASSIGNED });
}

const SHORT_CHARACTERS = Math.min(2 * STORED_JSON.depth, STORED_JSON.numberCharacters);

const LIKE_ASSIGNED = { writable: true, enumerable: true, configurable: true };

/** Whether the text is too short to pass any limit, and has no integer that could be past 2^53. */
function isSimple(text: string): boolean {
  return text.length <= SHORT_CHARACTERS && !/\d{16}/.test(text);
}

/**
 * `JSON.parse` does the work, on runs of members that are about a slice long. Only the containers
 * that are longer than that, or that hold a `bigint`, are put together here.
 */
export function* parsingJson(text: string): Sliced<unknown> {
  if (isSimple(text)) {
    try {
      return JSON.parse(text) as unknown;
    } catch {
      // The scanner says what is wrong, and where.
    }
  }
  const scanner = new JsonScanner(text, STORED_JSON);
  const parents: Container[] = [];
  let container = new Container(0, true);
  for (let token; (token = scanner.next()) !== "end";) {
    const { start, end } = scanner;
    if (token === "literal" || token === "string") container.defer(text, start, end);
    else if (token === "key") {
      container.keyStart = start;
      container.keyEnd = end;
    } else if (token === "{" || token === "[") {
      parents.push(container);
      container = new Container(start, token === "[");
    } else if (token === "big") container.add(text, BigInt(scanner.source));
    else {
      const closed = container;
      container = parents.pop() as Container;
      if (closed.value) container.add(text, closed.flush(text));
      else container.defer(text, closed.start, end);
    }
    if (scanner.endsSlice()) yield;
  }
  return (container.flush(text) as unknown[])[0];
}

export function parseJson(text: string): unknown {
  return atOnce(parsingJson(text));
}

/** A batch wraps each payload in an array and an object. A long number is one payload's fault. */
const WRAPPED: JsonLimits = { ...NEW_JSON, depth: NEW_JSON.depth + 2, numberCharacters: Infinity };

type EachMember = (source: string, key: string) => void;

/** Passes on the exact text of each member of an array or object, with its key in an object. */
export function* splittingJson(text: string, each: EachMember): Sliced<void> {
  const scanner = new JsonScanner(text, WRAPPED);
  let start = 0;
  let key = "";
  for (let token; (token = scanner.next()) !== "end";) {
    if (token === "{" || token === "[") {
      if (scanner.depth === 2) start = scanner.start;
    } else if (scanner.depth === 1) {
      if (token === "key") key = scanner.string;
      else if (token === "}" || token === "]") each(text.slice(start, scanner.end), key);
      else each(scanner.source, key);
    }
    if (scanner.endsSlice()) yield;
  }
}

export function splitJson(text: string, each: EachMember): void {
  atOnce(splittingJson(text, each));
}
