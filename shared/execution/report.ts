import { quote } from "../base/text.js";
import type { Engine, Invocation } from "../engine/engine.js";
import type { Job } from "../model/job.js";
import type { Queue } from "../model/queue.js";
import { awaitedWaits } from "../model/waits.js";

/**
 * Logs one line for the end of a run. `after` is the job as its holder left or found it.
 * In Azure a line costs more than a job's storage, so a run that ended as its handler meant it to
 * (done, waiting or postponed) has none there unless the app asks.
 */
export function reportOutcome(
  { engine, log }: Invocation,
  queue: Queue,
  claimed: Job,
  after: Job | undefined,
): void {
  const logsPlanned = engine.host.development || engine.host.logsEveryRun;
  const logPlanned = (line: string): void => (logsPlanned ? log.log(line) : undefined);
  const now = engine.clock.now();
  const subject = `${queue.name} ${claimed.id}`;
  const attempt = `attempt ${claimed.attempt}`;
  if (after?.lastResult === "undone" && after.reason !== "undo_failed")
    log.log(`${subject} has been undone`);
  if (after?.state === "cancelled" && claimed.undo) return;
  if (after?.state === "cancelled") return log.log(`${subject} cancelled during ${attempt}`);
  if (!after || after.holder !== claimed.holder) {
    return log.warn(`${subject} lost its lease; the outcome of ${attempt} was not recorded`);
  }
  if (after.state === "done") {
    const line = `${subject} done in ${now - (claimed.startedAt ?? now)} ms (${attempt})`;
    if (!after.resultOmitted) return logPlanned(line);
    const why = engine.host.development ? `: ${quote(after.resultOmitted, 200)}` : "";
    return log.warn(`${line}, with no result${why}`);
  }
  if (after.undo?.state === "cancelled" && !claimed.undo)
    return log.log(`${subject} cancelled during ${attempt}, and will be undone`);
  const wait = secondsOf(after.runAt - now);
  if (after.lastResult === "released") return;
  if (after.lastResult === "waiting")
    return logPlanned(
      `${subject} waits for ${quote(awaitedWaits(after).at(-1)?.name ?? "its next run")}`,
    );
  if (after.lastResult === "stopped")
    return log.log(`${subject} stopped by a shutdown, and will run again`);
  if (after.lastResult === "postponed") return logPlanned(`${subject} postponed for ${wait}`);
  const cause = causeOf(engine, after.errors.at(-1)?.message);
  if (after.undo && !claimed.undo)
    return log.warn(`${subject} will be undone, and then dead (${after.undo.reason})${cause}`);
  if (after.undo?.givesUp && after.state !== "dead")
    return log.warn(`${subject} gives up an undo after ${attempt}${cause}`);
  log.warn(
    after.state === "dead"
      ? `${subject} dead (${after.reason}) after ${attempt}${cause}`
      : `${subject} ${after.lastResult} (${attempt}), retrying in ${wait}${cause}`,
  );
}

/** Logs one line for all the jobs of a batch handler's call that failed. */
export function reportHalving(
  { engine, log }: Invocation,
  queue: Queue,
  jobs: number,
  waitMs: number,
  message: string,
): void {
  const retry = `retrying in halves in ${secondsOf(waitMs)}`;
  log.warn(`${queue.name}: a call of ${jobs} jobs failed, ${retry}${causeOf(engine, message)}`);
}

function secondsOf(ms: number): string {
  return `${Math.max(0, Math.round(ms / 100) / 10)} s`;
}

/** A message may quote the payload, so outside development it stays in the job's history. */
function causeOf({ host }: Engine, message = ""): string {
  return host.development ? `: ${quote(message, 200)}` : "";
}
