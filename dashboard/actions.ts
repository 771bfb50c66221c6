/** How every action is run and reported. An action outlives the view that started it. */
import { isOutage } from "../shared/client/error.js";
import type { Outline } from "../shared/client/outline.js";
import { refreshAfterAction } from "./queries.js";
import { createStore } from "./store.js";

export interface Notice {
  /** A notice replaces the earlier one with its id, so a failure stays until its action is repeated. */
  id: string;
  tone: "working" | "success" | "failure";
  text: string;
  /** Why the action failed, and when. */
  cause?: { error: Error; at: number };
  retry?: () => unknown;
}

export interface Question {
  title: string;
  text: string;
  /** Text from a job, shown apart from our own. */
  quote?: string;
  outline?: Outline;
  /** The label of the button that goes ahead. */
  verb: string;
  proceed: () => unknown;
}

export interface Action {
  /** Names the action and its queue, such as "Pausing orders". */
  doing: string;
  /** Actions with one id do not run at the same time. Default: `doing`. */
  id?: string;
  /** Resolves with what to say, if anything. `report` tells how far it has got, such as "200 jobs". */
  run: (report: (soFar: string) => void) => Promise<string | undefined>;
  /** Set if a repeat would do the work twice. It is said after a failure, in place of "Try again". */
  beforeRepeating?: string;
}

export const notices = createStore<Notice[]>([]);
export const question = createStore<Question | undefined>(undefined);
// A question is about the view that asked it, and the Back button works behind a dialog.
addEventListener("hashchange", () => question.set(undefined));

export function dismiss(id: string): void {
  notices.set(notices.get().filter((notice) => notice.id !== id));
}

export function notify(notice: Notice): void {
  const kept = notices.get().filter(({ id, tone }) => id === notice.id || tone !== "success");
  const place = kept.findIndex(({ id }) => id === notice.id);
  notices.set(place < 0 ? [...kept, notice] : kept.with(place, notice));
}

export function notifyFailure(id: string, text: string, error: Error, retry?: () => unknown): void {
  notify({ id, tone: "failure", text, cause: { error, at: Date.now() }, retry });
}

/** Says at once that the action is under way, then how it ended, and reads the view again. */
export async function act(action: Action): Promise<void> {
  const { doing, id = doing, run, beforeRepeating } = action;
  if (notices.get().some((notice) => notice.id === id && notice.tone === "working")) return;
  let soFar = "";
  notify({ id, tone: "working", text: `${doing}…` });
  try {
    const text = await run((progress) => {
      soFar = progress;
      notify({ id, tone: "working", text: `${doing}… ${soFar} so far. Keep this tab open.` });
    });
    if (text) notify({ id, tone: "success", text });
    else dismiss(id);
  } catch (error) {
    // Without a reply, the last request may still have been carried out.
    const isUnsure = isOutage(error);
    const end = soFar
      ? `stopped after at least ${soFar}`
      : isUnsure
        ? "was not confirmed"
        : "failed";
    const text = `${doing} ${end}. ${(isUnsure && beforeRepeating) || ""}`.trim();
    const retry = isUnsure && !beforeRepeating ? () => act(action) : undefined;
    notifyFailure(id, text, error as Error, retry);
  }
  await refreshAfterAction();
}
