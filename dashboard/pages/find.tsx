/** One search for a job's key or id, in every queue. */
import type { VNode } from "preact";
import { useLayoutEffect } from "preact/hooks";
import type { JobPage } from "../../shared/model/api.js";
import { Card, Empty, Heading, Loaded } from "../parts/basics.js";
import { usePages } from "../parts/pager.js";
import { Table } from "../parts/table.js";
import { refresh, useRead } from "../queries.js";
import { findLink, go, jobLink, link, replace, useParam } from "../router.js";
import { FOUND_COLUMNS, PAGE_JOBS } from "./queue/job-list.js";

const LABEL = "Find a job by key or id";

export function FindBox(): VNode {
  function find(form: HTMLFormElement): void {
    const to = findLink(new FormData(form).get("text") as string);
    form.reset();
    if (location.hash === to) void refresh();
    else go(to);
  }
  return (
    <form role="search" onSubmit={(event) => (event.preventDefault(), find(event.currentTarget))}>
      <input
        type="search"
        name="text"
        aria-label={LABEL}
        placeholder={LABEL}
        autocomplete="off"
        required
      />
    </form>
  );
}

/** Opens the job if only one is found. A search reads every queue, so it is not polled. */
export function FoundJobs(): VNode {
  const find = useParam("text");
  const { cursor, pagerTo } = usePages();
  const query = useRead<JobPage>(
    ["jobs"],
    { find, limit: PAGE_JOBS, cursor },
    { refetchInterval: false, gcTime: 0 },
  );
  const pager = pagerTo(query.data?.cursor);
  const only = query.data?.jobs.length === 1 && !pager ? query.data.jobs[0] : undefined;
  useLayoutEffect(() => only && replace(jobLink(only)), [only]);
  const title = `Jobs with the key or id ${find}`;
  return (
    <>
      <Heading title="Search" trail={[["Queues", link()]]} />
      <Card title={title} tools={pager}>
        <Loaded query={query}>
          {({ jobs }) => (
            <Table
              label={title}
              columns={FOUND_COLUMNS}
              rows={jobs}
              keyOf={({ queue, id }) => `${queue} ${id}`}
              empty={
                <Empty title="No queue has such a job">
                  Give a whole key, a whole id, or the first eight digits of an id. A finished job
                  is deleted when its retention ends.
                </Empty>
              }
            />
          )}
        </Loaded>
      </Card>
    </>
  );
}
