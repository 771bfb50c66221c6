/** Stores events for jobs that wait. model/events.ts has the rules. */
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { z } from "zod";
import { checked, Refusal } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { jsonPayload, PayloadChecks } from "../base/payload.js";
import { jsonBytes, quote } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { EventReply } from "../model/api.js";
import { addEvent, checkEvent, type NewEvent } from "../model/events.js";
import { isRunnable, type Job, type Snapshot } from "../model/job.js";
import type { StoredJson } from "../model/stored-json.js";
import { journalOf } from "../model/journal.js";
import type { Queue } from "../model/queue.js";
import { EventName } from "../model/settings.js";
import { wake } from "../notify/wake.js";
import { commit } from "../records/commit.js";
import { JournalReader, roomForValue, ROW_LINE_BYTES } from "../records/journal.js";
import { readJob } from "../records/rows.js";
import { storeJson } from "../records/values.js";
import { StorageError } from "../storage/store.js";
import { Label } from "./new-job.js";
import { MOST_TRIES } from "../records/retry.js";

/** Larger data goes to a blob of its own. */
const INLINE_EVENT_BYTES = 8 * 1024;

/** Senders that meet may fill a row past the point at which one of them turns the page, but no further than this. */
const MOST_LINE_BYTES = 1.5 * ROW_LINE_BYTES;

/** Refuses a name that the queue's `events` lack, if it has any. */
export function schemaOfEvent(
  { name: queue, events }: Queue,
  name: string,
): StandardSchemaV1 | undefined {
  if (!events || Object.hasOwn(events, name)) return events?.[name];
  const known =
    Object.keys(events)
      .map((other) => quote(other))
      .join(", ") || "none";
  const detail = `The queue "${queue}" has no event ${quote(name)}. Its events are: ${known}.`;
  throw new Refusal("unknown_event", detail);
}

/** Stores an event with a job. `json` is its data. */
export async function sendEvent(
  engine: Engine,
  queue: Queue,
  known: Snapshot,
  name: string,
  json = "null",
  key?: string,
): Promise<EventReply> {
  checked(z.object({ name: EventName, key: Label.optional() }), { name, key });
  const kind = queue.batch ? "batch" : queue.kind;
  if (kind === "pull" || kind === "webhook" || kind === "batch")
    throw new Refusal("invalid_request", `The jobs of a ${kind} queue cannot wait for events.`);
  const payload = jsonPayload(json);
  if (payload.bytes.length > MAX.eventBytes)
    throw new Refusal("too_large", `An event's data may have ${MAX.eventBytes} bytes at most.`);
  const checks = new PayloadChecks();
  await checks.check(payload, { schema: schemaOfEvent(queue, name), hasKey: true });
  const event = { name, key, data: json, fingerprint: await checks.fingerprint(payload) };

  // The events for one job go one at a time, since each write would make the others decide again.
  const { current, duplicate } = await inTurn(engine, known.job, (latest = known) =>
    store(engine, queue, latest, event),
  );
  // A repeat may follow a send that failed before its wake-up.
  const { job } = current;
  if (isRunnable(job) && (duplicate || job.lastResult === "waiting"))
    await wake(engine, queue, { id: job.id, known: current });
  return { duplicate };
}

interface Stored extends EventReply {
  current: Snapshot;
}

type Send = (latest?: Snapshot) => Promise<Stored>;

function inTurn(engine: Engine, { id, incarnation }: Job, send: Send): Promise<Stored> {
  return engine.batches.add<Send, Stored>(`events ${id} ${incarnation}`, send, async (tickets) => {
    let latest: Snapshot | undefined;
    for (const { item, resolve, reject } of tickets) {
      const sending = item(latest);
      latest = (await sending.catch(() => undefined))?.current;
      sending.then(resolve, reject);
    }
  });
}

async function store(
  engine: Engine,
  queue: Queue,
  first: Snapshot,
  event: NewEvent & { data: string },
): Promise<Stored> {
  const { id, incarnation } = first.job;
  const reader = new JournalReader(engine, queue);
  let known = first;
  const follow = (found: Snapshot | undefined): Job => {
    if (found?.job.incarnation !== incarnation)
      throw new Refusal("unknown_job", `The job ${id} has just been moved or removed.`);
    return (known = found).job;
  };
  const write = async (edit: (job: Job, now: number) => Job | undefined): Promise<Job> => {
    const decide = (job: Job | undefined, now: number): Job | undefined =>
      job?.incarnation === incarnation ? edit(job, now) : undefined;
    return follow((await commit(engine, queue, { id, known, decide })).current);
  };
  let data: StoredJson | undefined;
  let sent = false;
  for (let tries = 0; tries < MOST_TRIES; tries++) {
    const { job, contents } = await reader.read(known.job, async () =>
      follow(await readJob(engine, queue, id)),
    );
    const verdict = checkEvent(job, contents, event, engine.clock.now());
    // After a lost reply, the event that is found is this one.
    const isFound =
      verdict instanceof Refusal ? sent && verdict.code === "event_repeated" : verdict.duplicate;
    if (verdict instanceof Refusal && !isFound) throw verdict;
    if (isFound) return { current: known, duplicate: !sent };
    await reader.turnPage(job, write);
    const room = roomForValue(job, INLINE_EVENT_BYTES);
    data ??= (await storeJson(engine, queue, id, event.data, room)) as StoredJson;
    const stored = { ...event, data };
    let isAdded = false;
    await write((found, now) => {
      const latest = reader.peek(found);
      const next = latest && checkEvent(found, latest, event, now);
      const isNew = next && !(next instanceof Refusal) && !next.duplicate;
      isAdded = !!isNew && jsonBytes(journalOf(found).lines) <= MOST_LINE_BYTES;
      sent ||= isAdded;
      return isAdded ? addEvent(found, stored, now) : undefined;
    });
    if (isAdded) return { current: known, duplicate: false };
  }
  throw new StorageError(`The event "${event.name}" was not stored.`);
}
