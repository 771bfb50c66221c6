import type { Command } from "commander";
import { ERASE_EFFECT, WHY_NOT_ERASED } from "../../shared/client/operator-words.js";
import type { Transport } from "../../shared/client/transport.js";
import type { QueueStatus } from "../../shared/model/api.js";
import { byIds, changeJobs, selectedLabels, type Labels } from "./bulk.js";
import { confirm } from "./confirm.js";
import { describeQuery, findNamed, unknownJobs } from "./find.js";
import { count, note, print, printJson } from "./output.js";
import { EXIT, nonEmpty, remoteCommand, run, UsageError, type RemoteOptions } from "./remote.js";

interface EraseOptions extends RemoteOptions, Labels {
  yes?: boolean;
}

export function addErase(program: Command): void {
  remoteCommand(program, "erase", [
    "quayside erase --tenant acme",
    "quayside erase orders order-1001",
    "quayside erase orders --group import-5f0c2a91d7e4b386",
  ])
    .description("delete ended jobs of any state, with all that is stored of them")
    .argument("[queue]", "default with --tenant: every queue", nonEmpty)
    .argument("[ids...]", "the ids, short ids or keys of jobs")
    .option("--group <label>", "those that have this label", nonEmpty)
    .option("--tenant <name>", "those of this tenant", nonEmpty)
    .option("--yes", "do not ask first, even at a terminal")
    .action((queue: string | undefined, names: string[], options: EraseOptions) =>
      run(options, (transport, retries) => erase(transport, retries, queue, names, options)),
    );
}

async function queueNames(transport: Transport): Promise<string[]> {
  const path = ["manage", "queues"];
  const { queues } = await transport<{ queues: QueueStatus[] }>({ method: "GET", path });
  return queues.map(({ name }) => name);
}

async function erase(
  transport: Transport,
  retries: () => number,
  queue: string | undefined,
  names: string[],
  { group, tenant, yes, json }: EraseOptions,
): Promise<number | void> {
  const labels = selectedLabels("erase", names, { group, tenant });
  if (!queue && !tenant) throw new UsageError("Name a queue. Only --tenant covers every queue.");
  const { jobs, isComplete } = queue
    ? await findNamed(transport, queue, names, ["done", "dead", "cancelled"])
    : { jobs: [], isComplete: true };
  const what = labels ? `the jobs of ${describeQuery(labels)}` : count(jobs.length, "job");
  const question = `Erase ${what} in ${queue ?? "every queue"}? ${ERASE_EFFECT}`;
  const total = { count: 0, skipped: 0 };
  if ((labels || jobs.length > 0) && !(await confirm(yes, () => Promise.resolve(question)))) {
    note("Nothing was erased.");
    if (json) printJson(total);
    return EXIT.incomplete;
  }
  for (const name of queue ? [queue] : await queueNames(transport)) {
    const did = (erased: number): string => `Erased ${count(erased, "job")} in ${name}`;
    const { count: erased, skipped } = await changeJobs(transport, retries, {
      path: ["manage", "queues", name, "erase"],
      bodies: labels ? [labels] : byIds(jobs),
      doing: `Erasing in ${name}`,
      did,
    });
    if (erased > 0 && !json) print(`${did(erased)}.`);
    if (skipped > 0) note(`Left ${count(skipped, "job")} in ${name}.`);
    total.count += erased;
    total.skipped += skipped;
  }
  if (json) printJson(total);
  if (total.skipped > 0) note(WHY_NOT_ERASED);
  // A mistyped name must not pass for one that has been erased.
  else if (labels && total.count === 0) note(unknownJobs(queue, labels).message);
  if (total.skipped > 0 || total.count === 0 || !isComplete) return EXIT.incomplete;
}
