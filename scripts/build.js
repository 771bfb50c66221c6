// Writes the package's code to dist/, beside the declarations that tsc puts in dist/types/.
//
//     lib/          the library for Node, as CommonJS, with an ES module that re-exports each entry
//     browser/      `quayside/client` and `quayside/memory` as ES modules
//     cli/          the `quayside` command
//     functions/    this repository's own Function App
//
// The library is CommonJS because Jest can load nothing else without configuration. It also makes
// an app's bundler take the Azure SDKs' CommonJS builds: their ES modules read `import.meta`, which
// a CommonJS bundle lacks. `import` and `require` give the same copy.
import { mkdir, readdir, rm, writeFile } from "node:fs/promises";
import path from "node:path";
import { build } from "rolldown";
import { buildPage } from "../dashboard/build.js";
import { licencesOf } from "./licences.js";
import * as globals from "./node-globals.js";
import { root } from "./npm.js";

const ENTRIES = {
  index: "functions/index.ts",
  client: "shared/client/index.ts",
  memory: "shared/memory/index.ts",
};

/** The local host forks the worker, and `npm run azurite` imports the last two. */
const CLI_ENTRIES = {
  main: "cli/main.ts",
  worker: "cli/host/worker.ts",
  azurite: "cli/dev/azurite.ts",
  signals: "cli/dev/signals.ts",
};

const ENGINE = path.join(root, "shared/engine/engine.ts");

/** An app shares these with Quayside. Every other package is bundled, and so is not installed. */
const SHARED_PACKAGES = /^@(azure|opentelemetry)\//;

const page = await buildPage();
const dashboard = {
  name: "dashboard",
  resolveId: (id) => (id === "./ui-page.js" ? "ui-page" : undefined),
  load: (id) => (id === "ui-page" ? `export default ${JSON.stringify(page)};` : undefined),
};

/** Has the app use the library in lib/, as an installed app does. */
const ownLibrary = {
  name: "own-library",
  async resolveId(id, importer) {
    const resolved = await this.resolve(id, importer);
    const isLibrary = resolved?.id === path.join(root, ENTRIES.index);
    return isLibrary ? { id: "../lib/index.js", external: true } : resolved;
  },
};

/** Leaves out a decoder that stream-json's verifier imports and we do not use, as it names a Node module. */
const noDecoder = {
  name: "no-decoder",
  load: (id) => (id.endsWith("fixUtf8Stream.js") ? "export default undefined;" : undefined),
};

const nodeGlobals = Object.fromEntries(
  Object.keys(globals).map((name) => [name, [path.join(root, "scripts/node-globals.js"), name]]),
);

async function bundle(folder, input, { format = "esm", platform = "node", plugins, inject } = {}) {
  const dir = path.join(root, "dist", folder);
  const fileNames = format === "cjs" ? "[name].cjs" : "[name].js";
  const { output } = await build({
    cwd: root,
    input,
    platform,
    plugins,
    external: SHARED_PACKAGES,
    transform: { inject },
    // The CommonJS build of jsonc-parser hides its imports from bundlers.
    resolve: { mainFields: ["module", "main"] },
    output: {
      dir,
      format,
      entryFileNames: fileNames,
      // Users see this name in their stack traces.
      chunkFileNames: ({ moduleIds }) =>
        moduleIds.includes(ENGINE) ? fileNames.replace("[name]", "engine") : fileNames,
      // Jest has no `import()`.
      dynamicImportInCjs: false,
      minifyInternalExports: false,
    },
  });
  // The folder is not emptied first, since `npm start` may be running from it.
  const written = new Set(output.map(({ fileName }) => fileName));
  for (const name of await readdir(dir)) {
    const isStale = !written.has(name) && (format !== "cjs" || name.endsWith(".cjs"));
    if (isStale) await rm(path.join(dir, name), { recursive: true });
  }
  return output;
}

async function write(file, text) {
  await mkdir(path.dirname(path.join(root, "dist", file)), { recursive: true });
  await writeFile(path.join(root, "dist", file), `${text}\n`);
}

const { client, memory } = ENTRIES;
const [lib, ...others] = await Promise.all([
  bundle("lib", ENTRIES, { format: "cjs", plugins: [dashboard], inject: nodeGlobals }),
  bundle("browser", { client, memory }, { platform: "browser", plugins: [noDecoder] }),
  bundle("cli", CLI_ENTRIES),
  bundle("functions", { app: "functions/app.ts" }, { plugins: [ownLibrary] }),
]);

for (const { name, exports } of lib.filter(({ isEntry }) => isEntry)) {
  await write(`lib/${name}.js`, `export { ${exports.join(", ")} } from "./${name}.cjs";`);
  await write(
    `lib/${name}.d.ts`,
    `export * from "../types/${ENTRIES[name].replace(/ts$/, "js")}";`,
  );
}
await write("types/package.json", JSON.stringify({ type: "commonjs" }));
const files = [lib, ...others].flat().flatMap(({ moduleIds }) => moduleIds);
await write("LICENSES.txt", `This folder includes code from:\n\n${await licencesOf(files)}`);
