/** What the command line and the dashboard both say that a move took, besides unfinished and dead jobs. */
import type { MoveReply } from "../model/api.js";

const NOUNS = { ended: "done or cancelled job", schedules: "schedule", bindings: "binding" };
const KINDS = Object.keys(NOUNS) as (keyof typeof NOUNS)[];

export type AlsoMoved = Partial<Pick<MoveReply, keyof typeof NOUNS>>;

/** Adds one reply of a move to the total. */
export function addAlsoMoved(total: AlsoMoved, reply: AlsoMoved): void {
  for (const kind of KINDS) total[kind] = (total[kind] ?? 0) + (reply[kind] ?? 0);
}

/** A sentence with a space before it, or nothing if there is nothing to say. */
export function alsoMovedText(
  total: AlsoMoved,
  plural: (count: number, noun: string) => string,
): string {
  const parts = KINDS.flatMap((kind) => (total[kind] ? plural(total[kind], NOUNS[kind]) : []));
  return parts.length > 0 ? ` Also moved ${new Intl.ListFormat("en-GB").format(parts)}.` : "";
}
