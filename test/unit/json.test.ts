import fc from "fast-check";
import { createHash } from "node:crypto";
import { visit } from "jsonc-parser";
import { expect, test } from "vitest";
import {
  checkSyntax,
  NEW_JSON,
  parseJson,
  splitJson,
  stringifyJson,
} from "../../shared/base/json.js";
import { jsonPayload, PayloadChecks } from "../../shared/base/payload.js";

/** As a submit with a key takes it. */
async function fingerprint(text: string, contentType = "application/json") {
  const [checks, payload] = [new PayloadChecks(), { ...jsonPayload(text), contentType }];
  await checks.check(payload, { hasKey: true });
  return checks.fingerprint(payload);
}

/** A fingerprint as 0.1.0 made it, with the parser that it used. */
function firstFingerprint(text: string) {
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
  return createHash("sha256").update(frames[0].values[0]).digest("hex").slice(0, 32);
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

const SEEDED = { seed: 20261231, numRuns: 500 };

test("reads and refuses exactly what JSON.parse does", async () => {
  const piece = fc.constantFrom(
    ..."{}[]\",:-+.eE01 \t\n\r\\u/\u00a0\u2028\0'a",
    "true",
    "null",
    '"k"',
    "//",
    "12345678901234567890",
  );
  const mangled = fc
    .tuple(fc.oneof(oddText, fc.json()), fc.nat(), fc.array(piece, { maxLength: 3 }))
    .map(([text, at, pieces]) => {
      const cut = at % (text.length + 1);
      return text.slice(0, cut) + pieces.join("") + text.slice(cut);
    });
  const rounded = (_key, value) => (typeof value === "bigint" ? Number(value) : value);
  const property = fc.asyncProperty(mangled, async (text) => {
    let expected;
    try {
      expected = JSON.stringify(JSON.parse(text));
    } catch {
      const fault = /^Not valid JSON: .+ at line \d+, column \d+\.$/;
      expect(() => parseJson(text)).toThrow(fault);
      expect(() => (splitJson(text, () => {}), checkSyntax(text))).toThrow(fault);
      await expect(fingerprint(text)).rejects.toThrow(fault);
      return;
    }
    checkSyntax(text);
    expect(JSON.stringify(parseJson(text), rounded)).toBe(expected);
  });
  await fc.assert(property, { ...SEEDED, numRuns: 1000 });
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

test.for(["true", "12345678901234567890"])("__proto__ is a plain key, over %s", (admin) => {
  const text = `{"__proto__":{"admin":${admin},"__proto__":${admin}}}`;
  expect(parseJson(text).admin).toBeUndefined();
  expect(stringifyJson(parseJson(text))).toBe(text);
});

test.for([
  ['{\n  "a": 1,\n}', "unexpected token '}' at line 3, column 1"],
  ["[12345678901234567890, NaN]", "expected a value at line 1, column 24"],
  ["{12345678901234567890 :1}", "expected an object key at line 1, column 2"],
  ['["a\tb"]', "invalid character or escape in a string at line 1, column 4"],
  ['["secret', "expected the end of a string at line 1, column 9"],
  [`[${"\r\n".repeat(140_000)} x]`, "expected a value at line 140001, column 2"],
])("fault %# is named with its place, and quotes nothing", ([text, fault]) => {
  expect(() => parseJson(text)).toThrow(`Not valid JSON: ${fault}.`);
});

test("nesting and numbers have limits", () => {
  const nested = (depth: number) => "[".repeat(depth) + "]".repeat(depth);
  expect(stringifyJson(parseJson(nested(256)))).toBe(nested(256));
  expect(() => parseJson(nested(257))).toThrow("256 levels");
  expect(() => splitJson("[".repeat(1e6), () => {})).toThrow("256 levels");
  expect(parseJson("9".repeat(1000))).toBe(10n ** 1000n - 1n);
  expect(() => parseJson("9".repeat(1001))).toThrow("1000 characters");
});

test("values, and objects and arrays, are counted", () => {
  const check = (text) => () => parseJson(text, { ...NEW_JSON, values: 5, containers: 3 });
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

test("a fingerprint is the one that 0.1.0 makes", async () => {
  const texts = fc.oneof(oddText, fc.json({ stringUnit: "binary" }));
  const property = fc.asyncProperty(texts, async (text) => {
    expect(await fingerprint(text)).toBe(firstFingerprint(text));
  });
  const long = JSON.stringify(
    Array.from({ length: 8192 }, (_, i) => ({ b: "é".repeat(i % 50), a: i })),
  );
  await fc.assert(property, { ...SEEDED, examples: [[long]] });
});

test.for([
  ['{ "b": [1.0, -0, 1E+2], "a": 12345678901234567890 }', "f18b59b663dccdcea062da3d6f2c7d87"],
  ['{"a":2,"\\u0061":1,"10":{},"9":[],"__proto__":null}', "b077bbd89ef26d93bbc583fe840c17bd"],
  ['{"￮":"\\/\\u00e9","😀":"\\ud800"}', "c4a22e95f970a82b54027ce116d0d163"],
  ['{ "a": 1 }', "efc6fbbe835f02996e070d9b3f37ffc4", "text/plain"],
])("the stored fingerprint of %s stays the same", async ([text, stored, contentType]) => {
  expect(await fingerprint(text, contentType)).toBe(stored);
});

test("splitting gives the exact text of each member", () => {
  const property = fc.property(fc.array(fc.json()), (members) => {
    const found: string[] = [];
    splitJson(`[ ${members.join(" ,\n")} ]`, (source) => found.push(source));
    expect(found).toEqual(members);
  });
  fc.assert(property, SEEDED);
});
