/** What becomes of a job's result once its handler has ended. */
import type { Observed } from "../base/tracing.js";
import type { Engine, Invocation } from "../engine/engine.js";
import { spareMs } from "../engine/invocation.js";
import type { Job } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import type { AttemptResult, LeaseUpdate } from "../model/transitions.js";
import { workAfter } from "../outbox/tend.js";
import type { Outcome } from "../records/commit.js";
import { persist } from "../records/retry.js";
import type { Lease } from "./lease.js";
import { reportOutcome } from "./report.js";

/** What a result adds to its span. */
export function observe(result: AttemptResult): Observed {
  return { errorType: "error" in result ? result.type : undefined };
}

/** Until when a storage failure is outwaited, for a handler that ends now. */
export function storingEnd(engine: Engine, queue: Queue): number {
  return engine.clock.now() + spareMs(engine, queue) / 2;
}

export async function storeOutcome(
  engine: Engine,
  lease: Lease,
  result: AttemptResult,
  until: number,
  edit?: LeaseUpdate["edit"],
): Promise<Outcome> {
  try {
    return await persist(
      engine,
      () => until,
      () => lease.settle(result, edit),
    );
  } finally {
    engine.interrupted.delete(lease.holder);
  }
}

/** Logs an outcome, and starts what follows from it for the job. The next job of its order key is left to the caller. */
export function followOutcome(
  invocation: Invocation,
  queue: Queue,
  claimed: Job,
  { changed, current }: Outcome,
): void {
  const { engine, starter, tasks } = invocation;
  reportOutcome(invocation, queue, claimed, current?.job);
  if (current?.job.holder !== claimed.holder) return;
  for (const work of workAfter(engine, queue, { changed, current }, starter)) tasks.add(work);
}
