import fc from "fast-check";
import { expect, it } from "vitest";
import { matches } from "../../shared/model/patterns.js";

function oracle([part, ...rest], words) {
  if (part === undefined) return words.length === 0;
  if (part === "#") {
    return oracle(rest, words) || (words.length > 0 && oracle([part, ...rest], words.slice(1)));
  }
  return words.length > 0 && (part === "*" || part === words[0]) && oracle(rest, words.slice(1));
}

// One empty word cannot be told from no words once they are joined.
const wordsFrom = (...words) =>
  fc
    .array(fc.constantFrom(...words), { maxLength: 5 })
    .filter((w) => w.length !== 1 || w[0] !== "");

it("matches as a backtracking matcher does", () => {
  const outcomes = { true: 0, false: 0 };
  const patterns = wordsFrom("a", "b", "*", "*", "#", "#", "", "a*");
  const keys = wordsFrom("a", "a", "b", "A", "", "*", "#", "ab");
  fc.assert(
    fc.property(patterns, keys, (pattern, key) => {
      const expected = oracle(pattern, key);
      outcomes[expected]++;
      return matches(pattern.join("."), key.join(".")) === expected;
    }),
    { seed: 5, numRuns: 10_000 },
  );
  expect(Math.min(outcomes.true, outcomes.false)).toBeGreaterThan(500);
});

it("ends on a pattern that backtracking would never finish", () => {
  expect(matches(`${"#.a.".repeat(60)}b`, `${"a.".repeat(120)}a`)).toBe(false);
});
