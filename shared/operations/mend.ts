/** Gives a job that has failed another payload, ends its back-off, or sends an ended job's payload again. */
import { orRefusal, Refusal } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { PayloadChecks, type Payload } from "../base/payload.js";
import { all, chunks, inRounds } from "../base/tasks.js";
import { digest } from "../base/text.js";
import type { Engine } from "../engine/engine.js";
import { checkSizes, type JobRequest } from "../enqueue/new-job.js";
import { submitBatch } from "../enqueue/submit.js";
import type { BatchReply, BulkReply } from "../model/api.js";
import { checkPrecondition, meetsPrecondition, payloadEtag } from "../model/etags.js";
import type { Precondition } from "../model/etags.js";
import { hasEnded, payloadSize, type Job, type Snapshot } from "../model/job.js";
import { priorityOf } from "../model/lanes.js";
import { moveOf } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { isEditable, replacePayload, retryNow } from "../model/transitions.js";
import { changeJob, tend } from "../outbox/tend.js";
import { commit } from "../records/commit.js";
import { commitPayload } from "../records/replace-payload.js";
import { readJobs } from "../records/rows.js";
import { requirePayload, ROWS_AT_ONCE, unknownJob } from "./lookup.js";

/** Why the payload of `wanted` cannot be replaced, given the job that has its id now. */
function editRefusal(queue: Queue, wanted: Job, job: Job | undefined): Refusal {
  const { id, incarnation } = wanted;
  if (job?.incarnation !== incarnation) return unknownJob(queue, id);
  if (job.state === "dead" || moveOf(job))
    return new Refusal(
      "queue_conflict",
      `The job ${id} is being moved, or copied to its deadLetterQueue. Try again shortly.`,
    );
  return new Refusal(
    "job_not_dead",
    `The job ${id} is ${job.state}. A payload can be replaced only if its job is dead, or is queued after a failure.`,
  );
}

/** The job keeps its state, its time, its key and its steps. */
export async function editPayload(
  engine: Engine,
  queue: Queue,
  found: Snapshot,
  given: Payload,
  precondition: Precondition = {},
): Promise<Job> {
  const { incarnation, key } = found.job;
  // A `deadLetterQueue` must get the payload that died.
  const known = (await tend(engine, queue, found)).current;
  if (!known || !isEditable(known.job)) throw editRefusal(queue, found.job, known?.job);
  checkSizes(given, undefined);
  const checks = new PayloadChecks();
  await checks.check(given, { schema: queue.schema, hasKey: key !== undefined });
  const editedFingerprint =
    key === undefined ? undefined : await checks.fingerprint(given, queue.schema);
  const { bytes, contentType } = given;
  const editDigest = digest(digest(bytes) + contentType);
  const next = payloadEtag({ ...found.job, editDigest });
  const check = (job: Job): void =>
    checkPrecondition(precondition, `the payload of the job ${job.id}`, payloadEtag(job), next);
  check(known.job);
  const { changed, current } = await commitPayload(
    engine,
    queue,
    known,
    bytes,
    (job, payload, now) =>
      job.incarnation === incarnation && meetsPrecondition(precondition, payloadEtag(job), next)
        ? replacePayload(job, { payload, contentType, editedFingerprint, editDigest }, now)
        : undefined,
  );
  if (changed && current) return current.job;
  if (current) check(current.job);
  throw editRefusal(queue, found.job, current?.job);
}

export async function retryJobs(engine: Engine, queue: Queue, ids: string[]): Promise<BulkReply> {
  const changes = await inRounds([...new Set(ids)], ROWS_AT_ONCE, async (id) => {
    return (await changeJob(engine, queue, { id, decide: retryNow })).changed;
  });
  return { count: changes.filter(Boolean).length };
}

async function requestFor(engine: Engine, job: Job): Promise<JobRequest> {
  const { id, state, orderKey, tenant, headers, routingKey } = job;
  if (!hasEnded(job))
    throw new Refusal(
      "job_unfinished",
      `The job ${id} is ${state}. Only one that has ended can be rerun.`,
    );
  return {
    payload: await requirePayload(engine, job),
    options: { orderKey, tenant, priority: priorityOf(job) },
    headers,
    routingKey,
    rerunOf: id,
  };
}

function linkRerun(engine: Engine, queue: Queue, original: Job, rerunAs: string): Promise<unknown> {
  return commit(engine, queue, {
    id: original.id,
    decide: (job) => (job?.incarnation === original.incarnation ? { ...job, rerunAs } : undefined),
  });
}

/** `hold` is told the bytes that are about to be in memory, and may wait until there is room for them. */
export async function rerunJobs(
  engine: Engine,
  queue: Queue,
  ids: string[],
  hold: (bytes: number) => Promise<void> | void,
): Promise<BatchReply> {
  const reply: BatchReply = { accepted: 0, duplicates: 0, refused: 0, jobs: [] };
  const send = async (part: { id: string; job?: Job }[]): Promise<void> => {
    const items: (JobRequest | Refusal)[] = [];
    for (const { id, job } of part)
      items.push(job ? await orRefusal(() => requestFor(engine, job)) : unknownJob(queue, id));
    const { accepted, refused, jobs } = await submitBatch(engine, queue, items);
    reply.accepted += accepted;
    reply.refused += refused;
    reply.jobs.push(...jobs);
    const links = part.flatMap(({ job }, i) => {
      const made = jobs[i];
      return job && made && "id" in made ? linkRerun(engine, queue, job, made.id) : [];
    });
    await all(links);
  };
  for (const round of chunks(ids, ROWS_AT_ONCE)) {
    const jobs = (await readJobs(engine, queue, round)).map(({ job }) => job);
    const part = round.map((id) => ({ id, job: jobs.find((job) => job.id === id) }));
    const sizes = part.map(({ job }) => (job ? payloadSize(job) : 0));
    const bytes = sizes.reduce((sum, size) => sum + size);
    await hold(Math.min(bytes, MAX.bytes));
    for (const together of chunks(part, bytes > MAX.bytes ? 1 : part.length)) await send(together);
  }
  return reply;
}
