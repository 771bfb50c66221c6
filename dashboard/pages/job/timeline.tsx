import type { ComponentChildren, VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { pastOf, type Marks, type Past, type Told } from "../../../shared/client/timeline-words.js";
import type { JobDetail } from "../../../shared/model/api.js";
import { between, duration, fullTime, number, size } from "../../format.js";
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

const MARKS: Marks<VNode> = {
  name: (text) => <code>{text}</code>,
  queue: (name) => <QueueLink name={name} />,
  line: (text) => <samp>{text}</samp>,
  duration,
  after,
};

function folded(summary: string, content: VNode): VNode {
  return (
    <details>
      <summary>{summary}</summary>
      {content}
    </details>
  );
}

/** A step's value, an event's data or an error's stack. */
function contentOf({ step, event, error }: Told<VNode>): ComponentChildren {
  if (step?.valueBytes)
    return <p class="muted">Its value has {size(step.valueBytes)}, and is not shown.</p>;
  if (step?.value !== undefined)
    return folded("Value", <Value value={step.value} label={`Value of ${step.name}`} />);
  if (event && event.data === undefined)
    return <p class="muted">Its data is large, or an early one among many, and is not shown.</p>;
  if (event && event.data !== null)
    return folded("Data", <Value value={event.data} label={`Data of ${event.name}`} />);
  if (!error?.stack) return undefined;
  const label = `Stack trace of attempt ${error.attempt}`;
  return folded("Stack trace", <Code text={error.stack} label={label} />);
}

function momentOf({ at, tell }: Past<VNode>): Moment {
  const told = tell();
  const { tone, title, message, remark, gap } = told;
  const detail = (
    <>
      {message !== undefined && <p class="message">{message}</p>}
      {remark && <p class="muted">{remark}</p>}
      {contentOf(told)}
    </>
  );
  return { at, tone, title, detail, gap };
}

function presentOf(job: JobDetail): Moment {
  const { state, attempt, startedAt } = job;
  const at = job.finishedAt ?? job.runAt ?? startedAt ?? job.createdAt;
  if (job.heldBy && job.heldBy.reason !== "time")
    return { at: job.waitingFor && job.runAt, tone: state, title: <Wait job={job} /> };
  if (job.undoing) {
    const title =
      state === "running" ? (
        "Being undone"
      ) : (
        <>
          Next undo due <Ago time={at} />
        </>
      );
    return { at, tone: state, title };
  }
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
  const past = useMemo(() => pastOf(job, MARKS).map((entry, key) => ({ ...entry, key })), [job]);
  const [last, setLast] = useState(LAST_SHOWN);
  const search = useParam("search").toLowerCase();
  const found = past.filter(({ name }) => name.toLowerCase().includes(search));
  const hidden = Math.max(0, found.length - FIRST_SHOWN - last);
  const items = (chosen: typeof past): VNode[] =>
    chosen.map((entry) => <Item key={entry.key} {...momentOf(entry)} />);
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
              <button data-repeats onClick={() => setLast(last + MORE_SHOWN)}>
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
