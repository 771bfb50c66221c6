import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { JobState, QueueStatus } from "../../shared/model/api.js";
import { countOf, duration, number, plural, STATE_NAMES, sum, summaryOf } from "../format.js";
import { ActivityCard, useActivity, useRangeName } from "../parts/activity.js";
import { Card, Empty, Heading, Loaded, None, QueueBadge } from "../parts/basics.js";
import { Sparkline } from "../parts/chart.js";
import { Table, type Column } from "../parts/table.js";
import { useRead } from "../queries.js";
import { link } from "../router.js";

/** Each plotted queue costs a request on every poll. */
const PLOTTED_QUEUES = 20;
const FILTER_FROM_QUEUES = 10;

export function Overview(): VNode {
  const query = useRead<{ queues: QueueStatus[] }>(["queues"]);
  return (
    <>
      <Heading title="Queues" />
      <Loaded query={query}>
        {({ queues }) =>
          queues.length > 0 ? (
            <>
              <Totals queues={queues} />
              <Queues queues={queues} />
            </>
          ) : (
            <div class="card">
              <Empty title="No queues yet">
                Define one with <code>defineQueue</code> and pass it to <code>register</code>, or
                declare a pull or webhook queue with <code>PUT /manage/queues/NAME</code>.
              </Empty>
            </div>
          )
        }
      </Loaded>
    </>
  );
}

function Totals({ queues }: { queues: QueueStatus[] }): VNode {
  const having = (state: JobState): QueueStatus[] => queues.filter((q) => q.counts[state] > 0);
  const where = (state: JobState): string => {
    const [first, ...others] = having(state);
    if (!first) return "in any queue";
    return `in ${others.length > 0 ? plural(others.length + 1, "queue") : first.name}`;
  };
  const oldest = queues.reduce((a, b) => (b.oldestQueuedSeconds > a.oldestQueuedSeconds ? b : a));
  const wait = oldest.oldestQueuedSeconds;
  const tiles = [
    ["Queued", countOf("queued", ...queues), where("queued")],
    ["Running", countOf("running", ...queues), where("running")],
    ["Oldest wait", wait ? duration(wait) : "–", wait ? `in ${oldest.name}` : "no job is due"],
    ["Dead letters", countOf("dead", ...queues), where("dead"), having("dead")[0] && "alarm"],
  ];
  return (
    <dl class="tiles">
      {tiles.map(([name, figure, place, tone]) => (
        <div class="card">
          <dt>{name}</dt>
          <dd class={`figure ${tone ?? ""}`}>{figure}</dd>
          <dd class="muted">{place}</dd>
        </div>
      ))}
    </dl>
  );
}

function countColumn(state: JobState): Column<QueueStatus> {
  return {
    title: STATE_NAMES[state],
    kind: "number",
    cell: (queue) =>
      queue.counts[state] === 0 ? (
        <span class="muted">0</span>
      ) : (
        <a
          class={state === "dead" ? "badge dead" : "plain"}
          href={link("queues", queue.name, state)}
          aria-label={`${countOf(state, queue)} ${state} in ${queue.name}`}
        >
          {countOf(state, queue)}
        </a>
      ),
  };
}

function Queues({ queues }: { queues: QueueStatus[] }): VNode {
  const [filter, setFilter] = useState("");
  const shown = queues.filter(({ name }) => name.includes(filter.trim().toLowerCase()));
  const plotted = shown.slice(0, PLOTTED_QUEUES).map(({ name }) => name);
  const activity = useActivity(plotted);

  const columns: Column<QueueStatus>[] = [
    {
      title: "Queue",
      kind: "main",
      cell: (queue) => (
        <>
          <a class="name" href={link("queues", queue.name)}>
            {queue.name}
          </a>{" "}
          <QueueBadge queue={queue} />
          <small>{summaryOf(queue)}</small>
        </>
      ),
    },
    ...(["queued", "running", "dead"] as const).map(countColumn),
    {
      title: "Oldest wait",
      kind: "number",
      cell: ({ oldestQueuedSeconds: wait }) => (wait > 0 ? duration(wait) : <None />),
    },
    {
      title: `Done, ${useRangeName().toLowerCase()}`,
      kind: "trend",
      cell: ({ name }) => {
        const done = activity[plotted.indexOf(name)]?.data?.points.map((point) => point.done);
        if (!done) return <None />;
        return (
          <div>
            <Sparkline values={done} />
            <span>{number(sum(done))}</span>
          </div>
        );
      },
    },
  ];
  const tools = (filter || queues.length >= FILTER_FROM_QUEUES) && (
    <input
      type="search"
      aria-label="Filter queues by name"
      placeholder="Filter by name"
      value={filter}
      onInput={(event) => setFilter(event.currentTarget.value)}
    />
  );
  const scope =
    plotted.length < queues.length && ` of ${plotted.length} of ${plural(queues.length, "queue")}`;

  return (
    <>
      {plotted.length > 0 && <ActivityCard title={`Activity${scope || ""}`} queries={activity} />}
      <Card title={plural(shown.length, "queue")} tools={tools}>
        {shown.length > 0 ? (
          <Table label="Queues" columns={columns} rows={shown} keyOf={({ name }) => name} />
        ) : (
          <Empty title="No queue matches">Shorten or clear the filter.</Empty>
        )}
      </Card>
    </>
  );
}
