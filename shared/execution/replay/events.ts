/** `job.sleep` and `job.waitForEvent`. */
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { z } from "zod";
import {
  asRefusal,
  describeIssues,
  orRefusal,
  PermanentError,
  Refusal,
} from "../../base/errors.js";
import { MAX } from "../../base/limits.js";
import { dataOf, jsonPayload } from "../../base/payload.js";
import { groupBy } from "../../base/tasks.js";
import { clip, quote } from "../../base/text.js";
import { schemaOfEvent } from "../../enqueue/events.js";
import type { WaitOptions } from "../../model/definition.js";
import { isInTime } from "../../model/events.js";
import { journalOf, patch, takenIn } from "../../model/journal.js";
import type { Contents, JobEvent, Wait } from "../../model/journal.js";
import { anyDate, EventName } from "../../model/settings.js";
import { NEVER } from "../../model/waits.js";
import type { Call, Request } from "./call.js";
import { MESSAGE_CHARACTERS } from "./errors.js";
import type { Replay } from "./replay.js";
import type { Ending } from "./waits.js";

/** Seconds that are counted to a deadline are negative once it has passed. */
const Seconds = z.number().max(MAX.seconds);
const SleepTime = z.union(
  [Seconds, anyDate(z.date().max(Date.UTC(10_000, 0)))],
  "must be up to ten years in seconds, or a valid Date",
);
const EventWait = z.object({
  name: EventName,
  options: z.strictObject({ timeoutSeconds: Seconds.optional(), schema: z.unknown().optional() }),
});

function wronglyCalled(name: string, why: string): PermanentError {
  return new PermanentError(`The wait ${quote(name)} is wrongly called. ${why}`);
}

function check<T>(name: string, schema: z.ZodType<T>, value: unknown): T {
  const { data, error } = schema.safeParse(value);
  if (error) throw wronglyCalled(name, describeIssues(error.issues));
  return data;
}

function timeOf({ engine }: Replay, time: number | Date): number {
  const now = engine.clock.now();
  return Math.max(now, time instanceof Date ? time.getTime() : now + Math.ceil(time * 1000));
}

export function sleep(replay: Replay, name: string, time: number | Date): Promise<unknown> {
  return replay.call("sleep", name, (isStored) => {
    const until = isStored ? undefined : timeOf(replay, check(name, SleepTime, time));
    const look = ({ until = NEVER }: Wait, closing?: Ending): Ending | undefined =>
      closing ?? (until <= replay.engine.clock.now() ? { at: until } : undefined);
    const request: Request = {
      start: (call) => replay.waits.add(call, { request, begin: () => ({ until }), look }),
      read: () => undefined,
    };
    return request;
  });
}

export function waitForEvent(
  replay: Replay,
  name: string,
  options: WaitOptions = {},
): Promise<unknown> {
  const { waits, queue, top, engine } = replay;
  return replay.call("event", name, (isStored) => {
    const { timeoutSeconds } = isStored ? {} : check(name, EventWait, { name, options }).options;
    const until = timeoutSeconds === undefined ? undefined : timeOf(replay, timeoutSeconds);
    let { schema } = options;
    try {
      const declared = schemaOfEvent(queue, name);
      schema ??= declared;
    } catch (error) {
      if (!isStored) throw wronglyCalled(name, asRefusal(error).message);
    }
    const previous = top.lastOf.get(name);
    // One that an `async` function awaits may have lost a race, for all that can be seen of it.
    const isSecond = previous?.kind === "event" && waits.isOpen(previous);
    if (!isStored && isSecond && !previous.hasLost && !previous.promise?.isAwaited)
      throw wronglyCalled(name, "Another wait for that event is still open.");

    function begin(): Partial<Wait> {
      if (previous?.hasLost) waits.inbox.giveBack(previous);
      return { until };
    }
    async function look(wait: Wait, closing?: Ending): Promise<Ending | undefined> {
      if (closing) return closing;
      const { until = NEVER } = wait;
      const taken = await waits.inbox.find(wait, schema);
      return taken ?? (until <= engine.clock.now() ? { at: until, timedOut: true } : undefined);
    }
    const request: Request = {
      start(call) {
        if (isSecond) waits.close(previous);
        waits.add(call, { request, begin, look });
      },
      read: ({ event }) => (event === undefined ? undefined : waits.inbox.read(event, schema)),
    };
    return request;
  });
}

/** The job's events, as one run knows them. */
export class Inbox {
  #events: Contents["events"];
  #byName: Map<string, JobEvent[]> | undefined;
  /** The numbers of those that a wait has taken, or that are set aside. */
  readonly #gone: Set<number>;

  constructor(
    private readonly replay: Replay,
    contents: Contents,
  ) {
    this.#events = contents.events;
    this.#gone = takenIn(contents);
  }

  /** Reads the events that have come since, and returns how many there are. */
  async refresh(): Promise<number> {
    const { lease, writer } = this.replay;
    if ((journalOf(lease.job).events ?? 0) > this.#events.size) {
      this.#events = (await writer.read()).events;
      this.#byName = undefined;
    }
    return this.#events.size;
  }

  /** The oldest event that the wait can take. Those that fail its schema are set aside. */
  async find(wait: Wait, schema: StandardSchemaV1 | undefined): Promise<Ending | undefined> {
    this.#byName ??= groupBy(this.#events.values(), ({ name }) => name);
    for (const event of this.#byName.get(wait.name) ?? []) {
      const { number, at, setAside } = event;
      if (this.#gone.has(number) || setAside !== undefined || !isInTime(event, wait)) continue;
      const value = await this.#parse(event, schema);
      if (!(value instanceof Refusal)) return { at, event: number, result: { value } };
      this.#gone.add(number);
      const why = clip(`It does not fit the wait's schema. ${value.message}`, MESSAGE_CHARACTERS);
      await this.replay.writer.save({ lines: [{ numbers: [number], set: { setAside: why } }] });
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
    const payload = jsonPayload((await this.replay.writer.load(data)) as string);
    return orRefusal(() => dataOf(payload, schema));
  }

  take(number: number): void {
    this.#gone.add(number);
  }

  /** Leaves the event that the loser of a race took to the next wait. */
  giveBack(call: Call): void {
    const { ended } = call;
    if (ended?.event === undefined || ended.gaveBack || this.replay.isProbe) return;
    call.ended = { ...ended, gaveBack: true };
    this.#gone.delete(ended.event);
    this.replay.writer.note({ lines: patch([ended], { gaveBack: true }) });
  }
}
