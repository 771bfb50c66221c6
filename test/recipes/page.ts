/** Makes an app of the code in `docs/recipes.md`, with Quayside installed in it. */
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import { transformSync } from "esbuild";
import { afterAll } from "vitest";
import { examplesOf } from "../memory/examples.js";
import { tempFolder } from "../support/folder.js";
import { root } from "../support/host.js";

const read = (file: string) => readFileSync(path.join(root, file), "utf8").replaceAll("\r\n", "\n");

/** The page's TypeScript, by the file name that is the first line of each block. */
export const RECIPES: Record<string, string> = Object.fromEntries(
  examplesOf("recipes.md", "ts").map((code) => {
    const name = /^\/\/ (\S+\.ts)\n/.exec(code)?.[1];
    if (!name) throw new Error(`This recipe does not start with its file's name:\n${code}`);
    return [name, code];
  }),
);

/** An app for the tests of one file. `files` are added to the recipes, or replace them. */
export function useRecipeApp(files: Record<string, string> = {}) {
  const { dir, at, link, write } = tempFolder(afterAll);
  const all = {
    "package.json": JSON.stringify({ type: "module", main: "src/app.js" }),
    "host.json": read("host.json"),
    "src/services.ts": read("test/recipes/services.ts"),
    ...RECIPES,
    ...files,
  };
  for (const [name, text] of Object.entries(all)) {
    write(name, text);
    if (name.endsWith(".ts"))
      write(name.replace(/ts$/, "js"), transformSync(text, { loader: "ts" }).code);
  }
  link("node_modules/quayside", root);
  for (const name of ["zod", "@azure/functions", "@types/node"]) {
    link(`node_modules/${name}`, path.join(root, "node_modules", name));
  }
  // `load` imports a module as the app would, with Node's own loader.
  return { dir, load: createRequire(at("package.json")) };
}
