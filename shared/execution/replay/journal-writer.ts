/** An attempt's access to its job's journal. Each write is one transaction with the check of its lease. */
import { afterMicrotasks } from "../../base/manual-clock.js";
import { jsonBytes, utf8Length } from "../../base/text.js";
import type { Engine } from "../../engine/engine.js";
import type { Job } from "../../model/job.js";
import type { StoredJson } from "../../model/stored-json.js";
import { begunOf, journalOf, withJournal, withLines } from "../../model/journal.js";
import type { Begun, Contents, Line } from "../../model/journal.js";
import { listsOf } from "../../model/outbox.js";
import type { Queue } from "../../model/queue.js";
import { JournalReader, roomForValue, ROW_LINE_BYTES } from "../../records/journal.js";
import { persistUntilAborted } from "../../records/retry.js";
import { INLINE_BYTES, loadText, storeJson } from "../../records/values.js";
import type { Lease } from "../lease.js";

export interface Write {
  lines?: Line[];
  edit?: (job: Job, now: number) => Job;
  /** It is left out unless this holds of the row as it is written. */
  onlyIf?: (job: Job) => boolean;
}

interface Queued {
  write: Write;
  resolve?: () => void;
  reject?: (error: unknown) => void;
}

export function applyWrites(held: Job, writes: Write[], now: number): Job {
  let job = held;
  for (const { lines = [], edit, onlyIf } of writes) {
    if (onlyIf && !onlyIf(job)) continue;
    job = withLines(job, lines);
    job = edit?.(job, now) ?? job;
  }
  return job;
}

export class JournalWriter {
  /** The steps under way that the journal has no line for. The next write names them, so no later run takes them for new. */
  readonly unnamed = new Set<Begun>();
  /** A failure that the handler has been given, and has done nothing about yet. The next write stores it. */
  failure: Write | undefined;
  readonly #reader: JournalReader;
  #notes: Write[] = [];
  #queue: Queued[] = [];
  #isWriting = false;
  /** Whether the notes have an outcome that the handler has been given. */
  #isBehind = false;
  #savingGiven: Promise<void> | undefined;
  #writes = 0;
  /** The bytes of the lists that are on their way into the row. */
  #listBytes = 0;
  #stores = true;

  constructor(
    private readonly engine: Engine,
    private readonly queue: Queue,
    private readonly lease: Lease,
    private readonly signal: AbortSignal,
  ) {
    this.#reader = new JournalReader(engine, queue);
  }

  persist<T>(work: () => Promise<T>): Promise<T> {
    return persistUntilAborted(this.engine, this.signal, work);
  }

  /** The journal as the holder last saw it. It is at hand unless a page must be read. */
  read(): Contents | Promise<Contents> {
    const { lease } = this;
    if (this.#isBehind) return this.save().then(() => this.read());
    const read = (): Promise<{ contents: Contents }> =>
      this.#reader.read(lease.job, () => lease.refresh());
    return this.#reader.peek(lease.job) ?? this.persist(read).then(({ contents }) => contents);
  }

  load(stored: StoredJson | undefined): Promise<string | undefined> {
    return this.persist(() => loadText(this.engine, stored));
  }

  /** Gives a value as a line holds it. */
  store(
    text: string | undefined,
    room = roomForValue(this.lease.job, INLINE_BYTES),
  ): Promise<StoredJson | undefined> {
    const { engine, queue, lease } = this;
    return this.persist(() =>
      storeJson(engine, queue, lease.job.id, text, this.#stores ? room : Infinity),
    );
  }

  /** Gives a list of jobs to send as the row holds it. The lists of a job share their room. */
  async storeList(text: string): Promise<StoredJson> {
    const room = listsOf(this.lease.job).reduce<number>(
      (left, list) => left - (typeof list === "string" ? utf8Length(list) : 0),
      INLINE_BYTES - this.#listBytes,
    );
    const bytes = utf8Length(text);
    if (bytes <= room) this.#listBytes += bytes;
    return (await this.store(text, room)) as StoredJson;
  }

  /** Adds something small to the next write, or to the attempt's outcome. */
  note(write: Write): void {
    this.#notes.push(write);
  }

  /** As `note`, for an outcome that the handler is given now. It is stored before any step begins. */
  noteGiven(write: Write): void {
    this.note(write);
    this.#isBehind = true;
  }

  takeNotes(): Write[] {
    this.#isBehind = false;
    return this.#notes.splice(0);
  }

  /** Stores nothing from now on, since the job is done and its row is closed. */
  stop(): void {
    this.#stores = false;
  }

  /** Resolves once this is stored, and all that came before it. Writes that are made together share a transaction. */
  save(write: Write = {}): Promise<void> {
    if (!this.#stores) return Promise.resolve();
    for (const earlier of [...this.takeNotes(), this.failure])
      if (earlier) this.#queue.push({ write: earlier });
    this.failure = undefined;
    return new Promise((resolve, reject) => {
      this.#queue.push({ write, resolve, reject });
      if (!this.#isWriting) void this.#writeAll();
    });
  }

  /** Resolves once all that the handler has been given is stored, and with `names` the steps under way. Gives nothing if that is so now. */
  saveGiven(names: boolean): Promise<void> | undefined {
    if (this.failure || this.#isBehind || names)
      this.#savingGiven = this.save().then(() => (this.#savingGiven = undefined));
    return this.#savingGiven;
  }

  async #writeAll(): Promise<void> {
    this.#isWriting = true;
    for (await Promise.resolve(); this.#queue.length > 0;) {
      await afterMicrotasks();
      const batch = this.#takeBatch();
      try {
        await this.#write(batch.map(({ write }) => write));
        for (const { resolve } of batch) resolve?.();
      } catch (error) {
        // Nothing is stored out of order.
        for (const { reject } of [...batch, ...this.#queue.splice(0)]) reject?.(error);
      }
    }
    this.#listBytes = 0;
    this.#isWriting = false;
  }

  #takeBatch(): Queued[] {
    const named = [...this.unnamed].map((call): Queued => ({ write: { lines: [begunOf(call)] } }));
    this.unnamed.clear();
    this.#queue = named.concat(this.#queue);
    let room = ROW_LINE_BYTES;
    const end = this.#queue.findIndex(({ write }) => (room -= jsonBytes(write.lines ?? [])) < 0);
    return this.#queue.splice(0, end < 0 ? Infinity : Math.max(1, end));
  }

  async #write(writes: Write[]): Promise<void> {
    const { lease } = this;
    if (!writes.some(({ lines, edit }) => lines?.length || edit)) return;
    const update = async (edit: (job: Job, now: number) => Job | undefined): Promise<Job> => {
      if (await lease.update({ edit: (job, now) => edit(job, now) ?? job })) return lease.job;
      this.signal.throwIfAborted();
      throw new Error("A step ended after its attempt did.");
    };
    await this.persist(() => this.#reader.turnPage(lease.job, update));
    const write = `${lease.holder}.${++this.#writes}`;
    await this.persist(() =>
      update((job, now) =>
        journalOf(job).write === write
          ? job
          : withJournal(applyWrites(job, writes, now), { write }),
      ),
    );
  }
}
