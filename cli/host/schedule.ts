import { Cron } from "croner";
import { parseTimeSpan } from "../../shared/base/host-json.js";

export interface Schedule {
  /** The first occurrence after `time`; Infinity when there is none. */
  next(time: number): number;
  /** Azure keeps no record of runs for a schedule that fires more than once a minute. */
  subMinute: boolean;
}

/** An NCRONTAB expression of six or five fields, in UTC, or a fixed `hh:mm:ss` interval. */
export function parseSchedule(text: string): Schedule {
  const interval = text.includes(":") && parseTimeSpan(text);
  if (interval) return { next: (time) => time + interval, subMinute: interval < 60_000 };

  const fields = text.trim().split(/\s+/);
  try {
    if (fields.length !== 5 && fields.length !== 6) throw new Error("wrong number of fields");
    // Unlike Unix cron, NCRONTAB wants both the day of the month and the weekday to match.
    const cron = new Cron(fields.join(" "), { utcOffset: 0, domAndDow: true, sloppyRanges: true });
    return {
      next: (time) => cron.nextRun(new Date(time))?.getTime() ?? Infinity,
      subMinute: fields.length === 6 && !/^\d+$/.test(fields[0]!),
    };
  } catch (cause) {
    throw new Error(`"${text}" is not a schedule such as "0 */5 * * * *"`, { cause });
  }
}
