/**
 * Azure's rules, checked before a call by both stores, so that what passes in memory or on Azurite
 * passes on Azure. A breach is a fault in the caller and throws a plain `Error`.
 */
import { jsonBytes, utf8Length } from "../base/text.js";
import { LIMITS, type Fields, type Operation, type Range } from "./store.js";

// eslint-disable-next-line no-control-regex -- these are the characters that Azure refuses
const NOT_IN_KEYS = /[/\\#?\u0000-\u001f\u007f-\u009f]/;
const NOT_IN_XML = /[^\t\n\r\u0020-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/u;
/** Azurite acknowledges a merge that holds a line or paragraph separator, and then drops it. */
const NOT_IN_STRINGS = /[\u2028\u2029\ud800-\udfff]/u;
const FIELD_NAME = /^[A-Za-z_]\w{0,254}$/;
const RESERVED_NAME = /^(partitionkey|rowkey|timestamp|etag|__proto__)$/i;
const QUEUE_NAME = /^(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*$/;
const BLOB_NAME_CHARACTERS = 1024;

/** A row's own header and its Timestamp property. */
const ROW_OVERHEAD_BYTES = 38;
/** The boundary, request line and headers around one operation, with the longest account name. */
const OPERATION_OVERHEAD_BYTES = 512;

/** The field names that have passed. Code chooses them, so they are few. */
const validNames = new Set<string>();

function checkFieldName(name: string): void {
  if (validNames.has(name)) return;
  if (!FIELD_NAME.test(name) || RESERVED_NAME.test(name)) {
    throw new Error(`${JSON.stringify(name)} cannot be the name of a field.`);
  }
  validNames.add(name);
}

function checkWhole(what: string, value: number, min: number, max: number): void {
  if (!Number.isInteger(value) || value < min || value > max) {
    throw new Error(`${what} must be a whole number from ${min} to ${max}, not ${value}.`);
  }
}

function checkAtMost(what: string, value: number, max: number, unit: string): void {
  if (value > max) throw new Error(`${what} has ${value} ${unit}; Azure allows ${max}.`);
}

export function checkKey(key: string): void {
  checkAtMost("A key", key.length, LIMITS.keyCharacters, "characters");
  if (NOT_IN_KEYS.test(key) || NOT_IN_STRINGS.test(key)) {
    throw new Error(
      `The key ${JSON.stringify(key)} holds /, \\, #, ? or an unprintable character.`,
    );
  }
}

export function checkRange(partition: string, range: Range): void {
  checkKey(partition);
  checkWhole("A page's limit", range.limit, 1, LIMITS.pageRows);
}

/** Returns its size. Sizes follow Azure's billing formula, in which text takes two bytes a character. */
export function checkRow(partition: string, key: string, fields: Fields): number {
  const names = Object.keys(fields);
  checkAtMost("A row", names.length, LIMITS.rowFields, "fields");
  let rowBytes = ROW_OVERHEAD_BYTES + 2 * (partition.length + key.length);
  for (const name of names) {
    const value = fields[name] as Fields[string];
    checkFieldName(name);
    if (typeof value === "string" && NOT_IN_STRINGS.test(value)) {
      throw new Error(`The field ${name} holds U+2028, U+2029 or a lone surrogate; use bytes.`);
    }
    const bytes = typeof value === "string" ? 2 * value.length : value.length;
    if (bytes > LIMITS.fieldBytes)
      checkAtMost(`The field ${name}`, bytes, LIMITS.fieldBytes, "bytes");
    rowBytes += 12 + 2 * name.length + bytes;
  }
  checkAtMost("A row", rowBytes, LIMITS.rowBytes, "bytes");
  return rowBytes;
}

/** No less than what the operation adds to a transaction's body, where bytes travel as base64. */
export function wireBytes(partition: string, operation: Operation): number {
  // Escaped, a byte of a key takes up to three in the address and two in the body.
  let bytes = OPERATION_OVERHEAD_BYTES + 5 * utf8Length(partition + operation.key);
  if (operation.type === "delete") return bytes;
  for (const [name, value] of Object.entries(operation.fields)) {
    bytes +=
      typeof value === "string"
        ? name.length + 4 + jsonBytes(value)
        : 2 * name.length + 33 + 4 * Math.ceil(value.length / 3);
  }
  return bytes;
}

export function checkTransaction(partition: string, operations: Operation[]): void {
  checkKey(partition);
  checkWhole("A transaction's length", operations.length, 1, LIMITS.transactionOperations);
  const keys = new Set<string>();
  let rowBytes = 0;
  for (const operation of operations) {
    const { key } = operation;
    checkKey(key);
    if (keys.has(key)) throw new Error(`The row ${key} is in one transaction twice.`);
    keys.add(key);
    if (operation.type === "update") checkEtag(operation.etag);
    rowBytes += checkRow(partition, key, operation.type === "delete" ? {} : operation.fields);
  }
  // Escapes never make a row eight times its size, so most transactions need no exact count.
  if (8 * rowBytes + operations.length * OPERATION_OVERHEAD_BYTES <= LIMITS.transactionBytes)
    return;
  const bytes = operations.reduce((sum, operation) => sum + wireBytes(partition, operation), 0);
  checkAtMost("A transaction", bytes, LIMITS.transactionBytes, "bytes");
}

/** An ETag travels as a header, and a missing one or `*` is leave to write unconditionally. */
export function checkEtag(etag: string): void {
  if (!etag || etag === "*" || /[^ -~]/.test(etag))
    throw new Error("A conditional write needs the ETag of its row.");
}

export function checkBlobName(name: string): void {
  checkWhole("A blob name's length", name.length, 1, BLOB_NAME_CHARACTERS);
}

export function checkQueueName(name: string): void {
  if (!QUEUE_NAME.test(name)) {
    throw new Error(
      `${JSON.stringify(name)} cannot name a Storage queue: use 3 to 63 lower-case letters, ` +
        "digits and single hyphens, with no hyphen at either end.",
    );
  }
}

export function checkSend(text: string, delaySeconds: number): void {
  checkAtMost("A message", utf8Length(text), LIMITS.messageBytes, "bytes");
  if (NOT_IN_XML.test(text)) throw new Error("A message holds a character that XML cannot carry.");
  checkWhole("A message's delay in seconds", delaySeconds, 0, LIMITS.messageDelaySeconds);
}

export function checkReceive(max: number, hideSeconds: number): void {
  checkWhole("The number of messages to receive", max, 1, LIMITS.messagesPerReceive);
  checkWhole("The seconds to hide a message", hideSeconds, 1, LIMITS.messageDelaySeconds);
}
