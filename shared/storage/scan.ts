import { LIMITS, type Range, type Row, type Table } from "./store.js";

export type KeyRange = Pick<Range, "from" | "to">;

/** The first `limit` rows of a range, however short or empty its pages. `Infinity` reads all. */
export async function scan(
  table: Table,
  partition: string,
  { from, to, urgent }: KeyRange & Pick<Range, "urgent">,
  limit: number,
): Promise<Row[]> {
  const rows: Row[] = [];
  let cursor: string | undefined;
  while (rows.length < limit) {
    const wanted = Math.min(limit - rows.length, LIMITS.pageRows);
    const page = await table.list(partition, { from, to, limit: wanted, cursor, urgent });
    rows.push(...page.items);
    cursor = page.cursor;
    if (cursor === undefined) break;
  }
  return rows;
}

/** The range of exactly those printable ASCII keys that start with `prefix`. */
export function prefixRange(prefix: string): KeyRange {
  // The first character past ASCII that a key may hold sorts after every printable one.
  if (prefix === "" || prefix.endsWith("~")) return { from: prefix, to: `${prefix}\u00a1` };
  const next = String.fromCharCode(prefix.charCodeAt(prefix.length - 1) + 1);
  return { from: prefix, to: prefix.slice(0, -1) + next };
}
