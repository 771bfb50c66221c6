/** `job.log`: each line goes to the host's log at once, and to the job's row with its holder's next write. */
import { stringify } from "safe-stable-stringify";
import type { Log } from "../model/host.js";
import type { Queue } from "../model/queue.js";
import type { Lease } from "./lease.js";

/** Missing in a browser. */
const util = globalThis.process?.getBuiltinModule?.("node:util");

const ESCAPES: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\t" };

/** As `console.log` would show these values. It never throws. */
export function textOf(values: unknown[]): string {
  try {
    if (util) return util.formatWithOptions({ breakLength: Infinity }, ...values);
    const isData = (value: unknown): boolean =>
      Object(value) === value && !(value instanceof Error);
    return values.map((value) => (isData(value) ? stringify(value) : String(value))).join(" ");
  } catch {
    return "A value that cannot be shown.";
  }
}

/** Keeps users' text on its own line, and from steering a terminal. */
function onOneLine(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Zl}\p{Zp}]/gu,
    (found) => ESCAPES[found] ?? `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function writeLine(log: Log, queue: Queue, lease: Lease, text: string): void {
  log.log(`${queue.name} ${lease.job.id}: ${onOneLine(text)}`);
  lease.log(text);
}

/** The `job.log` of code that is never replayed. */
export function logOf(log: Log, queue: Queue, lease: Lease): (...values: unknown[]) => void {
  return (...values) => writeLine(log, queue, lease, textOf(values));
}
