import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { nameOfChildren } from "../../../shared/client/operator-words.js";
import type { ChildPage, Children, JobStatus } from "../../../shared/model/api.js";
import { number, plural, STATE_NAMES } from "../../format.js";
import { Card, Empty, Loaded } from "../../parts/basics.js";
import { usePages } from "../../parts/pager.js";
import { Table, type Column } from "../../parts/table.js";
import { ASIDE, useRead } from "../../queries.js";
import { jobLink, setParams, useParam } from "../../router.js";

type Child = ChildPage["jobs"][number];

const PAGE_CHILDREN = 25;
/** Each list costs a request, so those of earlier waits are read only when asked for. */
const OPEN_LISTS = 3;
/** A loop makes a list in each round, so the earlier ones are drawn only when asked for. */
const LISTS_AT_ONCE = 20;

const NAMES: Record<Child["state"], string> = {
  unfinished: "Unfinished",
  done: STATE_NAMES.done,
  dead: STATE_NAMES.dead,
  cancelled: STATE_NAMES.cancelled,
  refused: "Refused",
};

const COLUMNS: Column<Child>[] = [
  {
    title: "Job",
    kind: "main",
    cell: ({ queue, id, error }) => (
      <>
        {id && (
          <a class="name" href={jobLink({ queue, id })}>
            <code>{id}</code>
          </a>
        )}
        {error && <p class="message clipped">{error}</p>}
      </>
    ),
  },
  { title: "Queue", cell: ({ queue }) => queue },
  { title: "Position", kind: "number", cell: ({ position }) => number(position) },
  {
    title: "State",
    kind: "number",
    cell: ({ state }) => <span class={`badge ${state}`}>{NAMES[state]}</span>,
  },
];

export function ChildLists({ job }: { job: JobStatus }): VNode {
  const { children = [], waitingFor } = job;
  const [most, setMost] = useState(LISTS_AT_ONCE);
  const awaited = children.findLast(({ name }) => name === waitingFor?.name);
  const hidden = children.length - most;
  return (
    <>
      {hidden > 0 && (
        <div class="buttons">
          <span class="muted">{plural(hidden, "earlier list")} of children</span>
          <button onClick={() => setMost(most * 5)}>Show more lists</button>
        </div>
      )}
      {children.slice(-most).map((wait) => (
        <ChildList
          key={`${wait.use ?? 1} ${wait.name}`}
          job={job}
          wait={wait}
          startsOpen={children.length <= OPEN_LISTS || wait === awaited}
        />
      ))}
    </>
  );
}

interface ChildListProps {
  job: JobStatus;
  wait: Children;
  startsOpen: boolean;
}

function ChildList({ job, wait, startsOpen }: ChildListProps): VNode {
  const { name, use = 1, counts } = wait;
  const label = nameOfChildren(wait);
  const [showParam, pageParam] = [`show ${label}`, `page ${label}`];
  const show = useParam(showParam);
  const [startedOpen] = useState(startsOpen);
  const open = startedOpen || show !== "";
  const state = show === "dead" ? show : undefined;
  const { cursor, pagerTo } = usePages(pageParam);
  const choose = (chosen = "all"): void => setParams({ [showParam]: chosen, [pageParam]: "" });
  const query = useRead<ChildPage>(
    ["queues", job.queue, "jobs", job.id, "children"],
    { name, use, state, limit: PAGE_CHILDREN, cursor },
    { enabled: open, refetchInterval: false, meta: ASIDE },
  );
  const summary = (Object.keys(NAMES) as Child["state"][])
    .filter((state) => state === "done" || counts[state] > 0)
    .map((state) => `${number(counts[state])} ${state}`)
    .join(", ");
  // The job is polled, so the list is read again only when its counts change.
  useEffect(() => void (open && query.refetch()), [summary]);

  const filter = (text: string, chosen?: "dead"): VNode => (
    <button aria-pressed={state === chosen} onClick={() => choose(chosen)}>
      {text}
    </button>
  );
  const title = `Children: ${label}`;
  const pager = pagerTo(query.data?.cursor);
  const tools = (
    <>
      <span class="muted">{summary}</span>
      {!open && <button onClick={() => choose()}>Show</button>}
      {open && (counts.dead > 0 || state) && (
        <div class="segments" role="group" aria-label="Show">
          {filter("All")}
          {filter("Dead", "dead")}
        </div>
      )}
    </>
  );
  return (
    <Card title={title} tools={tools}>
      {open && (
        <Loaded query={query}>
          {({ jobs }) => (
            <Table
              label={title}
              columns={COLUMNS}
              rows={jobs}
              keyOf={(c) => `${c.position}`}
              empty={<Empty title="Nothing on this page" />}
            />
          )}
        </Loaded>
      )}
      {pager && <div class="note buttons">{pager}</div>}
    </Card>
  );
}
