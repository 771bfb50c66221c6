/**
 * Runs many schedules on all cores. Bundled code is several times faster than a test runner's.
 *
 * To save time they run without `AsyncLocalStorage`. A test checks that 20 come out the same with it.
 */
import { execFile } from "node:child_process";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { availableParallelism, constants, getPriority, setPriority, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { build } from "esbuild";
import { quickSpreads } from "../support/quick-spreads.js";
import type { Tally } from "./share.js";

/** Less time goes to collecting garbage and to the stacks of expected errors. */
const FLAGS = ["--max-semi-space-size=64", "--single-threaded-gc", "--stack-trace-limit=4"];

/**
 * Runs the schedules whose seeds are `first` and the `count - 1` that follow it. With `givesWay`,
 * other processes get the cores first.
 */
export async function runSeeds(
  first: number,
  count: number,
  processes = availableParallelism(),
  { givesWay = false } = {},
) {
  const folder = await mkdtemp(join(tmpdir(), "quayside-simulation-"));
  try {
    const outfile = join(folder, "share.cjs");
    const resolveDir = fileURLToPath(new URL(".", import.meta.url));
    const contents = `import { runShare } from "./share.js";
      runShare(...JSON.parse(process.argv[2])).then((t) => console.log(JSON.stringify(t)));`;
    await build({
      stdin: { contents, resolveDir },
      outfile,
      bundle: true,
      platform: "node",
      mainFields: ["module", "main"],
    });
    await writeFile(outfile, quickSpreads(await readFile(outfile, "utf8")));

    const shares = Array.from({ length: processes }, async (_, i) => {
      const share = JSON.stringify([first + i, first + count, processes]);
      const run = promisify(execFile)(process.execPath, [...FLAGS, outfile, share]);
      if (givesWay)
        setPriority(
          run.child.pid!,
          Math.max(getPriority(), constants.priority.PRIORITY_BELOW_NORMAL),
        );
      return JSON.parse((await run).stdout) as Tally;
    });
    const total: Tally = { passed: 0, seen: {}, failures: [], fingerprints: {} };
    for (const { passed, seen, failures, fingerprints } of await Promise.all(shares)) {
      total.passed += passed;
      Object.assign(total.fingerprints, fingerprints);
      total.failures.push(...failures);
      for (const event in seen) total.seen[event] = (total.seen[event] ?? 0) + seen[event];
    }
    return total;
  } finally {
    await rm(folder, { recursive: true });
  }
}
