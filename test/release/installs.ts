import { readFile, symlink, writeFile } from "node:fs/promises";
import path from "node:path";
import { parse } from "jsonc-parser";
import { afterAll } from "vitest";
import { tempFolder } from "../support/folder.js";
import { root } from "../support/host.js";
import { copyWithout, sh } from "../package/helpers.js";

export function once<T>(make: () => Promise<T>) {
  let made: Promise<T> | undefined;
  return () => (made ??= make());
}

export const lendDependencies = (dir: string) =>
  symlink(path.join(root, "node_modules"), path.join(dir, "node_modules"));

/** Clones and installs for the tests of one file, in a folder outside the checkout. */
export function useInstalls() {
  const { at, write } = tempFolder(afterAll);

  /**
   * A fresh clone. Its build skips the type check, which the suite's own build has just made, and
   * writes declarations only for a test that reads them.
   */
  async function clone(name: string, { declarations = false } = {}) {
    await copyWithout(root, at(name), ".gitignore", ".git");
    const config = at(name, "tsconfig.json");
    const settings = parse(await readFile(config, "utf8"));
    settings.compilerOptions.noCheck = true;
    settings.compilerOptions.noEmit = !declarations;
    await writeFile(config, JSON.stringify(settings));
    return at(name);
  }

  const tarball = once(async () => {
    const source = await clone("packed", { declarations: true });
    await lendDependencies(source);
    write("packed/dist/lib/stale.cjs", "");
    return path.join(source, (await sh(source, "npm pack --silent")).trim());
  });

  /** A folder that has only the tarball installed. */
  const installed = once(async () => {
    write("tools/package.json", '{ "private": true, "type": "module" }');
    await sh(at("tools"), `npm install "${await tarball()}"`);
    return at("tools");
  });

  return { at, clone, installed };
}
