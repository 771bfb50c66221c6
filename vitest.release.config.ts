import { defineConfig } from "vitest/config";
import { globalSetup } from "./vitest.config.js";

/** The tests that take minutes: most install whole apps from a registry. */
export default defineConfig({
  test: {
    include: ["test/release/*.test.ts"],
    globalSetup,
    maxWorkers: 3,
    testTimeout: 900_000,
    hookTimeout: 600_000,
  },
});
