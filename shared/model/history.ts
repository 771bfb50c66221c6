/** What happened to a job besides its errors and steps, for its timeline. */
import type { HistoryType } from "./api.js";
import type { Job, Note } from "./job.js";

const MOST_NOTES = 40;

/** Removes an item, and has the one after it say so. */
export function omit<T extends { omittedBefore?: number }>(items: T[], position: number): void {
  const [gone, next] = items.slice(position) as [T, T];
  const omittedBefore = (gone.omittedBefore ?? 0) + 1 + (next.omittedBefore ?? 0);
  items.splice(position, 2, { ...next, omittedBefore });
}

export function withNote(job: Job, note: Note): Job {
  const history = [...(job.history ?? [])];
  const last = history.at(-1);
  // Within one attempt, a handler may postpone itself without end, and a call be halved many times.
  const recurs = note.type === "postponed" || note.type === "halved";
  if (recurs && last?.type === note.type && last.attempt === note.attempt)
    history[history.length - 1] = { ...last, ...note, times: (last.times ?? 1) + 1 };
  else history.push(note);
  if (history.length > MOST_NOTES) omit(history, 1);
  return { ...job, history };
}

/** Notes the end of the job's present run. */
export function withRunNote(job: Job, type: HistoryType, at: number, seconds?: number): Job {
  return withNote(job, { type, at, attempt: job.attempt, startedAt: job.startedAt, seconds });
}
