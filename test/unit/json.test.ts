import fc from "fast-check";
import { createHash } from "node:crypto";
import { printParseErrorCode, visit } from "jsonc-parser";
import { expect, test } from "vitest";
import * as canonical from "../../shared/base/canonical-json.js";
import { NEW_JSON } from "../../shared/base/json-scanner.js";
import {
  checkingJson,
  parseJson,
  parsingJson,
  splitJson,
  stringifyJson,
} from "../../shared/base/json.js";
import { jsonPayload, PayloadChecks } from "../../shared/base/payload.js";
import { atOnce, SLICE_BYTES } from "../../shared/base/slices.js";

const canonicalJson = (text: string) => atOnce(canonical.canonicalJson(text));

/** The canonical form as 0.1.0 built it, with the parser that it used. */
function firstCanonicalJson(text: string) {
  const frames = [{ keys: [], values: [] }];
  const open = () => void frames.push({ keys: [], values: [] });
  const add = (value) => void frames.at(-1).values.push(value);
  visit(text, {
    onObjectBegin: open,
    onArrayBegin: open,
    onObjectProperty: (key) => void frames.at(-1).keys.push(key),
    onArrayEnd: () => add(`[${frames.pop().values.join()}]`),
    onObjectEnd() {
      const { keys, values } = frames.pop();
      const entries = keys.map((key, i) => [key, values[i]]);
      entries.sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0));
      add(`{${entries.map(([key, value]) => `${JSON.stringify(key)}:${value}`).join()}}`);
    },
    onLiteralValue: (value, at, length) =>
      add(typeof value === "string" ? JSON.stringify(value) : text.slice(at, at + length)),
  });
  return frames[0].values[0];
}

/** Texts with what `JSON.stringify` never writes: repeated keys, needless escapes, odd numbers. */
const { oddText } = fc.letrec((tie) => ({
  key: fc.constantFrom(
    '"a"',
    '"\\u0061"',
    '""',
    '"10"',
    '"9"',
    '"é"',
    '"😀"',
    '"\uffee"',
    '"\\ud800"',
    '"\\/\\n"',
    '"__proto__"',
  ),
  oddText: fc.oneof(
    { maxDepth: 4 },
    fc.constantFrom("1.0", "-0", "1E+2", "1e400", "null", "-9007199254740993"),
    tie("key"),
    fc.array(tie("oddText")).map((items) => `[ ${items.join(" ,")}]`),
    fc
      .array(fc.tuple(tie("key"), tie("oddText")))
      .map((pairs) => `{${pairs.map((pair) => pair.join(" :\n")).join()} }`),
  ),
}));

const list = (count: number, item: (i: number) => string) =>
  Array.from({ length: count }, (_, i) => item(i)).join();

/** Many slices long, with a long list, a long string, and an object of many keys, some repeated. */
const LARGE = `{"z": [${list(30_000, (i) => `{"b":[${i}, 1.50],"a":"\\u00e9${i}"}`)}], "text": "${"é".repeat(300_000)}",
  "map": {${list(70_000, (i) => `"k${(i * 7919) % 50_021}":${i}`)}, "__proto__": [[]]}, "last": {}}`;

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
    // The scanner must find each fault itself, since a payload with no schema is never parsed.
    const faults: string[] = [];
    const onError = (code, _at, _length, line, column) => {
      const name = printParseErrorCode(code)
        .replace(/\B[A-Z]/g, " $&")
        .toLowerCase();
      faults.push(`${name} at line ${line + 1}, column ${column + 1}.`);
    };
    visit(text, { onError }, { disallowComments: true });
    const check = () => atOnce(checkingJson(text));
    if (faults.length === 0) return check();
    // Of several faults in one string or comment, the first is named. Its place is the same.
    const several = /^(invalid (char|esc|uni)|unexpected end of (str|com))/;
    expect(check).toThrow(several.test(faults[0]) ? faults[0].replace(/.* at/, "") : faults[0]);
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

test("values, and objects and arrays, are counted", () => {
  const check = (text) => () =>
    atOnce(checkingJson(text, { ...NEW_JSON, values: 5, containers: 3 }));
  expect(check('[{"a":[1]},"[[[,,,"]')).not.toThrow();
  expect(check("[1,2,3,4,5]")).toThrow("5 values");
  expect(check("[{},[],{}]")).toThrow("3 objects and arrays");
});

test("a text with big integers is otherwise read as JSON.parse reads it", () => {
  const property = fc.property(oddText, (text) => {
    const marked = (_key, value) => (typeof value === "bigint" ? `big ${value}` : value);
    const expected = JSON.parse(text.replaceAll("-9007199254740993", '"big $&"'));
    expect(JSON.stringify(parseJson(text), marked)).toBe(JSON.stringify(expected));
  });
  fc.assert(property, SEEDED);
});

test("a large text is read in slices, and a small one at once", () => {
  expect(JSON.stringify(parseJson(LARGE)) === JSON.stringify(JSON.parse(LARGE))).toBe(true);
  for (const read of [checkingJson, parsingJson, canonical.canonicalJson]) {
    expect([...read(LARGE)].length).toBeGreaterThanOrEqual(
      Math.floor(LARGE.length / SLICE_BYTES) - 1,
    );
    expect([...read(`[${list(30_000, String)}]`)]).toEqual([]);
  }
});

test("a fingerprint is the one that 0.1.0 stored", async () => {
  const property = fc.property(fc.oneof(oddText, fc.json({ stringUnit: "binary" })), (text) => {
    expect(canonicalJson(text)).toBe(firstCanonicalJson(text));
  });
  fc.assert(property, SEEDED);
  const hash = (text) => createHash("sha256").update(text).digest("hex").slice(0, 32);
  const checks = new PayloadChecks();
  const payload = jsonPayload(LARGE);
  expect(await checks.fingerprint(payload)).toBe(hash(firstCanonicalJson(LARGE)));
  expect(await checks.fingerprint({ ...payload, contentType: "text/plain" })).toBe(hash(LARGE));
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
