/**
 * The rows of a shard:
 *
 *     job|<id>                                   the job
 *     <state>|<time>|<id>|<token>                its one index row, or else
 *     queued<lane>|<time>|<id>|<token>           the same for a priority or a tenant (see model/lanes.ts), or else
 *     queued<lane>|-<time>|<id>|<token>          the same for a resumed parent, which so sorts first, or else
 *     <state>|<time>|pack|...                    one that it shares (see shared-index-rows.ts), or else
 *     behind|<order key>|<place>|<id>|<token>    while it is blocked by an earlier job of its order key,
 *     waiting|<created>|<id>|<token>             or while it is suspended in a wait
 *     group|<group>|<id>                         its state, if it has a group
 *     key|<key>|<id>                             if it has a key, and an order key or a tenant, which are part of its id
 *     chore|<time>|<id>                          its timer, if it has a next look (see model/timer.ts)
 *     order|<order key>|...                      see order-keys.ts
 *     queue-count|...                            see counters.ts
 *
 * A dead job's index row has its last error's message, step and codes, so grouping by cause reads no job.
 */
import { all } from "../base/tasks.js";
import { digest, toBytes, toText } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { upgradeJob } from "../migration/upgrade.js";
import type { LastError } from "../model/causes.js";
import { decodeRecord, encodeRecord, FORMAT } from "../model/format.js";
import { labelHash, partitionOf, type Placement } from "../model/ids.js";
import { INDEXES, type IndexName } from "../model/counts.js";
import { isRunnable, orderOf, type Job, type Snapshot } from "../model/job.js";
import { DELAYED_LANE, laneName, PLAIN_LANE } from "../model/lanes.js";
import { effectOf, moveOf } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { distanceOf, nextLook } from "../model/timer.js";
import { prefixRange, type KeyRange } from "../storage/scan.js";
import type { Fields, Operation, Row } from "../storage/store.js";
import { blobsOf } from "./values.js";

/** One job's part in a transaction. */
export interface Write {
  before: Snapshot | undefined;
  after: Job | undefined;
  /** The job's own row comes first, and then its own index row if that is new. */
  operations: Operation[];
  /** The delete of the shared index row that the job leaves. */
  guard?: Operation;
  /** For a job that joins a debounce key, the job before it. */
  follows?: string;
  /** The next job of the order key, which becomes its head in the same transaction. */
  promotion?: Write;
}

/** The indexes whose rows are stored under other names than the code's. */
const STORED_NAMES: Partial<Record<IndexName, string>> = { blocked: "behind", timer: "chore" };

const TIME_DIGITS = 15;
const LAST_TIME = 10 ** TIME_DIGITS - 1;
const RESUMED = "-";
const NEWEST_FIRST = new Set<string>(["done", "dead", "cancelled"]);

export function sortable(value: number): string {
  return String(value).padStart(TIME_DIGITS, "0");
}

/** Azure lists keys in rising order only, so ended jobs are filed under a falling time. */
function timePart(index: IndexName, time: number): string {
  return sortable(NEWEST_FIRST.has(index) ? LAST_TIME - time : time);
}

function prefixOf(index: IndexName): string {
  return `${STORED_NAMES[index] ?? index}|`;
}

const BY_PREFIX = new Map(INDEXES.map((index) => [prefixOf(index), index]));

/** The index that a key belongs to, if any. */
export function indexOfRow(key: string): IndexName | undefined {
  return key.startsWith("queued") ? "queued" : BY_PREFIX.get(key.slice(0, key.indexOf("|") + 1));
}

export function indexRange(index: IndexName): KeyRange {
  return prefixRange(index === "queued" ? index : prefixOf(index));
}

/** Where the rows of a lane begin. Given only a priority's digit, where those of all its lanes do. */
export function laneStart(lane: string): string {
  return lane === PLAIN_LANE ? prefixOf("queued") : `queued${lane}`;
}

export function laneRange(lane: string): KeyRange {
  return prefixRange(lane === PLAIN_LANE ? laneStart(lane) : `${laneStart(lane)}|`);
}

/** The lane of the job that an index row stands for. */
export function laneOf({ fields }: Row): string {
  return (fields.lane as string | undefined) ?? PLAIN_LANE;
}

/** The lane that a row of the `queued` index lies in. That is not the job's own while it is delayed. */
export function filedLane({ key }: Row): string {
  return key.slice("queued".length, key.indexOf("|")) || PLAIN_LANE;
}

/** The ranges that hold a queue's due jobs and no others, in the order of their keys. */
export function dueRanges({ record }: Queue, now: number): KeyRange[] {
  const { from, to } = rangeUntil("queued", now);
  if (!record.hasLanes) return [{ from, to }];
  return [
    { from: indexRange("queued").from, to: laneRange(DELAYED_LANE).from + to.slice(from.length) },
    { from: laneStart(laneName(1, "")), to },
  ];
}

/** The part of an index whose times are `time` or earlier. For `queued`, that of the plain lane. */
export function rangeUntil(index: Exclude<IndexName, "blocked">, time: number): KeyRange {
  const { from, to } = prefixRange(prefixOf(index));
  const bound = Math.max(0, Math.floor(time));
  return NEWEST_FIRST.has(index)
    ? { from: from + timePart(index, bound), to }
    : { from, to: from + timePart(index, bound + 1) };
}

export function groupRange(group: string): KeyRange {
  return prefixRange(`group|${labelHash(group)}|`);
}

export const JOB_ROWS = prefixRange("job|");

export function keyRange(key: string): KeyRange {
  return prefixRange(`key|${labelHash(key)}|`);
}

export function needsKeyRow({ key, orderKey, tenant }: Placement & Pick<Job, "key">): boolean {
  return key !== undefined && (orderKey ?? tenant) !== undefined;
}

function hasKeyRow(job: Job): boolean {
  return needsKeyRow(job) && !job.stale?.lacksKeyRow;
}

/** The rows of the jobs that wait behind the head of this job's order key. */
export function blockedRange(job: Placement): KeyRange {
  return prefixRange(`behind|${digest(orderOf(job) ?? "")}|`);
}

/** The job that an index, group, key or timer row stands for. */
export function idOf({ key }: Row): string {
  const parts = key.split("|");
  return parts[parts[0] === "behind" ? 3 : parts[2] === "pack" ? 4 : 2] as string;
}

export function timeOf({ key }: Row): number {
  const [index = "", digits = ""] = key.split("|");
  const time = Number(digits.replace(RESUMED, "").slice(0, TIME_DIGITS));
  return NEWEST_FIRST.has(index) ? LAST_TIME - time : time;
}

export function isResumedRow({ key }: Row): boolean {
  return key.includes(`|${RESUMED}`);
}

function errorFields({ errors }: Job): Fields {
  const { message = "", step, codes } = errors.at(-1) ?? {};
  return {
    error: toBytes(JSON.stringify(message)),
    cause: toBytes(JSON.stringify({ step, codes })),
  };
}

/** What a `dead` index row has of its job's last error. */
export function errorOf({ fields }: Row): LastError {
  const [message = "", cause] = [fields.error, fields.cause].map(
    (field) => field && (JSON.parse(toText(field as Uint8Array)) as unknown),
  );
  return { message: message as string, ...(cause as object) };
}

function blockedPlace(job: Job): string {
  return blockedRange(job).from + sortable(job.sequence ?? 0);
}

/** The row that keeps a job's place after the earlier jobs of its order key. */
export function blockedKey(job: Job): string {
  return `${blockedPlace(job)}|${job.id}|${job.indexWriter}`;
}

export function indexPlace(job: Job): string {
  if (job.state === "queued" && job.blocked) return blockedPlace(job);
  if (job.isSuspended) return prefixOf("waiting") + sortable(job.createdAt);
  // A job that is being moved is never due.
  const runAt = moveOf(job) ? LAST_TIME : job.runAt;
  const time = job.state === "queued" ? runAt : (job.finishedAt ?? job.leaseEnd ?? 0);
  if (job.state !== "queued") return `${job.state}|${timePart(job.state, time)}`;
  const place = (job.isResumed && !job.isDelayed && !moveOf(job) ? RESUMED : "") + sortable(time);
  if (!job.lane) return prefixOf("queued") + place;
  const lane = job.isDelayed || moveOf(job) ? DELAYED_LANE : job.lane;
  return laneRange(lane).from + place + String(job.place ?? 0).padStart(4, "0");
}

/**
 * Puts the writer's token on a job. Its index row gets a new key when its state or time changes. So
 * it does when a move begins or is called off, when an erase begins, and when it gains a row under its
 * key, so that a removal based on an older copy fails.
 */
export function stamp(before: Job | undefined, next: Job, writer: string, now: number): Job {
  const after = { ...next, ...distanceOf(before, next, now), writer, stale: undefined };
  const stays =
    before?.state === after.state &&
    indexPlace(before) === indexPlace(after) &&
    !moveOf(before) === !moveOf(after) &&
    !effectOf(before, "erase") === !effectOf(after, "erase") &&
    hasKeyRow(before) === hasKeyRow(after);
  // After a lost reply one change may be written twice, and its second index row needs a token too.
  const token = before?.indexWriter === writer ? `${writer}0` : writer;
  after.indexWriter = stays ? before.indexWriter : token;
  after.packRow = stays ? before.packRow : undefined;
  return after;
}

function ownIndexKey(job: Job): string {
  return `${indexPlace(job)}|${job.id}|${job.indexWriter}`;
}

/** What an index row tells the sweep, to save it a read. Jobs share a row only if this is the same. */
export function sweepFields(job: Job): Fields {
  // A job that has been interrupted may have crashed the worker that ran its pack, so it is woken alone.
  if (job.isDistant && isRunnable(job)) return { distant: job.interruptions > 0 ? "alone" : "yes" };
  if (job.state !== "done" && job.state !== "cancelled") return {};
  if (job.hasChildren || job.movedFrom || job.leaseEnd || blobsOf(job).length > 0) return {};
  if (moveOf(job) || effectOf(job, "erase")) return {};
  const { group, key = "" } = job;
  const others =
    (group === undefined ? "" : ` ${groupRange(group).from}`) +
    (hasKeyRow(job) ? ` ${keyRange(key).from}` : "");
  // These are the starts of the keys that a removal must delete, each of which ends with the id.
  return { removal: JOB_ROWS.from + others };
}

/** The keys of an ended job's other rows, if its index row says that it leaves nothing else behind. */
export function rowsToRemove(row: Row): string[] | undefined {
  const { removal } = row.fields;
  return typeof removal === "string"
    ? removal.split(" ").map((start) => start + idOf(row))
    : undefined;
}

function indexFields(job: Job): Fields {
  const fields: Fields = job.state === "dead" ? errorFields(job) : sweepFields(job);
  if (job.lane) fields.lane = job.lane;
  return fields;
}

type Pointer = [key: string, fields: Fields];

function timerRows(job: Job): Pointer[] {
  if (job.stale) return job.stale.timerKeys.map((key) => [key, {}]);
  const at = nextLook(job);
  const fields: Fields = job.isDistant && !isRunnable(job) ? { distant: "yes" } : {};
  return at === undefined ? [] : [[`${prefixOf("timer")}${sortable(at)}|${job.id}`, fields]];
}

/** Every row that points at this job alone. */
function pointerRows(job: Job | undefined): Pointer[] {
  const rows: Pointer[] = [];
  if (!job) return rows;
  const { id, state } = job;
  if (!job.packRow) rows.push([ownIndexKey(job), indexFields(job)]);
  // After a move, a dead job can be blocked by earlier jobs. It is then in both indexes.
  if (state === "dead" && job.blocked) rows.push([blockedKey(job), { state }]);
  if (job.group !== undefined) rows.push([groupRange(job.group).from + id, { state }]);
  if (hasKeyRow(job)) rows.push([keyRange(job.key ?? "").from + id, {}]);
  rows.push(...timerRows(job));
  return rows;
}

/**
 * The operations that turn `before` into `after`. The ETag guards an update. A delete has no ETag
 * in a transaction, so a removal is guarded by deleting the exact index row that was read.
 */
export function writeOperations(before: Snapshot | undefined, after: Job | undefined): Operation[] {
  const operations = [jobOperation(before, after)];
  const old = pointerRows(before?.job);
  for (const [key, fields] of pointerRows(after)) {
    const at = old.findIndex(([other]) => other === key);
    const kept = at < 0 ? undefined : old.splice(at, 1)[0]?.[1];
    // A row under a key may have outlasted an earlier job with this id.
    if (!kept) operations.push({ type: key.startsWith("key|") ? "upsert" : "insert", key, fields });
    else if (
      kept.state !== fields.state ||
      kept.lane !== fields.lane ||
      (fields.cause && before?.job.stale)
    )
      operations.push({ type: "upsert", key, fields });
  }
  for (const [key] of old) operations.push({ type: "delete", key });
  return operations;
}

/** An update cannot remove a field, so this value stands for a missing one. */
const NONE = "none";

function jobOperation(before: Snapshot | undefined, after: Job | undefined): Operation {
  const key = `job|${(after ?? before?.job)?.id}`;
  if (!after) return { type: "delete", key };
  const inline = after.payload instanceof Uint8Array ? after.payload : undefined;
  const record: Partial<Job> = { ...after, packRow: undefined };
  if (inline) record.payload = undefined;
  const fields = encodeRecord(record, FORMAT);
  for (const name of before?.job.stale?.fields ?? []) fields[name] = NONE;
  // `packRow` is a field of its own, since it is set after the rest has been encoded.
  if (after.packRow ?? before?.job.packRow) fields.packRow = after.packRow ?? NONE;
  // Updates merge, so they leave the payload in place unless it is replaced.
  if (before?.job.payload !== after.payload && (before || inline?.length))
    fields.payload = inline ?? NONE;
  return before
    ? { type: "update", key, fields, etag: before.etag }
    : { type: "insert", key, fields };
}

export function decodeJob(fields: Fields): Job {
  const job = upgradeJob(decodeRecord(fields), fields);
  job.payload ??= typeof fields.payload === "object" ? fields.payload : new Uint8Array();
  if (fields.packRow && fields.packRow !== NONE) job.packRow = fields.packRow as string;
  return job;
}

export async function readJob(
  engine: Engine,
  queue: Pick<Queue, "storageName">,
  id: string,
): Promise<Snapshot | undefined> {
  const row = await engine.store.table.get(partitionOf(queue, id), `job|${id}`);
  return row && { job: decodeJob(row.fields), etag: row.etag };
}

/** The jobs that exist, in the order asked. */
export async function readJobs(engine: Engine, queue: Queue, ids: string[]): Promise<Snapshot[]> {
  const rows = await all(ids.map((id) => readJob(engine, queue, id)));
  return rows.filter((known) => known !== undefined);
}

/** The `queued` index in the order that its jobs start: high, normal, low, and then the delayed ones of those lanes. */
export function queuedRanges({ record }: Queue): KeyRange[] {
  const whole = indexRange("queued");
  if (!record.hasLanes) return [whole];
  const [high, low] = [0, 2].map((rank) => prefixRange(laneStart(laneName(rank, "")))) as [
    KeyRange,
    KeyRange,
  ];
  return [high, { from: laneStart(laneName(1, "")), to: whole.to }, low, laneRange(DELAYED_LANE)];
}
