import { Option, type Command } from "commander";
import {
  errorOfSchedule,
  SCHEDULE_PAUSED,
  SCHEDULE_RESUMED,
  troublesOfSchedule,
} from "../../shared/client/schedule-words.js";
import type { Transport } from "../../shared/client/transport.js";
import type { JobStatus, SchedulePage, ScheduleStatus } from "../../shared/model/api.js";
import { note, print, printColumns, printJson, quoted } from "./output.js";
import { nonEmpty, remoteCommand, run, type RemoteOptions } from "./remote.js";

const ACTIONS = {
  run: "make its job now",
  pause: "stop it from making jobs",
  resume: "let it go on from its next tick",
  remove: "remove one that was made at run time",
};

type Action = keyof typeof ACTIONS;
type SchedulesOptions = RemoteOptions & Partial<Record<Action, string>>;

const path = ["manage", "schedules"];

export function addSchedules(program: Command): void {
  const examples = ["quayside schedules", "quayside schedules --run nightly"];
  const command = remoteCommand(program, "schedules", examples).description(
    "list the schedules and their last runs, or run, pause, resume or remove one",
  );
  const actions = Object.keys(ACTIONS) as Action[];
  for (const action of actions) {
    const option = new Option(`--${action} <name>`, ACTIONS[action]).argParser(nonEmpty);
    command.addOption(option.conflicts(actions.filter((other) => other !== action)));
  }
  command.action((options: SchedulesOptions) =>
    run(options, async (transport) => {
      const action = actions.find((action) => options[action]);
      if (!action) return list(transport, options);
      const { reply, said } = await act(transport, action, options[action] as string);
      return options.json ? printJson(reply) : print(said);
    }),
  );
}

async function act(
  transport: Transport,
  action: Action,
  name: string,
): Promise<{ reply: unknown; said: string }> {
  const query = { name };
  const subject = `the schedule ${quoted(name)}`;
  if (action === "run") {
    // A repeat after a lost reply would make a second job.
    const reply = await transport<JobStatus>({
      method: "POST",
      path: [...path, "run"],
      query,
      retrySeconds: 0,
    });
    return { reply, said: `Sent job ${reply.id} to ${reply.queue} for ${subject}.` };
  }
  if (action === "remove") {
    const reply = await transport({ method: "DELETE", path, query });
    return { reply, said: `Removed ${subject}.` };
  }
  const paused = action === "pause";
  const reply = await transport({ method: "PATCH", path, query, json: { paused } });
  const said = paused
    ? `Paused ${subject}. ${SCHEDULE_PAUSED}`
    : `Resumed ${subject}. ${SCHEDULE_RESUMED}`;
  return { reply, said };
}

async function list(transport: Transport, { json }: RemoteOptions): Promise<void> {
  const schedules: ScheduleStatus[] = [];
  let cursor: string | undefined;
  do {
    const page = await transport<SchedulePage>({ method: "GET", path, query: { cursor } });
    schedules.push(...page.schedules);
    cursor = page.cursor;
  } while (cursor);
  if (json) return printJson({ schedules });
  if (schedules.length === 0) return print("The app has no schedules.");
  printColumns(schedules, {
    NAME: ({ name }) => name,
    NOTES: (schedule) => troublesOfSchedule(schedule).join(", ").toLowerCase(),
    QUEUE: ({ queue }) => queue,
    CRON: ({ cron, timeZone }) => `${cron} (${timeZone})`,
    "NEXT RUN": ({ nextTickAt, timeZone }) => clockTime(nextTickAt, timeZone),
    "LAST RUN": ({ lastTickAt, timeZone }) => clockTime(lastTickAt, timeZone),
    STATE: ({ lastJob, lastTickAt }) => lastJob?.state ?? (lastTickAt ? "not kept" : "not run yet"),
    JOB: ({ lastJob }) => lastJob?.id.slice(0, 8),
    "ENDED RUNS": ({ endedRuns }) => endedRuns.map(({ state }) => state).join(" "),
    "LAST ERROR": errorOfSchedule,
  });
  for (const queue of new Set(schedules.filter(({ retired }) => retired).map(({ queue }) => queue)))
    note(
      `${queue} is no longer in the code, so its schedules make no jobs. Use: quayside move ${queue} TO`,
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
