import { Option, type Command } from "commander";
import { stringifyJson } from "../../shared/base/bigint-json.js";
import type { Transport } from "../../shared/client/transport.js";
import { undoStateOf } from "../../shared/client/undo-words.js";
import type { JobDetail, JobState } from "../../shared/model/api.js";
import { JOB_STATES } from "../../shared/model/job-states.js";
import { eachJob, firstJobs, requireJobs, withParent } from "./find.js";
import { count, note, oneLine, print, printColumns, toSeconds } from "./output.js";
import { nonEmpty, positiveInteger, remoteCommand, run, type RemoteOptions } from "./remote.js";
import { describeHold } from "./waits.js";

interface ListOptions extends RemoteOptions {
  state?: JobState;
  group?: string;
  jobKey?: string;
  tenant?: string;
  limit?: number;
}

export const TABLE_ROWS = 50;
export const PAGE_JOBS = 100;

/** Adds `jobs`, and `dead`, which is short for `jobs --state dead`. */
export function addJobsAndDead(program: Command): void {
  const jobs = remoteCommand(program, "jobs", [
    "quayside jobs orders --state running",
    "quayside jobs orders --group import-5f0c2a91d7e4b386",
    "quayside jobs orders --job-key order-1001",
  ])
    .description("list a queue's jobs by state, group, tenant or key")
    .addOption(
      new Option(
        "--state <state>",
        "default: queued, or any with a group, a tenant or a key",
      ).choices(JOB_STATES),
    );
  const dead = remoteCommand(program, "dead", [
    "quayside dead orders",
    "quayside dead orders --json | jq -r '.jobs[].key'",
  ])
    .description("list a queue's dead letters and why they died")
    .setOptionValue("state", "dead");
  for (const command of [jobs, dead]) {
    command
      .argument("<queue>")
      .option("--group <label>", "only the jobs that have this label", nonEmpty)
      .addOption(
        new Option(
          "--job-key <key>",
          "only those with this key, whatever their order key or tenant",
        )
          .argParser(nonEmpty)
          .conflicts("group"),
      )
      .addOption(
        new Option("--tenant <name>", "only this tenant's").argParser(nonEmpty).conflicts("group"),
      )
      .option(
        "--limit <n>",
        `how many to list (default: ${TABLE_ROWS}; all with --json)`,
        positiveInteger,
      )
      .action((queue: string, options: ListOptions) =>
        run(options, (transport) => list(transport, queue, options)),
      );
  }
}

async function list(transport: Transport, queue: string, options: ListOptions): Promise<void> {
  const { group, jobKey: key, tenant, json, limit = json ? Infinity : TABLE_ROWS } = options;
  const isNarrowed = Boolean(group ?? key ?? tenant);
  const labels = { group, key, tenant };
  const state = options.state ?? (isNarrowed ? undefined : "queued");
  if (isNarrowed) await requireJobs(transport, queue, labels);
  if (json) return printAsJson(eachJob(transport, queue, { state, ...labels }, PAGE_JOBS), limit);

  const noun = state === "dead" ? "dead letter" : state ? `${state} job` : "job";
  const found = await firstJobs(transport, queue, { state, ...labels }, limit + 1);
  if (found.length === 0) {
    return print(
      `No ${noun}s in ${queue}${isNarrowed ? ` have this ${group ? "group" : key ? "key" : "tenant"}` : ""}.`,
    );
  }
  await printJobs(transport, found.slice(0, limit), { state: !state });
  if (found.length > limit)
    note(`Showing the first ${count(limit, noun)}. Raise --limit, or use --json.`);
}

/** `shows` has the columns that only some lists need. */
export async function printJobs(
  transport: Transport,
  listed: JobDetail[],
  shows: { queue?: boolean; state?: boolean },
): Promise<void> {
  const jobs: JobDetail[] = [];
  for (const job of listed) jobs.push(await withParent(transport, job));
  printColumns(jobs, {
    QUEUE: (job) => (shows.queue ? job.queue : undefined),
    ID: (job) => job.id,
    KEY: (job) => job.key && oneLine(job.key, 40),
    "ORDER KEY": (job) => job.orderKey && oneLine(job.orderKey, 40),
    TENANT: (job) => job.tenant && oneLine(job.tenant, 40),
    STATE: (job) => (shows.state ? job.state : undefined),
    REASON: (job) => job.reason,
    UNDO: undoStateOf,
    ATTEMPT: (job) => String(job.attempt),
    CREATED: (job) => (job.finishedAt ? undefined : toSeconds(job.createdAt)),
    ENDED: (job) => toSeconds(job.finishedAt),
    "WAITS FOR": describeHold,
    "LAST ERROR": (job) => (job.state === "done" ? undefined : job.errors.at(-1)?.message),
    PARENT: ({ parent, parentWentOn }) =>
      parent && `${parent.queue} ${parent.id}${parentWentOn ? " (has gone on)" : ""}`,
  });
}

/** Written a job at a time, since there may be millions. */
export async function printAsJson(jobs: AsyncIterable<JobDetail>, limit: number): Promise<void> {
  const opening = '{ "jobs": [\n ';
  let listed = 0;
  for await (const job of jobs) {
    print(`${listed === 0 ? opening : ","} ${stringifyJson(job)}`);
    if (++listed >= limit) break;
  }
  print(listed === 0 ? '{ "jobs": [] }' : "] }");
}
