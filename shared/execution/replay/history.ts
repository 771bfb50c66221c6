/**
 * Which failures are history: those that the handler has gone on from, those that a race passed over,
 * and those that were under way beside either. When an attempt fails, the others are forgotten.
 *
 * A call that is made in the turn of a failure, with nothing else under way, is made because of it.
 * Any other later call may be a sibling's. So the handler is probed: it runs again with those failures
 * withheld, and a failure is history if the calls are not made without it.
 */
import type { Ended } from "../../model/journal.js";
import type { Call } from "./call.js";
import type { Turns } from "./turns.js";

export type Failed = Call & { ended: Ended; failure: NonNullable<Call["failure"]> };

export function failuresIn({ calls }: Turns<Call>): Failed[] {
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
export function findDoubtful(turns: Turns<Call>, count: number): Failed[] {
  const failures = failuresIn(turns);
  spread(failures);
  return failures.filter(({ failure, givenAt = count }) => !failure.isHistory && givenAt < count);
}

/** When in doubt a step stays failed, which is loud and can be mended. */
export function markHistory(turns: Turns<Call>, calls: Failed[]): void {
  for (const { failure } of calls) failure.isHistory = true;
  spread(failuresIn(turns));
}

/** Steers the probe. `run` is the turns of the run that is judged. */
export class Judge {
  readonly #doubtful: Map<string, Failed>;
  readonly #withheld = new Map<Failed, () => void>();
  readonly #made = new Set<string>();
  /** The run's calls before this one have been made. */
  #next = 0;

  constructor(
    private readonly run: Turns<Call>,
    private readonly count: number,
    doubtful: Failed[],
  ) {
    this.#doubtful = new Map(doubtful.map((call) => [call.id, call]));
  }

  /** Calls `give` unless the call is a failure in doubt. */
  onCall({ id }: Call, give: () => void): void {
    this.#made.add(id);
    const failed = this.#doubtful.get(id);
    if (failed && !failed.failure.isHistory) this.#withheld.set(failed, give);
    else give();
  }

  /** Has the probe get further, and says whether it is over. */
  isOver(probe: Turns<Call>, patienceFor: (call: Call) => number): boolean {
    const { run, count } = this;
    while (this.#next < count && this.#made.has((run.calls[this.#next] as Call).id)) this.#next++;
    if (this.#next === count) return true;
    if (!probe.hasWaited(patienceFor(run.calls[this.#next] as Call))) return false;
    if (probe.isHeld) return (probe.release(), false);
    const before = [...this.#withheld.keys()].filter(
      ({ givenAt = count }) => givenAt <= this.#next,
    );
    const latest = before.sort((a, b) => a.ended.position - b.ended.position).at(-1);
    markHistory(run, latest ? [latest] : [...this.#doubtful.values()]);
    for (const [call, give] of this.#withheld) {
      if (call.failure.isHistory && this.#withheld.delete(call)) give();
    }
    return [...this.#doubtful.values()].every(({ failure }) => failure.isHistory);
  }
}
