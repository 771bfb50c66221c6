/** Erasing jobs, and cancelling all those of a group or a tenant. */
import { ERASE_EFFECT, WHY_NOT_ERASED } from "../shared/client/operator-words.js";
import { UNDO_EFFECTS } from "../shared/client/undo-words.js";
import type { EraseReply, JobDetail, QueueStatus } from "../shared/model/api.js";
import { act, question } from "./actions.js";
import { manage } from "./api.js";
import { plural, shortId } from "./format.js";
import { changeJobs, type Label } from "./job-actions.js";
import { readNow } from "./queries.js";

const nameOf = (label: Label): string => ("group" in label ? label.group : label.tenant);
const kindOf = (label: Label): string => ("group" in label ? "group" : "tenant");

export function askToCancelAll(queue: string, label: Label): void {
  question.set({
    title: `Cancel this ${kindOf(label)}'s unfinished jobs in ${queue}?`,
    quote: nameOf(label),
    text: `${UNDO_EFFECTS.cancel} This cannot be taken back.`,
    verb: "Cancel jobs",
    proceed: () => changeJobs("cancel", queue, { label }),
  });
}

/** Without a queue, it erases in all of them. `after` runs if none was skipped, and the operator is still on the same view. */
function erase(
  doing: string,
  queue: string | undefined,
  body: Label | { ids: string[] },
  after?: () => void,
): Promise<void> {
  const view = location.hash;
  async function run(report: (soFar: string) => void): Promise<string> {
    const queues = queue
      ? [{ name: queue }]
      : (await readNow<{ queues: QueueStatus[] }>(["queues"])).queues;
    let count = 0;
    const left = new Set<string>();
    for (const { name } of queues) {
      let cursor: string | undefined;
      do {
        if (count > 0) report(plural(count, "job"));
        const path = ["queues", name, "erase"];
        const reply = await manage<EraseReply>({ method: "POST", path, json: { ...body, cursor } });
        count += reply.count;
        if (reply.skipped > 0) left.add(name);
        cursor = reply.cursor;
      } while (cursor);
    }
    const outcome = `Erased ${plural(count, "job")}.`;
    if (left.size > 0)
      throw new Error(`${outcome} Some are left in ${[...left].join(", ")}. ${WHY_NOT_ERASED}`);
    if (location.hash === view) after?.();
    return outcome;
  }
  return act({ doing, run });
}

/** A group belongs to its queue, and a tenant is erased in every queue. */
export function askToErase(queue: string, label: Label): void {
  const own = "group" in label ? queue : undefined;
  const place = own ?? "every queue";
  question.set({
    title: `Erase this ${kindOf(label)}'s jobs in ${place}?`,
    quote: nameOf(label),
    text: `${ERASE_EFFECT} This cannot be taken back.`,
    verb: "Erase",
    proceed: () => erase(`Erasing the jobs of ${nameOf(label)} in ${place}`, own, label),
  });
}

export function askToEraseJob({ queue, id }: JobDetail, after: () => void): void {
  question.set({
    title: "Erase this job?",
    text: "It is deleted with its payload, result, steps and logs, and its key can be sent again. This cannot be taken back.",
    verb: "Erase",
    proceed: () => erase(`Erasing job ${shortId(id)} in ${queue}`, queue, { ids: [id] }, after),
  });
}
