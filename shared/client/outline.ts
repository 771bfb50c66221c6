/** What a cancel or a redrive of one job would run, short enough to read first. */
import type { JobDetail, RedrivePlan } from "../model/api.js";
import { kindOf } from "./operator-words.js";
import { undosOf } from "./undo-words.js";

interface Item {
  /** Words that come before the name, as in "undo of the step". */
  kind: string;
  name: string;
  /** Words that come after it, or none. */
  remark: string;
}

export interface Outline {
  /** Words that follow "These will run". */
  how: string;
  /** The first names, each once. */
  items: Item[];
  /** Counts the entries left out. */
  more: number;
}

type Planned = Omit<Item, "remark"> & { underWay?: boolean };

const MOST_ITEMS = 20;

function outlineOf(how: string, planned: Planned[]): Outline {
  const byName = new Map<string, Planned & { times: number }>();
  let more = 0;
  for (const entry of planned) {
    const known = byName.get(entry.name);
    if (known) known.times++;
    else if (byName.size < MOST_ITEMS) byName.set(entry.name, { ...entry, times: 1 });
    else more++;
  }
  const items = [...byName.values()].map(({ kind, name, times, underWay }) => ({
    kind,
    name,
    remark:
      (times > 1 ? `, ${times.toLocaleString("en")} times` : "") +
      (underWay ? ", once that step has succeeded" : ""),
  }));
  return { how, items, more };
}

function outlineUndos(undos: Omit<Planned, "kind">[]): Outline {
  const planned = undos.map((undo) => ({ ...undo, kind: "undo of the step" }));
  return outlineOf("in this order", planned);
}

export function outlineRedrive({ steps, undos, newKeys }: RedrivePlan): Outline {
  if (undos) return outlineUndos(undos);
  const planned = steps.map((step) => ({ name: step.name, kind: kindOf(step) }));
  return outlineOf(newKeys ? "again, under new keys" : "again", planned);
}

/** The undos that an unfinished job has yet to run, if it has any. */
export function outlineCancel(job: JobDetail): Outline | undefined {
  const pending = undosOf(job, "pending");
  return pending.length > 0 ? outlineUndos(pending) : undefined;
}
