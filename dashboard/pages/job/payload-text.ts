/** Reads a job's payload as text. */
import { useQuery } from "@tanstack/preact-query";
import { charsetOf } from "../../../shared/base/content-type.js";
import type { JobDetail } from "../../../shared/model/api.js";
import { manage } from "../../api.js";
import { ASIDE, usable, type Read } from "../../queries.js";

export const PREVIEW_BYTES = 1024 * 1024;

export function payloadPath({ queue, id }: JobDetail): string[] {
  return ["queues", queue, "jobs", id, "payload"];
}

/** Null for bytes that are not text in the declared charset. A cut may fall inside a character. */
function textOf(bytes: Uint8Array, contentType: string, isCut: boolean): string | null {
  try {
    const decoder = new TextDecoder(charsetOf(contentType), { fatal: true });
    const text = decoder.decode(bytes, { stream: isCut });
    return text.includes("\0") ? null : text;
  } catch {
    return null;
  }
}

/** The text of the first `PREVIEW_BYTES`. */
export function usePayloadText(job: JobDetail): Read<string | null> {
  const path = payloadPath(job);
  const query = useQuery({
    queryKey: [...path, job.etag],
    async queryFn() {
      const query = { maxBytes: PREVIEW_BYTES };
      const bytes = await manage<Uint8Array>({ method: "GET", path, query, raw: true });
      return textOf(bytes, job.contentType, job.payloadBytes > PREVIEW_BYTES);
    },
    staleTime: ({ state }) => (state.data === undefined ? 0 : "static"),
    refetchInterval: false,
    meta: ASIDE,
  });
  return usable(query);
}
