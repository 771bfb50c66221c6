import { printParseErrorCode, visit, type JSONVisitor } from "jsonc-parser";
import { Refusal } from "./errors.js";
import { MAX } from "./limits.js";

export { stringifyJson } from "./bigint-json.js";

/** Reads strict JSON, and refuses it at the first fault. */
function read(text: string, visitor: JSONVisitor): void {
  const onError: JSONVisitor["onError"] = (code, _offset, _length, line, column) => {
    const fault = printParseErrorCode(code).replace(/\B[A-Z]/g, " $&");
    const where = `line ${line + 1}, column ${column + 1}`;
    throw new Refusal("invalid_json", `Not valid JSON: ${fault.toLowerCase()} at ${where}.`);
  };
  visit(text, { ...visitor, onError }, { disallowComments: true });
}

function tooDeep(): Refusal {
  return new Refusal("invalid_json", `JSON may nest ${MAX.jsonDepth} levels at most.`);
}

interface Builder<T> {
  literal(value: unknown, source: string): T;
  array(items: T[]): T;
  object(entries: [string, T][]): T;
}

/** Builds a value from the leaves up. */
function fold<T>(text: string, builder: Builder<T>): T {
  interface Frame {
    keys: string[];
    values: T[];
  }
  const parents: Frame[] = [];
  let frame: Frame = { keys: [], values: [] };
  const open = (): void => {
    if (parents.push(frame) > MAX.jsonDepth) throw tooDeep();
    frame = { keys: [], values: [] };
  };
  const close = (value: T): void => {
    frame = parents.pop() as Frame;
    frame.values.push(value);
  };
  read(text, {
    onObjectBegin: open,
    onArrayBegin: open,
    onObjectProperty: (key) => void frame.keys.push(key),
    onObjectEnd: () => close(builder.object(frame.keys.map((k, i) => [k, frame.values[i] as T]))),
    onArrayEnd: () => close(builder.array(frame.values)),
    onLiteralValue: (value, offset, length) => {
      if (typeof value === "number" && length > MAX.jsonNumberCharacters) {
        const limit = `${MAX.jsonNumberCharacters} characters`;
        throw new Refusal("invalid_json", `A JSON number may have ${limit} at most.`);
      }
      frame.values.push(builder.literal(value, text.slice(offset, offset + length)));
    },
  });
  return frame.values[0] as T;
}

/** As `JSON.parse`, but an integer past 2^53 is a `bigint`. */
export function parseJson(text: string): unknown {
  return fold<unknown>(text, {
    literal: (value, source) =>
      typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source)
        ? BigInt(source)
        : value,
    array: (items) => items,
    object: (entries) => Object.fromEntries(entries),
  });
}

/** One spelling for all texts that differ only in spacing, escapes or property order. */
export function canonicalJson(text: string): string {
  return fold<string>(text, {
    literal: (value, source) => (typeof value === "string" ? JSON.stringify(value) : source),
    array: (items) => `[${items.join()}]`,
    object: (entries) => {
      entries.sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0));
      return `{${entries.map(([key, value]) => `${JSON.stringify(key)}:${value}`).join()}}`;
    },
  });
}

/** Passes on the exact text of each member of an array or object, with its key in an object. */
export function splitJson(text: string, each: (source: string, key: string) => void): void {
  let depth = 0;
  let start = 0;
  let key = "";
  const open = (offset: number): void => {
    if (depth === 1) start = offset;
    // A batch wraps each payload in an array and an object.
    if (++depth > MAX.jsonDepth + 2) throw tooDeep();
  };
  const close = (offset: number): void => {
    if (--depth === 1) each(text.slice(start, offset + 1), key);
  };
  read(text, {
    onObjectBegin: open,
    onArrayBegin: open,
    onObjectEnd: close,
    onArrayEnd: close,
    onObjectProperty: (name) => void (key = depth === 1 ? name : key),
    onLiteralValue: (_value, offset, length) => {
      if (depth === 1) each(text.slice(offset, offset + length), key);
    },
  });
}
