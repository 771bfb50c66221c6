import type { VNode } from "preact";
import { wayOn } from "../../../shared/client/operator-words.js";
import { undoStateOf } from "../../../shared/client/undo-words.js";
import type { JobDetail, JobPage, JobState, QueueSettings } from "../../../shared/model/api.js";
import { between, PRIORITY_NAMES, shortId, STATE_NAMES, STUCK_NAMES } from "../../format.js";
import type { Label } from "../../job-actions.js";
import { askToCancelAll, askToErase } from "../../label-actions.js";
import { Ago, Card, Empty, Loaded, None, StateBadge } from "../../parts/basics.js";
import { usePages } from "../../parts/pager.js";
import { Remedies } from "../../parts/remedies.js";
import { Table, type Column } from "../../parts/table.js";
import { Wait } from "../../parts/wait.js";
import { useRead } from "../../queries.js";
import { jobLink, link, useParam } from "../../router.js";

export const PAGE_JOBS = 25;

const WHEN_EMPTY: Record<JobState | "search", [title: string, advice: string]> = {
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
  search: ["No such jobs", "A finished job is deleted when its retention ends."],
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
      {job.orderKey && <small class="clipped">Order key: {job.orderKey}</small>}
      {undoStateOf(job) && <small>Is {undoStateOf(job)}</small>}
      {job.rerunAs && <small>Rerun as job {shortId(job.rerunAs.id)}</small>}
      {job.heldBy && (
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
  when: ({ errors }) => errors.length > 0,
  cell: (job) => {
    const way = wayOn(job);
    return (
      <>
        {job.errors[0] && <p class="message clipped">{job.errors.at(-1)?.message}</p>}
        {way && <small>{STUCK_NAMES[way]}. Open it to choose how it goes on.</small>}
      </>
    );
  },
};

const priority: JobColumn = {
  title: "Priority",
  kind: "number",
  when: (job) => job.priority !== "normal",
  cell: (job) => PRIORITY_NAMES[job.priority],
};

const attempts: JobColumn = { title: "Attempts", kind: "number", cell: (job) => job.attempt };

function time(title: string, name: "createdAt" | "runAt" | "startedAt" | "finishedAt"): JobColumn {
  return { title, kind: "number", cell: (job) => <Ago time={job[name]} /> };
}

const jobState: JobColumn = {
  title: "State",
  kind: "number",
  cell: (job) => <StateBadge state={job.state} />,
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
    cell: (job, isGone) => (
      <Remedies
        queue={job.queue}
        retired={retired}
        selection={{ ids: [job.id], diedBefore: job.finishedAt }}
        job={job}
        what={`job ${shortId(job.id)}`}
        disabled={isGone}
      />
    ),
  };
}

const COLUMNS: Record<JobState | "search", JobColumn[]> = {
  queued: [attempts, time("Accepted", "createdAt"), time("Due", "runAt")],
  running: [attempts, time("Accepted", "createdAt"), time("Started", "startedAt")],
  done: [attempts, took, time("Finished", "finishedAt")],
  dead: [attempts, time("Died", "finishedAt")],
  cancelled: [attempts, time("Accepted", "createdAt"), time("Cancelled", "finishedAt")],
  search: [attempts, time("Accepted", "createdAt"), jobState],
};

const queueName: JobColumn = {
  title: "Queue",
  kind: "number",
  cell: ({ queue }) => <a href={link("queues", queue)}>{queue}</a>,
};

/** For jobs of any queue and state. */
export const FOUND_COLUMNS = [identity, lastError, queueName, ...COLUMNS.search];

/** What can be done to all the jobs of a group or a tenant. */
function LabelActions({ queue, label }: { queue: string; label: Label }): VNode {
  return (
    <>
      <button onClick={() => askToCancelAll(queue, label)}>Cancel unfinished</button>
      <button class="danger" onClick={() => askToErase(queue, label)}>
        {"tenant" in label ? "Erase tenant" : "Erase group"}
      </button>
    </>
  );
}

/** Without `state`, it lists the jobs that the parameter `group` or `tenant` names. */
export function JobList({ queue, state }: { queue: QueueSettings; state?: JobState }): VNode {
  const retired = queue.kind === "retired";
  const [group, tenant] = [useParam("group"), useParam("tenant")];
  const label = group ? { group } : { tenant };
  const { cursor, pagerTo } = usePages();
  const selection = state ? { state } : label;
  const query = useRead<JobPage>(["queues", queue.name, "jobs"], {
    ...selection,
    limit: PAGE_JOBS,
    cursor,
  });
  const pager = pagerTo(query.data?.cursor);
  const searched = group ? `Jobs in the group ${group}` : `Jobs of the tenant ${tenant}`;
  // A search of the errors narrows only the causes above this list.
  const scope = useParam("search") ? ", matching or not" : "";
  const title = state ? `${STATE_NAMES[state]} jobs${scope}` : searched;
  const [nothing, advice] = pager
    ? ["Nothing on this page", "Its jobs have moved on. Try another page."]
    : WHEN_EMPTY[state ?? "search"];
  const columns = [identity, lastError, priority, ...COLUMNS[state ?? "search"]];
  if (state === "dead") columns.push(remedies(retired));
  return (
    <Card
      title={title}
      tools={
        state ? (
          pager
        ) : (
          <>
            {pager}
            <LabelActions queue={queue.name} label={label} />
          </>
        )
      }
    >
      <Loaded query={query}>
        {({ jobs }) => (
          <Table
            label={title}
            columns={columns}
            rows={jobs}
            keyOf={({ id }) => id}
            empty={<Empty title={nothing}>{(pager || !retired) && advice}</Empty>}
          />
        )}
      </Loaded>
    </Card>
  );
}
