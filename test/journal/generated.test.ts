/**
 * Random handlers take one path, however their jobs are cut. JOURNAL_SEEDS=5000 runs that many
 * seeds, JOURNAL_SEEDS=100-200 a range, and JOURNAL_SEEDS=137-137 one.
 */
import { expect, it } from "vitest";
import { check } from "./generated/check.js";

const [last, first = 1] = (process.env.JOURNAL_SEEDS ?? "60").split("-").map(Number).reverse();

it.for([
  ["gets the outcomes of its plain run, in their order", "plain"],
  ["gets its outcomes as they come, which a plain run then follows", "engine"],
] as const)("a job takes one path if it %s", { timeout: 0 }, async ([, order]) => {
  const reports = new Map<number, string>();
  for (let seed = first; seed <= last; seed++) {
    const report = await check(seed, order);
    if (report) reports.set(seed, report);
  }
  const [shortest] = [...reports.values()].sort((a, b) => a.length - b.length);
  expect([...reports.keys()].join(" "), `${reports.size} failed. ${shortest}\n\nSeeds`).toBe("");
});
