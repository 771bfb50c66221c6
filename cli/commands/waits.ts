/** Words for what a job waits for, and for its children. */
import { waitsToShow } from "../../shared/client/operator-words.js";
import type { Children, JobDetail, JobStatus } from "../../shared/model/api.js";
import { describeStates, quoted } from "./output.js";

const WAITS = { sleep: "the end of the sleep", event: "the event", jobs: "the children" };

/** As in `the event "approval", until 2030-01-01T00:00:00.000Z; the children "parts"`. */
export function describeWait(job: JobStatus): string | undefined {
  const { shown, more } = waitsToShow(job);
  const waits = shown.map(({ type, name, until }) => {
    const time = until ? `, ${type === "sleep" ? "at" : "until"} ${until}` : "";
    return `${WAITS[type]} ${quoted(name)}${time}`;
  });
  if (more > 0) waits.push(`and ${more} more`);
  return waits.join("; ") || undefined;
}

/** Why a queued job has not started, in words that follow "It waits for". */
export function describeHold(job: JobDetail): string | undefined {
  const { heldBy, queue, runAt } = job;
  if (!heldBy) return describeWait(job);
  const ahead = heldBy.job ? `the ${heldBy.job.state} job ${heldBy.job.id}` : "an earlier job";
  return {
    move: `its move to ${heldBy.queue} to finish`,
    retired: `a move, since ${queue} is no longer in the code`,
    order: `${ahead} of its order key`,
    wait: describeWait(job),
    pause: `${queue} to be resumed`,
    children: "its children to end, before its own steps are undone",
    time: `its time, ${runAt}`,
    limit: `its turn under the limits of ${queue}`,
    consumer: "a consumer",
    worker: "a free worker",
  }[heldBy.reason];
}

export function describeChildren({ counts }: Pick<Children, "counts">): string {
  return describeStates(counts, ["done", "dead", "cancelled", "refused", "unfinished"]);
}
