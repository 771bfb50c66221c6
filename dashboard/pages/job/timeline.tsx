import type { ComponentChildren, VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { kindOf, splitErrors, stepsThatDidNotFail } from "../../../shared/client/operator-words.js";
import type { JobDetail, JobError } from "../../../shared/model/api.js";
import { between, duration, fullTime, number, plural, size } from "../../format.js";
import { Ago, Card, QueueLink } from "../../parts/basics.js";
import { Code, Value } from "../../parts/code.js";
import { SearchBox } from "../../parts/search-box.js";
import { Wait } from "../../parts/wait.js";
import { useParam } from "../../router.js";

interface Moment {
  /** A wait with no end in sight has no time, nor has a gap. */
  at?: string;
  tone: string;
  title: ComponentChildren;
  detail?: ComponentChildren;
  /** Says what was dropped from the history just before this. */
  gap?: string;
}

const after = (start: string | undefined, end: string): string =>
  start ? ` after ${between(start, end)}` : "";

type Step = JobDetail["steps"][number];

/** As in "Wait for the event `approval`". */
function nameOf(step: Pick<Step, "name" | "wait">): VNode {
  return (
    <>
      {kindOf(step).replace(/^./, (first) => first.toUpperCase())} <code>{step.name}</code>
    </>
  );
}

function stepMoment(step: Step): Moment {
  const { name, at, within, value, valueBytes, wait, timedOut, closed } = step;
  if (closed) {
    const detail = <p class="muted">Another wait won its race.</p>;
    return { at, tone: "noted", title: <>{nameOf(step)} closed</>, detail };
  }
  const detail = valueBytes ? (
    <p class="muted">Its value has {size(valueBytes)}, and is not shown.</p>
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
        {nameOf(step)} {timedOut ? "timed out" : wait ? "ended" : "stored"}
        {within !== undefined && (
          <>
            {" "}
            inside <code>{within}</code>
          </>
        )}
      </>
    ),
    detail,
  };
}

function failedStepMoment(step: NonNullable<JobDetail["failedSteps"]>[number]): Moment {
  return {
    at: step.at,
    tone: "failed",
    title: <>{nameOf(step)} failed, and the handler went on</>,
    detail: <p class="message">{step.error}</p>,
  };
}

function eventMoment(event: NonNullable<JobDetail["events"]>[number]): Moment {
  const { name, at, key, data, taken, setAside } = event;
  const shownData =
    data === undefined ? (
      <p class="muted">Its data is large, or an early one among many, and is not shown.</p>
    ) : (
      data !== null && (
        <details>
          <summary>Data</summary>
          <Value value={data} label={`Data of ${name}`} />
        </details>
      )
    );
  const isSetAside = setAside !== undefined;
  return {
    at,
    tone: isSetAside ? "failed" : "step",
    title: (
      <>
        Event <code>{name}</code>{" "}
        {key !== undefined && (
          <>
            with the key <code>{key}</code>{" "}
          </>
        )}
        {isSetAside ? "set aside" : "received"}
      </>
    ),
    detail: (
      <>
        {isSetAside && <p class="message">{setAside}</p>}
        {!isSetAside && !taken && <p class="muted">No wait has taken it.</p>}
        {shownData}
      </>
    ),
  };
}

function gapOf(omitted: number | undefined, noun: string): string | undefined {
  return omitted ? `${plural(omitted, noun)} not kept` : undefined;
}

function noteMoment(note: JobDetail["history"][number]): Moment {
  const { type, at, attempt, startedAt, seconds = 0, queue = "", times = 1 } = note;
  const titles = {
    postponed: `Attempt ${attempt} asked to run again in ${duration(seconds)}`,
    stopped: `Attempt ${attempt} was stopped by a shutdown${after(startedAt, at)}`,
    cancelled: `Attempt ${attempt} was told to stop${after(startedAt, at)}`,
    redriven: "Redriven",
    edited: "Payload edited",
    moved: (
      <>
        Moved from <QueueLink name={queue} />
      </>
    ),
  };
  const detail = times > 1 && (
    <p class="muted">{number(times)} times in a row. This was the last.</p>
  );
  return {
    at,
    tone: "noted",
    title: titles[type],
    detail,
    gap: gapOf(note.omittedBefore, "earlier change"),
  };
}

function failureMoment(error: JobError): Moment {
  const { attempt, at, startedAt, message, stack, step } = error;
  const title =
    error.try !== undefined ? (
      <>
        Try {error.try} of step <code>{step}</code> failed
      </>
    ) : (
      <>
        {attempt > 0 ? `Attempt ${attempt} failed${after(startedAt, at)}` : "Refused"}
        {step !== undefined && (
          <>
            {" "}
            in step <code>{step}</code>
          </>
        )}
      </>
    );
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
  return { at, tone: "failed", title, detail, gap: gapOf(error.omittedBefore, "earlier error") };
}

function presentOf(job: JobDetail): Moment {
  const { state, attempt, startedAt } = job;
  const at = job.finishedAt ?? job.runAt ?? startedAt ?? job.createdAt;
  if (job.heldBy && job.heldBy.reason !== "time")
    return { at: job.waitingFor && job.runAt, tone: state, title: <Wait job={job} /> };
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

/** Something that happened. A job may have 20,000, so only those that are shown are drawn. */
interface Past {
  key: number;
  time: number;
  /** That of its step, wait or event. */
  name: string;
  draw: () => Moment;
}

/** Oldest first. */
function pastOf(job: JobDetail): Past[] {
  const each = <T extends { at: string; name?: string; step?: string }>(
    entries: T[] | undefined,
    draw: (entry: T) => Moment,
  ): Omit<Past, "key">[] =>
    (entries ?? []).map((entry) => ({
      time: Date.parse(entry.at),
      name: entry.name ?? entry.step ?? "",
      draw: () => draw(entry),
    }));
  const { tries, attempts } = splitErrors(job);
  return [
    ...each(job.events, eventMoment),
    ...each(tries, failureMoment),
    ...each(job.failedSteps, failedStepMoment),
    ...each(stepsThatDidNotFail(job), stepMoment),
    ...each(attempts, failureMoment),
    ...each(job.history, noteMoment),
  ]
    .sort((a, b) => a.time - b.time)
    .map((past, key) => ({ ...past, key }));
}

function Item({ at, tone, title, detail, gap }: Moment): VNode {
  return (
    <>
      {gap && <Item tone="gap" title={gap} />}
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
    </>
  );
}

/** A long timeline shows its start and its end, and more of the end at each press. */
const FIRST_SHOWN = 10;
const LAST_SHOWN = 40;
const MORE_SHOWN = 200;

export function Timeline({ job }: { job: JobDetail }): VNode {
  const past = useMemo(() => pastOf(job), [job]);
  const [last, setLast] = useState(LAST_SHOWN);
  const search = useParam("search").toLowerCase();
  const found = past.filter(({ name }) => name.toLowerCase().includes(search));
  const hidden = Math.max(0, found.length - FIRST_SHOWN - last);
  const items = (chosen: Past[]): VNode[] =>
    chosen.map(({ key, draw }) => <Item key={key} {...draw()} />);
  const isSearchable = search !== "" || past.length > FIRST_SHOWN + LAST_SHOWN;
  return (
    <Card title="Timeline" tools={isSearchable && <SearchBox label="Search names" />}>
      <ol class="timeline">
        <Item at={job.createdAt} tone="accepted" title="Accepted" />
        {search && found.length === 0 && <Item tone="gap" title="No name holds this text" />}
        {items(found.slice(0, FIRST_SHOWN))}
        {hidden > 0 && (
          <Item
            tone="gap"
            title={`${number(hidden)} more not shown`}
            detail={
              <button onClick={() => setLast(last + MORE_SHOWN)}>
                Show {Math.min(hidden, MORE_SHOWN)} more
              </button>
            }
          />
        )}
        {items(found.slice(FIRST_SHOWN + hidden))}
        <Item {...presentOf(job)} />
      </ol>
    </Card>
  );
}
