import { z } from "zod";
import { payloadOf, type Payload } from "../base/payload.js";

export interface Schedule {
  name: string;
  /**
   * Five fields, or six with seconds first. If both day fields are restricted, put `+` before the
   * weekday for days that match both, or `|` for days that match either.
   */
  cron: string;
  /** An IANA name. Default: UTC. */
  timeZone?: string;
  queue: string;
  /** The payload of each job. Default: `{}`. */
  data?: unknown;
  /** With it, a tick makes no job while the last one is queued or running. */
  skipIfUnfinished?: boolean;
}

export const ScheduleOptions = z.strictObject({
  cron: z.string().max(200),
  timeZone: z.string().optional(),
  data: z.unknown().optional(),
  skipIfUnfinished: z.boolean().optional(),
});

export type Timing = Pick<Schedule, "cron" | "timeZone">;

export function isSameTiming(a: Timing, b: Timing | undefined): boolean {
  return a.cron === b?.cron && a.timeZone === b.timeZone;
}

export function payloadOfSchedule({ data = {} }: Pick<Schedule, "data">): Payload {
  return payloadOf(data);
}
