/** Words for the dead letters that need more than a plain redrive, and for what a cancel or a redrive will run. */
import { EFFECTS, wayOn, WHY_STUCK, type WayOn } from "../../shared/client/operator-words.js";
import type { Outline } from "../../shared/client/outline.js";
import {
  AFTER_UNDO,
  undosOf,
  undoStateOf,
  WHY_NOT_UNDONE,
} from "../../shared/client/undo-words.js";
import type { JobDetail } from "../../shared/model/api.js";
import { number, quoted } from "./output.js";

export const FLAGS: Record<WayOn, string> = {
  acceptChanges: "--accept-changes",
  retrySteps: "--retry-steps",
};

/** Why a job is stuck, and the commands that go on. `connection` is from `connectionArguments`. */
export function describeWaysOn(job: JobDetail, connection: string): string | undefined {
  const redrive = `  quayside redrive ${job.queue} ${job.id}${connection}`;
  if (job.undoing) return `It is ${undoStateOf(job)}.`;
  if (job.reason === "undo_failed") return `${WHY_NOT_UNDONE}\n${redrive}`;
  const way = wayOn(job);
  if (!way) return job.state === "dead" && undosOf(job, "done").length > 0 ? AFTER_UNDO : undefined;
  return [
    WHY_STUCK[way],
    "\nTo go on:",
    `${redrive} ${FLAGS[way]}`,
    `  ${EFFECTS[way]}`,
    "\nOr, to go back to a step or wait:",
    `${redrive} --from NAME`,
    `  ${EFFECTS.from}`,
  ].join("\n");
}

export function describeOutline(id: string, { how, items, more }: Outline): string {
  if (items.length === 0) return `Job ${id} has no stored step or wait that will run again.`;
  return [
    `In job ${id}, these will run ${how}:`,
    ...items.map(({ kind, name, remark }) => `  the ${kind} ${quoted(name)}${remark}`),
    ...(more > 0 ? [`  and ${number(more)} more`] : []),
  ].join("\n");
}
