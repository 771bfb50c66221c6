import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

/** The quick tests that need no build, emulator or browser. */
const FAST = [
  "test/{unit,routes}/**/*.test.ts",
  "test/memory/!(package|large-bodies|scheduler|turns).test.ts",
  "test/simulation/{regressions,sample}.test.ts",
  "test/storage/{limits,manual-clock,memory,requests}.test.ts",
  "test/{client/transport,host/log,host/rules,webhooks/rules}.test.ts",
];

export default defineConfig({
  test: {
    // Most tests wait on other processes, so more workers than cores finish sooner.
    maxWorkers: Math.max(3, availableParallelism() - 1),
    testTimeout: 120_000,
    hookTimeout: 120_000,
    projects: [
      // These share modules within a worker, to load the engine once. So they cannot use `vi.mock`.
      { extends: true, test: { name: "fast", include: FAST, isolate: false } },
      {
        extends: true,
        test: {
          name: "built",
          include: ["test/**/*.test.ts"],
          exclude: FAST,
          globalSetup: ["test/support/build.ts", "test/support/shared-azurites.ts"],
        },
      },
    ],
  },
});
