/** A binding made at run time lives in its queue's record, and so goes when the queue does. */
import { z } from "zod";
import { checked, Refusal } from "../base/errors.js";
import { jsonBytes } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { TopicStatus } from "../model/api.js";
import { checkPrecondition, etagOf, type Precondition } from "../model/etags.js";
import type { Queue, QueueRecord } from "../model/queue.js";
import { PlainName } from "../model/settings.js";
import { listDocuments } from "../records/documents.js";
import { listQueues, queuesOf, unknownQueue } from "../records/queue-records.js";
import { changeQueue, requireQueue, retiredQueue } from "../records/queues.js";
import { deleteTopic, handOverBinding, noteBinding, TOPIC_PREFIX } from "../records/topics.js";
import { patternsOf, unknownTopic } from "./routing.js";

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
  precondition: Precondition = {},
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
  if (!patterns) return { ...record, bindings: others };
  const bindings = [...(others ?? []), { topic, patterns }];
  if (jsonBytes(bindings) > BINDING_BYTES_PER_QUEUE)
    throw new Refusal("too_large", "A queue's bindings may take 256 KiB at most.");
  return { ...record, bindings };
}

function isBound({ record }: Queue, topic: string): boolean {
  return record.bindings?.some((binding) => binding.topic === topic) ?? false;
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
  // It is noted before too, so that a publish finds the binding even if the second note fails.
  await noteBinding(engine, topic, name);
  let created = false;
  await changeQueue(engine, name, (queue) => {
    created ||= !isBound(queue, topic);
    return withBinding(queue, topic, patterns, precondition);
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

/** Adds a queue's run-time bindings to another's, and returns how many there were. */
export async function moveBindings(engine: Engine, source: Queue, target: Queue): Promise<number> {
  const { bindings = [] } = source.record;
  for (const { topic } of bindings) {
    await handOverBinding(engine, topic, source.name, target.name, (from, to) => {
      if (!from || !isBound(from, topic)) return undefined;
      if (!to) throw unknownQueue(target.name);
      const patterns = new Set([...patternsOf(to, topic), ...patternsOf(from, topic)]);
      return [withBinding(from, topic, undefined), withBinding(to, topic, [...patterns])];
    });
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
