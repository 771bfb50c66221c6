/** What only a new process can show. */
import { fork } from "node:child_process";
import path from "node:path";
import { build } from "esbuild";
import { afterAll, beforeAll, expect, it } from "vitest";
import { tempFolder } from "../support/folder.js";
import { lastError } from "./one-job.js";

const folder = tempFolder(afterAll);
const bundle = () => path.join(folder.dir, "cases.cjs");

beforeAll(() =>
  build({
    entryPoints: [path.join(import.meta.dirname, "process-cases.ts")],
    outfile: bundle(),
    ...{ bundle: true, platform: "node", external: ["./ui-page.js"], logLevel: "error" },
  }),
);

/** Runs a case of `process-cases.ts`, under a heap of 400 MB. */
function inNewProcess(name, input?) {
  const execArgv = ["--max-old-space-size=400"];
  const child = fork(bundle(), { execArgv, serialization: "advanced" });
  child.send({ name, input });
  return new Promise((resolve, reject) => {
    child.once("message", (result) => resolve({ result, pid: child.pid }));
    child.once("close", (code, signal) => reject(new Error(`It ended with ${signal ?? code}.`)));
  });
}

it("a failure gives the same answers to instanceof in a process that never saw it thrown", async () => {
  const first = await inNewProcess("decline");
  expect((await inNewProcess("resume", first.result)).result).toEqual([
    `Declined in ${first.pid}.`,
    ["Error", "RangeError", "PaymentError", "CardDeclined"],
  ]);
});

it.for([
  ["100,000 steps at once", "manySteps", /10,?000/],
  ["1,000 children of 1 MiB", "largeChildren", /128 MiB|134217728 bytes/],
])("%s are refused in little memory", async ([, name, limit]) => {
  const { result } = await inNewProcess(name);
  expect([result.state, result.errors.length]).toEqual(["dead", 1]);
  expect(lastError(result)).toMatch(limit);
  expect(result.peakMb).toBeLessThan(400);
});
