/** The packed package in an app with the shape of Microsoft's CommonJS TypeScript template. */
import { cp, mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import os from "node:os";
import path from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { packSelf } from "../../cli/init/own-package.js";
import { attempt, sh } from "../package/helpers.js";
import { FAST_POLLING } from "../support/api.js";
import { fixture } from "../support/host.js";
import { useAzurite } from "../support/use-azurite.js";

const azurite = useAzurite();
let temp: string;
let app: string;

beforeAll(async () => {
  temp = await mkdtemp(path.join(os.tmpdir(), "quayside-toolchains-"));
  app = path.join(temp, "app");
  await cp(fixture("commonjs-app"), app, { recursive: true });
  await writeFile(path.join(app, "quayside.tgz"), await packSelf());
  await sh(app, "npm install ./quayside.tgz && npm run build");
});

afterAll(() => rm(temp, { recursive: true, force: true }));

test("its tests pass under Jest, with no configuration", async () => {
  const { code, output } = await attempt(app, "npm test");
  expect(code, output).toBe(0);
  expect(output).toMatch(/Tests: +7 passed/);
});

test("attw finds the types right under every module resolution", async () => {
  const { code, output } = await attempt(app, "npx attw quayside.tgz");
  expect(code, output).toBe(0);
});

test("a deployment installs only the packages that an app shares with Quayside", async () => {
  const { dependencies } = JSON.parse(await sh(app, "npm ls --omit=dev --depth=1 --json"));
  const names = Object.keys(dependencies.quayside.dependencies);
  expect(names.filter((name) => !name.startsWith("@azure/"))).toEqual([
    "@opentelemetry/api",
    "@standard-schema/spec",
    "zod",
  ]);
});

const esbuild = (flags: string) => (outfile: string) =>
  sh(
    app,
    `npx esbuild src/index.ts --bundle --minify --platform=node --external:@azure/functions-core ${flags} --outfile="${outfile}"`,
  );

/** `@azure/functions` is CommonJS, so any Function App needs this in an ES module. */
const ESM = `--format=esm --banner:js="import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);"`;

async function webpack(outfile: string) {
  const config = {
    mode: "production",
    target: "node",
    entry: "./dist/src/index.js",
    externals: { "@azure/functions-core": "commonjs @azure/functions-core" },
    output: { path: path.dirname(outfile), filename: path.basename(outfile) },
    // Terser takes most of a minute, and esbuild's bundles cover minified names.
    optimization: { minimize: false },
  };
  const script = `require("webpack")(${JSON.stringify(config)}, (error, stats) => console.log(error ?? stats.toString("errors-warnings")));`;
  await writeFile(path.join(app, "webpack.js"), script);
  expect((await sh(app, "node webpack.js")).trim()).toBe("webpack compiled successfully");
}

test.each([
  ["esbuild as minified CommonJS", "index.js", esbuild("--format=cjs")],
  ["esbuild as a minified ES module", "index.mjs", esbuild(ESM)],
  ["webpack", "index.js", webpack],
])("bundled by %s, it runs with no node_modules", async (name, main, bundle) => {
  const dir = path.join(temp, name.replaceAll(" ", "-"));
  await mkdir(dir);
  await cp(path.join(app, "host.json"), path.join(dir, "host.json"));
  await writeFile(path.join(dir, "package.json"), JSON.stringify({ main }));
  await bundle(path.join(dir, main));
  const { api, kill } = await azurite.startHost({ app: dir, env: FAST_POLLING });

  const { id } = (await api.post("/order", "x".repeat(100_000))).body;
  expect((await api.ended("invoices", id)).result).toEqual({ year: 1970, bytes: 100_000 });
  // The library would fail this request, had Quayside not reached the worker's core module.
  const header = { "x-note": Buffer.from("注文").toString("latin1") };
  const empty = await api.post("/queues/invoices/jobs", { text: "" }, header);
  expect((await api.ended("invoices", empty.body.id)).reason).toBe("permanent");
  expect((await api.get("/ui")).text).toContain("<title>Quayside</title>");
  expect((await api.get("/openapi.json")).body.paths).toHaveProperty(["/queues/{queue}/jobs"]);
  await kill();
});
