/** Starts the jobs of a pack, as far as this process has workers for them. */
import { sleep } from "../base/clock.js";
import { all, chunks } from "../base/tasks.js";
import { token } from "../engine/engine.js";
import { windowMs, type Invocation } from "../engine/invocation.js";
import { workersOf } from "../engine/workers.js";
import type { Candidate } from "../model/job.js";
import { isLimited, type Queue } from "../model/queue.js";
import { sendPack, wake } from "../notify/wake.js";
import { findQueue, readQueue } from "../records/queue-records.js";
import { claimJob } from "../scheduler/claim.js";
import { runAttempt } from "./attempt.js";
import { pump } from "./pump.js";

/** How long a pack waits for slow handlers before its rest is offered to other instances. */
const PATIENCE_MS = 1000;

/** A wait shorter than this is spent here, since a message's delay is whole seconds. */
export const SHORT_WAIT_MS = 1500;

export async function dispatch(
  invocation: Invocation,
  name: string,
  pack: Candidate[],
): Promise<void> {
  const { engine, tasks } = invocation;
  const waiting = [...pack];
  const since = engine.clock.now();
  while (waiting.length > 0) {
    let queue = await findQueue(engine, name);
    // A job parked on stale settings would miss the resume that has already passed.
    if (queue && isLimited(queue)) queue = await readQueue(engine, name);
    if (!queue) return;
    if (isLimited(queue)) return pump(invocation, queue, waiting);

    const workers = workersOf(engine, queue);
    const current = queue;
    const givesUp = (): boolean => {
      const slow =
        workers.inHandlers > workers.size / 2 && engine.clock.now() - since >= PATIENCE_MS;
      return windowMs(invocation, current) <= 0 || (slow && waiting.length > 1);
    };
    const granted = givesUp() ? 0 : await workers.wait(waiting.length, PATIENCE_MS / 4, givesUp);
    if (granted === 0) {
      const parts = chunks(waiting, Math.ceil(waiting.length / 4));
      return void (await all(parts.map((part) => sendPack(engine, current, part))));
    }
    // The wait may have been long, and the queue paused meanwhile.
    const latest = await findQueue(engine, name).catch(() => undefined);
    if (!latest || isLimited(latest) || windowMs(invocation, latest) <= 0) {
      workers.release(granted);
      continue;
    }
    // Leases that end together share an index row.
    const leaseEnd = engine.clock.now() + Math.ceil(latest.leaseSeconds * 1000);
    for (const candidate of waiting.splice(0, granted))
      tasks.add(run(invocation, latest, candidate, leaseEnd));
  }
}

async function run(
  invocation: Invocation,
  queue: Queue,
  candidate: Candidate,
  leaseEnd: number,
): Promise<void> {
  const { engine, tasks } = invocation;
  let claimed;
  try {
    claimed = await claimJob(engine, queue, candidate, { holder: token(engine), leaseEnd });
  } finally {
    if (!claimed) workersOf(engine, queue).release(1);
  }
  const next = claimed && (await runAttempt(invocation, queue, claimed)).next;
  if (next) tasks.add(startFollower(invocation, queue, next));
}

/** The next job of an order key starts here and now, rather than wait for the host to poll. */
export async function startFollower(
  invocation: Invocation,
  queue: Queue,
  follower: Candidate,
): Promise<void> {
  const { engine } = invocation;
  const waitMs = (follower.known?.job.runAt ?? 0) - engine.clock.now();
  if (waitMs > SHORT_WAIT_MS) return wake(engine, queue, follower);
  if (waitMs > 0) await sleep(engine.clock, waitMs);
  await dispatch(invocation, queue.name, [follower]);
}
