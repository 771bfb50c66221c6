// JSON in which integers past 2^53 are `bigint`, as they are in a handler. Each passes through the
// built-in functions as a string with a random mark.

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
  const value: unknown = JSON.parse(text);
  if (!/\d{16}/.test(text)) return value;
  const mark = randomToken();
  let inString = false;
  const marked = text.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') inString = !inString;
    const big = !inString && /^-?\d{16,}$/.test(token) && !Number.isSafeInteger(Number(token));
    return big ? `"${mark}${token}"` : token;
  });
  return JSON.parse(marked, (_, item: unknown) =>
    typeof item === "string" && item.startsWith(mark) ? BigInt(item.slice(mark.length)) : item,
  );
}
