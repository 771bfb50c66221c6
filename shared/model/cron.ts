/** When a schedule ticks. */
import { Cron } from "croner";
import type { Timing } from "./schedule.js";

/** A `|` before the weekday says that either day field may match, which is the library's default. */
const EITHER_MARK = /(?<=\s)\|(?=[^\s+]+\s*$)/;

export function cronOf({ cron, timeZone = "UTC" }: Timing): Cron {
  return new Cron(cron.replace(EITHER_MARK, ""), { timezone: timeZone, mode: "5-or-6-parts" });
}

/** Throws if the time zone is unknown, or the cron is wrong, has two meanings or never ticks. */
export function checkTiming(timing: Timing): void {
  new Intl.DateTimeFormat("en", { timeZone: timing.timeZone });
  const cron = cronOf(timing);
  if (cron.getOnce()) throw new Error("Its cron is a date. Submit one job with runAt instead.");
  checkDays(timing);
  if (nextTick(cron, 0) === undefined) throw new Error("Its cron never ticks.");
}

/** With both day fields restricted, an Azure timer needs both to match, and Unix cron either. */
function checkDays({ cron }: Timing): void {
  const fields = cron.trim().split(/\s+/);
  const [day = "*", , weekday = "*"] = fields.slice(-3);
  if ([day, weekday].some((field) => /^[*?]$/.test(field)) || /^[+|]/.test(weekday)) return;
  const marked = (mark: string): string => [...fields.slice(0, -1), mark + weekday].join(" ");
  throw new Error(
    "Its cron restricts both the day of the month and the weekday, which has two meanings. " +
      `Write "${marked("+")}" for days that match both, as in an Azure timer, ` +
      `or "${marked("|")}" for days that match either, as in Unix cron.`,
  );
}

/** The first tick later than `after`. */
export function nextTick(cron: Cron, after: number): number | undefined {
  let from = after;
  // In the hour that repeats when clocks go back, the library can name a time that has passed.
  for (let tick; (tick = cron.nextRun(new Date(from))?.getTime()) !== undefined; from += 60_000) {
    if (tick > after) return tick;
  }
  return undefined;
}

/** The last tick in `(after, now]`, found by halving so that long downtime costs little. */
export function latestTick(cron: Cron, after: number, now: number): number | undefined {
  let latest: number | undefined;
  for (
    let low = after, high = now, probe = after;
    low < high;
    probe = Math.floor((low + high) / 2)
  ) {
    const tick = nextTick(cron, probe);
    if (tick !== undefined && tick <= now) low = latest = tick;
    else high = probe;
  }
  return latest;
}

export function isTick(cron: Cron, time: number): boolean {
  return nextTick(cron, time - 1) === time;
}
