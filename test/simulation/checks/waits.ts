/** Every wait ends once, with one value, and that value is what happened. */
import { isDeepStrictEqual } from "node:util";
import {
  hasEnded,
  journalOf,
  takenIn,
  waitTypeOf,
  type Contents,
  type Ended,
  type Job,
  type Place,
} from "../engine.js";
import { EVENT } from "../model/waits.js";
import { keyOf } from "./journals.js";
import type { Entry, Ledger, Run } from "./ledger.js";

/** A message that came after a wait's time is for the next wait. */
function hasEventFor(contents: Contents, wait: Ended) {
  const taken = takenIn(contents);
  return [...contents.events.values()].some(
    ({ number, key, at, setAside }) => !taken.has(number) && !setAside && (!key || at <= wait.at),
  );
}

export class Waits {
  /** By call: what a handler was given, and when each wait was to end. */
  readonly #given = new Map<string, unknown>();
  readonly #until = new Map<string, number>();
  /** By incarnation, the data of the event that was acknowledged. */
  readonly #events = new Map<string, string>();
  /** By incarnation, every state in which a child has ended. */
  readonly #endings = new Map<string, Set<string>>();

  /** The incarnations that have been told that their child lost a race. */
  readonly #lostRaces = new Set<string>();

  constructor(private readonly ledger: Ledger) {}

  written(entry: Entry, old?: Job) {
    const { world, journals } = this.ledger;
    const { job, life } = entry;
    const { incarnation, id } = job;
    const { waits } = journalOf(job);
    const keyNow = ({ name, use }: Place) => keyOf({ entry, rounds: life.rounds }, name, use);
    for (const wait of waits.filter(({ kind }) => kind === "sleep" || kind === "event")) {
      const { until } = wait;
      world.check(until === (this.#until.get(keyNow(wait)) ?? until), "a wait keeps its time", id);
      this.#until.set(keyNow(wait), until);
    }
    for (const ended of old ? journals.onlyIn(job, old) : []) {
      if (ended.isClosed) continue;
      const { kind, timedOut } = ended;
      const type = waitTypeOf(ended);
      if (type) world.count(`${type} wait ${timedOut ? "timed out" : "ended"}`);
      const isTimed = kind === "sleep" || timedOut;
      const isEarly = this.#until.get(keyNow(ended)) > world.now + world.skewMs;
      world.check(!(isTimed && isEarly), "no sleep or timeout ends early", id);
      world.check(
        !(timedOut && hasEventFor(journals.of(job), ended)),
        "an event that is stored is not lost to a timeout",
        id,
      );
    }
    if (job.isSuspended && job.isDistant && waits.some(({ kind }) => kind === "sleep"))
      world.count("long sleep");
    if (job.outbox?.some(({ type, at }) => type === "children" && at))
      world.count("children delayed by a full queue");
    if (job.parent)
      this.#endings.set(incarnation, (this.#endings.get(incarnation) ?? new Set()).add(job.state));
  }

  /** A sender has been told that the event is stored. */
  eventAccepted(entry: Entry, data: string) {
    const { world } = this.ledger;
    const { incarnation, id } = entry.job;
    world.check(
      data === (this.#events.get(incarnation) ?? data),
      "the first event under a name counts",
      id,
    );
    this.#events.set(incarnation, data);
    this.#checkEvent(entry);
  }

  #checkEvent(entry: Entry) {
    const { incarnation, id } = entry.job;
    const key = keyOf({ entry, rounds: {} }, EVENT);
    if (!this.#events.has(incarnation) || !this.#given.has(key)) return;
    this.ledger.world.check(
      this.#given.get(key) === this.#events.get(incarnation),
      "an event that was accepted is the wait's value",
      id,
    );
  }

  gave(run: Run, name: string, value: unknown, use = 0) {
    const { job } = run.entry;
    const key = keyOf(run, name, use);
    if (this.#given.has(key)) this.ledger.world.count(`${name} replayed`);
    else this.#given.set(key, value);
    this.ledger.world.check(
      isDeepStrictEqual(value, this.#given.get(key)),
      "a wait gives every run one value",
      job.id,
    );
    this.#checkEvent(run.entry);
  }

  childrenGave(run: Run, name: string, outcomes: { state: string; result?: unknown }[]) {
    const { world, entries, runs } = this.ledger;
    const { incarnation, id } = run.entry.job;
    this.gave(run, name, outcomes);
    for (const [position, { state, result }] of outcomes.entries()) {
      const children = entries.filter(
        ({ job }) => job.parent?.incarnation === incarnation && job.parent.position === position,
      );
      const isTrue =
        state === "refused"
          ? children.length === 0
          : children.some(({ job }) => this.#endings.get(job.incarnation).has(state)) ||
            (state === "cancelled" && this.ledger.asked.has("force"));
      world.check(isTrue, "a parent is told how its child ended", `${id} ${position} ${state}`);
      const ran = [...runs.values()].some(
        (other) => children.includes(other.entry) && String(result).includes(other.holder),
      );
      world.check(state !== "done" || ran, "a parent gets its child's result", id);
      world.count(`child ${state}`);
    }
  }

  /** A child has raced a sleep. */
  raceGave(run: Run, winner: string, result: unknown) {
    const { world, entries } = this.ledger;
    const { incarnation, id } = run.entry.job;
    world.count(`race won by a ${winner === "rival" ? "child" : "sleep"}`);
    if (winner === "rival") return this.childrenGave(run, "rival", [{ state: "done", result }]);
    this.gave(run, "rival", winner);
    // A redrive of a job that was undone runs the race again, with a new child.
    const rivals = entries.filter(({ job }) => job.parent?.incarnation === incarnation);
    const latest = rivals.filter(
      ({ job }) => job.parent.serial === rivals.at(-1).job.parent.serial,
    );
    const children = this.ledger.stored().filter((entry) => latest.includes(entry));
    const wasDone = latest.some(({ job }) => job.state === "done");
    if (this.#lostRaces.has(incarnation)) return;
    this.#lostRaces.add(incarnation);
    world.check(!wasDone, "a child that was done before its cancel wins its race", id);
    world.check(
      // An operator may have redriven one that was dead when it lost.
      children.every(({ job, copy }) => hasEnded(job) || copy || job.parent?.round),
      "the child that lost a race is cancelled",
      id,
    );
  }

  /** The job that made this child, as it last was. */
  parentOf({ parent }: Job) {
    return parent && this.ledger.entryOf(parent.incarnation)?.job;
  }
}
