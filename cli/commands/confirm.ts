import { createInterface } from "node:readline";
import { printable } from "./output.js";

/**
 * Asks at a terminal, unless `yes` is given. Anything but a yes, and the end of the input too, is a
 * no. The question is worked out only if it is asked.
 */
export async function confirm(
  yes: boolean | undefined,
  question: () => Promise<string>,
): Promise<boolean> {
  if (yes || !process.stdin.isTTY || !process.stderr.isTTY) return true;
  process.stderr.write(`${printable(await question())} This cannot be taken back. [y/N] `);
  const lines = createInterface({ input: process.stdin });
  try {
    for await (const line of lines) return /^y(es)?$/i.test(line.trim());
    return false;
  } finally {
    lines.close();
  }
}
