import type { Command } from "commander";
import type { Transport } from "../../shared/client/transport.js";
import { eachJob, firstJobs, unknownJobs } from "./find.js";
import { PAGE_JOBS, printAsJson, printJobs, TABLE_ROWS } from "./jobs.js";
import { note } from "./output.js";
import { nonEmpty, remoteCommand, run, type RemoteOptions } from "./remote.js";

export function addFind(program: Command): void {
  remoteCommand(program, "find", ["quayside find order-1001"])
    .description("find jobs in every queue")
    .argument("<text>", "a key, an id or a short id", nonEmpty)
    .action((text: string, options: RemoteOptions) =>
      run(options, (transport) => search(transport, text, options)),
    );
}

async function search(transport: Transport, find: string, { json }: RemoteOptions): Promise<void> {
  if (json) return printAsJson(eachJob(transport, undefined, { find }, PAGE_JOBS), Infinity);
  const jobs = await firstJobs(transport, undefined, { find }, TABLE_ROWS + 1);
  if (jobs.length === 0) throw unknownJobs(undefined, { find });
  await printJobs(transport, jobs.slice(0, TABLE_ROWS), { queue: true, state: true });
  if (jobs.length > TABLE_ROWS) note(`Showing the first ${TABLE_ROWS} jobs. Use --json for all.`);
}
