import type { Command } from "commander";
import type { Transport } from "../../shared/client/transport.js";
import { byIds, changeJobs } from "./bulk.js";
import { findNamed } from "./find.js";
import { count, note, print, printJson } from "./output.js";
import { addPayloadOptions, applyPayloadOptions, checkPayloadOptions } from "./payload-options.js";
import type { PayloadOptions } from "./payload-options.js";
import { EXIT, remoteCommand, run, type RemoteOptions } from "./remote.js";

type RetryOptions = RemoteOptions & PayloadOptions;

export function addRetry(program: Command): void {
  const command = remoteCommand(program, "retry", [
    "quayside retry orders order-1001",
    "quayside retry orders order-1001 --payload order.json",
  ])
    .description("end the back-off of queued jobs, so that they are tried again now")
    .argument("<queue>")
    .argument("<ids...>", "the ids, short ids or keys of jobs")
    .action((queue: string, names: string[], options: RetryOptions) =>
      run(options, (transport, retries) => retry(transport, retries, queue, names, options)),
    );
  addPayloadOptions(command);
}

async function retry(
  transport: Transport,
  retries: () => number,
  queue: string,
  names: string[],
  options: RetryOptions,
): Promise<number | void> {
  checkPayloadOptions(names, options);
  const { jobs, isComplete } = await findNamed(transport, queue, names, ["queued"], (job) =>
    job.state === "dead" ? `To run it again: quayside redrive ${queue} ${job.id}` : undefined,
  );
  for (const job of jobs) await applyPayloadOptions(transport, job, options);
  const did = (changed: number): string => `Ended the back-off of ${count(changed, "job")}`;
  const { count: total } = await changeJobs(transport, retries, {
    path: ["manage", "queues", queue, "retry"],
    bodies: byIds(jobs),
    doing: "Retrying",
    did,
  });
  if (options.json) printJson({ count: total });
  else print(`${did(total)} in ${queue}.`);
  if (total < jobs.length)
    note(`${count(jobs.length - total, "job")} had no back-off. See: quayside status ${queue} ID`);
  if (total < jobs.length || !isComplete) return EXIT.incomplete;
}
