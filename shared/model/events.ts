/**
 * Which events a job takes. One with a key is a message, and is kept until a wait takes it. One
 * without is an answer: the job has one at a time, so that a repeat is not taken for a second.
 *
 * An event and the timeout of its wait are both written under the job's ETag. So an answer is either
 * there when the wait ends, and is its value, or is refused because the wait has timed out.
 */
import { Refusal } from "../base/errors.js";
import { MAX } from "../base/limits.js";
import { quote } from "../base/text.js";
import { hasEnded, type Job } from "./job.js";
import {
  endedIn,
  journalOf,
  takenIn,
  withJournal,
  withLines,
  type Contents,
  type JobEvent,
  type Wait,
} from "./journal.js";
import { moveOf } from "./outbox.js";
import { changeWaits, lookAgain, NEVER, reconsider } from "./waits.js";

export type NewEvent = Omit<JobEvent, "number" | "at">;

/** Says whether the event is a duplicate, or why the job cannot take it. */
export function checkEvent(
  job: Job,
  contents: Contents,
  event: NewEvent,
  now: number,
): { duplicate: boolean } | Refusal {
  const { name, key, fingerprint } = event;
  const earlier = [...contents.events.values()].filter(
    (other) => other.name === name && other.key === key && other.setAside === undefined,
  );
  const isAnswer = key === undefined;
  const wait = journalOf(job).waits.findLast((open) => isFor(open, name) && !open.isLeftOut);
  const hasTimedOut = wait
    ? (wait.until ?? NEVER) <= now
    : endedIn(contents).findLast((entry) => isFor(entry, name))?.timedOut;
  const taken = takenIn(contents);
  const isPending = ({ number }: JobEvent): boolean => !taken.has(number);
  const isOver = (hasEnded(job) && job.state !== "dead") || job.undo?.state === "cancelled";
  const asksAgain = isAnswer && wait && !hasTimedOut && !isOver && !earlier.some(isPending);
  const isRepeat = earlier.some((other) => other.fingerprint === fingerprint);
  const about = `The job ${job.id}`;

  if (isRepeat && !asksAgain) return { duplicate: true };
  if (isRepeat) {
    const advice = "If this is a new event and not a repeat, add a key to it.";
    const detail = `${about} has taken the event "${name}" with this data, and waits for it again.`;
    return new Refusal("event_repeated", `${detail} ${advice}`);
  }
  if (earlier.length > 0 && !asksAgain) {
    const which = isAnswer ? "" : ` with the key ${quote(key)}`;
    const detail = `${about} has the event "${name}"${which} already, with other data.`;
    return new Refusal("event_reused", detail);
  }
  if (isOver) {
    const state = job.state === "done" ? "done" : "cancelled";
    const code = state === "done" ? "job_finished" : "job_cancelled";
    return new Refusal(code, `${about} is ${state}, so it takes no events.`);
  }
  const move = moveOf(job);
  if (move)
    return new Refusal("queue_conflict", `${about} is moving to the queue "${move.queue}".`);
  if (isAnswer && hasTimedOut) {
    const detail = `The wait of the job ${job.id} for "${name}" has timed out.`;
    return new Refusal("wait_timed_out", detail);
  }
  if ((journalOf(job).events ?? 0) >= MAX.events)
    return new Refusal("too_large", `A job may have ${MAX.events} events at most.`);
  return { duplicate: false };
}

function isFor(wait: Pick<Wait, "kind" | "name">, name: string): boolean {
  return wait.kind === "event" && wait.name === name;
}

export function addEvent(job: Job, event: NewEvent, now: number): Job {
  const number = journalOf(job).events ?? 0;
  const added = withLines(withJournal(job, { events: number + 1 }), [
    { ...event, number, at: now },
  ]);
  return reconsider(
    changeWaits(added, (wait) => isFor(wait, event.name) && lookAgain(wait, now)),
    now,
  );
}

/**
 * How many of these events, oldest first, came in time for the wait. A message that came too late is
 * kept for the next wait. Senders' clocks differ, so all that came before one in time are in time too.
 */
export function countInTime(events: JobEvent[], { until = NEVER }: Wait): number {
  return events.findLastIndex(({ key, at }) => key === undefined || at <= until) + 1;
}
