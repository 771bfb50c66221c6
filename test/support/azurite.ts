import { mkdtemp, rm } from "node:fs/promises";
import os from "node:os";
import path from "node:path";
import { type AzuritePorts, FREE_PORTS, launchAzurite } from "../../cli/dev/azurite.js";

export interface TestAzuriteOptions {
  /** More arguments for Azurite. */
  args?: string[];
  env?: Record<string, string>;
  /** With `ports`, restarts an earlier Azurite. A directory given here outlives `stop`. */
  dataDir?: string;
  ports?: AzuritePorts;
}

/** A real Azurite on free loopback ports, with its data in a temporary directory. */
export async function startAzurite(options: TestAzuriteOptions = {}) {
  const dataDir = options.dataDir ?? (await mkdtemp(path.join(os.tmpdir(), "quayside-azurite-")));
  const azurite = await launchAzurite({ ports: FREE_PORTS, ...options, dataDir });
  return {
    ...azurite,
    async stop() {
      await azurite.stop();
      if (!options.dataDir) await rm(dataDir, { recursive: true, force: true });
    },
  };
}

/** As `startAzurite`, for data that need not outlast it. */
export function startUnsavedAzurite({ env, ...options }: TestAzuriteOptions = {}) {
  const preload = `--require ${JSON.stringify(path.join(import.meta.dirname, "unsaved.cjs"))}`;
  const NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ""} ${preload}`;
  return startAzurite({ ...options, env: { ...env, NODE_OPTIONS } });
}
