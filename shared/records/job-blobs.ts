/** All the blobs of a job: those that its row refers to, and those that the pages of its journal do. */
import { inRounds } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import type { Job } from "../model/job.js";
import { journalOf, type Line } from "../model/journal.js";
import type { Queue } from "../model/queue.js";
import type { BlobRef } from "../model/stored-json.js";
import { readPage, skipMissing, writePage } from "./journal.js";
import { blobsIn, blobsOf, isBlob, putBlob } from "./values.js";

const PARALLEL_DELETES = 100;

/** Visits them one at a time, and a page after the blobs in it, with its lines. Says whether every page was there. */
async function walkBlobs(
  engine: Engine,
  job: Job,
  visit: (blob: BlobRef, lines?: Line[]) => unknown,
): Promise<boolean> {
  let isWhole = true;
  for (const blob of blobsOf(job)) {
    const isPage = journalOf(job).pages?.includes(blob);
    const lines = isPage ? await readPage(engine, blob).catch(skipMissing) : undefined;
    if (isPage && !lines) isWhole = false;
    for (const inner of blobsIn(lines ?? [])) await visit(inner);
    await visit(blob, lines);
  }
  return isWhole;
}

/** `isWhole` is false if a page has gone, with the names that it held. */
export async function readBlobNames(
  engine: Engine,
  job: Job,
): Promise<{ names: string[]; isWhole: boolean }> {
  const names: string[] = [];
  return { names, isWhole: await walkBlobs(engine, job, ({ blob }) => names.push(blob)) };
}

export async function deleteBlobs(engine: Engine, job: Job): Promise<void> {
  const { names } = await readBlobNames(engine, job);
  await inRounds(names, PARALLEL_DELETES, (name) => engine.store.blobs.delete(name));
}

/** The job with its own copies of its blobs, for another queue. A blob that is gone stays so. */
export async function withCopiedBlobs(engine: Engine, queue: Queue, job: Job): Promise<Job> {
  const { payload, ...rest } = job;
  const copy = { ...structuredClone(rest), payload: isBlob(payload) ? { ...payload } : payload };
  await walkBlobs(engine, copy, async (blob, lines) => {
    const bytes = lines ? undefined : await engine.store.blobs.get(blob.blob);
    if (bytes) Object.assign(blob, await putBlob(engine, queue, job.id, bytes));
    if (lines) Object.assign(blob, await writePage(engine, queue, job.id, lines));
  });
  return copy;
}
