import { utf8Length } from "../base/text.js";

/** A value too large for the job's row. */
export interface BlobRef {
  blob: string;
  size: number;
}

/** Text, in the row or in a blob. */
export type StoredJson = string | BlobRef;

export function sizeOf(value: StoredJson): number {
  return typeof value === "string" ? utf8Length(value) : value.size;
}
