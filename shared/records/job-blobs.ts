/** All the blobs of a job: those that its row names, and those that the pages of its journal do. */
import { all, chunks } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import type { Job } from "../model/job.js";
import type { BlobRef } from "../model/stored-json.js";
import { journalOf, withJournal, type Line } from "../model/journal.js";
import type { Queue } from "../model/queue.js";
import { readPage, skipMissing, writePage } from "./journal.js";
import { blobsIn, blobsInRow, isBlob, putBlob } from "./values.js";

const PARALLEL_DELETES = 100;

/** `isWhole` is false if a page has gone, with the names that it held. */
export async function readBlobNames(
  engine: Engine,
  job: Job,
): Promise<{ names: string[]; isWhole: boolean }> {
  const names: string[] = [];
  let isWhole = true;
  for (const page of journalOf(job).pages ?? []) {
    const lines = await readPage(engine, page).catch(skipMissing);
    isWhole &&= lines !== undefined;
    names.push(...blobsIn(lines ?? []));
  }
  return { names: [...names, ...blobsInRow(job)], isWhole };
}

export async function deleteBlobs(engine: Engine, job: Job): Promise<void> {
  for (const round of chunks((await readBlobNames(engine, job)).names, PARALLEL_DELETES))
    await all(round.map((name) => engine.store.blobs.delete(name)));
}

/** The job with its own copies of its blobs, for another queue. A blob that is gone stays so. */
export async function withCopiedBlobs(engine: Engine, queue: Queue, job: Job): Promise<Job> {
  const copy = async <T>(value: T | BlobRef): Promise<T | BlobRef> => {
    if (!isBlob(value)) return value;
    const bytes = await engine.store.blobs.get(value.blob);
    return bytes ? putBlob(engine, queue, job.id, bytes) : value;
  };
  const copyLine = async (line: Line): Promise<Line> => {
    if ("kind" in line) return { ...line, value: await copy(line.value) };
    return "number" in line ? { ...line, data: await copy(line.data) } : line;
  };
  const copyPage = async (page: BlobRef): Promise<BlobRef> => {
    const lines = await readPage(engine, page).catch(skipMissing);
    return lines ? writePage(engine, queue, job.id, await inTurn(lines, copyLine)) : page;
  };
  const sends =
    job.sends &&
    (await inTurn(job.sends, async (send) => ({ ...send, list: await copy(send.list) })));
  const copied = { ...job, payload: await copy(job.payload), sends };
  if (!job.journal) return copied;
  const { pages, lines, waits } = job.journal;
  return withJournal(copied, {
    pages: pages && (await inTurn(pages, copyPage)),
    lines: await inTurn(lines, copyLine),
    waits: await inTurn(waits, async ({ unsent, ...wait }) => ({
      ...wait,
      unsent: unsent && { ...unsent, list: await copy(unsent.list) },
    })),
  });
}

/** One at a time, since each blob may have 32 MiB. */
async function inTurn<T>(items: T[], copy: (item: T) => Promise<T>): Promise<T[]> {
  const copies: T[] = [];
  for (const item of items) copies.push(await copy(item));
  return copies;
}
