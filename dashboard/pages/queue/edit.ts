import { useState } from "preact/hooks";
import { hasCode, manage } from "../../api.js";
import type { Submitted } from "../../parts/form.js";
import { readNow } from "../../queries.js";

interface Edit<Settings> {
  /** The settings that the form shows. From the first keystroke on, polls do not change them. */
  shown: Settings;
  begin: () => void;
  /** Names the save, for its form. */
  doing: string;
  save: (json: object) => Promise<Submitted>;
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
  async function save(json: object): Promise<Submitted> {
    try {
      await manage({ method: "PATCH", path, headers: { "if-match": shown.etag }, json });
    } catch (cause) {
      if (!hasCode(cause, "edit_conflict")) throw cause;
      const now = await readNow<Settings>(path);
      hold(now);
      const text = `Not saved: the ${what} changed while you were editing, to ${describe(now)}.`;
      throw new Error(`${text} Save again to replace that.`, { cause });
    }
    // The form goes back to the latest settings, which must by then be the saved ones.
    await readNow(path).catch(() => {});
    hold(undefined);
    return { said: `Saved the ${what}.` };
  }
  return { shown, begin: () => hold(shown), doing: `Saving the ${what} of ${shown.name}`, save };
}
