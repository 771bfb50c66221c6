import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { build } from "esbuild";
import { chromium, type Browser } from "playwright-core";
import { describe } from "vitest";

/** The headless shell comes first, since a whole browser draws a window of its own for each test. */
const NAMES = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"];
const folders = (process.env.PATH ?? "").split(delimiter);
const executablePath =
  process.env.CHROMIUM_PATH ||
  NAMES.flatMap((name) => folders.map((dir) => join(dir, name))).find((path) => existsSync(path));

const missing = "Chromium was not found: install it, or set CHROMIUM_PATH";

/** `describe` for tests that need Chromium. Without it they are skipped, but in CI they fail. */
export function describeInBrowser(name: string, suite: () => void): void {
  if (executablePath || process.env.CI === "true") {
    describe(name, suite);
  } else {
    process.stderr.write(`Skipping "${name}". ${missing}.\n`);
    describe.skip(name, suite);
  }
}

/** Starts a headless Chromium that makes no requests of its own. The caller closes it. */
export async function launchBrowser(): Promise<Browser> {
  if (!executablePath) throw new Error(`${missing}.`);
  return chromium.launch({
    executablePath,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
      // A page lives for seconds, so more processes and optimised code cost more CPU than they save.
      "--disable-site-isolation-trials",
      "--renderer-process-limit=1",
      "--js-flags=--no-opt --no-maglev",
    ],
  });
}

/**
 * Bundles a module for `page.addScriptTag({ content })`, with its exports on `window[globalName]`.
 * Fails if the module imports anything of Node's.
 */
export async function bundleForBrowser(entry: string, globalName: string): Promise<string> {
  const { outputFiles } = await build({
    entryPoints: [entry],
    bundle: true,
    platform: "browser",
    format: "iife",
    globalName,
    write: false,
  });
  return outputFiles[0].text;
}
