import { digest } from "../../base/text.js";
import { idempotencyKeyOf } from "../../model/job.js";
import { scopeOf, type Ended } from "../../model/journal.js";
import type { Call } from "./call.js";
import type { Playback } from "./playback.js";
import type { Run } from "./run.js";

export interface TriedInVain {
  error: unknown;
  isTimeout?: boolean;
}

/** One run of a step's function. */
export class StepScope {
  #playback: Playback<Call> | undefined;
  /** The steps inside it that are under way. */
  readonly running = new Set<Promise<void>>();
  /** Set once it has failed or timed out. Its function may still be running, but starts no more steps. */
  failure: TriedInVain | undefined;

  constructor(
    readonly run: Run,
    readonly call: Call,
    /** Gives the outcomes that are stored inside a step. */
    private readonly storedIn: (within: string) => Ended[],
  ) {}

  get key(): string {
    return digest(idempotencyKeyOf(this.run.lease.job) + scopeOf(this.call, this.call.firstUse));
  }

  get hasInner(): boolean {
    return !!this.#playback;
  }

  get playback(): Playback<Call> {
    const { run, call } = this;
    const within = scopeOf(call, call.firstUse);
    return (this.#playback ??= run.innerPlayback(call, within, this.storedIn(within)));
  }
}
