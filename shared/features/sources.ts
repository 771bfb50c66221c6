/** Messages that Quayside did not write: a source queue's, and strays on its own queues. */
import { Base64 } from "js-base64";
import { BYTES_TYPE, JSON_TYPE, strictText, TEXT_TYPE, type Payload } from "../base/payload.js";
import { digest, toBytes, toText } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { Death } from "../enqueue/new-job.js";
import { submit } from "../enqueue/submit.js";
import { mayBeFenced } from "../migration/fence.js";
import { openNamespace } from "../migration/namespace.js";
import { putBackUnlessOurs } from "../migration/put-back.js";
import type { Source } from "../model/definition.js";
import type { HostMessage, Log } from "../model/host.js";
import { ownKeys } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import { requireQueue } from "../records/queues.js";
import { LIMITS } from "../storage/store.js";

/** Only an object or an array counts as JSON, so the text `12e4` or `null` stays text. */
function typeOf(bytes: Uint8Array): string {
  let text: string;
  try {
    text = strictText({ bytes, contentType: TEXT_TYPE });
  } catch {
    return BYTES_TYPE;
  }
  try {
    const value: unknown = JSON.parse(text);
    return Object(value) === value ? JSON_TYPE : TEXT_TYPE;
  } catch {
    return TEXT_TYPE;
  }
}

function fromBase64(bytes: Uint8Array): Uint8Array | undefined {
  const text = toText(bytes).replace(/\s+/g, "");
  const valid = text.length % 4 === 0 && /^[A-Za-z0-9+/]*={0,2}$/.test(text);
  return valid ? Base64.toUint8Array(text) : undefined;
}

function payloadOf(bytes: Uint8Array, encoding: Source["encoding"]): Payload {
  const decoded = encoding === "text" ? undefined : fromBase64(bytes);
  const decodedType = decoded && typeOf(decoded);
  if (decoded && decodedType && (encoding === "base64" || decodedType === JSON_TYPE)) {
    return { bytes: decoded, contentType: decodedType };
  }
  return { bytes, contentType: typeOf(bytes) };
}

/** A redelivery has the same key, and so is a duplicate. */
async function keep(
  engine: Engine,
  queue: Queue,
  message: HostMessage,
  encoding: Source["encoding"],
  dead?: Death,
): Promise<void> {
  const ownKey = ownKeys.message(message.id, message.insertedAt, message.bytes);
  const jobRequest = { payload: payloadOf(message.bytes, encoding), ownKey };
  const options = { keepInvalid: true, unrefusable: true, dead };
  await submit(engine, [queue], jobRequest, options);
}

/** Makes a job of a message from a queue's source. */
export async function handleSourceMessage(
  engine: Engine,
  name: string,
  message: HostMessage,
): Promise<void> {
  const source = engine.app.queues.get(name)?.options.source as Source;
  const from = engine.store.queue(source.queue, source.connection);
  // A copy has a new id. So a message of which an earlier try may have made a job is left to the host.
  if (message.dequeueCount === 1 && (await putBackUnlessOurs(engine, from, message))) return;
  const queue = await requireQueue(engine, name);
  const { encoding } = source;
  const { decodesMessages } = engine.host;
  const dead: Death | undefined =
    !decodesMessages && encoding === "base64" && !fromBase64(message.bytes)
      ? { reason: "invalid", message: "The message is not base64, which source.encoding asks for." }
      : undefined;
  await keep(engine, queue, message, decodesMessages ? "text" : encoding, dead);
}

const POISON_HIDE_SECONDS = 30;

/**
 * Makes dead letters of what is on a source's poison queue, where it would expire in a week. A
 * trigger there would stop trying after a few failures. A message that only an old instance may have
 * refused becomes an ordinary job. Says how many it moved.
 */
export async function drainPoison(engine: Engine, queue: Queue, source: Source): Promise<number> {
  const poison = engine.store.queue(`${source.queue}-poison`, source.connection);
  const messages = await poison.receive(LIMITS.messagesPerReceive, POISON_HIDE_SECONDS);
  const { decodesMessages } = engine.host;
  const namespace = await openNamespace(engine);
  for (const message of messages) {
    const bytes = toBytes(message.text);
    const encoding = decodesMessages ? "base64" : source.encoding;
    const isUndecodable = encoding === "base64" && !fromBase64(bytes);
    const why =
      decodesMessages && isUndecodable
        ? "it is not base64, which the host's messageEncoding asks for"
        : "it could not be delivered";
    const text = `The host moved this message to "${source.queue}-poison": ${why}.`;
    const isBlameless = !isUndecodable && mayBeFenced(namespace, message.insertedAt);
    const dead: Death | undefined = isBlameless ? undefined : { reason: "poisoned", message: text };
    await keep(engine, queue, { ...message, bytes }, encoding, dead);
    await poison.delete(message);
  }
  return messages.length;
}

/** Keeps a message that reached a wake-up queue but is no wake-up. */
export async function keepUnreadable(
  engine: Engine,
  name: string | undefined,
  message: HostMessage,
  log: Log,
): Promise<void> {
  if (name === undefined) {
    // The shared queue has no dead letters of its own.
    const blob = `unreadable/${digest(message.id)}`;
    await engine.store.blobs.put(blob, message.bytes);
    return log.warn(`A message on the shared queue is no wake-up. It is kept in the blob ${blob}.`);
  }
  const advice = "To take jobs from a Storage queue, name it as the queue's source.";
  const text = `A message on the private wake-up queue is not in a wake-up's encoding. ${advice}`;
  const encoding = engine.host.decodesMessages ? "text" : undefined;
  const dead: Death = { reason: "poisoned", message: text };
  await keep(engine, await requireQueue(engine, name), message, encoding, dead);
  log.warn(`${name}: a message that is no wake-up is kept as a dead letter`);
}
