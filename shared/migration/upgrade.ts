/**
 * Pure functions that give what an earlier release stored in today's form, as it is read. A job's row
 * is stored in that form by its next write. Format 1 is that of 0.1.0, and format 2 that of 0.2.0.
 */
import { isTick, cronOf } from "../model/cron.js";
import { errorPattern } from "../model/error-pattern.js";
import { FORMAT, formatOf } from "../model/format.js";
import type { Job } from "../model/job.js";
import type { WakeUp } from "../model/messages.js";
import type { Schedule, ScheduleProgress } from "../model/schedule.js";
import type { Fields } from "../storage/store.js";
import { upgradeJournal, type OldJob } from "./journal.js";

/** Up to format 2, two fields had other names, and there was no journal. */
export function upgradeJob(stored: Job, fields: Fields): Job {
  if (formatOf(fields) === FORMAT) return stored;
  const { behind, verdict, ...job } = stored as OldJob & { behind?: boolean; verdict?: string };
  return { ...upgradeJournal(job, fields), blocked: behind, lastResult: verdict };
}

/** A copy of a row only saves a read, so those in an earlier format are dropped. */
export function upgradeWakeUp(wakeUp: WakeUp, format: number): WakeUp {
  if (format === FORMAT || wakeUp.task !== "run") return wakeUp;
  return {
    ...wakeUp,
    at: Math.max(wakeUp.at ?? 0, ...wakeUp.jobs.map(({ job }) => job?.runAt ?? 0)),
    jobs: wakeUp.jobs.map(({ id, job, lane = job?.lane, reread }) => ({ id, lane, reread })),
  };
}

/** In format 1, a dead job's index row has no pattern. */
export function upgradeLastError(
  message: string,
  pattern = errorPattern(message),
): { message: string; pattern: string } {
  return { message, pattern };
}

/** About how long a deployment keeps an app down. */
const DEPLOYMENT_MS = 5 * 60_000;

/**
 * Format 1 has no timing, by which to tell a tick that was missed from one that an edit of the schedule
 * has made. The last tick, and a short downtime before `startedAt`, are the best evidence.
 */
export function upgradeProgress(
  stored: ScheduleProgress,
  schedule: Schedule,
  startedAt: number,
): ScheduleProgress {
  if (stored.timing !== undefined) return stored;
  const { lastTick, handledUntil } = stored;
  const isUnchanged = lastTick === undefined || isTick(cronOf(schedule), lastTick);
  return {
    lastTick,
    handledUntil: Math.max(handledUntil, startedAt - DEPLOYMENT_MS),
    timing: isUnchanged ? schedule : null,
  };
}
