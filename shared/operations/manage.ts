/** Cancel, redrive and discard: for one job, or for many, a slice at a time. */
import { z } from "zod";
import { Refusal } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { all } from "../base/tasks.js";
import type { Engine } from "../engine/engine.js";
import { Label, Time } from "../enqueue/new-job.js";
import { isSuperseded } from "../enqueue/newer-sends.js";
import type { BulkReply } from "../model/api.js";
import { CAUSE_NAME, fitsPattern, hasCause, holds, type LastError } from "../model/causes.js";
import { isJobId } from "../model/ids.js";
import type { Job } from "../model/job.js";
import { moveOf } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { cancel, isDeadLetter } from "../model/transitions.js";
import { undoingOf } from "../model/undo.js";
import { removeOriginal } from "../outbox/move.js";
import { changeJob, tend, tenderOf } from "../outbox/tend.js";
import { REMOVE, type Change } from "../records/commit.js";
import { lastErrorsOf } from "../records/dead-letters.js";
import { findParent, markRemoval } from "../records/family.js";
import { beginGroupCancel, endGroupCancel } from "../records/group-cancels.js";
import { isHead } from "../records/order-keys.js";
import { prepareRedrive } from "../records/redrive.js";
import { errorOf, groupRange, idOf, rangeUntil, readJobs } from "../records/rows.js";
import { decodeCursor, encodeCursor, readPage, type Position } from "../records/walk.js";
import type { KeyRange } from "../storage/scan.js";
import type { Row } from "../storage/store.js";
import { requireJob, unknownJob } from "./lookup.js";

export async function cancelJob(engine: Engine, queue: Queue, id: string): Promise<Job> {
  const known = await requireJob(engine, queue, id);
  const job = (await changeJob(engine, queue, { id, known, decide: cancel })).current?.job;
  if (!job) throw unknownJob(queue, id);
  if (job.state === "cancelled" || undoingOf(job) === "cancelled") return job;
  const move = moveOf(job);
  if (move)
    throw new Refusal("queue_conflict", `The job ${id} is moving to the queue "${move.queue}".`);
  throw new Refusal("job_finished", `The job ${id} is ${job.state}, so it cannot be cancelled.`);
}

/** The most jobs that one call looks at. */
export const SLICE_JOBS = 1000;
export const PAGE_JOBS = 200;
export const SLICE_MS = 3000;

export const JobIds = z
  .array(z.string().refine(isJobId, "must be a job id of 32 hex digits"))
  .min(1)
  .max(SLICE_JOBS);

function oneOf(...names: string[]): [(body: object) => boolean, string] {
  const check = (body: object): boolean => names.filter((name) => name in body).length === 1;
  return [check, `Give exactly one of ${names.join(", ")}`];
}

const Chosen = z.strictObject({
  ids: JobIds.optional(),
  group: Label.optional(),
  cursor: z.string().optional(),
});

/** What a cancel or an erase takes. */
export const JobSelection = Chosen.extend({ tenant: Label.optional() }).refine(
  ...oneOf("ids", "group", "tenant"),
);
export type JobSelection = z.infer<typeof JobSelection>;

export const DeadSelection = Chosen.extend({
  /** Part of the last error. */
  errorContains: z.string().min(1).optional(),
  /** The whole last error, or a pattern of it. */
  error: z.string().optional(),
  /** A group of dead letters, and with `search` only those of it that hold that text. */
  cause: z
    .string()
    .max(2000)
    .regex(CAUSE_NAME, "must be a group's cause, as the errors route gives it")
    .optional(),
  search: z.string().trim().min(1).optional(),
  all: z.literal(true).optional(),
  /** Leaves out jobs that died after this time, such as the `asOf` of the figures last seen. */
  diedBefore: Time.optional(),
})
  .refine(...oneOf("ids", "cause", "errorContains", "error", "group", "all"))
  .refine((body) => body.cause ?? !body.search, "Give search only with cause");

export const RedriveSelection = DeadSelection.safeExtend({
  acceptChanges: z.boolean().optional(),
  retrySteps: z.boolean().optional(),
  from: z.string().min(1).max(MAX.stepNameCharacters).optional(),
});

export type Selection = z.infer<typeof RedriveSelection>;
export type BulkAction = "redrive" | "discard" | "cancel";

/**
 * A cursor's note has two parts. The first is the time of the first call: jobs that died or arrived
 * later are left alone. The second is about heads of order keys. Cancelling one starts its next job,
 * which may be on a later page. So heads are `spared` until the shard's last page, and are then `due`
 * in a second pass over it.
 */
const NOTE = /^(\d{1,14})(spared|due)?$/;

function decisionOf(action: "discard" | "cancel", cutoff: number): Change["decide"] {
  if (action === "discard") return (job) => (isDeadLetter(job, cutoff) ? REMOVE : undefined);
  return (job, now) => (job && job.createdAt <= cutoff ? cancel(job, now) : undefined);
}

function rowsOf(
  engine: Engine,
  queue: Queue,
  action: BulkAction,
  selection: Selection,
  cutoff: number,
): { range: KeyRange; choose: (rows: Row[]) => Row[] | Promise<Row[]> } {
  const { group, cause, search = "", error, errorContains = "" } = selection;
  if (group !== undefined) {
    const states = action === "cancel" ? ["queued", "running"] : ["dead"];
    return {
      range: groupRange(group),
      choose: (rows) => rows.filter((row) => states.includes(row.fields.state as string)),
    };
  }
  const fits = (last: LastError): boolean => {
    if (cause !== undefined) return holds(last, search) && hasCause(last, cause);
    if (error === undefined) return last.message.includes(errorContains);
    return last.message === error || fitsPattern(last.message, error);
  };
  const choose = async (rows: Row[]): Promise<Row[]> => {
    const errors = cause ? await lastErrorsOf(engine, queue, rows) : rows.map(errorOf);
    return rows.filter((_, i) => fits(errors[i] as LastError));
  };
  return { range: rangeUntil("dead", cutoff), choose };
}

/**
 * Whether a dead job would do harm by running now, so that a redrive must name it by its id. That is
 * a job that has been rerun, a child whose parent has made up for it, or a debounced job whose key
 * has had a newer payload.
 */
async function isOutdated(engine: Engine, queue: Queue, job: Job): Promise<boolean> {
  if (job.rerunAs) return true;
  if (job.parent) return !(await findParent(engine, job.parent)).waits;
  return isSuperseded(engine, queue, job);
}

export async function manageJobs(
  engine: Engine,
  queue: Queue,
  action: BulkAction,
  selection: Selection,
): Promise<BulkReply> {
  const startedAt = engine.clock.now();
  const resumed = selection.cursor === undefined ? undefined : decodeCursor(selection.cursor, NOTE);
  const firstCallAt = Number(resumed?.note[0] ?? startedAt);
  let heads = resumed?.note[1] ?? "";
  // Jobs named by id are taken as they are, whatever another instance's clock says.
  const cutoff = Math.min(selection.ids ? Infinity : firstCallAt, selection.diedBefore ?? Infinity);
  let skipped: number | undefined;
  let detail: string | undefined;
  const apply = async (ids: string[], sparesHeads = false): Promise<number> => {
    const snapshots = (await readJobs(engine, queue, ids)).map(async (known) => {
      if (action === "redrive" && !selection.ids && (await isOutdated(engine, queue, known.job))) {
        skipped = (skipped ?? 0) + 1;
        return undefined;
      }
      return known.job.state === "dead" ? (await tend(engine, queue, known)).current : known;
    });
    const found = (await all(snapshots)).flatMap((known) => known ?? []);
    const chosen = found.filter(({ job }) => !(sparesHeads && isHead(job)));
    if (chosen.length < found.length) heads = "spared";
    if (action === "discard")
      await all(chosen.map(({ job }) => removeOriginal(tenderOf(engine), queue, job)));
    // Blocked jobs go first, since cancelling their head would let the next one start.
    chosen.sort((a, b) => (b.job.sequence ?? 0) - (a.job.sequence ?? 0));
    const changes = chosen.map(async (known) => {
      const { job } = known;
      if (action === "discard" && (job.state === "done" || job.state === "cancelled"))
        detail = "A discard deletes only dead letters. Use erase for done and cancelled jobs.";
      if (action === "discard" && job.hasChildren) await markRemoval(engine, job);
      const decide =
        action === "redrive"
          ? await prepareRedrive(engine, queue, job, selection, cutoff)
          : decisionOf(action, cutoff);
      if (!decide) skipped = (skipped ?? 0) + 1;
      return decide && changeJob(engine, queue, { id: job.id, known, decide });
    });
    return (await all(changes)).filter((outcome) => outcome?.changed).length;
  };
  if (selection.ids) return { count: await apply([...new Set(selection.ids)]), skipped, detail };

  const { range, choose } = rowsOf(engine, queue, action, selection, cutoff);
  const cancelledGroup = action === "cancel" ? selection.group : undefined;
  if (cancelledGroup && !selection.cursor)
    await beginGroupCancel(engine, queue, cancelledGroup, cutoff);
  let count = 0;
  let position: Position | undefined = resumed?.position ?? { shard: 0 };
  for (let seen = 0; position;) {
    if (seen >= SLICE_JOBS || (seen > 0 && engine.clock.now() - startedAt > SLICE_MS))
      return { count, skipped, cursor: encodeCursor(position, Math.floor(firstCallAt) + heads) };
    const { rows, next } = await readPage(engine, queue, [range], position, PAGE_JOBS);
    const more = rows.length === PAGE_JOBS;
    const sparesHeads = action === "cancel" && more && heads !== "due";
    count += await apply((await choose(rows)).map(idOf), sparesHeads);
    seen += rows.length;
    if (!more) heads = heads === "spared" ? "due" : "";
    position = !more && heads ? { shard: position.shard } : next;
  }
  if (cancelledGroup) await endGroupCancel(engine, queue, cancelledGroup, cutoff);
  return { count, skipped };
}
