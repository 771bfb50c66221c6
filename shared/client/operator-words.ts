/** What the command line and the dashboard both say about a job's journal and its redrives. */
import type { Children, JobStatus, RedrivePlan } from "../model/api.js";

/** The option of a redrive that a dead letter needs, when fresh attempts alone do not mend it. */
export type WayOn = "acceptChanges" | "retrySteps";

export function wayOn({ state, reason, errors }: JobStatus): WayOn | undefined {
  if (state !== "dead") return undefined;
  if (reason === "diverged") return "acceptChanges";
  return errors.at(-1)?.fromHistory ? "retrySteps" : undefined;
}

/** Why a job needs each way on. */
export const WHY_STUCK: Record<WayOn, string> = {
  acceptChanges:
    "It diverged: its handler no longer takes the path that this job took. " +
    "A plain redrive helps only once the handler takes that path again.",
  retrySteps:
    "It cannot be retried: its handler went on from a failure, and then threw it. " +
    "A plain redrive gives the handler the same failure again.",
};

/** What each option of a redrive does, and what it risks. */
export const EFFECTS: Record<WayOn | "from", string> = {
  acceptChanges:
    "Stored steps are found by name alone, and any other step runs. " +
    "So a step that was renamed does its work a second time.",
  retrySteps:
    "The failed steps run again, and all else is kept. " +
    "What the handler did about their failure, such as a refund, is not taken back.",
  from:
    "The last use of that step or wait runs again, and so does all that began after it, with real effects. " +
    "A wait for an event needs a new one, and unfinished children are cancelled.",
};

/**
 * Why a redrive left jobs, in words that follow "Left 3 jobs". The reply gives only their number, so
 * this names each cause that the request allows. `from` is in quotes.
 */
export function whySkipped({ byId, from }: { byId: boolean; from?: string }): string {
  const lacking = `with no step or wait named ${from}`;
  if (byId) return `${lacking}.`;
  const passedOver = "whose parent has gone on, or that a newer debounced job has replaced";
  return from === undefined
    ? `${passedOver}. Such a job is redriven only by its id.`
    : `${lacking}, or ${passedOver}.`;
}

type Planned = RedrivePlan["steps"][number];

const MOST_PLANNED = 20;

/** A plan's first names, each once with its number of uses. `more` counts the entries left out. */
export function shortPlan({ steps }: RedrivePlan): {
  shown: (Planned & { times: number })[];
  more: number;
} {
  const byName = new Map<string, Planned & { times: number }>();
  let more = 0;
  for (const step of steps) {
    const known = byName.get(step.name);
    if (known) known.times++;
    else if (byName.size < MOST_PLANNED) byName.set(step.name, { ...step, times: 1 });
    else more++;
  }
  return { shown: [...byName.values()], more };
}

/** What an entry of the journal is, in words that come before its name. */
export function kindOf({ wait }: Planned): string {
  const waits = { sleep: "sleep", event: "wait for the event", jobs: "wait for the children" };
  return wait ? waits[wait] : "step";
}

/** Tells apart the children of a name that was used again, as in "parts (use 2)". */
export function nameOfChildren({ name, use = 1 }: Children): string {
  return use > 1 ? `${name} (use ${use})` : name;
}
