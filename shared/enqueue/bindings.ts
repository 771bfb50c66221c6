/** A binding made at run time lives in its queue's record, and so goes when the queue does. */
import { z } from "zod";
import { checked, Refusal } from "../base/errors.js";
import { quote, toBytes } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { TopicStatus } from "../model/api.js";
import { checkPrecondition, etagOf, type Precondition } from "../model/etags.js";
import { decodeRecord, NewerFormatError } from "../model/format.js";
import { matches, Patterns } from "../model/patterns.js";
import type { Queue, QueueRecord } from "../model/queue.js";
import { PlainName } from "../model/settings.js";
import { APP_PARTITION, listDocuments, putDocument, readDocument } from "../records/documents.js";
import { listQueues } from "../records/queue-records.js";
import { changeQueue, requireQueue, retiredQueue } from "../records/queues.js";
import type { Fields } from "../storage/store.js";

/** Marks a topic that was made at run time, so that it still exists when it has no bindings. */
const TOPIC_PREFIX = "topic|";
const BINDING_BYTES_PER_QUEUE = 256 * 1024;

const StoredBindings = z.array(z.object({ topic: z.string(), patterns: Patterns }));

type Bound = Pick<Queue, "name" | "record"> & Partial<Pick<Queue, "kind">>;

function bindingsOf(engine: Engine, topic: string, queues: Bound[]): TopicStatus["bindings"] {
  const inCode = engine.app.topics.get(topic)?.bindings ?? [];
  const stored = queues.flatMap(({ name, kind, record }) =>
    (record.bindings ?? [])
      .filter((binding) => binding.topic === topic)
      .map(({ patterns }) => ({
        queue: name,
        patterns,
        inCode: false,
        retired: kind === "retired" || undefined,
      })),
  );
  const bindings = [...inCode.map((binding) => ({ ...binding, inCode: true })), ...stored];
  return bindings.map((binding) => ({ ...binding, etag: etagOf(binding.patterns) }));
}

/** The record with the queue's binding to `topic` set to `patterns`, or removed without them. */
function withBinding(
  { name, record }: Queue,
  topic: string,
  patterns: string[] | undefined,
  precondition: Precondition,
): QueueRecord {
  const current = record.bindings?.find((binding) => binding.topic === topic)?.patterns;
  const subject = `the binding of "${name}" to "${topic}"`;
  checkPrecondition(
    precondition,
    subject,
    current && etagOf(current),
    patterns && etagOf(patterns),
  );
  const others = record.bindings?.filter((binding) => binding.topic !== topic);
  return { ...record, bindings: patterns ? [...(others ?? []), { topic, patterns }] : others };
}

function isBound({ record }: Queue, topic: string): boolean {
  return record.bindings?.some((binding) => binding.topic === topic) ?? false;
}

/** The queues that get a message, each once. Bindings are read afresh, so none is missed. */
export async function route(engine: Engine, topic: string, routingKey: string): Promise<Queue[]> {
  const { queues, newer } = await listQueues(engine);
  const bindings = bindingsOf(engine, topic, [...queues, ...[...newer].map(peekAtNewer)]);
  const exists =
    bindings.length > 0 ||
    engine.app.topics.has(topic) ||
    (PlainName.safeParse(topic).success &&
      (await readDocument(engine, { partition: APP_PARTITION, key: TOPIC_PREFIX + topic })));
  if (!exists) throw new Refusal("unknown_topic", `There is no topic named ${quote(topic)}.`);
  const matching = bindings.filter(
    ({ patterns, retired }) => !retired && patterns.some((p) => matches(p, routingKey)),
  );
  const names = new Set(matching.map(({ queue }) => queue));
  // Skipping a queue whose record we cannot read would lose its copy. So the publish fails, and the
  // sender's retry can reach an instance with the newer code.
  for (const [name, { format }] of newer)
    if (names.has(name)) throw new NewerFormatError(Number(format));
  return queues.filter(({ name }) => names.has(name));
}

/** The bindings in a record of a newer format, as far as this code can make them out. */
function peekAtNewer([name, fields]: [string, Fields]): Bound {
  try {
    const { bindings } = decodeRecord<QueueRecord>({ ...fields, format: "1" });
    return { name, record: { bindings: StoredBindings.parse(bindings) } };
  } catch {
    return { name, record: {} };
  }
}

export async function listTopics(engine: Engine): Promise<TopicStatus[]> {
  const { queues } = await listQueues(engine);
  const stored = (await listDocuments(engine, TOPIC_PREFIX)).map(({ name }) => name);
  const names = [...new Set([...engine.app.topics.keys(), ...stored])].sort();
  return names.map((name) => ({ name, bindings: bindingsOf(engine, name, queues) }));
}

/** Sets the patterns that bind a queue to a topic, and says whether the binding is new. */
export async function bind(
  engine: Engine,
  topic: string,
  name: string,
  patterns: string[],
  precondition: Precondition = {},
): Promise<boolean> {
  checked(z.object({ topic: PlainName }), { topic });
  if ((await requireQueue(engine, name)).kind === "retired") throw retiredQueue(name);
  await putDocument(engine, { partition: APP_PARTITION, key: TOPIC_PREFIX + topic }, {});
  let created = false;
  await changeQueue(engine, name, (queue) => {
    created ||= !isBound(queue, topic);
    const record = withBinding(queue, topic, patterns, precondition);
    if (toBytes(JSON.stringify(record.bindings)).length > BINDING_BYTES_PER_QUEUE) {
      throw new Refusal("too_large", "A queue's bindings may take 256 KiB at most.");
    }
    return record;
  });
  return created;
}

/** Removing a binding that is not there succeeds, unless the app's code makes it. */
export async function unbind(
  engine: Engine,
  topic: string,
  name: string,
  precondition: Precondition = {},
): Promise<void> {
  let removed = false;
  await changeQueue(engine, name, (queue) => {
    removed ||= isBound(queue, topic);
    return withBinding(queue, topic, undefined, precondition);
  });
  if (!removed && engine.app.topics.get(topic)?.bindings.some(({ queue }) => queue === name)) {
    throw new Refusal("queue_conflict", `The app's code binds "${name}" to "${topic}".`);
  }
}
