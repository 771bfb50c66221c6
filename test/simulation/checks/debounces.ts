/** A debounce key's jobs get the last payload, and take no send once they have started. */
import { moveOf, type Accepted, type Job } from "../engine.js";
import type { Entry, Ledger } from "./ledger.js";
import { orderIn } from "./structure.js";

const keyOf = ({ storageName, job }: Entry) => `${storageName} ${orderIn(job)}`;

export class Debounces {
  /** When each key last took a send. */
  readonly #storedAt = new Map<string, number>();
  /** For each key, when the latest send that has been accepted began. */
  readonly #latestBegan = new Map<string, number>();
  /** When each payload's send was accepted. */
  readonly #acceptedAt = new Map<string, number>();

  constructor(private readonly ledger: Ledger) {}

  /** A send has become a new job, or has merged into `old`. */
  stored(entry: Entry, old?: Job) {
    const { world } = this.ledger;
    const { job, text } = entry;
    const check = (holds: unknown, promise: string) => world.check(holds, promise, job.id);
    if (!old && job.movedFrom) return;
    this.#storedAt.set(keyOf(entry), world.now);
    // The first try of a send may land after its repeat was accepted, if the key has gone idle since.
    const isOverdue = this.#acceptedAt.get(text) < this.#latestBegan.get(keyOf(entry));
    check(!isOverdue || (world.caller.late && !old), "a payload never replaces a later one");
    if (old) {
      world.count("debounced send merged");
      check(old.state === "queued" && old.runs === 0, "no send merges into a job that has started");
      check(job.debounce.until === old.debounce.until, "a merge keeps the first send's deadline");
      // One that was claimed and given back unstarted has been put off by that, and not by this send.
      const isPutOff = old.lastResult === "released" && job.runAt === old.runAt;
      return check(
        isPutOff || job.runAt <= Math.max(job.debounce.until, world.now + world.skewMs),
        "a job is due by its deadline",
      );
    }
    const before = this.ledger.lineOf(entry).filter((other) => other !== entry);
    const last = before.sort((a, b) => a.place - b.place).at(-1)?.job;
    // A job that was claimed and given back unstarted may have had a job added behind it meanwhile.
    const isOpen =
      last?.state === "queued" &&
      !last.startedAt &&
      !moveOf(last) &&
      !last.cancelRequested &&
      !last.movedFrom;
    check(!isOpen || world.caller.late, "a send merges into the job that waits");
    if (job.blocked) world.count("debounced job behind a started one");
  }

  accepted({ job, queue }: Accepted, text: string, beganAt: number) {
    const { world } = this.ledger;
    const entry = this.ledger.entryOf(job.incarnation, queue.name);
    const key = keyOf(entry);
    const isGone = !this.ledger.stored().includes(entry);
    world.check(
      this.#storedAt.get(key) >= beganAt || isGone,
      "an accepted send, or a later one, is stored",
      job.id,
    );
    this.#acceptedAt.set(text, world.now);
    this.#latestBegan.set(key, Math.max(beganAt, this.#latestBegan.get(key) ?? 0));
  }
}
