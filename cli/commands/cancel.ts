import type { Command } from "commander";
import { outlineCancel } from "../../shared/client/outline.js";
import type { Transport } from "../../shared/client/transport.js";
import { RETIRED_UNDOS, UNDO_EFFECTS, undoStateOf } from "../../shared/client/undo-words.js";
import type { JobDetail } from "../../shared/model/api.js";
import { byIds, changeJobs, selectedLabels } from "./bulk.js";
import { confirm } from "./confirm.js";
import { findNamed, groupCounts, readWhole, requireJobs } from "./find.js";
import { count, note, print, printJson, quoted } from "./output.js";
import { EXIT, nonEmpty, remoteCommand, run, type RemoteOptions } from "./remote.js";
import { describeOutline } from "./ways-on.js";

interface CancelOptions extends RemoteOptions {
  group?: string;
  tenant?: string;
  yes?: boolean;
}

export function addCancel(program: Command): void {
  remoteCommand(program, "cancel", [
    "quayside cancel orders order-1001",
    "quayside cancel orders --group import-5f0c2a91d7e4b386",
  ])
    .description("cancel jobs that are queued or running")
    .argument("<queue>")
    .argument("[ids...]", "the ids, short ids or keys of jobs")
    .option("--group <label>", "those that have this label", nonEmpty)
    .option("--tenant <name>", "those of this tenant", nonEmpty)
    .option("--yes", "do not ask first, even at a terminal")
    .action((queue: string, names: string[], options: CancelOptions) =>
      run(options, (transport, retries) => cancel(transport, retries, queue, names, options)),
    );
}

/** Says which undos the cancel of each job will run, and whether there are any. */
async function announce(transport: Transport, jobs: JobDetail[]): Promise<boolean> {
  let hasUndos = false;
  for (const job of jobs) {
    const outline = outlineCancel(job.partial ? await readWhole(transport, job) : job);
    if (outline && job.heldBy?.reason === "retired") note(`Job ${job.id}: ${RETIRED_UNDOS}`);
    if (outline) note(describeOutline(job.id, outline));
    hasUndos ||= !!outline;
  }
  return hasUndos;
}

async function cancel(
  transport: Transport,
  retries: () => number,
  queue: string,
  names: string[],
  { group, tenant, yes, json }: CancelOptions,
): Promise<number | void> {
  const labels = selectedLabels("cancel", names, { group, tenant });
  if (labels) await requireJobs(transport, queue, labels);
  const named = await findNamed(transport, queue, names, ["queued", "running"]);
  const jobs = named.jobs.filter((job) => {
    if (job.undoing === "cancelled") note(`Job ${job.id} is already ${undoStateOf(job)}.`);
    return job.undoing !== "cancelled";
  });
  const hasUndos = await announce(transport, jobs);
  if (labels) note(UNDO_EFFECTS.cancel);
  const question = async (): Promise<string> => {
    if (tenant) return `Cancel the unfinished jobs of the tenant ${quoted(tenant)} in ${queue}?`;
    const counts = group && (await groupCounts(transport, queue, group));
    return `Cancel ${count(counts ? counts.queued + counts.running : jobs.length, "job")} in ${queue}?`;
  };
  if ((labels || hasUndos) && !(await confirm(yes, question))) {
    note("Nothing was cancelled.");
    if (json) printJson({ count: 0 });
    return EXIT.incomplete;
  }
  const did = (changed: number): string => `Cancelled ${count(changed, "job")}`;
  const { count: total } = await changeJobs(transport, retries, {
    path: ["manage", "queues", queue, "cancel"],
    bodies: labels ? [labels] : byIds(jobs),
    doing: "Cancelling",
    did,
  });
  if (json) printJson({ count: total });
  else print(`${did(total)} in ${queue}.`);
  if (hasUndos && total > 0)
    note(`A job ends once its undos have run. See: quayside status ${queue} ID`);
  if (total < jobs.length) note(`${count(jobs.length - total, "job")} ended or moved meanwhile.`);
  if (total < jobs.length || !named.isComplete) return EXIT.incomplete;
}
