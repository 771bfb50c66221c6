import type { VNode } from "preact";
import type { Tenants } from "../../../shared/model/api.js";
import { number, STATE_NAMES } from "../../format.js";
import { Card, Loaded } from "../../parts/basics.js";
import { Table, type Column } from "../../parts/table.js";
import { ASIDE, CALM_MS, useRead } from "../../queries.js";
import { searchLink } from "../../router.js";

type Row = Tenants["tenants"][number];

/** Counting tenants takes many storage requests, so a queue that showed none is seldom asked. */
const NO_TENANTS_MS = 300_000;

const columnsOf = (queue: string): Column<Row>[] => [
  {
    title: "Tenant",
    kind: "main",
    cell: ({ tenant }) =>
      tenant === undefined ? (
        <i class="muted">No tenant</i>
      ) : (
        <a class="name clipped" href={searchLink(queue, { tenant })}>
          {tenant}
        </a>
      ),
  },
  ...(["queued", "running"] as const).map((state): Column<Row> => ({
    title: STATE_NAMES[state],
    kind: "number",
    cell: (row) => number(row[state]),
  })),
];

function hasTenant(reply: Tenants | undefined): boolean {
  return reply?.tenants.some(({ tenant }) => tenant !== undefined) ?? false;
}

/** Shows nothing for a queue whose unfinished jobs have no tenant. */
export function BusiestTenants({ queue }: { queue: string }): VNode | null {
  const query = useRead<Tenants>(["queues", queue, "tenants"], undefined, {
    staleTime: CALM_MS,
    meta: ASIDE,
    refetchInterval: ({ state }) => (hasTenant(state.data) ? CALM_MS : NO_TENANTS_MS),
  });
  if (query.data ? !hasTenant(query.data) : !query.error) return null;
  const title = "Busiest tenants";
  return (
    <Card title={title}>
      <Loaded query={query}>
        {({ tenants, partial }) => (
          <>
            <Table
              label={title}
              columns={columnsOf(queue)}
              rows={tenants}
              keyOf={(row) => row.tenant ?? ""}
            />
            {partial && <p class="note">Some unfinished jobs are in none of these counts.</p>}
          </>
        )}
      </Loaded>
    </Card>
  );
}
