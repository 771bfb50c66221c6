import { useState } from "preact/hooks";
import { notice } from "../../actions.js";
import { hasCode, manage } from "../../api.js";
import { readNow, refreshAfterAction } from "../../queries.js";

interface Edit<Settings> {
  /** The settings that the form shows. From the first keystroke on, polls do not change them. */
  shown: Settings;
  begin: () => void;
  save: (json: object) => Promise<void>;
}

/** Saves a change only over the settings that the operator saw. `describe` tells of any others. */
export function useEdit<Settings extends { name: string; etag: string }>(
  collection: "queues" | "limits",
  latest: Settings,
  what: string,
  describe: (now: Settings) => string,
): Edit<Settings> {
  const [held, hold] = useState<Settings | undefined>(undefined);
  const shown = held ?? latest;
  const path = [collection, shown.name];
  async function save(json: object): Promise<void> {
    try {
      await manage({ method: "PATCH", path, headers: { "if-match": shown.etag }, json });
    } catch (cause) {
      if (!hasCode(cause, "edit_conflict")) throw cause;
      const now = await readNow<Settings>(path);
      hold(now);
      const text = `Not saved: the ${what} changed while you were editing, to ${describe(now)}.`;
      throw new Error(`${text} Save again to replace that.`, { cause });
    }
    notice.set({ tone: "success", text: `Saved the ${what}.` });
    await refreshAfterAction();
    hold(undefined);
  }
  return { shown, begin: () => hold(shown), save };
}
