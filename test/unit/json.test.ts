import fc from "fast-check";
import { expect, test } from "vitest";
import { canonicalJson, parseJson, splitJson, stringifyJson } from "../../shared/base/json.js";

const SEEDED = { seed: 20261231, numRuns: 500 };
const smallNumbers = (_key: string, value: unknown) =>
  typeof value === "bigint" ? Number(value) : value;

function attempt(read: (text: string) => unknown, text: string) {
  try {
    return JSON.stringify(read(text), smallNumbers);
  } catch {
    return "refused";
  }
}

test("reads and refuses exactly what JSON.parse does", () => {
  const piece = fc.constantFrom(
    ..."{}[]\",:-+.eE01 \t\n\r\\u/\u00a0\u2028\0'a",
    "true",
    "null",
    '"k"',
    "//",
    "/**/",
  );
  const mangled = fc
    .tuple(fc.json({ stringUnit: "binary" }), fc.nat(), fc.array(piece, { maxLength: 3 }))
    .map(
      ([text, at, pieces]) =>
        text.slice(0, at % (text.length + 1)) +
        pieces.join("") +
        text.slice(at % (text.length + 1)),
    );
  const property = fc.property(mangled, (text) => {
    expect(attempt(parseJson, text)).toBe(attempt(JSON.parse, text));
  });
  fc.assert(property, { ...SEEDED, numRuns: 5000 });
});

test("integers past 2^53 keep every digit, there and back", () => {
  const text =
    '{"id":9007199254740993,"low":-12345678901234567890,"safe":9007199254740991,"real":1e21}';
  const value = parseJson(text);
  expect(value).toEqual({
    id: 9007199254740993n,
    low: -12345678901234567890n,
    safe: 9007199254740991,
    real: 1e21,
  });
  expect(stringifyJson(value)).toBe(text.replace("1e21", "1e+21"));
});

test("__proto__ is a property like any other", () => {
  const value = parseJson('{"__proto__":{"admin":true}}') as { admin?: boolean };
  expect(value.admin).toBeUndefined();
  expect(stringifyJson(value)).toBe('{"__proto__":{"admin":true}}');
});

test("a fault is named with its place", () => {
  expect(() => parseJson('{\n  "a": 1,\n}')).toThrow("property name expected at line 3, column 1");
});

test("nesting and numbers have limits", () => {
  const nested = (depth: number) => "[".repeat(depth) + "]".repeat(depth);
  expect(canonicalJson(nested(256))).toBe(nested(256));
  expect(() => parseJson(nested(257))).toThrow("256 levels");
  expect(() => splitJson("[".repeat(1e6), () => {})).toThrow("256 levels");
  expect(() => parseJson("9".repeat(1001))).toThrow("1000 characters");
});

test("the canonical form ignores spacing and property order, and nothing else", () => {
  const reversed = (_key: string, value: unknown) =>
    Object(value) === value && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value!).reverse())
      : value;
  const property = fc.property(fc.jsonValue(), (value) => {
    expect(canonicalJson(JSON.stringify(value, reversed, 2))).toBe(
      canonicalJson(JSON.stringify(value)),
    );
  });
  fc.assert(property, SEEDED);
  const different = [
    "[1,2]",
    "[2,1]",
    '["1",2]',
    "9007199254740993",
    "9007199254740992",
    "0.10000000000000000001",
    "0.1",
  ];
  expect(new Set(different.map(canonicalJson)).size).toBe(different.length);
});

test("splitting gives the exact text of each member", () => {
  const property = fc.property(fc.array(fc.json()), (members) => {
    const found: string[] = [];
    splitJson(`[ ${members.join(" ,\n")} ]`, (source) => found.push(source));
    expect(found).toEqual(members);
  });
  fc.assert(property, SEEDED);
});
