/** What must be true of a shard's rows after every transaction. */
import {
  decodeJob,
  decodeRecord,
  digest,
  entriesOf,
  idOf,
  moveOf,
  timeOf,
  type Job,
  type Row,
  type RowChange,
} from "../engine.js";
import type { World } from "../model/world.js";

/** When a job that is being moved is due. */
const NEVER = 10 ** 15 - 1;

const hashes = new Map<string, string>();

/** Stored rows never change, so each is read once. */
function once<T>(read: (row: Row) => T) {
  const known = new WeakMap<Row, T>();
  return (row: Row) => known.get(row) ?? known.set(row, read(row)).get(row);
}

export const jobIn = once((row) => decodeJob(row.fields));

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
  return job.state !== "cancelled" || job.leaseEnd !== undefined;
}

function expectedLook(job: Job) {
  if (moveOf(job)) return moveOf(job).at;
  const awaited = job.isSuspended ? job.journal.waits.filter(({ isAwaited }) => isAwaited) : [];
  const effects = (job.outbox ?? []).filter(
    ({ type, name }) => type !== "children" || awaited.some((wait) => wait.name === name),
  );
  const times = [
    job.state === "queued" && job.runs === 0 && job.expiresAt,
    job.state === "cancelled" && job.leaseEnd,
    job.isSuspended && job.runAt,
    ...effects.map(({ at }) => at),
  ];
  return Math.min(...times.filter(Boolean));
}

/** Written apart from the engine's own list of a job's rows, so that each checks the other. */
function expectedPointers(job: Job) {
  const time =
    { queued: moveOf(job) ? NEVER : job.runAt, running: job.leaseEnd }[job.state] ?? job.finishedAt;
  const waits = job.blocked && inLine(job);
  const lane = job.lane && (job.isDelayed || moveOf(job)) ? "2" : (job.lane ?? "");
  return [
    waits && `behind ${hashOf(orderIn(job))} ${job.sequence}`,
    job.isSuspended && !waits && `waiting ${job.createdAt}`,
    !job.isSuspended &&
      (!waits || job.state === "dead") &&
      `${job.state}${job.state === "queued" ? lane : ""} ${time}`,
    job.group && `group ${hashOf(JSON.stringify(job.group))} ${job.state}`,
    job.key !== undefined &&
      (job.orderKey ?? job.tenant) !== undefined &&
      `key ${hashOf(JSON.stringify(job.key))}`,
    expectedLook(job) < NEVER && `chore ${expectedLook(job)}`,
  ].flatMap((pointer) => (pointer ? `${job.id} ${pointer}` : []));
}

function describePointer(row: Row) {
  const [kind, label, place] = row.key.split("|");
  if (kind === "behind") return `${idOf(row)} behind ${label} ${Number(place)}`;
  if (kind === "key") return `${idOf(row)} key ${label}`;
  if (kind === "group") return `${idOf(row)} group ${label} ${row.fields.state}`;
  return `${idOf(row)} ${kind} ${timeOf(row)}`;
}

/** What a row adds to its shard's balance. A job's row owes what its pointers and the counts pay. */
const amountsOf = once((row): [string, number][] => {
  const [kind] = row.key.split("|", 1);
  if (kind === "order") return [];
  if (kind === "job") {
    const job = jobIn(row);
    const index = job.state === "queued" && job.blocked ? "blocked" : job.isSuspended && "waiting";
    return [`count of ${index || job.state}`, ...expectedPointers(job)].map((name) => [name, 1]);
  }
  if (kind === "queue-count") {
    const { entered, left, corrections } = decodeRecord(row.fields);
    const sums = (counts = {}, sign: number) =>
      Object.keys(counts).map((index) => [`count of ${index}`, sign * counts[index]]);
    return [...sums(entered, -1), ...sums(left, 1), ...sums(corrections, -1)];
  }
  const pointers = entriesOf(row).map((entry) => [describePointer(entry), -1]);
  return kind === "chore" ? [...pointers, ["count of timer", 1]] : pointers;
});

export class Structure {
  /** By partition, the pointers and counts of which there are too few or too many. */
  readonly #balances = new Map<string, Map<string, number>>();

  check(world: World, partition: string, changes: RowChange[]) {
    const balance = this.#balances.get(partition) ?? new Map<string, number>();
    this.#balances.set(partition, balance);
    const add = (row: Row | undefined, sign: number) => {
      for (const [name, amount] of row ? amountsOf(row) : []) {
        const sum = (balance.get(name) ?? 0) + sign * amount;
        if (sum === 0) balance.delete(name);
        else balance.set(name, sum);
      }
    };
    for (const { before, after } of changes) {
      add(before, -1);
      add(after, 1);
    }
    const promise = "each job has exactly its own index and pointer rows, and is counted";
    world.check(balance.size === 0, promise, [...balance].join(" and "));
    const isOfLine = ({ key, before, after }: RowChange) =>
      key.startsWith("order|") || (key.startsWith("job|") && orderIn(jobIn(after ?? before)));
    if (changes.some(isOfLine)) checkLines(world, partition);
  }
}

function checkLines(world: World, partition: string) {
  const rows = world.store.table.rows(partition);
  const jobs = rows.filter(({ key }) => key.startsWith("job|")).map(jobIn);
  const lineRows = rows.filter(({ key }) => key.startsWith("order|"));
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
