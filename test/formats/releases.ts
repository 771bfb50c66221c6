/**
 * The real code of each release, built from the history of this repository. It takes its packages
 * from today's node_modules, so every package that a release imports must stay installed.
 */
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import { buildSync } from "esbuild";

const ROOT = path.resolve(import.meta.dirname, "../..");
const CACHE = path.join(ROOT, "node_modules/.cache/quayside");

/** `modules` are paths under `shared/` in that commit. `renamed` gives exports the names in engine.ts. */
const RELEASES = {
  "0.1.0": {
    commit: "3acfd3f",
    modules: `app engine errors schedules http/index jobs/send queues/definition queues/registry
      running/wake storage/store sweep/sweep telemetry/tally`,
    renamed: {
      "running/deliver": "deliverWakeUp as handleWakeUp, deliverPoisoned as handlePoisonedWakeUp",
      sources: "deliverSource as handleSourceMessage",
      "telemetry/tally": "flushTallies as flushCounters",
    },
  },
  "0.2.0": {
    commit: "ca12913",
    modules: `app/define-queue app/send app/shutdown app/wake-ups base/errors engine/engine
      features/schedules/run features/sources http/index model/app model/child-failed notify/wake
      operations/sweep/sweep records/counters records/queues storage/store`,
    renamed: {},
  },
};

export type Version = keyof typeof RELEASES;
export const VERSIONS = Object.keys(RELEASES) as Version[];

const git = (...args: string[]) =>
  execFileSync("git", args, { cwd: ROOT, maxBuffer: 2 ** 26, stdio: "pipe" });

/** A shallow clone or a downloaded archive lacks the commits. In CI that is a failure. */
export function hasReleases() {
  try {
    for (const { commit } of Object.values(RELEASES)) git("cat-file", "-e", `${commit}^{commit}`);
    return true;
  } catch (cause) {
    if (process.env.CI !== "true") return false;
    throw new Error("A release is not in the history. Run: git fetch --unshallow", { cause });
  }
}

/**
 * A folder in which `entry` is bundled with the release's source, as `dist/lib/index.cjs` and an ES
 * module beside it. It is kept until this file or a package changes.
 */
function bundle(version: Version, entry: string) {
  const hash = createHash("sha256")
    .update(entry)
    .update(fs.readFileSync(import.meta.filename))
    .update(fs.readFileSync(path.join(ROOT, "package-lock.json")));
  const folder = path.join(CACHE, `${version}-${hash.digest("hex").slice(0, 8)}`);
  if (fs.existsSync(folder)) return folder;
  fs.mkdirSync(CACHE, { recursive: true });
  const draft = fs.mkdtempSync(path.join(CACHE, "build-"));
  try {
    const input = git("archive", RELEASES[version].commit, "package.json", "functions", "shared");
    execFileSync("tar", ["-x", "-C", draft], { input });
    buildSync({
      stdin: { contents: entry, resolveDir: draft },
      outfile: path.join(draft, "dist/lib/index.cjs"),
      bundle: true,
      platform: "node",
      mainFields: ["module", "main"],
      // An app shares the first two with Quayside. The dashboard is built apart, and is left out.
      external: ["@azure/*", "@opentelemetry/*", "./ui-page.js"],
    });
    fs.writeFileSync(path.join(draft, "dist/lib/index.js"), 'export * from "./index.cjs";');
    // A rename never shows half a build to another process. It fails if that one was quicker.
    fs.renameSync(draft, folder);
  } catch (error) {
    fs.rmSync(draft, { recursive: true });
    if (!fs.existsSync(folder)) throw error;
  }
  return folder;
}

/** A release's engine, with the exports of engine.ts. `startInstance` runs it. */
export function loadRelease(version: Version) {
  const { modules, renamed } = RELEASES[version];
  const entry = [
    ...modules.split(/\s+/).map((name) => `export * from "./shared/${name}.js";`),
    ...Object.entries(renamed).map(([name, as]) => `export { ${as} } from "./shared/${name}.js";`),
  ].join("\n");
  return createRequire(import.meta.url)(path.join(bundle(version, entry), "dist/lib/index.cjs"));
}

/**
 * Copies a folder of apps from this repository into a build of a release, and returns the copy's
 * path, for `startHost`. What the apps import as `dist/lib/index.js` is then that release.
 */
export function copyIntoRelease(version: Version, apps: string) {
  const folder = bundle(version, 'export * from "./functions/index.js";');
  const copy = path.join(folder, path.relative(ROOT, apps));
  fs.cpSync(apps, copy, { recursive: true });
  return copy;
}
