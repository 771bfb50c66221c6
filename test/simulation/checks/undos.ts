/**
 * What steps have done to the world is undone, newest first, unless their job ends done. The model
 * keeps its own account of that, as a service would: by the job's idempotency key and the step's name.
 */
import {
  endedIn,
  hasEnded,
  hasOutcome,
  idempotencyKeyOf,
  placeIdOf,
  undoPlaceOf,
} from "../engine.js";
import type { Ended, Job } from "../engine.js";
import { UNDOABLE } from "../model/undos.js";
import type { Entry, Ledger, Life, Run } from "./ledger.js";
import { isSuperseded } from "./paths.js";
import { orderIn } from "./structure.js";

interface Work {
  key: string;
  name: string;
  /** What its successful tries gave. */
  values: string[];
  /** Whether its effect stands. A try that fails outweighs an earlier one whose outcome was lost. */
  stands?: boolean;
  undoTries: number;
  /** Whether a try of its undo has failed, or one of the step itself while the job was being undone. */
  hasFailed?: boolean;
}

export class Undos {
  readonly #works = new Map<Life, Work[]>();
  /** The jobs whose cancel was acknowledged. */
  readonly #cancelled = new Set<Life>();

  constructor(private readonly ledger: Ledger) {}

  #workOf({ entry: { life } }: Run, key: string, name: string) {
    const works = this.#works.get(life) ?? [];
    const known = works.find((work) => work.key === key && work.name === name);
    const work: Work = known ?? { key, name, values: [], undoTries: 0 };
    if (!known) this.#works.set(life, [...works, work]);
    return work;
  }

  #outcomeOfUndo(job: Job, name: string) {
    const entry = this.ledger.journals.of(job).entries.get(placeIdOf(undoPlaceOf({ name })));
    return hasOutcome(entry) ? entry : undefined;
  }

  /** A try of a step begins. Gives a function to call when it ends. */
  works(run: Run, key: string, name: string, succeeds: boolean) {
    const { world } = this.ledger;
    const { job } = run.entry;
    const check = (holds: unknown, promise: string) =>
      world.check(holds, promise, `${job.id} ${name}`);
    const work = this.#workOf(run, key, name);
    if (succeeds) work.values.push(run.holder);
    if (!isSuperseded(run)) {
      check(!hasEnded(job), "no step with an undo starts in a job that has ended");
      check(work.undoTries === 0, "a step that was undone runs again only under a new key");
      if (run.isUndoing) world.count("step under way ran again before the undos");
      if (run.isUndoing && !succeeds) work.hasFailed = true;
      work.stands ||= succeeds;
    }
    return ({ reason }: AbortSignal) => {
      check(
        !/was cancelled/.test(reason?.message) || isSuperseded(run) || run.recorded,
        "a cancel lets a step with an undo finish",
      );
      if (run.entry.job.cancelRequested) world.count("step finished during a cancel");
      if (!succeeds && !isSuperseded(run)) work.stands = false;
    };
  }

  /** A try of an undo begins. Says whether it succeeds. */
  begins(run: Run, key: string, name: string, value: string, succeeds: boolean) {
    if (isSuperseded(run)) return false;
    const { ledger } = this;
    const { world, journals } = ledger;
    const { job, life } = run.entry;
    const check = (holds: unknown, promise: string) =>
      world.check(holds, promise, `${job.id} ${name}`);
    const work = this.#workOf(run, key, name);
    check(job.undo, "only a job that is ending is undone");
    check(work.values.includes(value), "an undo gets the value of its step, under that step's key");
    check(!this.#outcomeOfUndo(job, name), "an undo that is stored does not run again");

    const stored = endedIn(journals.of(job)).filter(({ within, threw }) => !within && !threw);
    const positionOf = (step: Work) => stored.find(({ name }) => name === step.name)?.position;
    const isOpen = (other: Work) =>
      other.key === key && other.stands && !this.#outcomeOfUndo(job, other.name)?.threw;
    const newer = this.#works
      .get(life)
      .filter(
        (other) => other !== work && isOpen(other) && !(positionOf(other) < positionOf(work)),
      );
    check(newer.length === 0, "steps are undone newest first");

    const children = ledger
      .stored()
      .filter((child) => child.job.parent?.incarnation === job.incarnation && !child.copy);
    // An operator may redrive a dead child at any time.
    const isOver = ({ job: child }: Entry) => hasEnded(child) || child.parent.round;
    check(children.every(isOver), "a job's children have ended before it is undone");
    if (children.some((child) => child.job.undo)) world.count("undone after its child");

    const followers = orderIn(job)
      ? ledger.lineOf(run.entry).filter((other) => other !== run.entry && !hasEnded(other.job))
      : [];
    check(
      followers.every((other) => other.job.blocked),
      "a job keeps its order key while it is undone",
    );
    if (followers.length > 0) world.count("undone ahead of its followers");

    if (work.undoTries++ > 0) world.count("undo tried again");
    if (succeeds) work.stands = false;
    else work.hasFailed = true;
    return succeeds;
  }

  /** A canceller has been told that the job is cancelled, or will be. */
  cancelled({ job, life }: Entry) {
    const isStored = job.state === "cancelled" || job.undo?.state === "cancelled";
    this.ledger.world.check(isStored, "a cancel that was acknowledged is stored", job.id);
    this.#cancelled.add(life);
  }

  ended({ job, life }: Entry) {
    const { world } = this.ledger;
    const check = (holds: unknown, promise: string) => world.check(holds, promise, job.id);
    const works = this.#works.get(life) ?? [];
    const standing = works.filter(({ stands }) => stands);
    if (job.reason === "undo_failed") {
      const isExcused = ({ hasFailed }: Work) => hasFailed || !world.calm;
      return check(standing.every(isExcused), "one undo's failure does not stop the others");
    }
    check(
      job.state === "cancelled" || !this.#cancelled.has(life),
      "a cancelled job ends cancelled",
    );
    if (works.length === 0) return;
    if (job.state !== "done") {
      check(standing.length === 0, "every step that succeeded is undone");
      if (works.some(({ undoTries }) => undoTries > 0)) world.count(`undone and ${job.state}`);
      return;
    }
    const isIntact = ({ key, undoTries }: Work) => key === idempotencyKeyOf(job) && undoTries === 0;
    check(
      standing.length === UNDOABLE.length && standing.every(isIntact),
      "a done job has each step once, and none undone",
    );
    if (works.length > standing.length) world.count("done under new keys");
  }

  /** Says whether these are the entries that the redrive of a job that was undone must forget. */
  redriven({ job }: Entry, old: Job, forgotten: Ended[]) {
    const { world, journals } = this.ledger;
    if (!old.undo) return false;
    const check = (holds: unknown, promise: string) => world.check(holds, promise, job.id);
    const hasNewKey = idempotencyKeyOf(job) !== idempotencyKeyOf(old);
    if (old.reason === "undo_failed") {
      world.count("failed undo redriven");
      check(!hasNewKey && job.undo, "the redrive of a failed undo goes on with the undos");
      return forgotten.every(({ within, threw }) => within && threw);
    }
    const undone = UNDOABLE.filter((name) => this.#outcomeOfUndo(old, name));
    check(hasNewKey === undone.length > 0, "the redrive of a job that was undone has new keys");
    check(
      undone.every((name) => !journals.hasSucceeded(job, { name })),
      "a redrive forgets the steps that were undone",
    );
    return undone.length > 0;
  }
}
