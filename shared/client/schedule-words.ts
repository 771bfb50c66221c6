/** What the command line and the dashboard both say about a schedule. */
import type { ScheduleStatus } from "../model/api.js";

/** A word for each thing that keeps a schedule from doing its work. */
export function troublesOfSchedule({ retired, failing, paused }: ScheduleStatus): string[] {
  return [retired && "Stopped", failing && "Failing", paused && "Paused"].filter(
    (word) => word !== false,
  );
}

/** The error of a failing schedule's latest failed run. */
export function errorOfSchedule({
  failing,
  lastJob,
  endedRuns,
}: ScheduleStatus): string | undefined {
  return lastJob?.error ?? (failing ? endedRuns.find(({ error }) => error)?.error : undefined);
}

export const SCHEDULE_PAUSED = "It makes no jobs until you resume it.";
export const SCHEDULE_RESUMED = "The ticks that it missed are not made up.";
