/** The job of a tick, and the wake-up for the next. */
import type { Payload } from "../../base/payload.js";
import { digest, isoTime } from "../../base/text.js";
import type { Engine } from "../../engine/engine.js";
import { submit } from "../../enqueue/submit.js";
import { keyedId, ownKeys } from "../../model/ids.js";
import { hasEnded, type Job } from "../../model/job.js";
import type { Queue } from "../../model/queue.js";
import type { Schedule } from "../../model/schedule.js";
import { PlainName } from "../../model/settings.js";
import { sendWakeUp } from "../../notify/wake.js";
import { readJobs } from "../../records/rows.js";

/** The sweep comes each minute. A tick before the next one is met by a delayed message. */
const WAKE_WITHIN_MS = 65_000;

function keyOf(name: string, tick: number): string {
  return ownKeys.tick(
    PlainName.safeParse(name).success ? name : digest(JSON.stringify(name)),
    isoTime(tick),
  );
}

export async function jobOfTick(
  engine: Engine,
  queue: Queue,
  name: string,
  tick: number | undefined,
): Promise<Job | undefined> {
  if (tick === undefined) return undefined;
  const id = keyedId(queue.name, keyOf(name, tick), {}, { own: true });
  return (await readJobs(engine, queue, [id]))[0]?.job;
}

/** Makes one job for the tick, whichever instances call this. Returns the latest tick that has a job. */
export async function sendTick(
  engine: Engine,
  queue: Queue,
  { name, skipIfUnfinished }: Pick<Schedule, "name" | "skipIfUnfinished">,
  payload: Payload,
  { tick, lastTick }: { tick: number; lastTick: number | undefined },
): Promise<number | undefined> {
  const last = skipIfUnfinished ? await jobOfTick(engine, queue, name, lastTick) : undefined;
  if (last && !hasEnded(last)) return lastTick;
  const headers = { "quayside-schedule": name, "quayside-tick": isoTime(tick) };
  await submit(
    engine,
    [queue],
    { payload, ownKey: keyOf(name, tick), headers },
    { keepInvalid: true, unrefusable: true },
  );
  return tick;
}

/** A tick that is not near is left to the sweep, since Azure counts a delayed message as a backlog. */
export function isNear({ clock }: Engine, tick: number): boolean {
  return tick - clock.now() <= WAKE_WITHIN_MS;
}

/** The delay is rounded up, since a message that comes before its tick finds nothing to do. */
export async function wakeAtTick(engine: Engine, tick: number): Promise<void> {
  if (engine.ticks.wokenFor === tick) return;
  const delayMs = 1000 * Math.ceil((tick - engine.clock.now()) / 1000);
  await sendWakeUp(engine, undefined, { task: "schedules" }, delayMs);
  engine.ticks.wokenFor = tick;
}
