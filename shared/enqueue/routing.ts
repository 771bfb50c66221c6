/** Finds the queues that a published message goes to. */
import { Refusal } from "../base/errors.js";
import { all } from "../base/tasks.js";
import { quote } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { openNamespace } from "../migration/namespace.js";
import { matches } from "../model/patterns.js";
import type { Queue } from "../model/queue.js";
import { PlainName } from "../model/settings.js";
import { findQueue, listQueues, readQueue } from "../records/queue-records.js";
import { readTopic } from "../records/topics.js";

/** After this long, patterns are read again even if the topic's row tells of no change. */
const PATTERNS_CACHE_MS = 60_000;

export function unknownTopic(topic: string): Refusal {
  return new Refusal("unknown_topic", `There is no topic named ${quote(topic)}.`);
}

export function patternsOf(queue: Queue | undefined, topic: string): string[] {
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
    if (isCurrent && !isMatch(known.patterns)) return { name, known, isNew: false };
    const queue = await readQueue(engine, name);
    const patterns = patternsOf(queue, topic);
    const isNew = JSON.stringify(patterns) !== JSON.stringify(known?.patterns);
    return { name, queue, known: { token, readAt, patterns }, isNew };
  });
  const read = await all(reads);
  // A move between these reads would show its binding in both queues, or in neither. It takes its
  // source off the list.
  if (read.some(({ isNew }) => isNew)) {
    const latest = (await readTopic(engine, topic))?.queues ?? {};
    if (read.some(({ name }) => !Object.hasOwn(latest, name)))
      return readListed(engine, topic, latest, isMatch);
  }
  engine.bindings.set(topic, new Map(read.map(({ name, known }) => [name, known])));
  return read.flatMap(({ queue }) => queue ?? []);
}
