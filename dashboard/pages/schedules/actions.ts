/** What an operator can do to a schedule. Its name goes in the query, which can hold any text. */
import { SCHEDULE_PAUSED, SCHEDULE_RESUMED } from "../../../shared/client/schedule-words.js";
import type { JobStatus, ScheduleStatus } from "../../../shared/model/api.js";
import { act, question } from "../../actions.js";
import { manage } from "../../api.js";
import { shortId } from "../../format.js";

export function askToRun({ name, queue }: ScheduleStatus): void {
  async function run(): Promise<string> {
    const path = ["schedules", "run"];
    const { id } = await manage<JobStatus>({ method: "POST", path, query: { name } });
    return `Sent job ${shortId(id)} to ${queue}.`;
  }
  question.set({
    title: "Run this schedule now?",
    text: `It sends one more job to ${queue}, with real effects. Its next tick stays as it is.`,
    quote: name,
    verb: "Run now",
    proceed: () =>
      act({
        doing: `Running the schedule "${name}"`,
        run,
        beforeRepeating: "Look at its last run before you run it again.",
      }),
  });
}

export function setPaused({ name }: ScheduleStatus, paused: boolean): Promise<void> {
  return act({
    id: `pause schedule ${name}`,
    doing: `${paused ? "Pausing" : "Resuming"} the schedule "${name}"`,
    async run() {
      await manage({ method: "PATCH", path: ["schedules"], query: { name }, json: { paused } });
      return paused
        ? `Paused "${name}". ${SCHEDULE_PAUSED}`
        : `Resumed "${name}". ${SCHEDULE_RESUMED}`;
    },
  });
}

export function askToRemove({ name, queue }: ScheduleStatus): void {
  question.set({
    title: "Remove this schedule?",
    text: `Its timing and data are deleted, and its jobs stay in ${queue}. This cannot be taken back.`,
    quote: name,
    verb: "Remove",
    proceed: () =>
      act({
        doing: `Removing the schedule "${name}"`,
        async run() {
          await manage({ method: "DELETE", path: ["schedules"], query: { name } });
          return `Removed the schedule "${name}".`;
        },
      }),
  });
}
