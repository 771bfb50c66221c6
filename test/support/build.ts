import { execSync } from "node:child_process";
import type { TestProject } from "vitest/node";

declare module "vitest" {
  interface ProvidedContext {
    built: boolean;
  }
}

/** Vitest's global set-up: hosts run the built code, so build it once for all projects. */
export default function setup({ vitest }: TestProject) {
  if (vitest.getProvidedContext().built) return;
  execSync("npm run --silent build", { stdio: "inherit" });
  vitest.provide("built", true);
}
