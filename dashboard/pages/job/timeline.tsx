import type { ComponentChildren, VNode } from "preact";
import type { JobDetail, JobError } from "../../../shared/model/api.js";
import { between, fullTime, size } from "../../format.js";
import { Ago } from "../../parts/basics.js";
import { Code, Value } from "../../parts/code.js";

interface Moment {
  at: string;
  tone: string;
  title: ComponentChildren;
  detail?: ComponentChildren;
}

const after = (start: string | undefined, end: string): string =>
  start ? ` after ${between(start, end)}` : "";

function stepMoment({ name, at, value, valueBytes }: JobDetail["steps"][number]): Moment {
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
        Step <code>{name}</code> stored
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

function presentOf(job: JobDetail): Moment {
  const { state, attempt, startedAt } = job;
  const at = job.finishedAt ?? job.runAt ?? startedAt ?? job.createdAt;
  const titles = {
    queued: (
      <>
        Attempt {attempt + 1} due <Ago time={at} />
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
  const past = [...job.steps.map(stepMoment), ...job.errors.map(failureMoment)];
  const moments: Moment[] = [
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
            <time dateTime={at} title={at}>
              {fullTime(at)}
            </time>
          </div>
          {detail}
        </li>
      ))}
    </ol>
  );
}
