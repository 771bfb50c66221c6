import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { JobDetail, JobPage, JobState, QueueSettings } from "../../../shared/model/api.js";
import { between, PRIORITY_NAMES, STATE_NAMES } from "../../format.js";
import { Ago, Card, Empty, Loaded, None } from "../../parts/basics.js";
import { pagerOf } from "../../parts/pager.js";
import { Table, type Column } from "../../parts/table.js";
import { Wait } from "../../parts/wait.js";
import { useRead } from "../../queries.js";
import { jobLink } from "../../router.js";
import { Remedies } from "./dead-letters.js";

const PAGE_JOBS = 25;

const WHEN_EMPTY: Record<JobState, [title: string, advice: string]> = {
  queued: ["Nothing is waiting", "Send a test job to watch one go through."],
  running: ["Nothing is running", "A job shows here while a handler or consumer holds it."],
  done: [
    "No finished jobs",
    "They stay here until their retention ends. Send a test job to see one.",
  ],
  dead: [
    "No dead letters",
    "A job that fails for good stays here until you redrive or discard it.",
  ],
  cancelled: ["No cancelled jobs", "To cancel a job, open it while it is queued or running."],
};

type JobColumn = Column<JobDetail>;

const identity: JobColumn = {
  title: "Job",
  kind: "main",
  cell: (job) => (
    <>
      <a class="name clipped" href={jobLink(job)}>
        {job.key ?? <code>{job.id}</code>}
      </a>
      {job.key !== undefined && (
        <small>
          <code>{job.id}</code>
        </small>
      )}
      {job.tenant && <small class="clipped">Tenant: {job.tenant}</small>}
      {job.waitingFor && (
        <small>
          <Wait job={job} />
        </small>
      )}
    </>
  ),
};

const lastError: JobColumn = {
  title: "Last error",
  kind: "text",
  cell: ({ errors }) => errors[0] && <p class="message clipped">{errors.at(-1)?.message}</p>,
};

const priority: JobColumn = {
  title: "Priority",
  kind: "number",
  cell: (job) => PRIORITY_NAMES[job.priority],
};

const attempts: JobColumn = { title: "Attempts", kind: "number", cell: (job) => job.attempt };

function time(title: string, name: "createdAt" | "startedAt" | "finishedAt"): JobColumn {
  return { title, kind: "number", cell: (job) => <Ago time={job[name]} /> };
}

const due: JobColumn = {
  title: "Due",
  kind: "number",
  cell: ({ queue, blockedBy, runAt, waitingFor }) =>
    blockedBy ? (
      <a class="badge paused" href={jobLink({ queue, id: blockedBy })}>
        Behind a dead job
      </a>
    ) : waitingFor ? (
      <span class="badge">Waiting</span>
    ) : (
      <Ago time={runAt} />
    ),
};

const took: JobColumn = {
  title: "Took",
  kind: "number",
  cell: ({ startedAt, finishedAt }) =>
    startedAt && finishedAt ? between(startedAt, finishedAt) : <None />,
};

function remedies(retired: boolean): JobColumn {
  return {
    title: "Actions",
    kind: "actions",
    cell: ({ queue, id, finishedAt, parent }) => (
      <Remedies
        queue={queue}
        retired={retired}
        selection={{ ids: [id], diedBefore: finishedAt }}
        childId={parent && id}
        what={`job ${id.slice(0, 8)}`}
      />
    ),
  };
}

const COLUMNS: Record<JobState, JobColumn[]> = {
  queued: [attempts, time("Accepted", "createdAt"), due],
  running: [attempts, time("Accepted", "createdAt"), time("Started", "startedAt")],
  done: [attempts, took, time("Finished", "finishedAt")],
  dead: [attempts, time("Died", "finishedAt")],
  cancelled: [attempts, time("Accepted", "createdAt"), time("Cancelled", "finishedAt")],
};

export function JobList({ queue, state }: { queue: QueueSettings; state: JobState }): VNode {
  const retired = queue.kind === "retired";
  const [cursors, setCursors] = useState<string[]>([]);
  const page = { state, limit: PAGE_JOBS, cursor: cursors.at(-1) };
  const query = useRead<JobPage>(["queues", queue.name, "jobs"], page);
  const pager = pagerOf({ cursors, setCursors, next: query.data?.cursor });
  const title = `${STATE_NAMES[state]} jobs`;
  const [nothing, advice] = pager
    ? ["Nothing on this page", "Its jobs have moved on. Try another page."]
    : WHEN_EMPTY[state];
  return (
    <Card title={title} tools={pager}>
      <Loaded query={query}>
        {({ jobs }) => {
          if (jobs.length === 0)
            return <Empty title={nothing}>{(pager || !retired) && advice}</Empty>;
          const columns = [
            identity,
            ...(jobs.some((job) => job.errors.length > 0) ? [lastError] : []),
            ...(jobs.some((job) => job.priority !== "normal") ? [priority] : []),
            ...COLUMNS[state],
          ];
          if (state === "dead") columns.push(remedies(retired));
          return <Table label={title} columns={columns} rows={jobs} keyOf={({ id }) => id} />;
        }}
      </Loaded>
    </Card>
  );
}
