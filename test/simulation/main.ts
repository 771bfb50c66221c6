/** `npm run simulate` */
import { randomInt } from "node:crypto";
import { Command, InvalidArgumentError } from "commander";
import fc from "fast-check";
import { planOf, plans } from "./plan.js";
import { runSeeds } from "./run.js";
import { simulate } from "./simulate.js";

const SHRINK_MS = 10_000;

function whole(text: string) {
  if (/^\d+$/.test(text)) return Number(text);
  throw new InvalidArgumentError("It must be a whole number.");
}

/** Shrinks a failing plan for as long as `SHRINK_MS` allows, and prints every write that it makes. */
async function replay(seed: number) {
  const property = fc.asyncProperty(plans, async (plan) => void (await simulate(plan)));
  const { counterexample } = await fc.check(property, {
    seed,
    numRuns: 1,
    interruptAfterTimeLimit: SHRINK_MS,
  });
  const plan = counterexample?.[0] ?? planOf(seed);
  console.log(JSON.stringify({ ...plan, actions: undefined }));
  await simulate(plan, console.log);
}

async function explore(count: number, { from = randomInt(2 ** 30), processes }) {
  console.log(`Running ${count} schedules, from the seed ${from}.`);
  const { passed, seen, failures } = await runSeeds(from, count, processes || undefined);
  console.table(Object.fromEntries(Object.entries(seen).sort()));
  for (const failure of failures) console.error(failure);
  console.log(`${passed} passed and ${failures.length} failed.`);
  if (failures.length > 0) process.exitCode = 1;
}

await new Command("npm run simulate --")
  .argument("[count]", "how many schedules to run", whole, 10_000)
  .option("--from <seed>", "the first seed (default: random)", whole)
  .option("--processes <count>", "how many to run side by side (default: one per core)", whole)
  .option("--replay <seed>", "trace one schedule, shrinking it first if it fails", whole)
  .action((count, options) =>
    options.replay === undefined ? explore(count, options) : replay(options.replay),
  )
  .parseAsync();
