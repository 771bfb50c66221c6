/** Gives a job the payload that a file holds. */
import { readFile, stat } from "node:fs/promises";
import { text as joined } from "node:stream/consumers";
import { isTextType } from "../../shared/base/content-type.js";
import { MAX } from "../../shared/base/limits.js";
import { looseText } from "../../shared/base/payload.js";
import { asUtf8 } from "../../shared/base/strict-json.js";
import { QuaysideError } from "../../shared/client/error.js";
import { textBody, type Body, type Transport } from "../../shared/client/transport.js";
import type { JobDetail } from "../../shared/model/api.js";
import { InputError } from "../records/record.js";
import { readText } from "../records/text.js";
import { withFile } from "./send/input.js";

export interface FileOptions {
  contentType?: string;
  encoding?: string;
}

const LAST_LINE_BREAK = /\r?\n$/;

/** Text and JSON are sent as UTF-8, however the file was saved. Anything else is sent byte for byte. */
export async function replacePayload(
  transport: Transport,
  job: JobDetail,
  file: string,
  { contentType = job.contentType, encoding }: FileOptions,
): Promise<void> {
  const path = ["manage", "queues", job.queue, "jobs", job.id, "payload"];
  const body = await withFile(file, async (source): Promise<Body> => {
    // As UTF-16, a file is up to twice the size of its payload.
    if ((await stat(source)).size > 2 * MAX.bytes)
      throw new InputError("a payload may have 32 MiB at most");
    if (!isTextType(contentType))
      return { bytes: new Uint8Array(await readFile(source)), contentType };
    const text = await joined(readText(source, encoding));
    if (text.includes("\0")) {
      throw new InputError(
        "it holds NUL characters, which text does not. If it is UTF-16, pass --encoding utf-16le",
      );
    }
    // Editors and shells add a last line break, so one is kept only if the old payload had one.
    const isAdded = LAST_LINE_BREAK.test(text) && !(await endsWithLineBreak(transport, path, job));
    return textBody(isAdded ? text.replace(LAST_LINE_BREAK, "") : text, asUtf8(contentType));
  });
  await transport({ method: "PUT", path, body, headers: { "if-match": job.etag } });
}

async function endsWithLineBreak(
  transport: Transport,
  path: string[],
  { contentType }: JobDetail,
): Promise<boolean> {
  const bytes = await transport<Uint8Array>({ method: "GET", path, raw: true }).catch(
    (error: unknown) => {
      // A job whose stored payload is lost can still be given a new one.
      if (error instanceof QuaysideError && error.code === "unknown_job") return new Uint8Array();
      throw error;
    },
  );
  return looseText({ bytes, contentType }).endsWith("\n");
}
