/** Steps and sends, as handlers see them. */
import { isDeepStrictEqual } from "node:util";
import type { Place } from "../engine.js";
import type { World } from "../model/world.js";
import { keyOf, type Journals } from "./journals.js";
import type { Entry, Life, Run } from "./ledger.js";

/** Whether the run ended with no crash, timeout, cancel or lost lease, and with no storage fault in a shutdown. */
const endedWell = (run: Run) =>
  run.recorded && run.recorded !== "interrupted" && !run.timedOut && !run.isStoppedInFault;

export class Steps {
  /** Each time that a step's work was done. */
  readonly #works: { run: Run; step: Place; key: string; value: unknown }[] = [];
  /** The value that handlers were given, by call. */
  readonly #given = new Map<string, unknown>();
  /** By its payload, each item of every list that a run has tried to send. */
  readonly #items = new Map<string, { run: Run; position: number; length: number }>();
  /** The jobs that those items became, by their parent. */
  readonly #children = new Map<Life, Entry[]>();

  constructor(
    private readonly world: World,
    private readonly journals: Journals,
  ) {}

  #worksOf(key: string) {
    return this.#works.filter((work) => work.key === key);
  }

  /** Work that is bound to succeed has begun. */
  works(run: Run, step: Place, value: unknown) {
    const { name, use } = step;
    const key = keyOf(run, name, use);
    // A run whose lease was taken may work on, after its successor has.
    const earlier = this.#worksOf(key).filter((work) => work.run.claimedAt < run.claimedAt);
    this.world.check(
      earlier.every((work) => !endedWell(work.run)),
      "a step that succeeded is repeated only after a crash, a timeout or a lost lease",
      `${run.entry.job.id} ${name}`,
    );
    if (earlier.length > 0) this.world.count("step repeated");
    this.#works.push({ run, step, key, value });
  }

  returned(run: Run, step: Place, value: unknown) {
    const { name, use } = step;
    const { world } = this;
    const { job } = run.entry;
    const { id } = job;
    const key = keyOf(run, name, use);
    if (!this.#given.has(key)) this.#given.set(key, value);
    // A run that has been superseded may still be given a step that has since been forgotten.
    const isStored = this.journals.hasSucceeded(job, step) || run.rounds !== run.entry.life.rounds;
    const same = isStored && isDeepStrictEqual(value, this.#given.get(key));
    world.check(same, "every attempt gets a step's one stored value", id);

    const origin = this.#worksOf(key).find((work) => isDeepStrictEqual(work.value, value));
    world.check(origin, "a step's value comes back as what it was", `${id} ${name}`);
    if (!origin || origin.run === run) return;
    world.count(name === "rich" ? "rich step replayed" : "step replayed");
  }

  /** A holder has recorded how its run ended. */
  recorded(run: Run) {
    const { world } = this;
    const { job } = run.entry;
    run.isStoppedInFault ??=
      run.recorded === "stopped" && run.instance.stalledUntil > run.claimedAt;
    if (!endedWell(run)) return;
    const worked = this.#works.filter((work) => work.run === run).map(({ step }) => step);
    const owed = (run.owes ?? []).map((name) => ({ name }));
    const stored = [...worked, ...owed].every((step) => this.journals.hasSucceeded(job, step));
    world.check(stored, "an attempt ends only once its steps and sends are stored", job.id);
    world.check(
      job.state !== "done" || !run.stepFailed,
      "a step that fails is not ignored",
      job.id,
    );
    if (run.stepFailed) world.count(run.owes ? "unawaited step failed" : "parallel step failed");
    if (job.state === "done" && worked.some(({ name }) => name === "unstorable"))
      world.count("value left out");
  }

  /** The payloads of a list that differs from that of every other run. */
  listOf(run: Run, length: number) {
    return Array.from({ length }, (_, position) => {
      const text = `after:${run.holder}:${position}`;
      this.#items.set(text, { run, position, length });
      return text;
    });
  }

  /** The items that a job has sent so far, in the order of their list. */
  #sentBy(life: Life) {
    const children = this.#children.get(life) ?? [];
    const items = children.map(({ job, text }) => ({ id: job.id, ...this.#items.get(text) }));
    return items.sort((a, b) => a.position - b.position);
  }

  /** A job has been stored, which may be one that a handler sent. */
  inserted(entry: Entry) {
    const life = this.#items.get(entry.text)?.run.entry.life;
    if (!life) return;
    this.#children.set(life, [...(this.#children.get(life) ?? []), entry]);
    const sent = this.#sentBy(life);
    const once = sent.every(({ position }, i) => position !== sent[i - 1]?.position);
    this.world.check(once, "a follow-up is sent once", entry.job.id);
    const oneList = sent.every(({ run }) => run === sent[0].run);
    this.world.check(oneList, "only one attempt's list is sent", entry.job.id);
  }

  /** A handler has been told that its send made these jobs. */
  sent(run: Run, ids: string[]) {
    const { world } = this;
    const { life, job } = run.entry;
    const sent = this.#sentBy(life);
    const own = ids.every((id, i) => id === sent[i]?.id);
    const whole = ids.length === sent.length && ids.length === sent[0]?.length;
    world.check(own && whole, "a list is sent whole, and its ids returned", job.id);
    world.count("follow-up");
    if (ids.length > 1 && sent[0]?.run !== run) world.count("earlier attempt's list sent");
  }
}
