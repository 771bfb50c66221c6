/** Pause, concurrency, rate and order, as handlers and consumers see them. */
import { type Rate } from "../engine.js";
import type { World } from "../model/world.js";
import type { Run } from "./ledger.js";
import { orderIn } from "./structure.js";

/** A change of settings reaches every instance within this. */
const SETTINGS_MS = 2000;

interface Settings {
  from: number;
  paused?: boolean;
  concurrency?: number;
  rate?: Rate;
}

/** Limits count a batch handler's call as one, and all its jobs have one holder. */
const calls = (runs: Run[]) => [...new Map(runs.map((run) => [run.holder, run])).values()];

/** The runs whose start a handler can time. */
const timed = (runs: Run[]) => calls(runs.filter(({ hasPrelude }) => !hasPrelude));

export class Limits {
  readonly #history = new Map<string, Settings[]>();
  readonly #started: Run[] = [];

  constructor(private readonly world: World) {
    for (const queue of ["work", "next", "side", "pull"]) this.#history.set(queue, []);
    for (const queue of ["work", "next", "side"]) this.changed(queue, {});
  }

  changed(queue: string, { overrides = {} }) {
    const own = this.world.settingsOf(queue) ?? {};
    if (overrides.paused) this.world.count("paused");
    this.#history.get(queue).push({
      from: this.world.now,
      paused: overrides.paused,
      concurrency: overrides.concurrency ?? own.concurrency,
      rate: overrides.rate ?? own.rate,
    });
  }

  #since(queue: string, time: number) {
    const history = this.#history.get(queue);
    return history.filter((_, i) => (history[i + 1]?.from ?? Infinity) >= time);
  }

  isPaused(queue: string) {
    return this.#history.get(queue).at(-1)?.paused;
  }

  anySince(queue: string, time: number) {
    return this.#since(queue, time).some(
      (set) =>
        set.paused ||
        set.concurrency ||
        set.rate ||
        this.world.limits.perTenant ||
        this.world.limits.shared,
    );
  }

  /** Whether the queue has had a limit that all its jobs are under, ever since then. */
  alwaysSince(queue: string, time: number) {
    return (
      this.world.limits.shared ||
      this.#since(queue, time).every((set) => set.concurrency || set.rate)
    );
  }

  /** The oldest time at which the settings that let a run start can have been in force. */
  #horizon({ claimedAt, instance }: Run) {
    return claimedAt - SETTINGS_MS - instance.stalledMs - 20 * this.world.plan.latencyMs;
  }

  /** A run counts until it stops, or until some instance's clock says that its lease has ended. */
  #counts({ active, instance, entry, leaseEnd }: Run) {
    const working = active && (entry.queue === "pull" || instance.alive);
    return working && this.world.now + this.world.skewMs < leaseEnd;
  }

  starts(run: Run) {
    const { world } = this;
    const { queue, storageName, job } = run.entry;
    this.#started.push(run);
    const peers = this.#started.filter(({ entry }) => entry.storageName === storageName);
    const settings = this.#since(queue, this.#horizon(run));
    world.check(!settings.every(({ paused }) => paused), "a paused queue starts nothing", job.id);
    if (settings.every(({ rate }) => rate)) this.#checkRate(run, timed(peers));
    if (queue !== "side") this.#checkFixedLimits(run, peers);
    if (!this.#counts(run)) return;

    const running = peers.filter((peer) => this.#counts(peer));
    const twins = running.filter(({ entry }) => entry === run.entry);
    world.check(twins.length === 1, "a job has one holder at a time", job.id);
    const sameKey = running.filter(({ entry }) => orderIn(entry.job) === orderIn(job));
    world.check(
      !orderIn(job) || sameKey.length === 1,
      "an order key runs one job at a time",
      job.id,
    );

    // Jobs that started before there was a limit hold no slot, and are not counted against it.
    const limit = Math.max(...settings.map(({ concurrency }) => concurrency ?? Infinity));
    const holdsSlot = ({ slotsIn }: Run) => slotsIn?.includes("queue");
    const slots = calls(running.filter(holdsSlot)).length;
    const within = limit === Infinity || (holdsSlot(run) && slots <= limit);
    world.check(within, "no more jobs run than `concurrency` allows", job.id);
    if (slots === limit) world.count("concurrency reached");
  }

  /** `perTenant` and the shared limit. No user changes these. */
  #checkFixedLimits(run: Run, peers: Run[]) {
    const { world } = this;
    const { id, tenant } = run.entry.job;
    const under = {
      perTenant: peers.filter(({ entry }) => entry.job.tenant === tenant),
      shared: this.#started.filter(({ entry }) => entry.queue !== "side"),
    };
    for (const [name, runs] of Object.entries(under)) {
      const { concurrency, rate } = world.limits[name] ?? {};
      const running = this.#counts(run)
        ? calls(runs.filter((peer) => this.#counts(peer))).length
        : 0;
      world.check(!(running > concurrency), `no more jobs run than the ${name} limit allows`, id);
      if (running === concurrency) world.count(`${name} concurrency reached`);
      if (!rate) continue;
      const since = world.now - rate.perSeconds * 1000 + world.skewMs;
      const starts = timed(runs).filter(({ startedAt }) => startedAt > since).length;
      world.check(starts <= rate.limit, `no more jobs start than the ${name} limit allows`, id);
      if (starts === rate.limit) world.count(`${name} rate reached`);
    }
  }

  /**
   * Each start is timed by its own instance's clock, so clocks that differ need no allowance. In
   * true time, that is the limit in any window that is shorter by the clocks' difference.
   */
  #checkRate(run: Run, peers: Run[]) {
    const { world } = this;
    const { rate } = this.#history.get(run.entry.queue).at(-1);
    const windowMs = rate.perSeconds * 1000;
    const timeOf = ({ startedAt, instance }: Run) => startedAt + instance.aheadMs;
    const near = peers.filter((peer) => Math.abs(timeOf(peer) - timeOf(run)) < windowMs);
    const horizon = Math.min(...near.map((peer) => this.#horizon(peer)));
    const settings = this.#since(run.entry.queue, horizon);
    if (settings.some((set) => set.rate?.perSeconds !== rate.perSeconds)) return;
    const times = near.map(timeOf).sort((a, b) => a - b);
    const holds = (count: number) =>
      times.some((time, i) => times[i + count - 1] < time + windowMs);
    world.check(!holds(rate.limit + 1), "no more jobs start than `rate` allows", run.entry.job.id);
    if (holds(rate.limit)) world.count("rate reached");
  }
}
