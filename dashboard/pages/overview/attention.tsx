/** Which queues and schedules need attention, and why. */
import type { VNode } from "preact";
import type { AppActivity, JobState, QueueStatus } from "../../../shared/model/api.js";
import { duration, plural, sum } from "../../format.js";
import { useRangeName } from "../../parts/activity.js";
import { Card, QueueLink } from "../../parts/basics.js";
import { Table, type Column } from "../../parts/table.js";
import { link } from "../../router.js";
import { useScheduleTroubles } from "./schedule-troubles.js";

export interface QueueRow extends QueueStatus {
  /** Missing until the plot has been read. */
  outcomes?: AppActivity["queues"][number];
}

const OVERDUE_SECONDS = 300;
const MANY_JOBS = 1000;
const MANY_FAILURES = 5;
const SHOWN_QUEUES = 8;

interface Trouble {
  /** The tab that shows it. */
  tab: JobState;
  /** How bad it is, or 0 if the queue does not have it. */
  size: (queue: QueueRow) => number;
  /** Whether it is going on now, and is not just left from earlier. */
  isLive: (queue: QueueRow) => boolean;
  text: (size: number, range: string) => string;
}

const atLeast = (least: number, value: number): number => (value >= least ? value : 0);

/** Whether the attempts that are to be retried outnumber the jobs that got done. */
function isFailing({ done = 0, failed = 0, dead = 0 } = {}): boolean {
  return failed - dead >= Math.max(MANY_FAILURES, done);
}

/** The most urgent first. */
const TROUBLES: Trouble[] = [
  {
    // An outage shows here while its jobs are still being retried.
    tab: "queued",
    size({ outcomes, counts }) {
      if (!outcomes || counts.queued === 0) return 0;
      const spans = [outcomes.recent, { ...outcomes, done: sum(outcomes.done) }];
      return spans.some(isFailing) ? outcomes.failed : 0;
    },
    isLive: ({ outcomes }) => isFailing(outcomes?.recent),
    text: (attempts, range) => `${plural(attempts, "failed attempt")} in the ${range}`,
  },
  {
    tab: "dead",
    size: ({ counts }) => counts.dead,
    isLive: ({ outcomes }) => Boolean(outcomes?.recent.dead),
    text: (jobs) => plural(jobs, "dead letter"),
  },
  {
    tab: "queued",
    size: ({ kind, counts }) => (kind === "retired" ? counts.queued + counts.running : 0),
    isLive: () => false,
    text: (jobs) => `Retired with ${plural(jobs, "unfinished job")}`,
  },
  {
    tab: "queued",
    size: ({ kind, bindings = 0 }) => (kind === "retired" ? bindings : 0),
    isLive: () => true,
    text: (bindings) => `Retired with ${plural(bindings, "binding")}`,
  },
  {
    tab: "queued",
    size: ({ oldestQueuedSeconds }) => atLeast(OVERDUE_SECONDS, oldestQueuedSeconds),
    isLive: ({ kind, paused }) => kind !== "retired" && !paused,
    text: (seconds) => `A job has waited ${duration(seconds)}`,
  },
  {
    tab: "queued",
    size: ({ paused, counts }) => (paused ? counts.queued : 0),
    isLive: () => false,
    text: (jobs) => `Paused with ${plural(jobs, "job")} queued`,
  },
  {
    tab: "queued",
    size: ({ paused, counts, waiting }) =>
      paused ? 0 : atLeast(MANY_JOBS, counts.queued - waiting),
    isLive: ({ oldestQueuedSeconds }) => oldestQueuedSeconds > 0,
    text: (jobs) => `${plural(jobs, "job")} queued`,
  },
];

/** Any trouble that is going on now comes before all that are left from earlier. */
function urgencyOf(queue: QueueRow): number[] {
  const sizes = TROUBLES.map(({ size }) => size(queue));
  return [...sizes.map((size, i) => (TROUBLES[i]?.isLive(queue) ? size : 0)), ...sizes];
}

export function byUrgency(a: QueueRow, b: QueueRow): number {
  const others = urgencyOf(b);
  return (
    urgencyOf(a)
      .map((size, i) => (others[i] ?? 0) - size)
      .find(Boolean) ?? 0
  );
}

export function Attention({ queues }: { queues: QueueRow[] }): VNode {
  const range = useRangeName();
  const ofSchedules = useScheduleTroubles();
  const troublesOf = (queue: QueueRow): Trouble[] => TROUBLES.filter(({ size }) => size(queue) > 0);
  const columns: Column<QueueRow>[] = [
    { title: "Queue", kind: "main", cell: ({ name }) => <QueueLink name={name} isMain /> },
    {
      title: "Why",
      kind: "text",
      cell: (queue) => (
        <span class="troubles">
          {troublesOf(queue).map(({ tab, size, text }) => (
            <a
              class={`badge ${tab === "dead" ? tab : "paused"}`}
              href={link("queues", queue.name, tab)}
            >
              {text(size(queue), range)}
            </a>
          ))}
        </span>
      ),
    },
  ];
  return (
    <Card title="Needs attention">
      <Table
        label="Needs attention"
        columns={columns}
        rows={queues.filter((queue) => troublesOf(queue).length > 0)}
        keyOf={({ name }) => name}
        most={SHOWN_QUEUES}
        empty={
          ofSchedules.length > 0 ? undefined : (
            <p class="calm">Nothing. No queue has dead letters, a backlog or a run of failures.</p>
          )
        }
      />
      {ofSchedules.length > 0 && (
        <p class="note troubles">
          {ofSchedules.map((text) => (
            <a class="badge dead" href={link("schedules")}>
              {text}
            </a>
          ))}
        </p>
      )}
    </Card>
  );
}
