import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { ScheduleStatus } from "../../shared/model/api.js";
import { Ago, Empty, Heading, Loaded, None, StateBadge } from "../parts/basics.js";
import { pagerOf } from "../parts/pager.js";
import { Table, type Column } from "../parts/table.js";
import { useRead } from "../queries.js";
import { jobLink, link } from "../router.js";

const COLUMNS: Column<ScheduleStatus>[] = [
  {
    title: "Schedule",
    kind: "main",
    cell: ({ name, inCode }) => (
      <>
        <span class="name clipped">{name}</span>
        {!inCode && <small>Made at run time</small>}
      </>
    ),
  },
  { title: "Cron", cell: ({ cron }) => <code>{cron}</code> },
  { title: "Time zone", cell: ({ timeZone }) => timeZone },
  { title: "Queue", cell: ({ queue }) => <a href={link("queues", queue)}>{queue}</a> },
  {
    title: "Last job",
    cell: ({ queue, lastJob }) =>
      lastJob ? (
        <a href={jobLink({ queue, id: lastJob.id })}>
          <code>{lastJob.id.slice(0, 8)}</code> <StateBadge state={lastJob.state} />
        </a>
      ) : (
        <None />
      ),
  },
  { title: "Last tick", kind: "number", cell: ({ lastTickAt }) => <Ago time={lastTickAt} /> },
  { title: "Next tick", kind: "number", cell: ({ nextTickAt }) => <Ago time={nextTickAt} /> },
];

export function Schedules(): VNode {
  const [cursors, setCursors] = useState<string[]>([]);
  const query = useRead<{ schedules: ScheduleStatus[]; cursor?: string }>(["schedules"], {
    cursor: cursors.at(-1),
  });
  const pager = pagerOf({ cursors, setCursors, next: query.data?.cursor });
  return (
    <>
      <Heading title="Schedules" about="Each tick of a schedule sends one job to its queue.">
        {pager}
      </Heading>
      <Loaded query={query}>
        {({ schedules }) => (
          <div class="card">
            {schedules.length > 0 ? (
              <Table label="Schedules" columns={COLUMNS} rows={schedules} keyOf={(s) => s.name} />
            ) : pager ? (
              <Empty title="Nothing on this page" />
            ) : (
              <Empty title="No schedules">
                Add one in code: <code>{"register({ schedules: [{ name, cron, queue }] })"}</code>
              </Empty>
            )}
          </div>
        )}
      </Loaded>
    </>
  );
}
