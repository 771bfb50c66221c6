/** Events with keys are each stored once, and taken once, in the order that they were sent. */
import type { Entry, Ledger, Run } from "./ledger.js";

interface Message {
  from: string;
  number: number;
}

export class Messages {
  constructor(private readonly ledger: Ledger) {}

  #storedWith({ job }: Entry, key: string) {
    return [...this.ledger.journals.of(job).events.values()].filter((event) => event.key === key);
  }

  /** A sender has been told that its message is stored. One that a redrive dropped counts as never sent. */
  accepted(entry: Entry, key: string) {
    const stored = this.#storedWith(entry, key);
    const isOnce = stored.length > 0 && stored.filter(({ setAside }) => !setAside).length <= 1;
    this.ledger.world.check(isOnce, "a message that was accepted is stored once", entry.job.id);
  }

  /** `earlier` is what the same run's waits gave before. */
  taken({ entry }: Run, { from, number }: Message, earlier: (Message | undefined)[]) {
    const { world } = this.ledger;
    const numbers = earlier.flatMap((message) => (message?.from === from ? message.number : []));
    const isDropped = (n: number) => this.#storedWith(entry, from + n).some((one) => one.setAside);
    const isNext = Array.from({ length: number }).every(
      (_, n) => numbers.includes(n) || isDropped(n),
    );
    const holds = isNext && !numbers.includes(number);
    world.check(holds, "messages are taken in order, each once", entry.job.id);
    world.count("message taken");
  }
}
