import { spawn } from "node:child_process";
import { cp, readFile } from "node:fs/promises";
import path from "node:path";
import ignore from "ignore";
import { onTestFinished } from "vitest";
import { originOf, watch } from "../support/process.js";

/** The environment of a user's terminal: none of the checkout's tools or of npm's variables. */
const env = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(npm_(package|lifecycle|config_local_prefix)|NODE_PATH|QUAYSIDE_)/.test(name),
    ),
  ),
  PATH: process.env
    .PATH!.split(path.delimiter)
    .filter((entry) => !entry.endsWith(path.join("node_modules", ".bin")))
    .join(path.delimiter),
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
  npm_config_fund: "false",
  npm_config_update_notifier: "false",
  // npx must fail rather than fetch a package that is called quayside.
  npm_config_yes: "false",
  NO_COLOR: "1",
};

function start(cwd: string, command: string, variables = {}) {
  const options = { cwd, env: { ...env, ...variables }, shell: true, detached: true };
  return watch(spawn(command, { ...options, stdio: ["ignore", "pipe", "pipe"] }));
}

/** Runs a shell command, whatever its exit code. */
export const attempt = (cwd: string, command: string, variables = {}) =>
  start(cwd, command, variables).ended;

/** Runs a shell command that must succeed, and returns its standard output. */
export async function sh(cwd: string, command: string, variables = {}) {
  const { code, stdout, output } = await attempt(cwd, command, variables);
  if (code !== 0) throw new Error(`${command} ended with code ${code}:\n${output}`);
  return stdout;
}

/** Runs a command that ends in `quayside dev`, until the test is over. */
export async function serve(cwd: string, command: string) {
  const host = start(cwd, command);
  const { pid, result, ended } = host;
  onTestFinished(async () => {
    if (result.code === undefined) process.kill(-pid, "SIGTERM");
    await ended;
  });
  return { url: await originOf(host, 300_000), pid, output: () => result.output };
}

/** Copies a folder, without what its ignore file and `more` list. */
export async function copyWithout(from: string, to: string, ignoreFile: string, ...more: string[]) {
  const rules = ignore().add(
    [await readFile(path.join(from, ignoreFile), "utf8"), ...more].join("\n"),
  );
  const filter = (source: string) => source === from || !rules.ignores(path.relative(from, source));
  await cp(from, to, { recursive: true, filter });
}
