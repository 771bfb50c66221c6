/** `job.sleep` and `job.waitForEvent`. */
import { z } from "zod";
import { asRefusal, describeIssues, PermanentError } from "../../base/errors.js";
import { MAX } from "../../base/limits.js";
import { quote } from "../../base/text.js";
import { schemaOfEvent } from "../../enqueue/events.js";
import type { WaitOptions } from "../../model/definition.js";
import type { Wait } from "../../model/journal.js";
import { anyDate, EventName } from "../../model/settings.js";
import { NEVER } from "../../model/waits.js";
import type { Ending, Request } from "./call.js";
import type { Replay } from "./replay.js";
import type { Beginning } from "./waits.js";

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

    function begin(): Beginning {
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
