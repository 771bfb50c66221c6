/** What must be true of a shard's rows after every transaction. */
import { decodeJob, digest, entriesOf, idOf, timeOf, type Job, type Row } from "../engine.js";
import type { World } from "../model/world.js";
import { storedCounts, trueCounts } from "./counts.js";

/** When a job that is being moved is due. */
const NEVER = 10 ** 15 - 1;

const decoded = new WeakMap<Row, Job>();
const hashes = new Map<string, string>();

export function jobIn(row: Row) {
  if (!decoded.has(row)) decoded.set(row, decodeJob(row.fields));
  return decoded.get(row);
}

function hashOf(text: string) {
  if (!hashes.has(text)) hashes.set(text, digest(text));
  return hashes.get(text);
}

/** Names the jobs that must run in order with this one. */
export function orderIn({ tenant, orderKey, debounce }: Partial<Job>) {
  if (orderKey === undefined && !debounce) return undefined;
  return JSON.stringify(
    tenant === undefined && !debounce ? orderKey : [tenant, orderKey, debounce?.key],
  );
}

/** Whether later jobs of its order key must wait for this one. */
export function inLine(job: Job) {
  if (!orderIn(job) || job.state === "done" || (job.debounce && job.state === "dead")) return false;
  return job.state !== "cancelled" || job.keyBusyUntil !== undefined;
}

/** Written apart from the engine's own list of a job's rows, so that each checks the other. */
function expectedPointers(job: Job) {
  const time =
    { queued: job.movingTo ? NEVER : job.runAt, running: job.leaseEnd }[job.state] ??
    job.finishedAt;
  const waits = job.blocked && inLine(job);
  const lane = job.lane && (job.isDelayed || job.movingTo) ? "2" : (job.lane ?? "");
  return [
    waits && `behind ${hashOf(orderIn(job))} ${job.sequence}`,
    job.waitingFor && `waiting ${job.createdAt}`,
    !job.waitingFor &&
      (!waits || job.state === "dead") &&
      `${job.state}${job.state === "queued" ? lane : ""} ${time}`,
    job.group && `group ${hashOf(JSON.stringify(job.group))} ${job.state}`,
    job.state === "queued" &&
      job.runs === 0 &&
      !job.movingTo &&
      job.expiresAt &&
      `chore ${job.expiresAt}`,
    job.hasKeyRow && `key ${hashOf(JSON.stringify(job.key))}`,
    job.owedSince && `chore ${job.owedSince}`,
    job.waitingFor &&
      !job.movingTo &&
      job.runAt < NEVER &&
      `chore ${job.runAt - (job.isArmed ? 0 : 120_000)}`,
    job.handover && `chore ${job.handover.at}`,
    job.movingTo && `chore ${job.movingTo.finishAt}`,
    job.keyBusyUntil && `chore ${job.keyBusyUntil}`,
  ].flatMap((pointer) => (pointer ? `${job.id} ${pointer}` : []));
}

function describePointer(row: Row) {
  const [kind, label, place] = row.key.split("|");
  if (kind === "behind") return `${idOf(row)} behind ${label} ${Number(place)}`;
  if (kind === "key") return `${idOf(row)} key ${label}`;
  if (kind === "group") return `${idOf(row)} group ${label} ${row.fields.state}`;
  return `${idOf(row)} ${kind} ${timeOf(row)}`;
}

export function checkShard(world: World, partition: string) {
  const jobs: Job[] = [];
  const lineRows: Row[] = [];
  const pointers: string[] = [];
  const rows = world.store.table.rows(partition);
  for (const row of rows) {
    if (row.key.startsWith("job|")) jobs.push(jobIn(row));
    else if (row.key.startsWith("order|")) lineRows.push(row);
    else if (!row.key.startsWith("queue-count|"))
      pointers.push(...entriesOf(row).map(describePointer));
  }
  const expected = jobs.flatMap(expectedPointers).sort().join();
  const found = pointers.sort().join();
  world.check(found === expected, "each job has exactly its own index and pointer rows", found);

  const [stored, real] = [storedCounts(rows), trueCounts(rows, jobs)];
  world.check(stored === real, "a shard's counts change with its jobs", `${stored} for ${real}`);

  const waiting = jobs.filter(inLine).sort((a, b) => a.sequence - b.sequence);
  const orderKeys = new Set(waiting.map(orderIn));
  world.check(
    lineRows.length === 2 * orderKeys.size,
    "a line has one head and one tail",
    partition,
  );
  for (const orderKey of orderKeys) {
    const line = waiting.filter((job) => orderIn(job) === orderKey);
    const [head, tail] = lineRows.filter(({ key }) => key.includes(hashOf(orderKey)));
    const sound =
      head?.fields.id === line[0].id &&
      Number(tail?.key.split("|")[3]) > line.at(-1).sequence &&
      line.every((job, i) =>
        i === 0
          ? !job.blocked
          : job.blocked && job.state !== "running" && job.sequence > line[i - 1].sequence,
      );
    world.check(sound, "a line's first job leads it, and all others wait behind", orderKey);
  }
}
