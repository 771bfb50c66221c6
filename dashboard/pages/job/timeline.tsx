import type { ComponentChildren, VNode } from "preact";
import type { JobDetail, JobError } from "../../../shared/model/api.js";
import { between, fullTime, size } from "../../format.js";
import { Ago } from "../../parts/basics.js";
import { Code, Value } from "../../parts/code.js";
import { Wait } from "../../parts/wait.js";

interface Moment {
  at: string;
  tone: string;
  title: ComponentChildren;
  detail?: ComponentChildren;
}

const after = (start: string | undefined, end: string): string =>
  start ? ` after ${between(start, end)}` : "";

const STEPS = {
  step: ["Step", "stored"],
  sleep: ["Sleep", "ended"],
  event: ["Wait for the event", "ended"],
  jobs: ["Wait for the children", "ended"],
};

function stepMoment({
  name,
  at,
  value,
  valueBytes,
  wait,
  timedOut,
}: JobDetail["steps"][number]): Moment {
  const [subject, verb] = STEPS[wait ?? "step"];
  const detail = valueBytes ? (
    <p class="muted">Its value has {size(valueBytes)}, too large to show.</p>
  ) : (
    value !== undefined && (
      <details>
        <summary>Value</summary>
        <Value value={value} label={`Value of ${name}`} />
      </details>
    )
  );
  return {
    at,
    tone: "step",
    title: (
      <>
        {subject} <code>{name}</code> {timedOut ? "timed out" : verb}
      </>
    ),
    detail,
  };
}

function eventMoment({ name, at, data }: NonNullable<JobDetail["events"]>[number]): Moment {
  const detail =
    data === undefined ? (
      <p class="muted">Its data is too large to show.</p>
    ) : (
      data !== null && (
        <details>
          <summary>Data</summary>
          <Value value={data} label={`Data of ${name}`} />
        </details>
      )
    );
  return {
    at,
    tone: "step",
    title: (
      <>
        Event <code>{name}</code> received
      </>
    ),
    detail,
  };
}

function failureMoment({ attempt, at, startedAt, message, stack }: JobError): Moment {
  const title = attempt > 0 ? `Attempt ${attempt} failed${after(startedAt, at)}` : "Refused";
  const detail = (
    <>
      <p class="message">{message}</p>
      {stack && (
        <details>
          <summary>Stack trace</summary>
          <Code text={stack} label={`Stack trace of attempt ${attempt}`} />
        </details>
      )}
    </>
  );
  return { at, tone: "failed", title, detail };
}

/** A wait with no end in sight has no time. */
type Present = Omit<Moment, "at"> & { at?: string };

function presentOf(job: JobDetail): Present {
  const { state, attempt, startedAt } = job;
  const at = job.finishedAt ?? job.runAt ?? startedAt ?? job.createdAt;
  if (job.waitingFor) return { at: job.runAt, tone: state, title: <Wait job={job} /> };
  // An attempt that has not failed was only paused, and keeps its number.
  const isPaused = attempt > (job.errors.at(-1)?.attempt ?? 0);
  const titles = {
    queued: (
      <>
        {isPaused ? "Next run" : `Attempt ${attempt + 1}`} due <Ago time={at} />
      </>
    ),
    running: (
      <>
        Attempt {attempt} started <Ago time={at} />
      </>
    ),
    done: `Attempt ${attempt} succeeded${after(startedAt, at)}`,
    dead: "Became a dead letter",
    cancelled: "Cancelled",
  };
  return { at, tone: state, title: titles[state] };
}

export function Timeline({ job }: { job: JobDetail }): VNode {
  const past = [
    ...(job.events ?? []).map(eventMoment),
    ...job.steps.map(stepMoment),
    ...job.errors.map(failureMoment),
  ];
  const moments: Present[] = [
    { at: job.createdAt, tone: "accepted", title: "Accepted" },
    ...past.sort((a, b) => Date.parse(a.at) - Date.parse(b.at)),
    presentOf(job),
  ];
  return (
    <ol class="timeline">
      {moments.map(({ at, tone, title, detail }) => (
        <li class={tone}>
          <div class="moment">
            <strong>{title}</strong>
            {at && (
              <time dateTime={at} title={at}>
                {fullTime(at)}
              </time>
            )}
          </div>
          {detail}
        </li>
      ))}
    </ol>
  );
}
