import type { StandardSchemaV1 } from "@standard-schema/spec";
import { orRefusal, Refusal } from "../../base/errors.js";
import { dataOf, jsonPayload } from "../../base/payload.js";
import { groupBy } from "../../base/tasks.js";
import { clip } from "../../base/text.js";
import { countInTime } from "../../model/events.js";
import { journalOf, patch, takenIn } from "../../model/journal.js";
import type { Contents, JobEvent, Wait } from "../../model/journal.js";
import type { Call, Ending } from "./call.js";
import { MESSAGE_CHARACTERS } from "./errors.js";
import type { Run } from "./run.js";

/** The job's events, as one run knows them. */
export class Inbox {
  #events: Contents["events"];
  #byName: Map<string, JobEvent[]> | undefined;
  /** The numbers of those that a wait has taken, or that are set aside. */
  readonly #gone: Set<number>;

  constructor(
    private readonly run: Run,
    contents: Contents,
  ) {
    this.#events = contents.events;
    this.#gone = takenIn(contents);
  }

  /** Reads the events that have come since, and returns how many there are. */
  async refresh(): Promise<number> {
    const { lease, writer } = this.run;
    if ((journalOf(lease.job).events ?? 0) > this.#events.size) {
      this.#events = (await writer.read()).events;
      this.#byName = undefined;
    }
    return this.#events.size;
  }

  /** The oldest event that the wait can take. Those that fail its schema are set aside. */
  async find(wait: Wait, schema: StandardSchemaV1 | undefined): Promise<Ending | undefined> {
    this.#byName ??= groupBy(this.#events.values(), ({ name }) => name);
    const events = this.#byName.get(wait.name) ?? [];
    for (const event of events.slice(0, countInTime(events, wait))) {
      const { number, at, setAside } = event;
      if (this.#gone.has(number) || setAside !== undefined) continue;
      const value = await this.#parse(event, schema);
      if (!(value instanceof Refusal)) return { at, event: number, result: { value } };
      this.#gone.add(number);
      const why = clip(`It does not fit the wait's schema. ${value.message}`, MESSAGE_CHARACTERS);
      await this.run.writer.save({ lines: [{ numbers: [number], set: { setAside: why } }] });
    }
    return undefined;
  }

  /** The handler has acted on an event that a wait has given, so it gets it again even if the schema has changed. */
  async read(number: number, schema: StandardSchemaV1 | undefined): Promise<unknown> {
    const event = this.#events.get(number) as JobEvent;
    const value = await this.#parse(event, schema);
    return value instanceof Refusal ? this.#parse(event) : value;
  }

  async #parse({ data }: JobEvent, schema?: StandardSchemaV1): Promise<unknown> {
    const payload = jsonPayload((await this.run.writer.load(data)) as string);
    return orRefusal(() => dataOf(payload, schema));
  }

  take(number: number): void {
    this.#gone.add(number);
  }

  /** Leaves the event that the loser of a race took to the next wait. */
  giveBack(call: Call): void {
    const { ended } = call;
    if (ended?.event === undefined || ended.gaveBack || this.run.isProbe) return;
    call.ended = { ...ended, gaveBack: true };
    this.#gone.delete(ended.event);
    this.run.writer.note({ lines: patch([ended], { gaveBack: true }) });
  }
}
