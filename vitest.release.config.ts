import { defineConfig } from "vitest/config";
import { globalSetup } from "./vitest.config.js";

/** The tests that install apps from a registry, which takes minutes. */
export default defineConfig({
  test: {
    include: ["test/release/*.test.ts"],
    globalSetup,
    maxWorkers: 2,
    testTimeout: 900_000,
    hookTimeout: 600_000,
  },
});
