import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { countChildren, nameOfChildren } from "../../../shared/client/operator-words.js";
import type { ChildPage, JobStatus } from "../../../shared/model/api.js";
import { number, shortId, STATE_NAMES } from "../../format.js";
import { Card, Empty, Loaded } from "../../parts/basics.js";
import { usePages } from "../../parts/pager.js";
import { Table, type Column } from "../../parts/table.js";
import { ASIDE, useRead } from "../../queries.js";
import { jobLink } from "../../router.js";

type Child = ChildPage["jobs"][number];

const PAGE_CHILDREN = 10;

const NAMES: Record<Child["state"], string> = {
  unfinished: "Unfinished",
  done: STATE_NAMES.done,
  dead: STATE_NAMES.dead,
  cancelled: STATE_NAMES.cancelled,
  refused: "Refused",
};

const waitOf = ({ name = "", use }: Child): string => nameOfChildren({ name, use });

const COLUMNS: Column<Child>[] = [
  {
    title: "Job",
    kind: "main",
    cell: ({ queue, id, error }) => (
      <>
        {id ? (
          <a class="name" href={jobLink({ queue, id })}>
            Job {shortId(id)} in {queue}
          </a>
        ) : (
          `A job for ${queue}`
        )}
        {error && <p class="message clipped">{error}</p>}
      </>
    ),
  },
  { title: "Wait", cell: (child) => <code>{waitOf(child)}</code> },
  {
    title: "Position",
    kind: "number",
    when: ({ position }) => position > 0,
    cell: ({ position }) => number(position),
  },
  {
    title: "State",
    kind: "number",
    cell: ({ state }) => <span class={`badge ${state}`}>{NAMES[state]}</span>,
  },
];

/** The children of all the job's waits, dead first. */
export function ChildList({ job }: { job: JobStatus }): VNode {
  const { cursor, pagerTo } = usePages();
  const query = useRead<ChildPage>(
    ["queues", job.queue, "jobs", job.id, "children"],
    { limit: PAGE_CHILDREN, cursor },
    { refetchInterval: false, meta: ASIDE },
  );
  const summary = Object.entries(countChildren(job.children ?? []))
    .filter(([state, count]) => state === "done" || count > 0)
    .map(([state, count]) => `${number(count)} ${state}`)
    .join(", ");
  // The job is polled, so the list is read again only when its counts change.
  useEffect(() => void query.refetch(), [summary]);
  const pager = pagerTo(query.data?.cursor);
  return (
    <Card title="Children" tools={<span class="muted">{summary}</span>}>
      <Loaded query={query}>
        {({ jobs }) => (
          <Table
            label="Children"
            columns={COLUMNS}
            rows={jobs}
            keyOf={(child) => `${child.position} ${waitOf(child)}`}
            empty={<Empty title="Nothing on this page" />}
          />
        )}
      </Loaded>
      {pager && <div class="note buttons">{pager}</div>}
    </Card>
  );
}
