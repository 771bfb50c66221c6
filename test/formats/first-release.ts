/** The real engine of Quayside 0.1.0, taken from the history of this repository. */
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import { buildSync } from "esbuild";

export const COMMIT = "3acfd3f";
const ROOT = path.resolve(import.meta.dirname, "../..");

/** These are paths in that commit, so they stay as they are when today's files move. */
const MODULES = [
  ...["app", "engine", "errors", "manual-clock", "schedules", "sources", "http/index"],
  ...["jobs/manage", "jobs/send", "jobs/submit", "pull/access", "pull/receive", "pull/settle"],
  ...["declare", "definition", "delete", "queue", "registry"].map((name) => `queues/${name}`),
  ...["running/deliver", "running/wake", "running/workers", "storage/memory", "storage/store"],
  ...["sweep/sweep", "telemetry/tally", "topics/bindings", "topics/publish"],
];

const git = (...args: string[]) =>
  execFileSync("git", args, { cwd: ROOT, maxBuffer: 2 ** 26, stdio: "pipe" });

/** A shallow clone or a downloaded archive lacks the commit. In CI that is a failure. */
export function canBuildFirstRelease() {
  try {
    git("cat-file", "-e", `${COMMIT}^{commit}`);
    return true;
  } catch (cause) {
    if (process.env.CI !== "true") return false;
    throw new Error(`The commit ${COMMIT} is missing. Run: git fetch --unshallow`, { cause });
  }
}

/** Bundles that engine into one CommonJS file with all its exports, and returns the file's path. */
export function buildFirstRelease() {
  const cache = path.join(ROOT, "node_modules/.cache/quayside");
  mkdirSync(cache, { recursive: true });
  const folder = mkdtempSync(path.join(cache, "build-"));
  try {
    execFileSync("tar", ["-x", "-C", folder], { input: git("archive", COMMIT, "shared") });
    const contents = MODULES.map((name) => `export * from "./shared/${name}.js";`).join("\n");
    buildSync({
      stdin: { contents, resolveDir: folder },
      outfile: path.join(folder, "engine.cjs"),
      bundle: true,
      platform: "node",
      mainFields: ["module", "main"],
      // The dashboard is built apart, and no test here asks for it.
      external: ["./ui-page.js"],
    });
    // A rename never shows half a file to another run that is reading it.
    const bundle = path.join(cache, `${COMMIT}.cjs`);
    renameSync(path.join(folder, "engine.cjs"), bundle);
    return bundle;
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** That engine's exports, unless the history lacks it. */
export function loadFirstRelease() {
  return canBuildFirstRelease() ? createRequire(import.meta.url)(buildFirstRelease()) : undefined;
}
