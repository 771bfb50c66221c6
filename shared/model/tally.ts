/** What a parent is told of its children. It lies apart from both, so it outlasts a child's removal and a parent's move. */
import type { ChildOutcome, Children, JobAddress, JobStatus } from "./api.js";
import type { CallName } from "./outbox.js";
import type { StoredJson } from "./stored-json.js";

export type ChildState = keyof Children["counts"];

/** A child's state at one moment. */
export interface Report extends Pick<ChildOutcome, "id" | "resultOmitted" | "error"> {
  position: number;
  round: number;
  state: ChildState;
  queue: string;
  result?: StoredJson;
  /** The status of a `job.run`'s child that was not done. */
  job?: JobStatus;
  /** Set on a dead child that has neither an order key nor children, and so can hold up nothing. */
  isLone?: boolean;
}

/** How far the children of one wait are. Applying a report twice, or out of order, does no harm. */
export interface Tally {
  name: string;
  serial?: number;
  parent: JobAddress;
  /** A letter for each child's state, by position. */
  states: string;
  /** By position, for the children past their first round. */
  rounds: Record<number, number>;
  /** When the last report came. */
  at: number;
  /** How far a cancel of the parent has got. */
  cancelledUpTo?: number;
}

/** All that is stored of a family, as the one instance that has written it knows. */
export interface KnownFamily {
  tally: Tally;
  etag?: string;
  /** Each child's latest, by position. */
  reports: Report[];
}

const LETTERS = { unfinished: ".", done: "d", dead: "x", cancelled: "c", refused: "r" };

export function newTally(
  { name, serial }: CallName,
  parent: JobAddress,
  count: number,
  now: number,
): Tally {
  return { name, serial, parent, states: LETTERS.unfinished.repeat(count), rounds: {}, at: now };
}

/** Rises with each later state of one child: within a round, it can only go from unfinished to ended. */
export function ageOf({ round, state }: Pick<Report, "round" | "state">): number {
  return 2 * round + Number(state !== "unfinished");
}

export function withReports(tally: Tally, reports: Report[], now: number): Tally {
  const states = [...tally.states];
  const rounds = { ...tally.rounds };
  for (const report of reports) {
    const { position, round, state } = report;
    const known = states[position] === LETTERS.unfinished ? "unfinished" : "done";
    if (ageOf(report) <= ageOf({ round: rounds[position] ?? 0, state: known })) continue;
    states[position] = LETTERS[state];
    if (round > 0) rounds[position] = round;
  }
  const joined = states.join("");
  return { ...tally, states: joined, rounds, at: joined === tally.states ? tally.at : now };
}

/** Whether a report has shown that this child was made or refused. It may have been moved or removed since. */
export function isHeardOf({ states, rounds }: Tally, position: number): boolean {
  return states[position] !== LETTERS.unfinished || position in rounds;
}

export function isComplete({ states }: Tally): boolean {
  return !states.includes(LETTERS.unfinished);
}

const STATES = Object.fromEntries(
  Object.entries(LETTERS).map(([state, letter]) => [letter, state]),
);

/** Each child's state, by position. */
export function statesOf({ states }: Tally): ChildState[] {
  return [...states].map((letter) => STATES[letter] as ChildState);
}

export function childrenOf({ name, serial, states }: Tally): Children {
  const counts = Object.entries(LETTERS).map(([state, letter]) => [
    state,
    states.split(letter).length - 1,
  ]);
  return {
    name,
    use: serial && serial + 1,
    counts: Object.fromEntries(counts) as Children["counts"],
  };
}
