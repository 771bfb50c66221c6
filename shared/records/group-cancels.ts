/**
 * A group is cancelled a page at a time, in the order of its ids, while its jobs go on running. So
 * that none runs past one that was cancelled, the cancel is first recorded in the control partition:
 *
 *     cancel|<group>|<cutoff>
 *
 * When a job of that group becomes the head of its order key, the row is found and the job is not run.
 */
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { controlPartition, labelHash } from "../model/ids.js";
import type { Job } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { prefixRange, scan } from "../storage/scan.js";
import type { Row } from "../storage/store.js";
import { putDocument } from "./documents.js";
import { sortable } from "./rows.js";

const prefixOf = (group: string): string => `cancel|${labelHash(group)}|`;
const cutoffOf = ({ key }: Row): number => Number(key.split("|")[2]);

function cancelsOf(engine: Engine, queue: Queue, group: string): Promise<Row[]> {
  return scan(engine.store.table, controlPartition(queue), prefixRange(prefixOf(group)), Infinity);
}

export function beginGroupCancel(
  engine: Engine,
  queue: Queue,
  group: string,
  cutoff: number,
): Promise<void> {
  const key = prefixOf(group) + sortable(cutoff);
  return putDocument(engine, { partition: controlPartition(queue), key }, {});
}

/** Also ends earlier cancels of the group that were abandoned, since this one has done their work. */
export async function endGroupCancel(
  engine: Engine,
  queue: Queue,
  group: string,
  cutoff: number,
): Promise<void> {
  const ended = (await cancelsOf(engine, queue, group)).filter((row) => cutoffOf(row) <= cutoff);
  await all(
    ended.map(({ key, etag }) => engine.store.table.delete(controlPartition(queue), key, etag)),
  );
}

export async function isBeingCancelled(engine: Engine, queue: Queue, job: Job): Promise<boolean> {
  if (job.group === undefined || job.state !== "queued") return false;
  return (await cancelsOf(engine, queue, job.group)).some((row) => job.createdAt <= cutoffOf(row));
}
