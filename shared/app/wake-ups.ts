/** What the queue triggers do with a message. They throw to the host only when storage fails. */
import { sleepUntil } from "../base/clock.js";
import { PACK_JOBS } from "../base/limits.js";
import { all } from "../base/tasks.js";
import { toText } from "../base/text.js";
import { stateOf, type Engine, type Invocation } from "../engine/engine.js";
import { invoke } from "../engine/invocation.js";
import { AtOnce } from "../execution/at-once.js";
import { SHORT_WAIT_MS } from "../execution/run-job.js";
import { runJobs, runParked } from "../execution/runner.js";
import { runSchedules } from "../features/schedules/run.js";
import { keepUnreadable } from "../features/sources.js";
import { outwaitOldCode } from "../migration/namespace.js";
import { continueMigration } from "../migration/pass.js";
import { putBackUnlessOurs } from "../migration/put-back.js";
import { upgradeWakeUp } from "../migration/upgrade.js";
import type { HostMessage, Log } from "../model/host.js";
import { shardOf } from "../model/ids.js";
import { isRunnable, type Candidate } from "../model/job.js";
import { decodeWakeUp, TAKE, unpackEntry, type WakeUp } from "../model/messages.js";
import { parksJobs, type Queue } from "../model/queue.js";
import { wakeTimeOf } from "../model/timer.js";
import { sendPack, wake, wakeQueueName, type PackTask } from "../notify/wake.js";
import { continueSweep } from "../operations/sweep/sweep.js";
import { tend } from "../outbox/tend.js";
import { findAnyQueue, readQueue } from "../records/queue-records.js";
import { readJobs } from "../records/rows.js";
import { wakeParked } from "../scheduler/wake-parked.js";
import type { MessageQueue } from "../storage/store.js";

/** How long a message that cannot be handled now stays away. */
const SEND_BACK_SECONDS = 30;

/** A message on the wake-up queue of `queue`, or on the shared one when there is no name. */
export async function handleWakeUp(
  engine: Engine,
  queue: string | undefined,
  message: HostMessage,
  log: Log,
): Promise<void> {
  if (await putBackUnlessOurs(engine, wakeQueue(engine, queue), message)) return;
  const decoded = decodeWakeUp(toText(message.bytes), upgradeWakeUp);
  if (decoded.kind === "unreadable") return keepUnreadable(engine, queue, message, log);
  if (decoded.kind === "newer")
    return wakeQueue(engine, queue).send(decoded.text, SEND_BACK_SECONDS);
  await outwaitOldCode(engine);
  if (engine.stopping) return wakeQueue(engine, queue).send(decoded.text, 1);
  const work = (invocation: Invocation): Promise<void> => {
    if (engine.host.startsAtOnce !== false) invocation.starter = new AtOnce(invocation);
    return perform(invocation, decoded.wakeUp);
  };
  await invoke(engine, log, work, { wakeQueue: wakeQueueName(engine.app.namespace, queue) });
}

/** The host gave up on a wake-up. That means storage failed, not the job, so it goes back. */
export async function handlePoisonedWakeUp(
  engine: Engine,
  queue: string | undefined,
  message: HostMessage,
  log: Log,
): Promise<void> {
  const decoded = decodeWakeUp(toText(message.bytes), upgradeWakeUp);
  // This asks nothing of the table, which may be what is down.
  if (decoded.kind !== "unreadable")
    return wakeQueue(engine, queue).send(decoded.text, SEND_BACK_SECONDS);
  return handleWakeUp(engine, queue, message, log);
}

function wakeQueue({ store, app }: Engine, queue: string | undefined): MessageQueue {
  return store.queue(wakeQueueName(app.namespace, queue));
}

async function perform(invocation: Invocation, wakeUp: WakeUp): Promise<void> {
  const { engine, log } = invocation;
  switch (wakeUp.task) {
    case "run":
    case "look":
      return handlePack(invocation, wakeUp);
    case "sweep":
      return continueSweep(engine, wakeUp.queue, log);
    case "schedules":
      return runSchedules(engine);
    case "migrate":
      return continueMigration(engine);
    case TAKE: {
      const queue = await readQueue(engine, wakeUp.queue);
      if (!queue?.handler) return;
      const { successorOf } = wakeUp;
      return parksJobs(queue) || successorOf
        ? runParked(invocation, queue, successorOf)
        : wakeParked(engine, queue, wakeUp);
    }
  }
}

/** Whether claiming the pack by itself would take a transaction for every few jobs. */
function isThin(pack: Candidate[]): boolean {
  return pack.length < (new Set(pack.map(({ id }) => shardOf(id))).size * PACK_JOBS) / 2;
}

async function handlePack(
  invocation: Invocation,
  wakeUp: WakeUp & { task: PackTask },
): Promise<void> {
  const { engine } = invocation;
  const queue = await findAnyQueue(engine, wakeUp.queue);
  if (wakeUp.task === "run" && !queue.handler) return;
  const pack =
    wakeUp.task === "run"
      ? wakeUp.jobs.map(unpackEntry)
      : wakeUp.ids.map((id): Candidate => ({ id }));
  // A sender whose clock is ahead of ours calls a job due before we would.
  const at = Math.max(wakeUp.at ?? 0, ...pack.map(({ known }) => known?.job.runAt ?? 0));
  if (at - engine.clock.now() > SHORT_WAIT_MS) return sendOn(engine, queue, pack, at, wakeUp.task);
  await sleepUntil(engine.clock, at);
  if (engine.host.gathers && !parksJobs(queue) && !queue.batch && isThin(pack))
    await stateOf(engine, queue).wakeUps.wait(engine.clock, pack.length);
  const due = wakeUp.task === "run" ? pack : await look(engine, queue, wakeUp.ids);
  if (due.length > 0) await runJobs(invocation, queue, due);
}

/** A message can be delayed by a week at most. The jobs that still wait for it get another. */
async function sendOn(
  engine: Engine,
  queue: Queue,
  pack: Candidate[],
  at: number,
  task: PackTask,
): Promise<void> {
  const found = await readJobs(
    engine,
    queue,
    pack.map(({ id }) => id),
  );
  const waiting = found.flatMap((known) => {
    const { id, debounce } = known.job;
    const wakeAt = wakeTimeOf(known.job);
    return wakeAt !== undefined && (wakeAt <= at || debounce) ? { id, known } : [];
  });
  if (waiting.length > 0) await sendPack(engine, queue, waiting, at, task);
}

/** Tends the jobs, and gives those that this instance should now start. */
async function look(engine: Engine, queue: Queue, ids: string[]): Promise<Candidate[]> {
  const starts = !!queue.handler;
  const looks = (await readJobs(engine, queue, ids)).map(async (found) => {
    const known = (await tend(engine, queue, found, { starts })).current;
    if (!starts || !known || !isRunnable(known.job)) return [];
    const candidate = { id: known.job.id, known };
    if (known.job.runAt <= engine.clock.now()) return [candidate];
    // The sends that put a debounced job off make no wake-up, so its one wake-up follows it to its new time.
    if (known.job.debounce) await wake(engine, queue, candidate);
    return [];
  });
  return (await all(looks)).flat();
}
