/**
 * A binding made at run time lives in its queue's record. So that a publish need not read every
 * record, a topic's own row lists the queues that may be bound to it, each with a token that changes
 * with its binding. A change writes this row, the record, and this row again.
 */
import { all } from "../base/tasks.js";
import { token, type Engine } from "../engine/engine.js";
import { resolveQueue } from "../engine/resolve-queue.js";
import type { Queue, QueueRecord } from "../model/queue.js";
import {
  APP_PARTITION,
  editDocuments,
  listDocuments,
  readDocument,
  updateDocument,
  type Address,
} from "./documents.js";
import {
  listRecords,
  QUEUE_PREFIX,
  queueAddress,
  readQueue,
  updateQueue,
} from "./queue-records.js";

export const TOPIC_PREFIX = "topic|";

export interface TopicRecord {
  queues?: Record<string, string>;
}

function addressOf(topic: string): Address {
  return { partition: APP_PARTITION, key: TOPIC_PREFIX + topic };
}

export function readTopic(engine: Engine, topic: string): Promise<TopicRecord | undefined> {
  return engine.batches.share(`topic ${topic}`, () => readDocument(engine, addressOf(topic)));
}

/** Has publishes read a queue's record afresh. It makes the topic if need be. */
export async function noteBinding(engine: Engine, topic: string, queue: string): Promise<void> {
  await updateDocument<TopicRecord>(engine, addressOf(topic), (record) => ({
    queues: { ...record?.queues, [queue]: token(engine, 8) },
  }));
}

/**
 * Writes the two records that `change` gives, if any, in one transaction with the topic's row. So at
 * no time is a binding that moves in both queues, or in neither.
 */
export async function handOverBinding(
  engine: Engine,
  topic: string,
  from: string,
  to: string,
  change: (from?: Queue, to?: Queue) => [QueueRecord, QueueRecord] | undefined,
): Promise<void> {
  const addresses = [queueAddress(from), queueAddress(to), addressOf(topic)];
  await editDocuments<QueueRecord & TopicRecord, void>(engine, addresses, (rows) => {
    const [source, target, listed] = rows;
    const records = change(resolveQueue(engine, from, source), resolveQueue(engine, to, target));
    const { [from]: _, ...others } = listed?.queues ?? {};
    const queues = { ...others, [to]: token(engine, 8) };
    return { values: records ? [...records, { queues }] : [], result: undefined };
  });
  await all([from, to].map((name) => readQueue(engine, name)));
}

/**
 * Deletes the topic's bindings and then its row, and says whether there was such a topic.
 * `check` is shown the queues' records before any is changed, and throws to stop.
 */
export async function deleteTopic(
  engine: Engine,
  topic: string,
  check: (records: Map<string, QueueRecord>) => void,
): Promise<boolean> {
  const { table } = engine.store;
  const { partition, key } = addressOf(topic);
  const isOurs = (binding: { topic: string }): boolean => binding.topic === topic;
  const unbind = (name: string): Promise<void> =>
    updateQueue(
      engine,
      name,
      (record) => record && { ...record, bindings: record.bindings?.filter((one) => !isOurs(one)) },
    );
  // A binding that is made meanwhile changes the row, and is then seen in the next round.
  for (let round = 0; ; round++) {
    const row = await table.get(partition, key);
    if (!row) return round > 0;
    const records = await listRecords(engine);
    const bound = [...records].filter(([, { bindings }]) => bindings?.some(isOurs));
    if (round === 0 || bound.length > 0) check(records);
    await all(bound.map(([name]) => unbind(name)));
    if (await table.delete(partition, key, row.etag)) return true;
  }
}

/** Makes each topic's list agree with the queues' records, after a crash or a delete. */
export async function mendTopics(engine: Engine): Promise<void> {
  // These are read first. A binding that the records then lack is either gone, or has a new token.
  const stored = await listDocuments<TopicRecord>(engine, TOPIC_PREFIX);
  const topics = new Map(stored.map(({ name, value }) => [name, value]));
  // These include the queues that are only in other instances' code.
  const records = await listDocuments<QueueRecord>(engine, QUEUE_PREFIX);
  const bound = new Map([...topics.keys()].map((topic) => [topic, new Set<string>()]));
  for (const { name, value } of records)
    for (const { topic } of value.bindings ?? [])
      bound.set(topic, (bound.get(topic) ?? new Set()).add(name));

  const edits = [...bound].map(async ([topic, names]) => {
    const seen = topics.get(topic)?.queues;
    const kept = Object.entries(seen ?? {}).filter(([name]) => names.has(name));
    const added = [...names]
      .filter((name) => !Object.hasOwn(seen ?? {}, name))
      .map((name) => [name, token(engine, 8)]);
    const queues = Object.fromEntries([...kept, ...added]) as Record<string, string>;
    const isAsSeen = (other: TopicRecord["queues"]): boolean =>
      JSON.stringify(other) === JSON.stringify(seen);
    if (isAsSeen(queues)) return;
    await updateDocument<TopicRecord>(engine, addressOf(topic), (current) =>
      isAsSeen(current?.queues) ? { queues } : undefined,
    );
  });
  await all(edits);
}
