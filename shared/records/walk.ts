/**
 * A walk over a queue's shards, one page at a time. It reads each of its ranges in one shard, and then
 * goes on to the next shard. It can stop after any page, and go on from a cursor or a message.
 */
import { Refusal } from "../base/errors.js";
import type { Engine } from "../engine/engine.js";
import { SHARDS } from "../model/ids.js";
import type { Queue } from "../model/queue.js";
import type { KeyRange } from "../storage/scan.js";
import type { Row } from "../storage/store.js";
import { rangeAfter, scanShard } from "./indexes.js";

/** Where a walk goes on. Its ranges do not overlap, so the key also says in which of them. */
export interface Position {
  shard: number;
  after?: string;
}

export function rangeAt(ranges: KeyRange[], { after = "" }: Position): KeyRange {
  return ranges.find(({ from, to }) => from <= after && after < to) ?? (ranges[0] as KeyRange);
}

/** Up to `limit` jobs of one range in one shard. `next` is missing at the end of the walk. */
export async function readPage(
  engine: Engine,
  queue: Queue,
  ranges: KeyRange[],
  position: Position,
  limit: number,
): Promise<{ rows: Row[]; next?: Position }> {
  const { shard } = position;
  const range = rangeAt(ranges, position);
  const rest = rangeAfter(range, position.after);
  const rows =
    rest.from < rest.to ? await scanShard(engine, queue, SHARDS[shard] as string, rest, limit) : [];
  // A range begins with a prefix, which is no row's key.
  const after = rows[limit - 1]?.key ?? ranges[ranges.indexOf(range) + 1]?.from;
  if (after !== undefined) return { rows, next: { shard, after } };
  return { rows, next: shard + 1 < SHARDS.length ? { shard: shard + 1 } : undefined };
}

/** `note` is what else the route must remember, in letters and digits. */
export function encodeCursor({ shard, after = "" }: Position, note = ""): string {
  return `${SHARDS[shard]}.${after.replaceAll("|", "_")}.${note}`;
}

/** Refuses a cursor unless its note has this route's form, whose groups it returns. */
export function decodeCursor(cursor: string, form = /^$/): { position: Position; note: string[] } {
  const [, shard, after, note = ""] = /^([0-9a-f])\.([\w-]{0,200})\.(\w*)$/.exec(cursor) ?? [];
  const groups = form.exec(note);
  if (!shard || !groups)
    throw new Refusal("invalid_request", "cursor: does not come from this route.");
  const position = { shard: SHARDS.indexOf(shard), after: after?.replaceAll("_", "|") };
  return { position, note: groups.slice(1) };
}
