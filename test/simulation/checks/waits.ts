/** Every wait ends once, with one value, and that value is what happened. */
import { isDeepStrictEqual } from "node:util";
import type { Job } from "../engine.js";
import { EVENT } from "../model/waits.js";
import type { Entry, Ledger, Run } from "./ledger.js";

export class Waits {
  /** By incarnation and name: what a handler was given, and when each wait was to end. */
  readonly #given = new Map<string, unknown>();
  readonly #until = new Map<string, number>();
  /** By incarnation, the data of the event that was acknowledged. */
  readonly #events = new Map<string, string>();
  /** By incarnation, every state in which a child has ended. */
  readonly #endings = new Map<string, Set<string>>();

  constructor(private readonly ledger: Ledger) {}

  written({ job }: Entry, old?: Job) {
    const { world } = this.ledger;
    const { incarnation, id } = job;
    for (const { name, type, until } of job.waits ?? []) {
      if (type === "jobs") continue;
      const key = `${incarnation} ${name}`;
      world.check(until === (this.#until.get(key) ?? until), "a wait keeps its time", id);
      this.#until.set(key, until);
    }
    for (const { name, wait, timedOut } of old ? job.steps.slice(old.steps.length) : []) {
      if (wait) world.count(`${wait} wait ${timedOut ? "timed out" : "ended"}`);
      const isTimed = wait === "sleep" || timedOut;
      const isEarly = this.#until.get(`${incarnation} ${name}`) > world.now + world.skewMs;
      world.check(!(isTimed && isEarly), "no sleep or timeout ends early", id);
      world.check(
        !(timedOut && job.events?.length),
        "an event that is stored is not lost to a timeout",
        id,
      );
    }
    if (job.waitingFor && !job.isArmed && job.waits.some(({ type }) => type === "sleep"))
      world.count("long sleep");
    if (job.waits?.some(({ unsent, until }) => unsent && until))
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
    this.#checkEvent(incarnation, id);
  }

  #checkEvent(incarnation: string, id: string) {
    const key = `${incarnation} ${EVENT}`;
    if (!this.#events.has(incarnation) || !this.#given.has(key)) return;
    this.ledger.world.check(
      this.#given.get(key) === this.#events.get(incarnation),
      "an event that was accepted is the wait's value",
      id,
    );
  }

  gave({ entry: { job } }: Run, name: string, value: unknown) {
    const key = `${job.incarnation} ${name}`;
    if (this.#given.has(key)) this.ledger.world.count(`${name} replayed`);
    else this.#given.set(key, value);
    this.ledger.world.check(
      isDeepStrictEqual(value, this.#given.get(key)),
      "a wait gives every run one value",
      job.id,
    );
    this.#checkEvent(job.incarnation, job.id);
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

  /** The job that made this child, as it last was. */
  parentOf({ parent }: Job) {
    return parent && this.ledger.entryOf(parent.incarnation)?.job;
  }
}
