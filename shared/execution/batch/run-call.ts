/** Runs a batch handler's call, and stores an outcome for each of its jobs. model/halving.ts says who pays for a failure. */
import { traced } from "../../base/tracing.js";
import { stateOf, type Engine, type Invocation, type RunningAttempt } from "../../engine/engine.js";
import { spareMs } from "../../engine/invocation.js";
import type { AttemptError } from "../../model/failures.js";
import { mayMerge } from "../../model/halving.js";
import { isRunnable, type Candidate, type FailedCall } from "../../model/job.js";
import type { BatchQueue } from "../../model/queue.js";
import type { AttemptResult } from "../../model/transitions.js";
import type { Claimed } from "../../scheduler/take.js";
import { followOutcome, observe, storeOutcome, storingEnd } from "../outcome.js";
import { reportHalving } from "../report.js";
import { BatchCall, type Member } from "./call.js";

/**
 * It calls `onHandlerEnd` before the outcomes are stored. The caller must see the jobs that it gives
 * started: those that were halved, and the next ones of order keys.
 */
export async function runCall(
  invocation: Invocation,
  queue: BatchQueue,
  claimed: Claimed,
  onHandlerEnd: () => void,
): Promise<Candidate[]> {
  const { engine } = invocation;
  const call = new BatchCall(invocation, queue, claimed);
  const attempts = call.members.map((member) => attemptOf(engine, queue, call, member));
  for (const attempt of attempts) engine.attempts.add(attempt);
  let result: AttemptResult;
  let until: number;
  try {
    const jobs = call.members.map((member) => member.claimed);
    result = await traced("process", queue.name, jobs, () => call.run(), observe);
    onHandlerEnd();
    until = storingEnd(engine, queue);
    noteResult(engine, queue, call, result);
    if ((result.type === "failed" || result.type === "dead") && call.given.length > 1)
      result = await halve(invocation, queue, call, result.error);
  } finally {
    for (const attempt of attempts) engine.attempts.delete(attempt);
  }

  const next: Candidate[] = [];
  const store = async ({ claimed: job, lease, own, onSuccess }: Member): Promise<void> => {
    const ofJob = own ?? (result.type === "done" ? onSuccess : undefined) ?? result;
    const outcome = await storeOutcome(engine, lease, ofJob, until);
    const { current, promoted } = outcome;
    if (promoted) next.push(promoted);
    const isOwn = current?.job.holder === lease.holder;
    if (ofJob.type === "halved" && isOwn && isRunnable(current.job))
      next.push({ id: job.id, known: current });
    else followOutcome(invocation, queue, job, outcome);
  };
  const stores = call.members.map(store);
  // One that fails is the invocation's failure, but must not strand the others' jobs.
  for (const storing of stores) invocation.tasks.add(storing);
  await Promise.allSettled(stores);
  return next;
}

function attemptOf(
  engine: Engine,
  queue: BatchQueue,
  call: BatchCall,
  { lease }: Member,
): RunningAttempt {
  return {
    queue,
    get job() {
      return lease.job;
    },
    get isAsleep() {
      return call.supervisor.isAsleep;
    },
    shutDown() {
      call.supervisor.shutDown();
      // It may be waiting for its other half.
      engine.news.emit(lease.job.failedCall?.holder ?? "");
      return lease.markStopping();
    },
  };
}

/** The failed call that this one is a half of. */
function wholeOf({ given: [first] }: BatchCall): FailedCall | undefined {
  return first?.claimed.call?.isMerged ? undefined : first?.claimed.failedCall;
}

function noteResult(
  engine: Engine,
  queue: BatchQueue,
  call: BatchCall,
  result: AttemptResult,
): void {
  const { halves } = stateOf(engine, queue);
  if ("error" in result) halves.recovered = 0;
  if (result.type !== "done") return;
  halves.recovered += call.given.filter(({ claimed }) => mayMerge(claimed)).length;
  const whole = wholeOf(call);
  if (!whole) return;
  halves.noteSuccess(whole.holder);
  engine.news.emit(whole.holder);
}

/** A half that has failed backs off, unless the other succeeds here. It spends the start of its back-off waiting for that. */
async function halve(
  invocation: Invocation,
  queue: BatchQueue,
  call: BatchCall,
  error: AttemptError,
): Promise<AttemptResult> {
  const { engine } = invocation;
  const { halves } = stateOf(engine, queue);
  const size = call.given.filter(({ own, lease }) => !own && !lease.isRefused).length;
  const whole = wholeOf(call);
  const failedAt = engine.clock.now();
  let backOffs = whole && (whole.backOffs ?? 0) + 1;
  let waitMs = backOffs ? Math.ceil(1000 * queue.retrySeconds(backOffs)) : 0;
  if (whole && !halves.hasSucceeded(whole.holder) && !engine.stopping) {
    // The leases are no longer renewed, since that would renew the call's slot too.
    const leftMs = Math.min(...call.given.map(({ lease }) => lease.end)) - failedAt;
    call.supervisor.isAsleep = true;
    const longestMs = Math.min(waitMs, leftMs / 2, spareMs(engine, queue) / 4);
    if (longestMs > 0) await engine.news.next(whole.holder, Math.floor(longestMs));
  }
  if (whole && halves.hasSucceeded(whole.holder)) [backOffs, waitMs] = [undefined, 0];
  reportHalving(invocation, queue, call.given.length, waitMs, error.message);
  return { type: "halved", size, backOffs, runAt: failedAt + waitMs, error };
}
