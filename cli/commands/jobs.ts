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
  limit?: number;
}

const TABLE_ROWS = 50;
const PAGE_JOBS = 100;

/** Adds `jobs`, and `dead`, which is short for `jobs --state dead`. */
export function addJobsAndDead(program: Command): void {
  const jobs = remoteCommand(program, "jobs", [
    "quayside jobs orders --state running",
    "quayside jobs orders --group import-5f0c2a91d7e4b386",
    "quayside jobs orders --job-key order-1001",
  ])
    .description("list a queue's jobs by state, group or key")
    .addOption(
      new Option("--state <state>", "default: queued, or any with a group or a key").choices(
        JOB_STATES,
      ),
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
  const { group, jobKey: key, json, limit = json ? Infinity : TABLE_ROWS } = options;
  const isNarrowed = Boolean(group ?? key);
  const state = options.state ?? (isNarrowed ? undefined : "queued");
  if (isNarrowed) await requireJobs(transport, queue, { group, key });
  if (json) return printAsJson(eachJob(transport, queue, { state, group, key }, PAGE_JOBS), limit);

  const noun = state === "dead" ? "dead letter" : state ? `${state} job` : "job";
  const found = await firstJobs(transport, queue, { state, group, key }, limit + 1);
  if (found.length === 0) {
    return print(
      `No ${noun}s in ${queue}${isNarrowed ? ` have this ${group ? "group" : "key"}` : ""}.`,
    );
  }
  const jobs: JobDetail[] = [];
  for (const job of found.slice(0, limit)) jobs.push(await withParent(transport, job));
  printColumns(jobs, {
    ID: (job) => job.id,
    KEY: (job) => job.key && oneLine(job.key, 40),
    "ORDER KEY": (job) => job.orderKey && oneLine(job.orderKey, 40),
    TENANT: (job) => job.tenant && oneLine(job.tenant, 40),
    STATE: (job) => (state ? undefined : job.state),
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
  if (found.length > limit)
    note(`Showing the first ${count(limit, noun)}. Raise --limit, or use --json.`);
}

/** Written a job at a time, since there may be millions. */
async function printAsJson(jobs: AsyncIterable<JobDetail>, limit: number): Promise<void> {
  const opening = '{ "jobs": [\n ';
  let listed = 0;
  for await (const job of jobs) {
    print(`${listed === 0 ? opening : ","} ${stringifyJson(job)}`);
    if (++listed >= limit) break;
  }
  print(listed === 0 ? '{ "jobs": [] }' : "] }");
}
