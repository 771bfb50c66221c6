/**
 * A run of a job that is being undone (see model/undo.ts). It waits for the job's children to end,
 * replays the handler to collect its functions, runs again the steps that a crash left with no
 * outcome, and then runs the undos, newest first. Any failure ends the run, and is retried.
 */
import { PermanentError } from "../../base/errors.js";
import { clip, quote } from "../../base/text.js";
import { hasOutcome, idOf, nextPositionIn, patch } from "../../model/journal.js";
import type { Contents, Entry } from "../../model/journal.js";
import type { AttemptResult } from "../../model/transitions.js";
import {
  failedTryOf,
  stepsToUndo,
  undoPlaceOf,
  undosIn,
  withFreshAttempts,
} from "../../model/undo.js";
import { endChildren } from "../../outbox/stop-children.js";
import { tenderOf } from "../../outbox/tend.js";
import { resultOfThrow } from "../thrown.js";
import { Collector, type Collected } from "./collector.js";
import { MESSAGE_CHARACTERS } from "./errors.js";
import { failuresIn } from "./history.js";
import type { Replay } from "./replay.js";
import type { Holder } from "./run.js";

/** Children that have yet to end are looked at again after a quarter of the time so far, within these bounds. */
const CHILDREN_SECONDS = { least: 1, most: 60 };

/** `replay` starts the handler under a collector. */
export async function undoSteps(
  holder: Holder,
  replay: (contents: Contents, collector: Collector) => Replay,
): Promise<AttemptResult> {
  const { engine, lease, writer, signal } = holder;
  const hasGivenUp = !!lease.job.undo?.givesUp;
  if (hasGivenUp) await giveUpNext(holder);
  const contents = await writer.read();
  const wanted = stepsToUndo(contents);
  if (wanted.length === 0) return endOf(contents);
  if (
    lease.job.hasChildren &&
    !(await writer.persist(() => endChildren(tenderOf(engine), lease.job)))
  ) {
    const { least, most } = CHILDREN_SECONDS;
    const soFar = (engine.clock.now() - (lease.job.undo?.at ?? 0)) / 1000;
    return { type: "released", seconds: Math.min(most, Math.max(least, soFar / 4)) };
  }

  signal.throwIfAborted();
  const collector = new Collector(wanted);
  const run = replay(contents, collector);
  await collector.done;
  await markAdded(holder, collector);
  const isReached = (step: Entry): boolean => collector.steps.has(idOf(step));
  for (let steps; (steps = stepsToUndo(await writer.read())).length > 0;) {
    const underWay = steps.filter(({ isUnderWay }) => isUnderWay);
    for (const step of underWay.length > 0 ? underWay : steps) {
      signal.throwIfAborted();
      const collected = collector.steps.get(idOf(step));
      try {
        if (collected?.request.undo) await undoStep(run, step, collected);
        else {
          if (!collected && !hasGivenUp) throwIfPassing(run, collector);
          await giveUp(holder, step, run.nextPosition++, whyNot(collector, !!collected));
        }
      } catch (error) {
        signal.throwIfAborted();
        return resultOfThrow(error, step.name);
      }
    }
    // The others may lie beyond a step that has only now ended.
    if (underWay.some(isReached) && !wanted.every(isReached))
      return { type: "released", seconds: 0 };
  }
  return endOf(await writer.read());
}

/** A step that was left under way only runs again here. Its undo comes in its turn. */
async function undoStep(run: Replay, step: Entry, { call, request }: Collected): Promise<void> {
  if (!step.isUnderWay) return request.undo?.(call, step);
  try {
    await request.finish?.(call);
  } catch (error) {
    // Any other failure leaves it open whether the try that was cut short did its work.
    if (!(error instanceof PermanentError)) throw error;
    await run.writer.save({ lines: [failedTryOf(call, call.known)], edit: withFreshAttempts });
  }
}

/** Notes the undos that a deployment has given to steps that had succeeded already. */
async function markAdded({ writer }: Holder, collector: Collector): Promise<void> {
  const added = [...collector.steps.values()].flatMap(({ call: { known }, request }) =>
    request.undo && hasOutcome(known) && !known.threw && !known.hasUndo ? known : [],
  );
  await writer.save({ lines: patch(added, { hasUndo: true }) });
}

/** Throws what the handler's own code threw on the way, since a retry may get further. */
function throwIfPassing({ handlerEnd, top }: Replay, collector: Collector): void {
  if (!handlerEnd || !("error" in handlerEnd) || collector.hasAnswered) return;
  const { error } = handlerEnd;
  if (!failuresIn(top).some(({ failure }) => failure.error === error)) throw error;
}

function whyNot({ change }: Collector, isCalled: boolean): string {
  if (isCalled) return "The step no longer has an undo.";
  return `The handler no longer reaches the step. ${change ?? ""}`.trim();
}

/** With no undo left, the job keeps `givesUp`, so that it ends if this run fails too. */
async function giveUpNext(holder: Holder): Promise<void> {
  const { lease, writer } = holder;
  const contents = await writer.read();
  const [step] = stepsToUndo(contents);
  if (!step) return;
  const doubt = step.isUnderWay ? "It is not known whether the step succeeded. " : "";
  const why = doubt + (lease.job.errors.at(-1)?.message ?? "");
  await giveUp(holder, step, nextPositionIn(contents), why);
}

function giveUp(
  { engine, writer }: Holder,
  step: Entry,
  position: number,
  why: string,
): Promise<void> {
  const failure = { threw: true, error: clip(why, MESSAGE_CHARACTERS), at: engine.clock.now() };
  return writer.save({
    lines: [{ ...undoPlaceOf(step), kind: "step", began: position, position, ...failure }],
    edit: (job) => ({ ...job, undo: job.undo && { ...job.undo, givesUp: undefined } }),
  });
}

function endOf(contents: Contents): AttemptResult {
  const [first, ...others] = undosIn(contents).filter(({ outcome }) => outcome?.threw);
  if (!first) return { type: "undone" };
  const { name } = first.step;
  const more = others.length > 0 ? `, nor could ${others.length} more` : "";
  const message = `The step ${quote(name)} could not be undone${more}. ${first.outcome?.error}`;
  return { type: "undone", left: { message, step: name } };
}
