import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { errorOfSchedule, troublesOfSchedule } from "../../shared/client/schedule-words.js";
import type { SchedulePage, ScheduleStatus } from "../../shared/model/api.js";
import { fullTime, shortId } from "../format.js";
import { Ago, Empty, Heading, Loaded, None, QueueLink, StateBadge } from "../parts/basics.js";
import { usePages } from "../parts/pager.js";
import { Table, type Column } from "../parts/table.js";
import { useRead } from "../queries.js";
import { jobLink } from "../router.js";
import { MoveJobs } from "./queue/move-jobs.js";
import { askToRemove, askToRun, setPaused } from "./schedules/actions.js";

function Name({ schedule }: { schedule: ScheduleStatus }): VNode {
  const { name, cron, timeZone, inCode } = schedule;
  return (
    <>
      <span class="name clipped">{name}</span>
      <small>
        <code>{cron}</code> in {timeZone}
      </small>
      {!inCode && <small>Made at run time</small>}
      <span class="runs">
        {troublesOfSchedule(schedule).map((word) => (
          <span class={`badge ${word === "Paused" ? "paused" : "dead"}`}>{word}</span>
        ))}
      </span>
    </>
  );
}

function LastRuns({ schedule }: { schedule: ScheduleStatus }): VNode {
  const { queue, lastJob, lastTickAt, endedRuns, timeZone } = schedule;
  if (!lastJob) return <span class="muted">{lastTickAt ? "No job is kept" : "Not run yet"}</span>;
  const earlier = endedRuns.filter(({ id }) => id !== lastJob.id);
  const error = errorOfSchedule(schedule);
  return (
    <>
      <a href={jobLink({ queue, id: lastJob.id })}>
        <StateBadge state={lastJob.state} /> <code>{shortId(lastJob.id)}</code>
      </a>{" "}
      <span class="muted">
        <Ago time={lastTickAt} />
      </span>
      {earlier.length > 0 && (
        <span class="runs">
          <span class="muted">Earlier:</span>
          {earlier.map(({ id, state, finishedAt }) => (
            <a href={jobLink({ queue, id })} title={finishedAt && fullTime(finishedAt, timeZone)}>
              <StateBadge state={state} />
            </a>
          ))}
        </span>
      )}
      {error && <p class="message clipped">{error}</p>}
    </>
  );
}

function columnsFor(move: (queue: string) => void): Column<ScheduleStatus>[] {
  function buttons(schedule: ScheduleStatus, isGone: boolean): VNode {
    const { name, queue, paused, retired, inCode } = schedule;
    const button = (label: string, press: () => unknown, look?: string): VNode => (
      <button
        class={look}
        aria-label={`${label} ${name}`}
        aria-disabled={isGone}
        onClick={() => void (isGone || press())}
      >
        {label}
      </button>
    );
    return (
      <div class="buttons">
        {retired ? button("Move", () => move(queue)) : button("Run now", () => askToRun(schedule))}
        {button(paused ? "Resume" : "Pause", () => setPaused(schedule, !paused), "toggle")}
        {!inCode && button("Remove", () => askToRemove(schedule), "danger")}
      </div>
    );
  }
  return [
    { title: "Schedule", kind: "main", cell: (schedule) => <Name schedule={schedule} /> },
    {
      title: "Queue",
      cell: ({ queue, retired }) =>
        retired ? (
          <>
            {queue} <small>No longer in the code</small>
          </>
        ) : (
          <QueueLink name={queue} />
        ),
    },
    { title: "Last runs", kind: "text", cell: (schedule) => <LastRuns schedule={schedule} /> },
    {
      title: "Next tick",
      kind: "number",
      cell: ({ nextTickAt, timeZone }) =>
        nextTickAt ? (
          <>
            <Ago time={nextTickAt} /> <small>{fullTime(nextTickAt, timeZone)}</small>
          </>
        ) : (
          <None />
        ),
    },
    { title: "Actions", kind: "actions", cell: buttons },
  ];
}

const isBroken = ({ failing, retired }: ScheduleStatus): number => Number(failing || retired);

export function Schedules(): VNode {
  const { cursor, pagerTo } = usePages();
  const query = useRead<SchedulePage>(["schedules"], { cursor });
  const [moving, setMoving] = useState<string | undefined>(undefined);
  const pager = pagerTo(query.data?.cursor);
  return (
    <>
      <Heading title="Schedules" about="Each tick of a schedule sends one job to its queue.">
        {pager}
      </Heading>
      <Loaded query={query}>
        {({ schedules }) => (
          <div class="card">
            {schedules.length > 0 ? (
              <Table
                label="Schedules"
                columns={columnsFor(setMoving)}
                rows={schedules.toSorted((a, b) => isBroken(b) - isBroken(a))}
                keyOf={(s) => s.name}
              />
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
      {moving && <MoveJobs queue={moving} close={() => setMoving(undefined)} />}
    </>
  );
}
