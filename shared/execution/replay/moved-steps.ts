/** A step that a deployment has moved into another step or out of one keeps its value. */
import { groupBy } from "../../base/tasks.js";
import { endedIn, firstOf, outersOf, waitTypeOf } from "../../model/journal.js";
import type { Contents, Ended } from "../../model/journal.js";
import type { Call } from "./call.js";
import { isSameKind } from "./changed-code.js";
import type { Playback } from "./playback.js";

export class MovedSteps {
  readonly #byName: Map<string, Ended[]>;

  constructor(
    private readonly top: Playback<Call>,
    contents: Contents,
  ) {
    this.#byName = groupBy(movableIn(contents), ({ name }) => name);
  }

  /** Gives the stored success that this call stands for, if any, and only once. */
  take(call: Call): Ended | undefined {
    const { top } = this;
    if (call.use) return undefined;
    const named = this.#byName.get(call.name) ?? [];
    // After a wait, another step may have one of that name inside it.
    const isNewUse = ({ within, position }: Ended): boolean =>
      !!within &&
      !!call.within &&
      top.calls.some(
        (other) => waitTypeOf(other) && position < other.began && other.began < call.began,
      );
    const at = named.findIndex(
      (entry) =>
        entry.within !== call.within &&
        isSameKind(entry, call) &&
        !top.lastOf.has(outersOf(entry)[0] ?? entry.name) &&
        !isNewUse(entry),
    );
    const [moved] = at < 0 ? [] : named.splice(at, 1);
    if (moved) top.uncalled.delete(moved);
    return moved;
  }
}

/**
 * The successes that a deployment may have moved. Those after a failure that a redrive has run again
 * may be what the handler did about it, and so belong to another branch.
 */
function movableIn(contents: Contents): Ended[] {
  let retriedAt = Infinity;
  for (const entry of contents.entries.values())
    retriedAt = Math.min(retriedAt, (entry.first ?? firstOf(entry))?.position ?? Infinity);
  return endedIn(contents).filter(
    (entry) => !entry.threw && !entry.use && entry.position < retriedAt,
  );
}
