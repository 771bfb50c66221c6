import { spawn } from "node:child_process";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { Command, CommanderError } from "commander";
import { expect, vi } from "vitest";
import { addRemoteCommands } from "../../cli/commands/index.js";
import { EXIT } from "../../cli/commands/remote.js";
import { root } from "../support/host.js";
import { watch } from "../support/process.js";

/**
 * Runs a command in this process, which costs far less than starting one. Only one may run at a
 * time. With `answer` it sees a terminal, and that is given its standard input to reply to a question.
 */
export async function runCommand(args: string[], { input = "", env = {}, answer = null } = {}) {
  const result = { code: 0, out: "", err: "" };
  const stdin = Object.assign(new PassThrough(), { isTTY: Boolean(answer) });
  if (!answer) stdin.end(input);
  const { isTTY } = process.stderr;
  process.stderr.isTTY = stdin.isTTY;
  for (const name in env) vi.stubEnv(name, env[name]);
  const atExit = [];
  const spies = [
    vi.spyOn(process, "stdin", "get").mockReturnValue(stdin),
    vi
      .spyOn(process, "once")
      .mockImplementation((name, end) => name === "exit" && atExit.push(end)),
    vi
      .spyOn(process.stdout, "write")
      .mockImplementation((data) => !!(result.out += Buffer.from(data))),
    vi.spyOn(process.stderr, "write").mockImplementation((text) => {
      if (text.includes("[y/N]")) answer(stdin);
      return !!(result.err += text);
    }),
  ];
  const program = new Command("quayside").exitOverride();
  addRemoteCommands(program);
  try {
    await program.parseAsync(args, { from: "user" });
    result.code = Number(process.exitCode);
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    result.code = EXIT.usage;
  } finally {
    process.exitCode = undefined;
    process.stderr.isTTY = isTTY;
    vi.unstubAllEnvs();
    for (const spy of spies) spy.mockRestore();
    for (const end of atExit) end();
  }
  return result;
}

const AS_TERMINAL = "data:text/javascript,process.stdin.isTTY=process.stderr.isTTY=true";

/** As `runCommand`, but the built command runs in a process of its own. */
export async function runBuilt(args: string[], { input = "", env = {}, answer = null } = {}) {
  const node = [...(answer ? ["--import", AS_TERMINAL] : []), join(root, "dist/cli/main.js")];
  const child = spawn(process.execPath, [...node, ...args], { env: { ...process.env, ...env } });
  if (!answer) child.stdin.on("error", () => {}).end(input);
  child.stderr.on("data", (text) => text.includes("[y/N]") && answer(child.stdin));
  const { code, stdout, stderr } = await watch(child).ended;
  return { code, out: stdout, err: stderr };
}

/** The result of a command that printed just this line, and of one whose error holds this text. */
export const success = (line: string) => ({ code: 0, out: `${line}\n`, err: "" });
export const failure = (code: number, text: string) => ({
  code,
  err: expect.stringContaining(text),
});
