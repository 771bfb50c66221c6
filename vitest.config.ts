import { availableParallelism } from "node:os";
import path from "node:path";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";
import { buildPage } from "./dashboard/build.js";
import { quickSpreads } from "./test/support/quick-spreads.js";

/** The quick tests that need no build, emulator or browser. */
const FAST = [
  "test/{unit,routes,flow,journal,batches}/**/*.test.ts",
  "test/memory/!(package|large-bodies|scheduler|turns).test.ts",
  "test/simulation/{regressions,sample}.test.ts",
  "test/{formats/recordings,migration/may-migrate}.test.ts",
  "test/storage/{limits,manual-clock,memory,requests}.test.ts",
  "test/{cli/on-call,client/idle,client/transport,host/rules,webhooks/rules}.test.ts",
];

/** The tests that need a process of their own, as they mock a module or change what an SDK keeps. */
const ISOLATED = [
  "test/storage/{azure,connection,identity}.test.ts",
  "test/infra/production.test.ts",
];

// Every process that the tests start inherits this.
const optimiseLater = path.join(import.meta.dirname, "test/support/optimise-later.cjs");
process.env.NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ""} --require ${JSON.stringify(optimiseLater)}`;

export const globalSetup = ["test/support/build.ts", "test/support/shared-azurites.ts"];

/** Gives the routes the dashboard's page, as the build does. */
const dashboard = {
  name: "dashboard",
  resolveId: (id: string) => (id === "./ui-page.js" ? "\0ui-page" : undefined),
  load: async (id: string) =>
    id === "\0ui-page" ? `export default ${JSON.stringify(await buildPage())};` : undefined,
};

/**
 * Vitest reads an imported name through a getter at each use, which takes a quarter of the engine's
 * time. This ends each module by making its exports plain values. V8 gives an object its fast
 * layout once that is a prototype in use.
 */
const PLAIN_EXPORTS = `
for (const [name, value] of Object.entries(__vite_ssr_exports__))
  if (value !== undefined) Object.defineProperty(__vite_ssr_exports__, name, { value, writable: true });
for (const _ in Object.create(__vite_ssr_exports__));`;
const engine = path.join(import.meta.dirname, "shared/").replaceAll(path.sep, "/");
const quickEngine = {
  name: "quick-engine",
  transform: (code: string, id: string) =>
    id.startsWith(engine) && !code.includes("export let ")
      ? { code: quickSpreads(code) + PLAIN_EXPORTS, map: null }
      : undefined,
};

/** The simulation starts first and gives way to other tests, so that no core idles while they wait. */
class SimulationFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const rank = ({ moduleId }) => (moduleId.endsWith("/simulation.test.ts") ? 0 : 1);
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  plugins: [dashboard, quickEngine],
  test: {
    // Most tests wait on other processes, so more workers than cores finish sooner.
    maxWorkers: Math.max(4, availableParallelism() - 1),
    sequence: { sequencer: SimulationFirst },
    testTimeout: 120_000,
    hookTimeout: 120_000,
    // The files of one worker share their modules, to load the engine and the Azure SDKs once.
    isolate: false,
    // Less time goes to collecting garbage.
    execArgv: ["--max-semi-space-size=64", "--single-threaded-gc"],
    setupFiles: ["test/support/name-worker.ts"],
    projects: [
      { extends: true, test: { name: "fast", include: FAST } },
      {
        extends: true,
        test: {
          name: "built",
          include: ["test/**/*.test.ts"],
          exclude: [...FAST, ...ISOLATED, "test/{fixtures,release}/**"],
          globalSetup,
        },
      },
      { extends: true, test: { name: "isolated", include: ISOLATED, globalSetup, isolate: true } },
    ],
  },
});
