/**
 * What a run stores so that its steps can be undone. A step that has an `undo` is marked as under way
 * before each try, since the job may end with no other sign that the try did its work.
 */
import type { Job } from "../../model/job.js";
import { begunOf, idOf, patch, type Contents, type Ended } from "../../model/journal.js";
import { mayNeedUndo, withUndosFlag } from "../../model/undo.js";
import type { Call } from "./call.js";
import type { Run } from "./run.js";

export class UndoMarks {
  /** The ids of the steps that have succeeded, or may have. */
  readonly #owed: Set<string>;
  readonly #running = new Set<Promise<void>>();

  constructor(
    private readonly run: Run,
    { entries }: Contents,
  ) {
    this.#owed = new Set([...entries.values()].filter(mayNeedUndo).map(idOf));
  }

  /** Says whether the step may start. It may not once the job has been cancelled. */
  async mark(call: Call): Promise<boolean> {
    let isMarked = false;
    const line = { ...call.known, ...begunOf(call), isUnderWay: true };
    this.#owed.add(call.id);
    await this.run.writer.save({
      lines: [line],
      edit: (job) => withUndosFlag(job, true),
      onlyIf: (job) => (isMarked = !job.cancelRequested),
    });
    if (isMarked) call.known = line;
    return isMarked;
  }

  /** Notes that the try has failed. */
  unmark(call: Call): void {
    const line = (call.known = { ...call.known, ...begunOf(call), isUnderWay: undefined });
    if (!mayNeedUndo(line)) this.#owed.delete(call.id);
    const edit = (job: Job): Job => withUndosFlag(job, this.#owed.size > 0);
    this.run.writer.note({ lines: [line], edit });
  }

  /** Notes an `undo` that a deployment has given to a step that had succeeded already. */
  noteAdded(entry: Ended): void {
    if (entry.hasUndo || this.run.isProbe) return;
    this.#owed.add(idOf(entry));
    const lines = patch([entry], { hasUndo: true });
    this.run.writer.note({ lines, edit: (job) => withUndosFlag(job, true) });
  }

  follow(running: Promise<void>): void {
    this.#running.add(running);
    void running.then(() => this.#running.delete(running));
  }

  async whenEnded(): Promise<void> {
    await Promise.all(this.#running);
  }
}
