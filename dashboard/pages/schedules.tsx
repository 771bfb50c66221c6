import type { VNode } from "preact";
import type { ScheduleStatus } from "../../shared/model/api.js";
import { Ago, Empty, Heading, Loaded } from "../parts/basics.js";
import { Table, type Column } from "../parts/table.js";
import { useRead } from "../queries.js";
import { link } from "../router.js";

const COLUMNS: Column<ScheduleStatus>[] = [
  { title: "Schedule", kind: "main", cell: ({ name }) => <span class="name">{name}</span> },
  { title: "Cron", cell: ({ cron }) => <code>{cron}</code> },
  { title: "Time zone", cell: ({ timeZone }) => timeZone },
  { title: "Queue", cell: ({ queue }) => <a href={link("queues", queue)}>{queue}</a> },
  { title: "Last tick", kind: "number", cell: ({ lastTickAt }) => <Ago time={lastTickAt} /> },
  { title: "Next tick", kind: "number", cell: ({ nextTickAt }) => <Ago time={nextTickAt} /> },
];

export function Schedules(): VNode {
  const query = useRead<{ schedules: ScheduleStatus[] }>(["schedules"]);
  return (
    <>
      <Heading title="Schedules" about="Each tick of a schedule sends one job to its queue." />
      <Loaded query={query}>
        {({ schedules }) => (
          <div class="card">
            {schedules.length > 0 ? (
              <Table label="Schedules" columns={COLUMNS} rows={schedules} keyOf={(s) => s.name} />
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
