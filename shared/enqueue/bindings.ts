/** A binding made at run time lives in its queue's record, and so goes when the queue does. */
import { z } from "zod";
import { checked, Refusal } from "../base/errors.js";
import { all } from "../base/tasks.js";
import { jsonBytes, quote } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { openNamespace } from "../migration/namespace.js";
import type { TopicStatus } from "../model/api.js";
import { checkPrecondition, etagOf, type Precondition } from "../model/etags.js";
import { matches } from "../model/patterns.js";
import type { Queue, QueueRecord } from "../model/queue.js";
import { PlainName } from "../model/settings.js";
import { listDocuments } from "../records/documents.js";
import { findQueue, listQueues, queuesOf, readQueue } from "../records/queue-records.js";
import { changeQueue, requireQueue, retiredQueue } from "../records/queues.js";
import { deleteTopic, noteBinding, readTopic, TOPIC_PREFIX } from "../records/topics.js";

const BINDING_BYTES_PER_QUEUE = 256 * 1024;

function bindingsOf(engine: Engine, topic: string, queues: Queue[]): TopicStatus["bindings"] {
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

/** After this long, patterns are read again even if the topic's row tells of no change. */
const PATTERNS_CACHE_MS = 60_000;

function unknownTopic(topic: string): Refusal {
  return new Refusal("unknown_topic", `There is no topic named ${quote(topic)}.`);
}

function patternsOf(queue: Queue | undefined, topic: string): string[] {
  return queue?.record.bindings?.find((binding) => binding.topic === topic)?.patterns ?? [];
}

/**
 * The queues that get a message, each once. The topic's row is read afresh, so no binding is missed.
 * During a migration that row may lack some, and every queue is read.
 */
export async function route(engine: Engine, topic: string, routingKey: string): Promise<Queue[]> {
  const { migration } = await openNamespace(engine);
  const inCode = engine.app.topics.get(topic);
  const record = PlainName.safeParse(topic).success ? await readTopic(engine, topic) : undefined;
  if (!record && !inCode) throw unknownTopic(topic);
  const isMatch = (patterns: string[]): boolean =>
    patterns.some((pattern) => matches(pattern, routingKey));
  const [fixed, candidates] = await all([
    all(
      (inCode?.bindings ?? [])
        .filter(({ patterns }) => isMatch(patterns))
        .map(({ queue }) => findQueue(engine, queue)),
    ),
    migration ? listQueues(engine) : readListed(engine, topic, record?.queues ?? {}, isMatch),
  ]);
  const bound = candidates.filter(
    (queue) => queue.kind !== "retired" && isMatch(patternsOf(queue, topic)),
  );
  const byName = new Map(
    [...fixed, ...bound].flatMap((queue) => (queue ? [[queue.name, queue]] : [])),
  );
  return [...byName.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
}

/** Reads the queues that a topic's row lists, other than those whose patterns are known not to match. */
async function readListed(
  engine: Engine,
  topic: string,
  listed: Record<string, string>,
  isMatch: (patterns: string[]) => boolean,
): Promise<Queue[]> {
  const readAt = engine.clock.now();
  const before = engine.bindings.get(topic);
  const reads = Object.entries(listed).map(async ([name, token]) => {
    const known = before?.get(name);
    const isCurrent = known?.token === token && Math.abs(readAt - known.readAt) < PATTERNS_CACHE_MS;
    if (isCurrent && !isMatch(known.patterns)) return { name, known };
    const queue = await readQueue(engine, name);
    return { name, queue, known: { token, readAt, patterns: patternsOf(queue, topic) } };
  });
  const read = await all(reads);
  engine.bindings.set(topic, new Map(read.map(({ name, known }) => [name, known])));
  return read.flatMap(({ queue }) => queue ?? []);
}

export async function listTopics(engine: Engine): Promise<TopicStatus[]> {
  const queues = await listQueues(engine);
  const stored = (await listDocuments(engine, TOPIC_PREFIX)).map(({ name }) => name);
  const names = [...new Set([...engine.app.topics.keys(), ...stored])].sort();
  return names.map((name) => {
    const bindings = bindingsOf(engine, name, queues);
    return { name, inCode: engine.app.topics.has(name), etag: etagOf(bindings), bindings };
  });
}

/**
 * Sets the patterns that bind a queue to a topic, and says whether the binding is new. `patterns` may
 * be a function of those that it has.
 */
export async function bind(
  engine: Engine,
  topic: string,
  name: string,
  patterns: string[] | ((current: string[]) => string[]),
  precondition: Precondition = {},
): Promise<boolean> {
  checked(z.object({ topic: PlainName }), { topic });
  if ((await requireQueue(engine, name)).kind === "retired") throw retiredQueue(name);
  // It is noted before too, so that a publish finds the binding even if the second note fails.
  await noteBinding(engine, topic, name);
  let created = false;
  await changeQueue(engine, name, (queue) => {
    created ||= !isBound(queue, topic);
    const next = Array.isArray(patterns) ? patterns : patterns(patternsOf(queue, topic));
    const record = withBinding(queue, topic, next, precondition);
    if (jsonBytes(record.bindings) > BINDING_BYTES_PER_QUEUE) {
      throw new Refusal("too_large", "A queue's bindings may take 256 KiB at most.");
    }
    return record;
  });
  await noteBinding(engine, topic, name);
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

/**
 * Adds a queue's run-time bindings to another's, and returns how many there were. Each is added before
 * it is removed, so that no message misses both queues.
 */
export async function moveBindings(engine: Engine, source: Queue, target: Queue): Promise<number> {
  const { bindings = [] } = source.record;
  for (const { topic, patterns } of bindings) {
    await bind(engine, topic, target.name, (current) => [...new Set([...current, ...patterns])]);
    await changeQueue(engine, source.name, (queue) =>
      withBinding(queue, topic, undefined, { ifMatch: etagOf(patterns) }),
    );
  }
  return bindings.length;
}

/** Removes a topic that was made at run time, with all its bindings. The queues keep their jobs. */
export async function removeTopic(
  engine: Engine,
  topic: string,
  precondition: Precondition = {},
): Promise<void> {
  if (engine.app.topics.has(topic))
    throw new Refusal("topic_conflict", `The topic "${topic}" is defined in the app's code.`);
  function check(records: Map<string, QueueRecord>): void {
    const etag = etagOf(bindingsOf(engine, topic, queuesOf(engine, records)));
    checkPrecondition(precondition, `the bindings of the topic "${topic}"`, etag, undefined);
  }
  if (!PlainName.safeParse(topic).success || !(await deleteTopic(engine, topic, check)))
    throw unknownTopic(topic);
  engine.bindings.delete(topic);
}
