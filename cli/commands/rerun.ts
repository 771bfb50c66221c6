import type { Command } from "commander";
import { isTransient } from "../../shared/client/error.js";
import { rerunWarning } from "../../shared/client/operator-words.js";
import type { Transport } from "../../shared/client/transport.js";
import type { BatchReply, JobDetail } from "../../shared/model/api.js";
import { byIds } from "./bulk.js";
import { confirm } from "./confirm.js";
import { findNamed } from "./find.js";
import { count, note, oneLine, print, printJson } from "./output.js";
import { EXIT, remoteCommand, run, type RemoteOptions } from "./remote.js";

interface RerunOptions extends RemoteOptions {
  yes?: boolean;
}

/** Warns of each job that has been rerun, and says whether there was one. */
export function warnOfReruns(jobs: JobDetail[]): boolean {
  const rerun = jobs.filter(({ rerunAs }) => rerunAs);
  for (const job of rerun) note(`warning: Job ${job.id}: ${rerunWarning(job)}`);
  return rerun.length > 0;
}

export function addRerun(program: Command): void {
  remoteCommand(program, "rerun", ["quayside rerun orders order-1001"])
    .description("send the payloads of ended jobs as new jobs, which run every step again")
    .argument("<queue>")
    .argument("<ids...>", "the ids, short ids or keys of jobs")
    .option("--yes", "do not ask before a job is rerun once more")
    .action((queue: string, names: string[], options: RerunOptions) =>
      run(options, (transport) => rerun(transport, queue, names, options)),
    );
}

async function rerun(
  transport: Transport,
  queue: string,
  names: string[],
  { json, yes }: RerunOptions,
): Promise<number | void> {
  const { jobs, isComplete } = await findNamed(transport, queue, names, [
    "done",
    "dead",
    "cancelled",
  ]);
  const question = (): Promise<string> =>
    Promise.resolve(`Rerun ${count(jobs.length, "job")} in ${queue}?`);
  if (warnOfReruns(jobs) && !(await confirm(yes, question))) {
    note("Nothing was rerun.");
    if (json) printJson({ jobs: [] });
    return EXIT.incomplete;
  }
  const made: { id: string; rerunOf: string }[] = [];
  for (const { ids } of byIds(jobs)) {
    const reply = await transport<BatchReply>({
      method: "POST",
      path: ["manage", "queues", queue, "rerun"],
      json: { ids },
      // A repeat after a lost reply would make each job twice.
      retrySeconds: 0,
    }).catch((error: unknown) => {
      if (made.length > 0) note(`Reran ${count(made.length, "job")} before the failure below.`);
      if (isTransient(error))
        note(
          `The failed request may have made jobs. Look before you repeat it: quayside jobs ${queue}`,
        );
      throw error;
    });
    for (const [i, item] of reply.jobs.entries()) {
      const rerunOf = ids[i] as string;
      if ("error" in item) {
        note(`Job ${rerunOf} was not rerun: ${oneLine(item.error.detail)}`);
        continue;
      }
      made.push({ id: item.id, rerunOf });
      if (!json) print(`Sent job ${rerunOf} again as job ${item.id}.`);
    }
  }
  if (json) printJson({ jobs: made });
  if (made.length < jobs.length || !isComplete) return EXIT.incomplete;
}
