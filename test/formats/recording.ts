/**
 * The file of a recording. Its first line has the time and the recorder's notes, and each other
 * line a row, a blob or a message. Bytes are kept as text where they are short and readable.
 */
import { isUtf8 } from "node:buffer";
import { readFileSync, writeFileSync } from "node:fs";
import { gunzipSync, gzipSync } from "node:zlib";

const fileOf = (version: string) => new URL(`${version}.jsonl`, import.meta.url);

function packBytes(_key: string, value: unknown) {
  if (!(value instanceof Uint8Array)) return value;
  if (value.length < 4096 && isUtf8(value)) return { utf8: Buffer.from(value).toString() };
  return { gzip: gzipSync(value).toString("base64") };
}

function unpackBytes(_key: string, value) {
  if (value?.utf8 !== undefined) return new Uint8Array(Buffer.from(value.utf8));
  return value?.gzip ? new Uint8Array(gunzipSync(Buffer.from(value.gzip, "base64"))) : value;
}

/** Saves all that a memory store holds. */
export function writeRecording(version: string, store, head: { now: number; notes: object }) {
  const { table, blobs } = store;
  // Only the ETag of a job's row is used again, in a wake-up.
  const rowsIn = (partition) =>
    table.rows(partition).map(({ key, etag, fields }) => {
      return { partition, key, etag: key.startsWith("job|") ? etag : undefined, fields };
    });
  const lines = [
    head,
    ...table.partitions().sort().flatMap(rowsIn),
    ...blobs.all().map(({ name, bytes }) => ({ blob: name, bytes })),
    ...store.queueNames().flatMap((queue) =>
      store
        .queue(queue)
        .messages()
        .map(({ id, insertedAt, visibleAt, text }) => ({ queue, id, insertedAt, visibleAt, text })),
    ),
  ];
  writeFileSync(
    fileOf(version),
    lines.map((line) => `${JSON.stringify(line, packBytes)}\n`).join(""),
  );
}

export function readRecording(version: string) {
  const lines = readFileSync(fileOf(version), "utf8").trimEnd().split("\n");
  const [head, ...items] = lines.map((line) => JSON.parse(line, unpackBytes));
  const [rows, blobs, messages] = ["partition", "blob", "queue"].map((field) =>
    items.filter((item) => field in item),
  );
  return { ...head, rows, blobs, messages };
}

/** The text of a wake-up before it was put in base64. */
export function wakeUpIn(text: string) {
  const plain = Buffer.from(text, "base64").toString();
  return plain.startsWith("quayside:") ? plain : undefined;
}

/**
 * Writes a recording's rows and blobs to a store, and returns its messages. A wake-up carries the
 * ETags of rows, so each is replaced by this store's: the row's own if it was current, or else one
 * that no row has.
 */
export async function loadRecording(store, { rows, blobs, messages }) {
  const [stale] = await store.table.commit("scratch", [{ type: "insert", key: "a", fields: {} }]);
  await store.table.delete("scratch", "a", stale);
  const etags = new Map<string, string>();
  for (const partition of new Set(rows.map((row) => row.partition))) {
    const own = rows.filter((row) => row.partition === partition);
    const inserts = own.map(({ key, fields }) => ({ type: "insert", key, fields }));
    const written = await store.table.commit(partition, inserts);
    own.forEach(({ etag }, i) => etags.set(etag, written[i]));
  }
  for (const { blob, bytes } of blobs) await store.blobs.put(blob, bytes);
  return messages.map((message) => {
    const wakeUp = wakeUpIn(message.text)?.replace(/(?<="etag":)"(\\.|[^"\\])*"/g, (etag) =>
      JSON.stringify(etags.get(JSON.parse(etag)) ?? stale),
    );
    return wakeUp ? { ...message, text: Buffer.from(wakeUp).toString("base64") } : message;
  });
}
