// JSON in which integers past 2^53 are `bigint`, as they are in a handler. Each passes through the
// built-in functions as a string with a random mark.
import { JsonTokens } from "./json-tokens.js";

/** 128 random bits as hex. `randomUUID` is missing on pages served over plain HTTP. */
export function randomToken(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** JSON that `stringifyJson` writes as it is, so that a large value need not be parsed. */
export class RawJson {
  constructor(readonly text: string) {}
}

/** Sees each value after its `toJSON`, with the object that holds it, and may throw. */
export type Check = (holder: object, key: string, value: unknown) => void;

/**
 * As `JSON.stringify`, but a `bigint` is written as its digits. A `number` past 2^53 is written
 * with an exponent, so that it is not read back as a `bigint`.
 */
export function stringifyJson(value: unknown, indent?: number, check?: Check): string {
  let mark: string | undefined;
  const raw: string[] = [];
  const standIn = (text: string): string => `${(mark ??= randomToken())}${raw.push(text) - 1}`;
  function replace(this: object, key: string, item: unknown): unknown {
    check?.(this, key, item);
    if (typeof item === "bigint") return standIn(String(item));
    if (item instanceof RawJson) return standIn(item.text);
    if (!Number.isInteger(item) || Number.isSafeInteger(item)) return item;
    return standIn((item as number).toExponential());
  }
  const text = JSON.stringify(value, replace, indent) as string | undefined;
  if (text === undefined) throw new TypeError(`A value of type ${typeof value} has no JSON form.`);
  if (!mark) return text;
  return text.replace(new RegExp(`"${mark}(\\d+)"`, "g"), (_, i: string) => raw[+i] as string);
}

/** For the client, which reads what the app has accepted and so needs none of its limits. */
export function parseJson(text: string): unknown {
  return valueOf(new JsonTokens(text));
}

/** Reads any tokens that are left, and then parses the whole text. */
export function valueOf(tokens: JsonTokens): unknown {
  tokens.finish();
  const { text, bigIntegers } = tokens;
  if (bigIntegers.length === 0) return JSON.parse(text);
  const mark = randomToken().slice(0, 16);
  const quotes = [`"${mark}`, '"'];
  const pieces = bigIntegers.map((at, i) => text.slice(bigIntegers[i - 1], at) + quotes[i % 2]);
  pieces.push(text.slice(bigIntegers.at(-1)));
  // A reviver would make `JSON.parse` several times slower.
  const revive = (value: unknown): unknown => {
    if (typeof value === "string" && value.startsWith(mark))
      return BigInt(value.slice(mark.length));
    if (typeof value !== "object" || value === null) return value;
    const holder = value as Record<string, unknown>;
    const keys = Array.isArray(value) ? value.keys() : Object.keys(value);
    for (const key of keys) holder[key] = revive(holder[key]);
    return value;
  };
  return revive(JSON.parse(pieces.join("")));
}
