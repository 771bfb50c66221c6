import { checkBlobName } from "../limits.js";
import type { BlobInfo, Blobs } from "../store.js";
import { resumeAt, SortedMap, type Random } from "./pages.js";

interface StoredBlob extends BlobInfo {
  bytes: Uint8Array;
}

/** Inspection is synchronous and hands out the stored blobs, which must not be changed. */
export interface MemoryBlobs extends Blobs {
  /** Every blob, in name order. */
  all(): StoredBlob[];
  peek(name: string): StoredBlob | undefined;
}

const PAGE_BLOBS = 1000;

export function createMemoryBlobs(now: () => number, random?: Random): MemoryBlobs {
  const blobs = new SortedMap<StoredBlob>();
  return {
    async put(name, bytes) {
      checkBlobName(name);
      blobs.set(name, { name, writtenAt: now(), bytes: new Uint8Array(bytes) });
    },
    async get(name) {
      checkBlobName(name);
      const blob = blobs.get(name);
      return blob && new Uint8Array(blob.bytes);
    },
    async delete(name) {
      checkBlobName(name);
      blobs.delete(name);
    },
    async list(prefix, cursor) {
      const page = blobs.page(resumeAt(prefix, cursor), `${prefix}\uffff`, PAGE_BLOBS, random);
      return { ...page, items: page.items.map(({ name, writtenAt }) => ({ name, writtenAt })) };
    },
    all: () => blobs.values(),
    peek: (name) => blobs.get(name),
  };
}
