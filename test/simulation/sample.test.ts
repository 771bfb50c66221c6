import { expect, test } from "vitest";
import { runSeeds } from "./run.js";

/** Far from the seeds of simulation.test.ts, so that `npm test` runs no schedule twice. */
const FIRST_SEED = 1_000_000;
const SCHEDULES = 200;

test(`the promises hold in a sample of ${SCHEDULES} schedules`, { timeout: 600_000 }, async () => {
  const { passed, failures } = await runSeeds(FIRST_SEED, SCHEDULES, 1);
  expect(failures).toEqual([]);
  expect(passed).toBe(SCHEDULES);
});
