/**
 * Which failures are history: those that the handler has gone on from, those that a race passed over,
 * and those that were under way beside either. When an attempt fails, the others are forgotten.
 *
 * A call that is made on the delivery of a failure, with nothing else under way, is made because of it.
 * Any other later call may be a sibling's. So the handler is probed: it runs again with those failures
 * withheld, and a failure is history if the calls are not made without it. No outcome comes sooner than
 * it did in the run, or it might lead to a call in the place of a failure that it had lost a race to. Only
 * the calls that the handler made as it threw may come of any outcome, as the next task of a pool does.
 */
import type { Ended } from "../../model/journal.js";
import type { Call } from "./call.js";
import type { Playback } from "./playback.js";

export type Failed = Call & { ended: Ended; failure: NonNullable<Call["failure"]> };

export function failuresIn({ calls }: Playback<Call>): Failed[] {
  return calls.filter((call): call is Failed => !!call.failure && !!call.ended);
}

/** Marks the failures that are history because of a race, or because another one is. */
function spread(failures: Failed[]): void {
  let group: Failed[] = [];
  let groupEnd = -1;
  const endGroup = (): void => {
    if (group.some(({ failure, promise }) => failure.isHistory || promise?.isPassedOver))
      for (const { failure } of group) failure.isHistory = true;
    group = [];
  };
  for (const call of failures.toSorted((a, b) => a.ended.began - b.ended.began)) {
    if (call.ended.began > groupEnd) endGroup();
    group.push(call);
    groupEnd = Math.max(groupEnd, call.ended.position);
  }
  endGroup();
}

/**
 * Marks the failures that are surely history, and returns those in doubt. Only the first `count` calls
 * matter, since the later ones were made after the code around them had thrown.
 */
export function findDoubtful(playback: Playback<Call>, count: number): Failed[] {
  const failures = failuresIn(playback);
  spread(failures);
  return failures.filter(({ failure, givenAt = count }) => !failure.isHistory && givenAt < count);
}

/** When in doubt a step stays failed, which is loud and can be mended. */
export function markHistory(playback: Playback<Call>, calls: Failed[]): void {
  for (const { failure } of calls) failure.isHistory = true;
  spread(failuresIn(playback));
}

/** Steers the probe. `run` is the playback of the run that is judged. */
export class Judge {
  readonly #doubtful: Map<string, Failed>;
  readonly #withheld = new Map<Failed, () => void>();
  readonly #made = new Set<string>();
  /** By id, how many calls the run had made when a call was given its outcome. */
  readonly #givenAt: Map<string, number | undefined>;
  /** By that number, the outcomes that wait for the probe to make as many. */
  readonly #early: (() => void)[][] = [];
  /** The run's calls before this one have been made. */
  #next = 0;

  constructor(
    private readonly run: Playback<Call>,
    private readonly count: number,
    doubtful: Failed[],
    /** How many calls came before the delivery on which the handler threw, if it did. */
    private readonly beforeThrow = count,
  ) {
    this.#doubtful = new Map(doubtful.map((call) => [call.id, call]));
    this.#givenAt = new Map(run.calls.map(({ id, givenAt }) => [id, givenAt]));
  }

  /** Calls `give` once the outcome is due, unless it is a failure in doubt. */
  onCall({ id }: Call, give: () => void): void {
    const { run, count } = this;
    const failed = this.#doubtful.get(id);
    const offer = (): void =>
      failed && !failed.failure.isHistory ? void this.#withheld.set(failed, give) : give();
    const givenAt = Math.min(this.#givenAt.get(id) ?? count, this.beforeThrow);
    if (givenAt <= this.#next) offer();
    else (this.#early[givenAt] ??= []).push(offer);
    this.#made.add(id);
    while (this.#next < count && this.#made.has((run.calls[this.#next] as Call).id))
      if (++this.#next < count) this.#early[this.#next]?.forEach((due) => due());
  }

  /** Has the probe get further, and says whether it is over. */
  isOver(probe: Playback<Call>, patienceFor: (call: Call) => number): boolean {
    const { run, count } = this;
    if (this.#next === count) return true;
    if (!probe.hasWaited(patienceFor(run.calls[this.#next] as Call))) return false;
    if (probe.isDeferring) return (probe.release(), false);
    const latest = [...this.#withheld.keys()]
      .filter(({ givenAt = count }) => givenAt <= this.#next)
      .sort((a, b) => a.ended.position - b.ended.position)
      .at(-1);
    markHistory(run, latest ? [latest] : [...this.#doubtful.values()]);
    for (const [call, give] of this.#withheld) {
      if (call.failure.isHistory && this.#withheld.delete(call)) give();
    }
    return [...this.#doubtful.values()].every(({ failure }) => failure.isHistory);
  }
}
