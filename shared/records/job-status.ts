/** A job as producers and operators see it. */
import { parseJson } from "../base/json.js";
import { all } from "../base/tasks.js";
import { isoTime } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import type { JobDetail, JobError, JobStatus, SubmitReply } from "../model/api.js";
import { payloadEtag } from "../model/etags.js";
import { childrenOf } from "../model/tally.js";
import { payloadSize, type Failure, type Job } from "../model/job.js";
import type { StoredJson } from "../model/stored-json.js";
import { contentsOf, journalOf, waitTypeOf, withJournal } from "../model/journal.js";
import { priorityOf } from "../model/lanes.js";
import type { Queue } from "../model/queue.js";
import { isBackingOff } from "../model/transitions.js";
import { undoingOf } from "../model/undo.js";
import { awaitedWaits, NEVER } from "../model/waits.js";
import { findParent, readTallies } from "./family.js";
import { blockedBy, holdUps, jobsBehind } from "./held-by.js";
import { viewJournal, viewUndos } from "./journal-view.js";
import { JournalReader, skipMissing } from "./journal.js";
import { readJob } from "./rows.js";
import { loadJson } from "./values.js";

function inline(stored: StoredJson | undefined): unknown {
  return typeof stored === "string" ? parseJson(stored) : undefined;
}

function errorOf({ at, startedAt, stack, codes, ...failure }: Failure): JobError {
  return { ...failure, at: isoTime(at), startedAt: isoTime(startedAt) };
}

/** What the job's row holds, with no further read. */
export function rowStatus(queue: Pick<Queue, "name">, job: Job): JobStatus {
  const waits = awaitedWaits(job)
    .sort((a, b) => (a.until ?? NEVER) - (b.until ?? NEVER))
    .flatMap(({ name, kind, until = NEVER }) => {
      const type = waitTypeOf({ kind });
      return type ? { type, name, until: until < NEVER ? isoTime(until) : undefined } : [];
    });
  // A sleep beside another wait is mostly that one's timeout.
  const wait = waits.find(({ type }) => type !== "sleep") ?? waits[0];
  const hasTime = wait ? job.runAt !== NEVER : job.state === "queued";
  return {
    id: job.id,
    queue: queue.name,
    key: job.key,
    state: job.state,
    undoing: undoingOf(job),
    attempt: Math.max(job.attempt, job.pausedAttempt ?? 0),
    createdAt: isoTime(job.createdAt),
    runAt: hasTime ? isoTime(job.runAt) : undefined,
    startedAt: isoTime(job.startedAt),
    finishedAt: isoTime(job.finishedAt),
    expiresAt: isoTime(job.expiresAt),
    orderKey: job.orderKey,
    group: job.group,
    priority: priorityOf(job),
    tenant: job.tenant,
    debounceKey: job.debounce?.key,
    waitingFor: wait && { type: wait.type, name: wait.name },
    waits: wait && waits,
    parent: job.parent && { queue: job.parent.queue, id: job.parent.id },
    progress: inline(job.progress),
    result: inline(job.result),
    resultOmitted: job.resultOmitted,
    reason: job.reason,
    errors: job.errors.map(errorOf),
  };
}

/** Adds the job's result, and what is stored about its parent and children. */
async function loadedStatus(
  engine: Engine,
  queue: Queue,
  job: Job,
  load: typeof loadJson,
): Promise<JobStatus> {
  const parent = job.parent && (await findParent(engine, job.parent));
  return {
    ...rowStatus(queue, job),
    parent: parent && { queue: parent.queue, id: parent.id },
    parentWentOn: (parent && !parent.waits && job.state !== "done") || undefined,
    children: job.hasChildren ? (await readTallies(engine, job)).map(childrenOf) : undefined,
    result: await load(engine, job.result),
  };
}

export async function jobStatus(
  engine: Engine,
  queue: Queue,
  job: Job,
  load = loadJson,
): Promise<JobStatus> {
  const status = await loadedStatus(engine, queue, job, load);
  return { ...status, blockedBy: await blockedBy(engine, queue, job) };
}

/** A job that a submit stored, or found to be stored already. */
export interface Accepted {
  queue: Queue;
  job: Job;
  duplicate: boolean;
}

/** A new job is not looked up further, so that a submit costs no read. Gives nothing for any other. */
export function briefReply({ queue, job, duplicate }: Accepted): SubmitReply | undefined {
  if (duplicate || job.state !== "queued") return undefined;
  return Object.assign(rowStatus(queue, job), { duplicate });
}

export async function submitReply(
  engine: Engine,
  accepted: Accepted,
  load = loadJson,
): Promise<SubmitReply> {
  const { queue, job, duplicate } = accepted;
  return briefReply(accepted) ?? { ...(await jobStatus(engine, queue, job, load)), duplicate };
}

async function rerunStatus(
  engine: Engine,
  queue: Queue,
  { rerunAs: id }: Job,
): Promise<JobDetail["rerunAs"]> {
  return id ? { id, state: (await readJob(engine, queue, id))?.job.state } : undefined;
}

/** What only operators may see. */
async function detailOf(
  engine: Engine,
  queue: Queue,
  job: Job,
): Promise<Omit<JobDetail, keyof JobStatus> & Pick<JobDetail, "errors">> {
  // The pages are gone if the job has been removed since its row was read.
  const read = await new JournalReader(engine, queue).read(job).catch(skipMissing);
  const contents = read?.contents ?? contentsOf(journalOf(job).lines);
  const { lines = [], total = 0 } = job.log ?? {};
  return {
    ...viewJournal(contents),
    undos: job.state === "done" ? undefined : viewUndos(contents),
    partial: read ? undefined : true,
    version: job.runs > 0 ? (job.version ?? 1) : undefined,
    errors: job.errors.map((failure) => ({
      ...errorOf(failure),
      stack: failure.stack,
      codes: failure.codes,
    })),
    etag: payloadEtag(job),
    contentType: job.contentType,
    payloadBytes: payloadSize(job),
    backingOff: isBackingOff(job, engine.clock.now()) || undefined,
    rerunOf: job.rerunOf,
    rerunAs: await rerunStatus(engine, queue, job),
    history: (job.history ?? []).map((note) => ({
      ...note,
      at: isoTime(note.at),
      startedAt: isoTime(note.startedAt),
    })),
    logs: lines.map((line) => ({ ...line, at: isoTime(line.at) })),
    logsOmitted: total - lines.length || undefined,
    routingKey: job.routingKey,
    headers: job.headers,
  };
}

/** A job in a list. Of its journal, it reads one page at most. */
export async function listedDetail(engine: Engine, queue: Queue, job: Job): Promise<JobDetail> {
  const { pages = [] } = journalOf(job);
  const isLong = pages.length > 1;
  const [detail, held] = await all([
    detailOf(engine, queue, isLong ? withJournal(job, { pages: pages.slice(-1) }) : job),
    holdUps(engine, queue, job),
  ]);
  return { ...rowStatus(queue, job), ...detail, ...held, partial: isLong || detail.partial };
}

/** One job by itself, with what holds it up and what it holds up. */
export async function jobDetail(
  engine: Engine,
  queue: Queue,
  job: Job,
  load = loadJson,
): Promise<JobDetail> {
  const [status, detail, held, behind] = await all([
    loadedStatus(engine, queue, job, load),
    detailOf(engine, queue, job),
    holdUps(engine, queue, job),
    jobsBehind(engine, queue, job),
  ]);
  return { ...status, ...detail, ...held, jobsBehind: behind };
}
