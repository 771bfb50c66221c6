import type { VNode } from "preact";
import { isJsonType } from "../../../shared/base/content-type.js";
import type { JobDetail } from "../../../shared/model/api.js";
import { act } from "../../actions.js";
import { manage } from "../../api.js";
import { shortId, size } from "../../format.js";
import { Card, Empty, Loaded } from "../../parts/basics.js";
import { Code } from "../../parts/code.js";
import { payloadPath, PREVIEW_BYTES, usePayloadText } from "./payload-text.js";

type Bytes = Uint8Array<ArrayBuffer>;

/** Saves a file. Its type is fixed, since a blob that is a page would run as this origin. */
export function download(content: Bytes | string, name: string): void {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function downloadPayload(job: JobDetail): Promise<void> {
  async function run(): Promise<string> {
    let name = job.id;
    const bytes = await manage<Bytes>(
      { method: "GET", path: payloadPath(job), raw: true },
      (headers) => {
        name = /filename="(.+)"/.exec(headers.get("content-disposition") ?? "")?.[1] ?? name;
      },
    );
    download(bytes, name);
    return `Downloaded ${name}.`;
  }
  return act({ doing: `Downloading the payload of job ${shortId(job.id)} in ${job.queue}`, run });
}

export function Payload({ job }: { job: JobDetail }): VNode {
  const isCutJson = job.payloadBytes > PREVIEW_BYTES && isJsonType(job.contentType);
  const tools = (
    <button aria-label="Download payload" onClick={() => void downloadPayload(job)}>
      Download
    </button>
  );
  return (
    <Card title="Payload" tools={tools}>
      <Loaded query={usePayloadText(job)}>
        {(text) =>
          text === null ? (
            <Empty title="Not text">Download it to get the exact {size(job.payloadBytes)}.</Empty>
          ) : (
            <Code text={text} label="Payload" isCutJson={isCutJson} />
          )
        }
      </Loaded>
    </Card>
  );
}
