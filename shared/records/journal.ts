/**
 * The pages of a journal. A job's row is written whole each time, so it keeps only the latest lines.
 * Once it has enough, they move to the last page, which is a blob of JSON. A page is never changed:
 * a longer one takes its place, by a write to the row under its ETag. So a run reads one blob for
 * each mebibyte of its journal.
 */
import { jsonBytes, toBytes } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { Job } from "../model/job.js";
import type { BlobRef } from "../model/stored-json.js";
import { compact, contentsOf, journalOf, withJournal } from "../model/journal.js";
import type { Contents, Line } from "../model/journal.js";
import { moveOf } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { readJob } from "./rows.js";
import { loadText, MissingBlobError, putBlob } from "./values.js";

const ROW_LINES = 64;
export const ROW_LINE_BYTES = 64 * 1024;
const PAGE_BYTES = 1024 * 1024;

/** A run holds all pages in memory. Past this, only the smallest values go into them. */
const JOURNAL_BYTES = 32 * 1024 * 1024;
const SMALL_VALUE_BYTES = 256;

/** The largest value that the next line may hold, if that is otherwise `most`. */
export function roomForValue(job: Job, most: number): number {
  const bytes = journalOf(job).pages?.reduce((sum, { size }) => sum + size, 0) ?? 0;
  return bytes < JOURNAL_BYTES ? most : SMALL_VALUE_BYTES;
}

export async function readPage(engine: Engine, page: BlobRef): Promise<Line[]> {
  return JSON.parse((await loadText(engine, page)) as string) as Line[];
}

export function writePage(
  engine: Engine,
  queue: Queue,
  id: string,
  lines: Line[],
  ending?: string,
): Promise<BlobRef> {
  return putBlob(engine, queue, id, toBytes(JSON.stringify(lines)), ending);
}

const lastPageOf = (job: Job | undefined): string | undefined => job?.journal?.pages?.at(-1)?.blob;

/** Reads the journal of one job, and each of its pages only once. */
export class JournalReader {
  #pages = new Map<string, Line[]>();

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
  ) {}

  /** Gives nothing if a page of this copy of the row has not been loaded. */
  peek(job: Job): Contents | undefined {
    const { pages = [], lines } = journalOf(job);
    const parts = pages.map(({ blob }) => this.#pages.get(blob));
    return parts.every((part) => part !== undefined)
      ? contentsOf(([] as Line[]).concat(...parts, lines))
      : undefined;
  }

  /** If a page has been replaced since the row was read, this goes on with what `reread` gives. */
  async read(
    known: Job,
    reread = async (): Promise<Job | undefined> =>
      (await readJob(this.engine, this.queue, known.id))?.job,
  ): Promise<{ job: Job; contents: Contents }> {
    for (let job = known; ;) {
      try {
        const load = async (page: BlobRef): Promise<[string, Line[]]> => [
          page.blob,
          this.#pages.get(page.blob) ?? (await readPage(this.engine, page)),
        ];
        const pages = new Map(await Promise.all((journalOf(job).pages ?? []).map(load)));
        this.#pages = pages;
        return { job, contents: this.peek(job) as Contents };
      } catch (error) {
        const latest = error instanceof MissingBlobError ? await reread() : undefined;
        if (latest?.incarnation !== job.incarnation || lastPageOf(latest) === lastPageOf(job))
          throw error;
        job = latest;
      }
    }
  }

  /** Moves the row's lines to a page if there are enough. `write` commits an edit, and gives the job as it then is. */
  async turnPage(
    job: Job,
    write: (edit: (job: Job) => Job | undefined) => Promise<Job | undefined>,
  ): Promise<void> {
    const { engine, queue } = this;
    const { pages = [], lines } = journalOf(job);
    if (lines.length < ROW_LINES && jsonBytes(lines) < ROW_LINE_BYTES) return;
    const last = pages.at(-1);
    const replaced = last && last.size < PAGE_BYTES ? last : undefined;
    // The page is missing if another writer has just turned it. Otherwise the next read says so.
    const earlier = replaced
      ? (this.#pages.get(replaced.blob) ?? (await readPage(engine, replaced).catch(skipMissing)))
      : [];
    if (!earlier) return;
    const turned = compact(earlier.concat(lines));
    const page = await writePage(engine, queue, job.id, turned);
    const isTurnable = (found: Job): boolean =>
      found.incarnation === job.incarnation && lastPageOf(found) === last?.blob && !moveOf(found);
    const after = await write((found) =>
      isTurnable(found)
        ? withJournal(found, {
            pages: [...pages.filter((kept) => kept !== replaced), page],
            lines: journalOf(found).lines.slice(lines.length),
          })
        : undefined,
    );
    if (!after) return;
    const isInUse = ({ blob }: BlobRef): boolean =>
      !!journalOf(after).pages?.some((kept) => kept.blob === blob);
    if (isInUse(page)) this.#pages.set(page.blob, turned);
    for (const unused of [page, replaced]) {
      if (!unused || isInUse(unused)) continue;
      this.#pages.delete(unused.blob);
      // The daily collector deletes what this cannot.
      await engine.store.blobs.delete(unused.blob).catch(() => {});
    }
  }
}

export function skipMissing(error: unknown): undefined {
  if (error instanceof MissingBlobError) return undefined;
  throw error;
}
