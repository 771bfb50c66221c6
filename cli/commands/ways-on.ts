/** Words for the dead letters that need more than a plain redrive, and for what one would run again. */
import {
  EFFECTS,
  kindOf,
  shortPlan,
  wayOn,
  WHY_STUCK,
  type WayOn,
} from "../../shared/client/operator-words.js";
import type { JobStatus, RedrivePlan } from "../../shared/model/api.js";
import { number, quoted } from "./output.js";

export const FLAGS: Record<WayOn, string> = {
  acceptChanges: "--accept-changes",
  retrySteps: "--retry-steps",
};

/** Why a job is stuck, and the commands that go on. `connection` is from `connectionArguments`. */
export function describeWaysOn(job: JobStatus, connection: string): string | undefined {
  const way = wayOn(job);
  if (!way) return undefined;
  const redrive = `  quayside redrive ${job.queue} ${job.id}${connection}`;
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

export function describePlan(id: string, plan: RedrivePlan): string {
  if (plan.steps.length === 0) return `Job ${id} has no stored step or wait that will run again.`;
  const { shown, more } = shortPlan(plan);
  return [
    `In job ${id}, these will run again:`,
    ...shown.map(
      (step) =>
        `  the ${kindOf(step)} ${quoted(step.name)}${step.times > 1 ? `, ${number(step.times)} times` : ""}`,
    ),
    ...(more > 0 ? [`  and ${number(more)} more`] : []),
  ].join("\n");
}
