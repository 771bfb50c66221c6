// JSON in which integers past 2^53 are `bigint`, as they are in a handler. Each passes through the
// built-in functions as a string with a random mark.

/** 128 random bits as hex. `randomUUID` is missing on pages served over plain HTTP. */
export function randomToken(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Sees each value after its `toJSON`, with the object that holds it, and may throw. */
export type Check = (holder: object, key: string, value: unknown) => void;

/**
 * As `JSON.stringify`, but a `bigint` is written as its digits. A `number` past 2^53 is written
 * with an exponent, so that it is not read back as a `bigint`.
 */
export function stringifyJson(value: unknown, indent?: number, check?: Check): string {
  let mark: string | undefined;
  function replace(this: object, key: string, item: unknown): unknown {
    check?.(this, key, item);
    if (typeof item === "bigint") return `${(mark ??= randomToken())}${item}`;
    if (!Number.isInteger(item) || Number.isSafeInteger(item)) return item;
    return `${(mark ??= randomToken())}${(item as number).toExponential()}`;
  }
  const text = JSON.stringify(value, replace, indent) as string | undefined;
  if (text === undefined) throw new TypeError(`A value of type ${typeof value} has no JSON form.`);
  return mark ? text.replace(new RegExp(`"${mark}([^"]+)"`, "g"), "$1") : text;
}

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
