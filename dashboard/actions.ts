/** What an operator can do. An action outlives the view that started it. */
import type { BulkReply, JobStatus } from "../shared/model/api.js";
import { manage } from "./api.js";
import { plural } from "./format.js";
import { readNow, refreshAfterAction } from "./queries.js";
import { createStore } from "./store.js";

export interface Notice {
  tone: "working" | "success" | "failure";
  text: string;
}

export interface Question {
  title: string;
  text: string;
  /** Text from a job, shown apart from our own. */
  quote?: string;
  /** The label of the button that goes ahead. */
  verb: string;
  proceed: () => unknown;
}

export const notice = createStore<Notice | undefined>(undefined);
export const question = createStore<Question | undefined>(undefined);
// A question is about the view that asked it, and the Back button works behind a dialog.
addEventListener("hashchange", () => question.set(undefined));

/** The bulk operations under way, so that a second click starts no second one. */
const running = new Set<string>();

/** Shows how `work` ended, which resolves with what to say, and reads the view again. */
export async function act(work: () => Promise<string>): Promise<void> {
  try {
    notice.set({ tone: "success", text: await work() });
  } catch (error) {
    notice.set({ tone: "failure", text: (error as Error).message });
  }
  await refreshAfterAction();
}

/** `diedBefore` is the time of what was shown, so that a job that has died since is left alone. */
export type Selection = ({ ids: string[] } | { error: string } | { all: true }) & {
  diedBefore: string | undefined;
};

const WORDS = {
  redrive: ["Redriving", "Redrove"],
  discard: ["Discarding", "Discarded"],
  cancel: ["Cancelling", "Cancelled"],
  move: ["Moving", "Moved"],
} as const;

/**
 * Follows the cursor to the end. `after` runs if jobs changed, none was skipped, and the operator
 * is still on the same view.
 */
export async function changeJobs(
  action: keyof typeof WORDS,
  queue: string,
  body: Selection | { ids: string[] } | { to: string },
  after?: () => void,
): Promise<void> {
  const operation = JSON.stringify([action, queue, { ...body, diedBefore: undefined }]);
  if (running.has(operation)) return;
  running.add(operation);
  const view = location.hash;
  const [doing, did] = WORDS[action];
  await act(async () => {
    let count = 0;
    let skipped = 0;
    let cursor: string | undefined;
    do {
      const progress = count > 0 ? ` ${plural(count, "job")} so far. Keep this tab open.` : "";
      notice.set({ tone: "working", text: `${doing}…${progress}` });
      const reply = await manage<BulkReply>({
        method: "POST",
        path: ["queues", queue, action],
        json: { ...body, cursor },
      }).catch((cause: Error) => {
        const text = `Stopped after at least ${plural(count, "job")}. ${cause.message}`;
        throw new Error(`${count > 0 ? text : cause.message} Try again to continue.`, { cause });
      });
      count += reply.count;
      skipped += reply.skipped ?? 0;
      cursor = reply.cursor;
    } while (cursor);
    const outcome = `${did} ${plural(count, "job")}.`;
    if (skipped > 0 && action === "redrive") {
      return `${outcome} Left ${plural(skipped, "job")} whose parent has gone on. Such a child is redriven only by itself.`;
    }
    if (skipped > 0) {
      throw new Error(
        `${outcome} ${plural(skipped, "job")} stayed in ${queue}. A job stays if it is running, ` +
          "if the other queue holds its key, or if it waits behind such a job.",
      );
    }
    if (count === 0) return "Nothing changed: the jobs had already moved on.";
    if (location.hash === view) after?.();
    return outcome;
  });
  running.delete(operation);
}

/** Asks first if the child's parent has gone on. That may have changed since the child was shown. */
export async function redriveChild(queue: string, id: string, selection: Selection): Promise<void> {
  const proceed = (): Promise<void> => changeJobs("redrive", queue, selection);
  const view = location.hash;
  try {
    const { parentWentOn } = await readNow<JobStatus>(["queues", queue, "jobs", id]);
    if (!parentWentOn) return await proceed();
    if (location.hash !== view) return;
    question.set({
      title: "Redrive this job, though its parent has gone on?",
      text: "The parent will not get its result, and may already have made up for its failure.",
      verb: "Redrive",
      proceed,
    });
  } catch (error) {
    notice.set({ tone: "failure", text: (error as Error).message });
  }
}

/** `what` names the selection, as in "Discard 3 dead letters?" */
export function askToDiscard(
  queue: string,
  selection: Selection,
  what: string,
  after?: () => void,
): void {
  question.set({
    title: `Discard ${what}?`,
    text: `Payloads, errors and steps are deleted from ${queue}. This cannot be undone.`,
    quote: "error" in selection ? selection.error : undefined,
    verb: "Discard",
    proceed: () => changeJobs("discard", queue, selection, after),
  });
}

export function setPaused(queue: string, paused: boolean): Promise<void> {
  return act(async () => {
    await manage({ method: "PATCH", path: ["queues", queue], json: { paused } });
    return paused ? `Paused ${queue}.` : `Resumed ${queue}.`;
  });
}
