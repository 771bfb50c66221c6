/** A shard's stored counts, beside those of its jobs. Written apart from the engine's own sums. */
import { decodeRecord, type Job, type Row } from "../engine.js";

const decoded = new WeakMap<Row, object>();

export function storedCounts(rows: Row[]) {
  const counts = {};
  for (const row of rows.filter(({ key }) => key.startsWith("queue-count|"))) {
    if (!decoded.has(row)) decoded.set(row, decodeRecord(row.fields));
    const { entered, left, corrections } = decoded.get(row);
    for (const [sums, sign] of [
      [entered, 1],
      [left, -1],
      [corrections, 1],
    ])
      for (const index in sums) counts[index] = (counts[index] ?? 0) + sign * sums[index];
  }
  return shown(counts);
}

export function trueCounts(rows: Row[], jobs: Job[]) {
  const counts = { timer: rows.filter(({ key }) => key.startsWith("chore|")).length };
  for (const { state, blocked, waitingFor } of jobs) {
    const index = waitingFor ? "waiting" : state === "queued" && blocked ? "blocked" : state;
    counts[index] = (counts[index] ?? 0) + 1;
  }
  return shown(counts);
}

const shown = (counts: object) =>
  Object.entries(counts)
    .filter(([, count]) => count !== 0)
    .sort()
    .join(" ");
