import type { Command } from "commander";
import type { ScheduleStatus } from "../../shared/model/api.js";
import { print, printColumns, printJson } from "./output.js";
import { remoteCommand, run, type RemoteOptions } from "./remote.js";

interface SchedulePage {
  schedules: ScheduleStatus[];
  cursor?: string;
}

export function addSchedules(program: Command): void {
  remoteCommand(program, "schedules", ["quayside schedules"])
    .description("list the schedules, and how each one's last run ended")
    .action((options: RemoteOptions) =>
      run(options, async (transport) => {
        const schedules: ScheduleStatus[] = [];
        let cursor: string | undefined;
        do {
          const page = await transport<SchedulePage>({
            method: "GET",
            path: ["manage", "schedules"],
            query: { cursor },
          });
          schedules.push(...page.schedules);
          cursor = page.cursor;
        } while (cursor);
        if (options.json) return printJson({ schedules });
        if (schedules.length === 0) return print("The app has no schedules.");
        printColumns(schedules, {
          NAME: ({ name }) => name,
          QUEUE: ({ queue }) => queue,
          CRON: ({ cron, timeZone }) => `${cron} (${timeZone})`,
          "NEXT RUN": ({ nextTickAt, timeZone }) => clockTime(nextTickAt, timeZone),
          "LAST RUN": ({ lastTickAt, timeZone }) => clockTime(lastTickAt, timeZone),
          STATE: ({ lastJob, lastTickAt }) =>
            lastJob?.state ?? (lastTickAt ? "not kept" : "not run yet"),
          JOB: ({ lastJob }) => lastJob?.id.slice(0, 8),
          "LAST ERROR": ({ lastJob }) => lastJob?.error,
        });
      }),
    );
}

/** One for each zone, since a format is slow to make. */
const formats = new Map<string, Intl.DateTimeFormat>();

/** As in "2031-03-01 09:00:00 GMT+1". */
function clockTime(time: string | undefined, timeZone: string): string | undefined {
  if (time === undefined) return undefined;
  const format =
    formats.get(timeZone) ??
    new Intl.DateTimeFormat("en-US", {
      timeZone,
      timeZoneName: "short",
      hourCycle: "h23",
      year: "numeric",
      month: "2-digit",
      day: "2-digit",
      hour: "2-digit",
      minute: "2-digit",
      second: "2-digit",
    });
  formats.set(timeZone, format);
  const { year, month, day, hour, minute, second, timeZoneName } = Object.fromEntries(
    format.formatToParts(new Date(time)).map(({ type, value }) => [type, value]),
  );
  return `${year}-${month}-${day} ${hour}:${minute}:${second} ${timeZoneName}`;
}
