import { seeded } from "../../support/seeded.js";
import { createManualClock, createMemoryStore, settle, sleep } from "../engine.js";
import { FAULTY_MS, type Fault } from "../plan.js";
import type { Schedule } from "../scenarios.js";
import type { Instance } from "./instance.js";

export const START = Date.UTC(2030, 0, 1);

/** Far more than any schedule needs, so reaching it means a loop. */
const MOST_STEPS = 100_000;

/** The true time, the storage account, and the only source of chance in one schedule. */
export class World {
  /** The wake-ups that a fault has held back, made to fail, lost, or given to a frozen instance, and until when. */
  readonly lateWakeUps: { text: string; dueAt: number }[] = [];
  readonly clock = createManualClock(START);
  readonly random;
  readonly store;
  /** Those that are given requests and messages. */
  readonly instances: Instance[] = [];
  /** How often each fault and each outcome occurred. */
  readonly seen: Record<string, number> = {};
  readonly calm: boolean;
  readonly skewMs: number;
  /** The instance whose storage call is taking effect, and whether it has given up on that call. */
  caller?: { instance: Instance; late: boolean };
  /** Faults begin once the app is set up. */
  started = false;
  /** When the last timer must have fired. */
  timeLimit = Infinity;
  outageUntil = 0;
  calls = 0;
  violation?: Error;
  readonly #settings = {};

  constructor(
    readonly plan: Schedule,
    readonly trace?: (line: string) => void,
  ) {
    this.random = seeded(plan.seed);
    this.store = createMemoryStore({ now: this.clock.now, random: this.random });
    this.calm = !plan.trouble;
    this.skewMs = plan.trouble?.skewMs ?? 0;
  }

  get now() {
    return this.clock.now();
  }

  get faulty() {
    return !this.calm && this.started && this.now < START + FAULTY_MS;
  }

  /** A queue's options. "next" keeps its jobs long enough to know a move that is repeated. */
  settingsOf(queue: string) {
    return (this.#settings[queue] ??= this.#optionsOf(queue));
  }

  #optionsOf(queue: string) {
    const own = queue === "next" ? { ...this.plan.work, retentionSeconds: 7200 } : this.plan[queue];
    const { perTenant, shared } = this.limits;
    return (
      own && { ...own, ...(perTenant && { perTenant }), ...(shared && { sharedLimit: "common" }) }
    );
  }

  get schedulesAtRunTime() {
    return this.plan.turns !== undefined;
  }

  /** `perTenant` and the shared limit. */
  get limits() {
    return this.plan.turns ?? {};
  }

  upTo(most: number) {
    return Math.floor(this.random() * (most + 1));
  }

  pick<T>(items: readonly T[]) {
    return items[Math.floor(this.random() * items.length)];
  }

  sleep(ms: number) {
    return sleep(this.clock, ms);
  }

  /** Whether a fault of the host's strikes now. */
  strikes(fault: Fault) {
    const strikes = this.faulty && this.plan.trouble.faults.includes(fault) && this.random() < 0.2;
    if (strikes) this.count(fault);
    return strikes;
  }

  count(event: string) {
    this.seen[event] = (this.seen[event] ?? 0) + 1;
  }

  /** Whether a fault has kept one of the job's wake-ups from it until `time` or later. */
  isWokenLate(id: string, time: number) {
    return this.lateWakeUps.some(
      ({ text, dueAt }) => dueAt >= time && Buffer.from(text, "base64").includes(id),
    );
  }

  log(line: () => string) {
    this.trace?.(`${((this.now - START) / 1000).toFixed(3).padStart(9)} ${line()}`);
  }

  /** Never throws, since the engine would catch it. The run stops after the current step. */
  check(holds: unknown, promise: string, subject = "") {
    if (holds || this.violation) return;
    this.violation = new Error(`Broken: ${promise}. ${subject}`);
    this.log(() => this.violation.message);
  }

  /** Takes an error or a warning that has reached a caller, a trigger, a handler or the log. */
  sees(...problems: unknown[]) {
    const isContended = this.calm && problems.join().includes("too contended");
    this.check(!isContended, "without faults, no row is too contended");
  }

  /** The log that triggers give the engine. */
  readonly hostLog = { log() {}, warn: (...values: unknown[]) => this.sees(...values) };

  /** Starts an actor. Whatever it throws is a failure. */
  spawn(actor: Promise<unknown>) {
    actor.catch((error) => (this.violation ??= error));
  }

  /** Fires timers one at a time until none is left, and lets all promises settle after each. */
  async run() {
    let steps = 0;
    const unhandled = (error) => this.check(false, "no rejection goes unhandled", error?.stack);
    process.on("unhandledRejection", unhandled);
    do {
      await settle();
      this.check(++steps < MOST_STEPS, "nothing loops");
      this.check(this.now <= this.timeLimit, "wake-ups die out");
    } while (!this.violation && this.clock.fireNext());
    process.off("unhandledRejection", unhandled);
    if (this.violation) throw this.violation;
  }
}
