/** Does the effects of a job's outbox. model/outbox.ts lists them. */
import { all } from "../base/tasks.js";
import type { Job } from "../model/job.js";
import { withEffects, withoutEffects, type Effect } from "../model/outbox.js";
import type { Queue } from "../model/queue.js";
import { copyDeadLetter } from "./dead-letter-copy.js";
import { finishErase } from "./erase.js";
import { resumeMove } from "./move.js";
import { redriveChildren, tellParent } from "./reports.js";
import { sendChildren } from "./send-children.js";
import { sendFollowUps } from "./send-list.js";
import { cancelChildren, leaveChildren } from "./stop-children.js";
import type { Done, Tender } from "./tender.js";

/** `named` is the queue that the handler names for a list, if a run of the handler does this. */
async function perform(
  tender: Tender,
  queue: Queue,
  job: Job,
  effect: Effect,
  named?: string,
): Promise<Done> {
  switch (effect.type) {
    case "report":
      return tellParent(tender, queue, job);
    case "copy":
      return copyDeadLetter(tender, queue, job, effect);
    case "cancel":
      return cancelChildren(tender, job, effect);
    case "leave":
      return leaveChildren(tender, job, effect);
    case "move":
      return resumeMove(tender, queue, job, effect);
    case "erase":
      return finishErase(tender, queue, job, effect);
    case "children":
      return sendChildren(tender, queue, job, effect, named);
    case "send":
      return sendFollowUps(tender, job, effect, named).then(() => ({}));
    case "redrive":
      return redriveChildren(tender, job, effect);
  }
}

export interface Drained {
  /** Stores what was done, in a copy of the row that may be newer. Gives the same job if that changes nothing. */
  edit: (job: Job, now: number) => Job;
  /** What is left of the effects. */
  rests: Effect[];
}

export async function drain(
  tender: Tender,
  queue: Queue,
  job: Job,
  effects: Effect[],
  named?: string,
): Promise<Drained> {
  const done = await all(effects.map((effect) => perform(tender, queue, job, effect, named)));
  // An effect that has been replaced meanwhile stands for a later change, and stays.
  const byText = new Map(effects.map((effect, i) => [JSON.stringify(effect), done[i] as Done]));
  const edit = (found: Job, now: number): Job => {
    const changes = new Map<Effect, Done>();
    for (const effect of found.incarnation === job.incarnation ? (found.outbox ?? []) : []) {
      const text = JSON.stringify(effect);
      const change = byText.get(text);
      if (change && JSON.stringify(change.rest) !== text) changes.set(effect, change);
    }
    const rests = [...changes.values()].flatMap(({ rest }) => rest ?? []);
    let next = withEffects(
      withoutEffects(found, (effect) => changes.has(effect)),
      rests,
    );
    for (const { edit } of changes.values()) next = edit?.(next, now) ?? next;
    return next;
  };
  return { edit, rests: done.flatMap(({ rest }) => rest ?? []) };
}
