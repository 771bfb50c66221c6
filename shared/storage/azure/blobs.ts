import { randomBytes } from "node:crypto";
import {
  BlobServiceClient,
  type BlockBlobClient,
  StorageSharedKeyCredential,
} from "@azure/storage-blob";
import type { Blobs } from "../store.js";
import { ignoring } from "./failure.js";
import { creatingOn, type Link } from "./link.js";
import type { RequestContext, Send } from "./requests.js";

const MISSING = "ContainerNotFound";
const PAGE_BLOBS = 1000;

/**
 * An upload shows no progress until it is answered, so a large blob goes in blocks, each sized to
 * take about `BLOCK_MS` at the speed of the one before.
 */
const BLOCK_BYTES = { least: 64 * 1024, first: 512 * 1024, most: 4 * 1024 * 1024 };
const BLOCK_MS = 500;

export function openBlobs(link: Link, containerName: string): Blobs {
  const { url, sharedKey, token, agent, requests } = link;
  const credential = sharedKey
    ? new StorageSharedKeyCredential(sharedKey.account, sharedKey.key)
    : token;
  const options = { agent, retryOptions: { maxTries: 1 } };
  const container = new BlobServiceClient(url, credential, options).getContainerClient(
    containerName,
  );
  const creating = creatingOn(MISSING, () =>
    requests
      .retrying("create", ({ abortSignal }) => container.create({ abortSignal }))
      .catch(ignoring("ContainerAlreadyExists")),
  );

  const probe: Send<unknown> = (context) =>
    download(container.getBlockBlobClient("probe"), context);

  async function putInBlocks(blob: BlockBlobClient, bytes: Uint8Array): Promise<void> {
    const ids: string[] = [];
    let size = BLOCK_BYTES.first;
    for (let offset = 0; offset < bytes.length;) {
      const block = bytes.subarray(offset, offset + size);
      const id = randomBytes(12).toString("base64");
      const tookMs = await requests.retrying("putBlock", async ({ abortSignal }) => {
        const start = performance.now();
        await blob.stageBlock(id, block, block.length, { abortSignal });
        return performance.now() - start;
      });
      ids.push(id);
      offset += block.length;
      const fitting = Math.round((block.length * BLOCK_MS) / tookMs);
      size = Math.max(BLOCK_BYTES.least, Math.min(BLOCK_BYTES.most, fitting));
    }
    await requests.retrying("putBlockList", ({ abortSignal }) =>
      blob.commitBlockList(ids, { abortSignal }),
    );
  }

  return {
    async put(name, bytes) {
      const blob = container.getBlockBlobClient(name);
      if (bytes.length > BLOCK_BYTES.first) return creating(() => putInBlocks(blob, bytes));
      await creating(() =>
        requests.retrying("put", ({ abortSignal }) =>
          blob.upload(bytes, bytes.length, { abortSignal }),
        ),
      );
    },
    get: (name) =>
      requests
        .retrying("get", (context) => download(container.getBlockBlobClient(name), context))
        .catch(ignoring(MISSING, "BlobNotFound")),
    async delete(name) {
      await requests
        .retrying("delete", ({ abortSignal }) =>
          container.getBlobClient(name).delete({ abortSignal, deleteSnapshots: "include" }),
        )
        .catch(ignoring(MISSING, "BlobNotFound"));
    },
    async list(prefix, continuationToken) {
      const page = await requests
        .page(async ({ abortSignal }) => {
          const blobs = container.listBlobsFlat({ abortSignal, prefix });
          const first = await blobs.byPage({ continuationToken, maxPageSize: PAGE_BLOBS }).next();
          return first.done ? undefined : first.value;
        }, probe)
        .catch(ignoring(MISSING));
      const items = (page?.segment.blobItems ?? []).map(({ name, properties }) => ({
        name,
        writtenAt: properties.lastModified.getTime(),
      }));
      return { items, cursor: page?.continuationToken || undefined };
    },
  };
}

async function download(blob: BlockBlobClient, context: RequestContext): Promise<Uint8Array> {
  const { abortSignal, progress } = context;
  // With no retries of its own, the SDK's stream fails if it ends short of the length.
  const reply = await blob.download(0, undefined, { abortSignal, maxRetryRequests: 0 });
  const bytes = new Uint8Array(reply.contentLength ?? 0);
  let offset = 0;
  for await (const chunk of reply.readableStreamBody as AsyncIterable<Buffer>) {
    bytes.set(chunk, offset);
    offset += chunk.length;
    progress();
  }
  return bytes;
}
