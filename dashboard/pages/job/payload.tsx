import { useQuery } from "@tanstack/preact-query";
import type { VNode } from "preact";
import type { JobDetail } from "../../../shared/model/api.js";
import { notice } from "../../actions.js";
import { manage } from "../../api.js";
import { size } from "../../format.js";
import { Card, Empty, Loaded } from "../../parts/basics.js";
import { Code } from "../../parts/code.js";

type Bytes = Uint8Array<ArrayBuffer>;

const PREVIEW_BYTES = 1024 * 1024;

/** Saves a file. Its type is fixed, since a blob that is a page would run as this origin. */
export function download(content: Bytes | string, name: string): void {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Undefined for bytes that are not text in the declared charset. */
function textOf(bytes: Bytes, contentType: string): string | undefined {
  const charset = /;\s*charset="?([^\s";]+)/i.exec(contentType)?.[1];
  try {
    const text = new TextDecoder(charset, { fatal: true }).decode(bytes);
    return text.includes("\0") ? undefined : text;
  } catch {
    return undefined;
  }
}

export function Payload({ job }: { job: JobDetail }): VNode {
  const path = ["queues", job.queue, "jobs", job.id, "payload"];
  const read = (): Promise<Bytes> => manage<Bytes>({ method: "GET", path, raw: true });
  const small = job.payloadBytes <= PREVIEW_BYTES;
  const query = useQuery({
    // A payload never changes, but an id recurs after a discard.
    queryKey: [...path, job.createdAt],
    queryFn: read,
    staleTime: ({ state }) => (state.data ? "static" : 0),
    refetchInterval: false,
    enabled: small,
  });
  const save = (): void => {
    read().then(
      (bytes) => download(bytes, job.id + (/json/i.test(job.contentType) ? ".json" : "")),
      (error: Error) => notice.set({ tone: "failure", text: error.message }),
    );
  };
  const unshown = (title: string): VNode => (
    <Empty title={title}>Download it to get the exact {size(job.payloadBytes)}.</Empty>
  );
  return (
    <Card
      title="Payload"
      tools={
        <button aria-label="Download payload" onClick={save}>
          Download
        </button>
      }
    >
      {small ? (
        <Loaded query={query}>
          {(bytes) => {
            const text = textOf(bytes, job.contentType);
            return text === undefined ? unshown("Not text") : <Code text={text} label="Payload" />;
          }}
        </Loaded>
      ) : (
        unshown("Too large to show")
      )}
    </Card>
  );
}
