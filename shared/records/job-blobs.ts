/** All the blobs of a job: those that its row refers to, and those that the pages of its journal do. */
import { inRounds } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import type { Job } from "../model/job.js";
import { journalOf, type Line } from "../model/journal.js";
import type { Queue } from "../model/queue.js";
import type { BlobRef } from "../model/stored-json.js";
import type { BlobInfo } from "../storage/store.js";
import { readPage, skipMissing, writePage } from "./journal.js";
import { readJob } from "./rows.js";
import { blobFolder, blobsIn, blobsOf, isBlob, PAYLOAD_ENDING, putBlob } from "./values.js";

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

/** How long after writing a blob a submit or a move may still store its job. */
const INSERT_MS = 10 * 60_000;

/** The name of a blob that a move has copied ends with this and its job's incarnation. */
const COPY_MARK = "-of-";

/**
 * Deletes the blobs under an id that a job has or had, even those that nothing refers to. A key gives
 * its next job the same id, so this spares the blobs of any other job, and of one about to be stored.
 */
export async function emptyFolder(
  engine: Engine,
  queue: Queue,
  id: string,
  { incarnation, key, payload }: Job,
): Promise<void> {
  const { blobs } = engine.store;
  const folder = blobFolder(queue, id);
  const mayBeOthers = (name: string): boolean =>
    name.endsWith(PAYLOAD_ENDING)
      ? !(isBlob(payload) && payload.blob === name)
      : name.includes(COPY_MARK, folder.length) && !name.endsWith(incarnation);
  const mayBeNext = ({ name, writtenAt }: BlobInfo): boolean =>
    key !== undefined && mayBeOthers(name) && engine.clock.now() - writtenAt < INSERT_MS;
  let cursor: string | undefined;
  do {
    const page = await blobs.list(folder, cursor);
    const own = page.items.filter((blob) => !mayBeNext(blob));
    // This is read after the list, so that no listed blob can be a later job's.
    const present = own.length > 0 ? await readJob(engine, queue, id) : undefined;
    if (present && present.job.incarnation !== incarnation) return;
    await inRounds(own, PARALLEL_DELETES, ({ name }) => blobs.delete(name));
    cursor = page.cursor;
  } while (cursor !== undefined);
}

/** The job with its own copies of its blobs, for another queue. A blob that is gone stays so. */
export async function withCopiedBlobs(engine: Engine, queue: Queue, job: Job): Promise<Job> {
  const { payload, ...rest } = job;
  const copy = { ...structuredClone(rest), payload: isBlob(payload) ? { ...payload } : payload };
  const ending = COPY_MARK + job.incarnation;
  await walkBlobs(engine, copy, async (blob, lines) => {
    const bytes = lines ? undefined : await engine.store.blobs.get(blob.blob);
    if (bytes) Object.assign(blob, await putBlob(engine, queue, job.id, bytes, ending));
    if (lines) Object.assign(blob, await writePage(engine, queue, job.id, lines, ending));
  });
  return copy;
}
