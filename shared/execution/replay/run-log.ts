/**
 * Which of a run's `job.log` lines are new. A step's function runs only in earnest, so its lines are.
 * The handler's own code runs in turns: one from the top, and one from each outcome that it is given.
 *
 *     a turn from an outcome that this run has stored       is new
 *     the last stored turn, unless it led to a wait         was cut short, and runs again: new
 *     the first turn of a new attempt                       only the lines that the job does not have
 *     any other                                             is a replay, unless the run ends in it
 */
import type { Log } from "../../model/host.js";
import { journalOf } from "../../model/journal.js";
import { hasLogLine } from "../../model/log.js";
import { textOf, writeLine } from "../job-log.js";
import type { Call } from "./call.js";
import type { Replay } from "./replay.js";

export class RunLog {
  readonly #wasSuspended: boolean;
  /** The lines of the latest turn that was a replay, and the call whose outcome began it. */
  #held: { turn: Call | undefined; lines: string[] } | undefined;

  constructor(
    private readonly run: Replay,
    private readonly log: Log,
  ) {
    this.#wasSuspended = journalOf(run.lease.job).waits.some(({ isAwaited }) => isAwaited);
  }

  write(values: unknown[]): void {
    const { run } = this;
    if (run.isProbe) return;
    const text = textOf(values);
    const turn = run.top.lastGiven;
    if (run.steps.current || this.#isNew(turn) || (!turn && this.#isNewInAttempt(text)))
      return this.#write(text);
    if (!this.#held || this.#held.turn !== turn) this.#held = { turn, lines: [] };
    this.#held.lines.push(text);
  }

  /** Call this if the run has ended of its own, and not at a wait. The lines of its last turn may say why. */
  end(): void {
    if (this.run.isProbe || this.#held?.turn !== this.run.top.lastGiven) return;
    for (const text of this.#held?.lines.splice(0) ?? []) this.#write(text);
  }

  #isNew(turn: Call | undefined): boolean {
    if (turn && turn.ended !== turn.known) return true;
    return !this.#wasSuspended && turn?.ended === this.run.path.at(-1);
  }

  #isNewInAttempt(text: string): boolean {
    const { lease } = this.run;
    const { attempt, pausedAttempt } = lease.job;
    return attempt !== pausedAttempt && !hasLogLine(lease.jobLog, text);
  }

  #write(text: string): void {
    writeLine(this.log, this.run.queue, this.run.lease, text);
  }
}
