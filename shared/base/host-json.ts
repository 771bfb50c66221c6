/** How the Functions host reads `host.json`. The app and the local host both go by this. */
import { parse, printParseErrorCode, type ParseError } from "jsonc-parser";

/** Parses JSON that may have comments and trailing commas. An empty file is an empty object. */
export function parseJsonFile(text: string, file: string): unknown {
  const errors: ParseError[] = [];
  const value: unknown = parse(text, errors, { allowTrailingComma: true, allowEmptyContent: true });
  if (!errors[0]) return value ?? {};
  const line = text.slice(0, errors[0].offset).split("\n").length;
  const reason = printParseErrorCode(errors[0].error);
  throw new Error(`${file} is not valid JSON in UTF-8: ${reason} on line ${line}.`);
}

/**
 * The values of `host.json`, with the `AzureFunctionsJobHost__` settings that override them. Each
 * key is a path with dots, in lower case, since the host ignores the case of names.
 */
export function hostValues(
  json: unknown,
  settings: Record<string, string | undefined>,
): Map<string, string> {
  const values = new Map(flatten(json, []));
  for (const [name, value] of Object.entries(settings)) {
    const [root, ...rest] = name.toLowerCase().split(/__|:/);
    if (root === "azurefunctionsjobhost" && value !== undefined) values.set(rest.join("."), value);
  }
  return values;
}

function flatten(value: unknown, keys: string[]): [string, string][] {
  if (value === null) return [];
  if (typeof value !== "object") return [[keys.join(".").toLowerCase(), `${value as string}`]];
  return Object.entries(value).flatMap(([key, inner]) => flatten(inner, [...keys, key]));
}

/** Milliseconds in a .NET time span: days alone, or `[days.]hours:minutes[:seconds]`. */
export function parseTimeSpan(text: string): number | undefined {
  const span = /^(?:(\d+)(?:\.|$))?(?:(\d\d?):([0-5]?\d)(?::([0-5]?\d(?:\.\d+)?))?)?$/;
  const match = span.exec(text.trim());
  if (!match?.[0]) return undefined;
  const part = (index: number): number => Number(match[index] ?? 0);
  return Math.round((((part(1) * 24 + part(2)) * 60 + part(3)) * 60 + part(4)) * 1000);
}
