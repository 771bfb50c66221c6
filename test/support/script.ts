import { execFileSync } from "node:child_process";

/** Runs a module's source in a process of its own, and returns what it printed. It may import TypeScript. */
export const runScript = (source: string) =>
  String(execFileSync(process.execPath, ["--import", "tsx", "--input-type=module", "-e", source]));
