import type { Command } from "commander";
import type { GroupStatus, JobDetail, QueueStatus } from "../../shared/model/api.js";
import type { Transport } from "../../shared/client/transport.js";
import { JOB_STATES } from "../../shared/model/job-states.js";
import { findId, unknownJobs } from "./find.js";
import { deadChildrenOf, printJob } from "./job-detail.js";
import { describeLimits } from "./limit.js";
import { duration, note, number, oneLine, print, printJson, printTable } from "./output.js";
import {
  connectionArguments,
  nonEmpty,
  remoteCommand,
  run,
  UsageError,
  withEitherKey,
  type RemoteOptions,
} from "./remote.js";
import { describeWaysOn } from "./ways-on.js";

interface StatusOptions extends RemoteOptions {
  group?: string;
  payload?: boolean;
}

const STATE_HEADINGS = JOB_STATES.map((state) => state.toUpperCase());
const COUNT_COLUMNS = [1, 2, 3, 4, 5];

export function addStatus(program: Command): void {
  const command = remoteCommand(program, "status", [
    "quayside status",
    "quayside status orders --group import-5f0c2a91d7e4b386",
    "quayside status orders JOB_ID --payload > order.json",
  ])
    .description("show every queue, one queue, a group of jobs, or one job")
    .argument("[queue]")
    .argument("[id]", "a job's id, short id or key")
    .option("--group <label>", "count the queue's jobs that have this label", nonEmpty)
    .option("--payload", "print the job's payload, exactly as it was sent")
    .action((queue: string | undefined, id: string | undefined, options: StatusOptions) =>
      run(options, (transport) =>
        status(transport, queue, id, options, connectionArguments(command)),
      ),
    );
}

async function status(
  transport: Transport,
  queue: string | undefined,
  id: string | undefined,
  { group, payload, json }: StatusOptions,
  connection: string,
): Promise<void> {
  if (group && (!queue || id)) throw new UsageError("--group needs a queue, and no job id.");
  if (payload && !(queue && id)) throw new UsageError("--payload needs a queue and a job id.");
  const show = <Reply>(reply: Reply, forPeople: (reply: Reply) => void): void =>
    json ? printJson(reply) : forPeople(reply);
  const manage = <Reply>(path: string[]): Promise<Reply> =>
    transport<Reply>({ method: "GET", path: ["manage", "queues", ...path], raw: payload });
  // A producer's key opens these too, in a shorter form.
  const manageOrProduce = <Reply>(path: string[], query = {}): Promise<Reply> =>
    withEitherKey<Reply>(transport, { method: "GET", path: ["queues", ...path], query });

  if (queue === undefined) {
    show(await manage<{ queues: QueueStatus[] }>([]), ({ queues }) => printQueues(queues));
  } else if (group) {
    const reply = await manageOrProduce<GroupStatus>([queue, "groups"], { name: group });
    if (JOB_STATES.every((state) => reply.counts[state] === 0)) throw unknownJobs(queue, { group });
    show(reply, printGroup);
  } else if (id === undefined) {
    show(await manage<QueueStatus>([queue]), (reply) => printQueues([reply]));
  } else if (!payload) {
    const path = [queue, "jobs", await findId(transport, queue, id)];
    const job = await manageOrProduce<JobDetail>(path);
    if (json) return printJson(job);
    printJob(job, await deadChildrenOf(transport, job));
    const waysOn = describeWaysOn(job, connection);
    if (waysOn) print(`\n${waysOn}`);
  } else {
    const path = [queue, "jobs", await findId(transport, queue, id), "payload"];
    const bytes = await manage<Uint8Array>(path);
    if (process.stdout.isTTY) print(new TextDecoder().decode(bytes));
    else process.stdout.write(bytes);
  }
}

function printQueues(queues: QueueStatus[]): void {
  if (queues.length === 0) return print("The app has no queues.");
  const rows = queues.map(({ name, counts, lowerBounds, oldestQueuedSeconds, ...settings }) => [
    name,
    ...JOB_STATES.map((state) => number(counts[state]) + (lowerBounds.includes(state) ? "+" : "")),
    oldestQueuedSeconds ? duration(oldestQueuedSeconds) : "-",
    [
      settings.paused && "paused",
      settings.kind !== "code" && settings.kind,
      settings.batch && `calls of up to ${settings.batch.size} jobs`,
      ...describeLimits(settings),
      ...describeLimits(settings.perTenant).map((limit) => `${limit} for each tenant`),
      settings.sharedLimit && `shared limit ${settings.sharedLimit}`,
    ]
      .filter(Boolean)
      .join(", "),
  ]);
  printTable([["QUEUE", ...STATE_HEADINGS, "OLDEST", "NOTES"], ...rows], [...COUNT_COLUMNS, 6]);
  for (const { name, kind, counts, bindings } of queues) {
    const stopped = [
      counts.queued + counts.running + counts.dead > 0 && "its jobs do not run",
      bindings && "its bindings get nothing",
    ].filter(Boolean);
    if (kind !== "retired" || stopped.length === 0) continue;
    note(
      `${name} is no longer in the code, so ${stopped.join(" and ")}. Use: quayside move ${name} TO`,
    );
  }
}

function printGroup({ group, counts }: GroupStatus): void {
  const row = [oneLine(group), ...JOB_STATES.map((state) => number(counts[state]))];
  printTable([["GROUP", ...STATE_HEADINGS], row], COUNT_COLUMNS);
}
