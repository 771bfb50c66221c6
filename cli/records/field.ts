import { findNodeAtLocation, parseTree } from "jsonc-parser";

/** `blank` tells a field that the record lacks, or leaves empty, from one with a wrong value. */
export type Field = { text: string } | { problem: string; blank?: "missing" | "empty" };

/**
 * The text of a record's field, for use in a key. A name with dots reaches into nested objects,
 * unless a field has that very name. Numbers keep the digits that they were written with.
 */
export function fieldText(json: string, name: string): Field {
  let node;
  try {
    const record = parseTree(json);
    node =
      record && (findNodeAtLocation(record, [name]) ?? findNodeAtLocation(record, name.split(".")));
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    return { problem: "the record is nested too deeply" };
  }
  if (!node) return { problem: `there is no field "${name}"`, blank: "missing" };
  if (node.type === "number") return { text: json.slice(node.offset, node.offset + node.length) };
  if (node.type === "null" || node.value === "")
    return { problem: `"${name}" is empty`, blank: "empty" };
  if (node.type === "string") return { text: node.value as string };
  return { problem: `"${name}" is neither text nor a number` };
}
