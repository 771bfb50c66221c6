/**
 * Pure functions that give what an earlier release stored in today's form, as it is read. A job's row
 * is stored in that form by its next write. Format 1 is that of 0.1.0, and format 2 that of 0.2.0.
 *
 * Each row has the format in which its kind last changed, and code refuses only a row whose format is
 * newer than its own. So an old instance can still renew the slot of a job that it holds, since the
 * limiter's row has not changed.
 */
import { isCode } from "../base/describe-error.js";
import { FORMAT, formatOf } from "../model/format.js";
import type { Failure, Job } from "../model/job.js";
import { QUEUE_LEVEL } from "../model/limiter.js";
import type { Fields } from "../storage/store.js";
import { upgradeJournal } from "./journal.js";
import type { OldJob } from "./old-job.js";
import { timerKeysOf, withOutbox } from "./outbox.js";

/** Up to format 2, a job had a field of its own for each part of its journal, outbox and lease. */
export function upgradeJob(stored: Job, fields: Fields): Job {
  if (formatOf(fields) === FORMAT) return stored;
  const old = stored as OldJob;
  const { behind, verdict, stoppingHolder, keyBusyUntil, holdsSlot, hasKeyRow, round, ...rest } =
    old;
  const { sends, handover, owedSince, movingTo, isArmed, ...kept } = rest;
  const job: Job = {
    ...upgradeJournal(kept, fields),
    errors: old.errors.map(withName),
    blocked: behind,
    lastResult: old.state === "running" && stoppingHolder === old.holder ? "stopped" : verdict,
    leaseEnd: old.leaseEnd ?? keyBusyUntil,
    slotsIn: holdsSlot ? (old.slotsIn ?? [QUEUE_LEVEL]) : undefined,
    parent: old.parent && { ...old.parent, round },
    isDistant: old.waitingFor ? !isArmed || undefined : old.isDistant,
    stale: {
      fields: Object.keys(fields).filter((name) => /^steps\d/.test(name)),
      timerKeys: timerKeysOf(old),
      lacksKeyRow: !hasKeyRow,
    },
  };
  return withOutbox(job, old);
}

/** Of an error's codes, only its name was kept, at the start of its stack. */
function withName(failure: Failure): Failure {
  const [, name = ""] = /^([\w.]{1,64})(?: \[\w+\])?: /.exec(failure.stack ?? "") ?? [];
  return isCode(name) ? { ...failure, codes: [name] } : failure;
}

interface OldWakeUp {
  task: string;
  queue: string;
  at?: number;
  /** `reread` marks a job that is debounced or suspended. */
  jobs: { id: string; lane?: string; reread?: boolean; job?: Job }[];
}

/** A copy of a row only saves a read, so those in an earlier format are dropped. */
export function upgradeWakeUp(stored: unknown, format: number): unknown {
  const { task, queue, at = 0, jobs } = stored as OldWakeUp;
  if (format === FORMAT || task !== "run") return stored;
  const pack = { queue, at: Math.max(at, ...jobs.map(({ job }) => job?.runAt ?? 0)) };
  return jobs.some(({ reread }) => reread)
    ? { ...pack, task: "look", ids: jobs.map(({ id }) => id) }
    : { ...pack, task, jobs: jobs.map(({ id, job, lane = job?.lane }) => ({ id, lane })) };
}
