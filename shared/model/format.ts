import { toBytes, toText } from "../base/text.js";
import { LIMITS, StorageError, type Fields } from "../storage/store.js";

/** The format that this code writes. migration/ has all that is known of the earlier ones. */
export const FORMAT = 3;

/** The namespace belongs to another version of Quayside, so this one may do nothing there. */
export class VersionError extends StorageError {
  override name = "VersionError";
}

/**
 * A record as JSON, in as many binary fields as it needs. `format` is the one in which its kind of
 * row last changed. No earlier version reads or overwrites it.
 */
export function encodeRecord(record: object, format = 1): Fields {
  const bytes = toBytes(JSON.stringify(record));
  const fields: Fields = { format: String(format), size: String(bytes.length) };
  for (let part = 0; part * LIMITS.fieldBytes < bytes.length; part++) {
    const start = part * LIMITS.fieldBytes;
    fields[`part${part}`] = bytes.subarray(start, start + LIMITS.fieldBytes);
  }
  return fields;
}

export function formatOf(fields: Fields): number {
  return Number(fields.format);
}

export function decodeRecord<T>(fields: Fields): T {
  if (formatOf(fields) > FORMAT) {
    throw new VersionError(
      `A newer version of Quayside has migrated this storage to format ${formatOf(fields)}, and this one reads up to ${FORMAT}.`,
    );
  }
  const size = Number(fields.size);
  const bytes = size > LIMITS.fieldBytes ? joinParts(fields, size) : (fields.part0 as Uint8Array);
  return JSON.parse(toText(bytes)) as T;
}

/** An update merges, so parts of an earlier and longer record may remain. `size` excludes them. */
function joinParts(fields: Fields, size: number): Uint8Array {
  const bytes = new Uint8Array(size);
  for (let part = 0; part * LIMITS.fieldBytes < size; part++) {
    bytes.set(fields[`part${part}`] as Uint8Array, part * LIMITS.fieldBytes);
  }
  return bytes;
}
