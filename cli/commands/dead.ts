import type { Command } from "commander";
import type { JobDetail, JobPage } from "../../shared/model/api.js";
import { stringifyJson } from "../../shared/base/bigint-json.js";
import type { Transport } from "../../shared/client/transport.js";
import { QuaysideError } from "../../shared/client/error.js";
import { count, note, oneLine, print, printTable } from "./output.js";
import { nonEmpty, positiveInteger, remoteCommand, run, type RemoteOptions } from "./remote.js";

interface DeadOptions extends RemoteOptions {
  limit?: number;
  group?: string;
}

const TABLE_ROWS = 50;

export function addDead(program: Command): void {
  remoteCommand(program, "dead", [
    "quayside dead orders",
    "quayside dead orders --json | jq -r '.jobs[].errors[-1].message' | sort | uniq -c",
  ])
    .description("list a queue's dead letters and why they died")
    .argument("<queue>")
    .option(
      "--limit <n>",
      `how many to list (default: ${TABLE_ROWS}; all with --json)`,
      positiveInteger,
    )
    .option("--group <label>", "list only the jobs that have this label", nonEmpty)
    .action((queue: string, options: DeadOptions) =>
      run(options, (transport) => {
        const jobs = deadJobs(transport, queue, options.group);
        return options.json
          ? listAsJson(jobs, options.limit ?? Infinity)
          : listAsTable(transport, jobs, options.limit ?? TABLE_ROWS, queue);
      }),
    );
}

async function* deadJobs(
  transport: Transport,
  queue: string,
  group: string | undefined,
): AsyncGenerator<JobDetail> {
  let cursor: string | undefined;
  do {
    const page = await transport<JobPage>({
      method: "GET",
      path: ["manage", "queues", queue, "jobs"],
      query: { state: "dead", limit: 100, cursor },
    });
    yield* page.jobs.filter((job) => !group || job.group === group);
    cursor = page.cursor;
  } while (cursor);
}

/** Written a job at a time, since there may be millions. */
async function listAsJson(jobs: AsyncIterable<JobDetail>, limit: number): Promise<void> {
  const opening = '{ "jobs": [\n ';
  let listed = 0;
  for await (const job of jobs) {
    print(`${listed === 0 ? opening : ","} ${stringifyJson(job)}`);
    if (++listed >= limit) break;
  }
  print(listed === 0 ? '{ "jobs": [] }' : "] }");
}

/** A list does not say whether a parent has gone on, so a child is read by itself. */
async function describeParent(transport: Transport, listed: JobDetail): Promise<string> {
  if (!listed.parent) return "";
  const { parent = listed.parent, parentWentOn } = await transport<JobDetail>({
    method: "GET",
    path: ["manage", "queues", listed.queue, "jobs", listed.id],
  }).catch((error: unknown) => {
    if (error instanceof QuaysideError && error.code === "unknown_job") return listed;
    throw error;
  });
  return `${parent.queue} ${parent.id}${parentWentOn ? " (has gone on)" : ""}`;
}

async function listAsTable(
  transport: Transport,
  jobs: AsyncIterable<JobDetail>,
  limit: number,
  queue: string,
): Promise<void> {
  const rows: string[][] = [];
  const parents: string[] = [];
  let more = false;
  for await (const job of jobs) {
    const { id, key = "-", reason = "", attempt, finishedAt = "", errors } = job;
    more = rows.length === limit;
    if (more) break;
    const died = finishedAt.replace(/\.\d+Z$/, "Z");
    const error = oneLine(errors.at(-1)?.message ?? "", 100);
    rows.push([id, oneLine(key, 40), reason, String(attempt), died, error]);
    parents.push(await describeParent(transport, job));
  }
  if (rows.length === 0) return print(`No dead letters in ${queue}.`);
  const headings = ["ID", "KEY", "REASON", "ATTEMPT", "DIED", "LAST ERROR"];
  if (parents.some(Boolean)) {
    headings.push("PARENT");
    rows.forEach((row, i) => row.push(parents[i] || "-"));
  }
  printTable([headings, ...rows], [3]);
  if (more) note(`Showing the first ${count(limit, "dead letter")}. Raise --limit, or use --json.`);
}
