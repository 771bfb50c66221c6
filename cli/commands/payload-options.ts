/** The options with which `redrive` and `retry` first give a job another payload. */
import type { Command } from "commander";
import type { Transport } from "../../shared/client/transport.js";
import type { JobDetail } from "../../shared/model/api.js";
import { note, shellWord } from "./output.js";
import { nonEmpty, UsageError } from "./remote.js";
import type { FileOptions } from "./replace-payload.js";

export interface PayloadOptions extends FileOptions {
  payload?: string;
}

export function addPayloadOptions(command: Command): Command {
  return command
    .optionsGroup("Mending one job:")
    .option("--payload <file>", "replace its payload first; - is standard input", nonEmpty)
    .option("--content-type <type>", "the new payload's (default: the job's own)", nonEmpty)
    .option("--encoding <name>", "the file's, such as windows-1252 (default: UTF-8)", nonEmpty);
}

export function checkPayloadOptions(
  names: string[],
  { payload, contentType, encoding }: PayloadOptions,
): void {
  if (payload && names.length !== 1) throw new UsageError("--payload needs exactly one job.");
  if (!payload && (contentType ?? encoding))
    throw new UsageError("--content-type and --encoding need --payload.");
}

/** The options that were given, as words for another command. */
export function payloadFlags({ payload, contentType, encoding }: PayloadOptions): string[] {
  return Object.entries({ payload, "content-type": contentType, encoding }).flatMap(
    ([name, value]) => (value ? [`--${name}`, shellWord(value)] : []),
  );
}

export async function applyPayloadOptions(
  transport: Transport,
  job: JobDetail,
  options: PayloadOptions,
): Promise<void> {
  if (!options.payload) return;
  const { replacePayload } = await import("./replace-payload.js");
  await replacePayload(transport, job, options.payload, options);
  note(`Replaced the payload of job ${job.id}. Any children that it has sent keep their own.`);
}
