/**
 * Vitest's global set-up. It starts one Azurite for each test worker, since a new one takes over a
 * second to load and much longer to get up to speed. Suites keep apart by having an account each.
 */
import { mkdtemp, rm } from "node:fs/promises";
import os from "node:os";
import path from "node:path";
import type { TestProject } from "vitest/node";
import { ACCOUNT_KEY, type AzuritePorts } from "../../cli/dev/azurite.js";
import { startUnsavedAzurite } from "./azurite.js";

declare module "vitest" {
  interface ProvidedContext {
    /** A suite takes an account by making a folder of that name in `takenIn`. */
    azurites: { ports: AzuritePorts[]; pids: number[]; accounts: string[]; takenIn: string };
  }
}

const accounts = Array.from({ length: 300 }, (_, n) => `account${n}`);

export default async function setup({ vitest }: TestProject) {
  // Another project has started them.
  if (vitest.getProvidedContext().azurites) return;
  const env = { AZURITE_ACCOUNTS: accounts.map((name) => `${name}:${ACCOUNT_KEY}`).join(";") };
  const { maxWorkers } = vitest.config;
  const azurites = await Promise.all(
    Array.from({ length: maxWorkers }, () => startUnsavedAzurite({ env })),
  );
  const takenIn = await mkdtemp(path.join(os.tmpdir(), "quayside-accounts-"));
  const pids = azurites.map(({ pid }) => pid);
  const ports = azurites.map((azurite) => azurite.ports);
  vitest.provide("azurites", { ports, pids, accounts, takenIn });
  return async () => {
    await Promise.all(azurites.map((azurite) => azurite.stop()));
    await rm(takenIn, { recursive: true });
  };
}
