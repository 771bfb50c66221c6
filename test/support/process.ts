import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { until } from "./wait.js";

/** Gathers what a process prints. `output` has both streams, and `code` is set once it has ended. */
export function watch(child: ChildProcess) {
  const result = {
    code: undefined as number | null | undefined,
    stdout: "",
    stderr: "",
    output: "",
  };
  for (const name of ["stdout", "stderr"] as const) {
    child[name]!.setEncoding("utf8").on("data", (text) => {
      result[name] += text;
      result.output += text;
    });
  }
  const ended = once(child, "close").then(([code]) => Object.assign(result, { code }));
  return { pid: child.pid!, result, ended };
}

/** The origin at which a watched `quayside dev` listens. Rejects with its output if it ends first. */
export async function originOf({ result }: ReturnType<typeof watch>, timeout: number) {
  const origin = () => /^Listening +(\S+)\n/m.exec(result.output)?.[1];
  await until(() => result.code !== undefined || origin(), { timeout, interval: 20 }).catch(
    () => {},
  );
  if (origin()) return origin()!;
  const fate = result.code === undefined ? "did not start" : `ended with code ${result.code}`;
  throw new Error(`The host ${fate}:\n${result.output}`);
}
