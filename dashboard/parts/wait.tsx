import type { VNode } from "preact";
import { waitsToShow, type OpenWait } from "../../shared/client/operator-words.js";
import type { JobDetail } from "../../shared/model/api.js";
import { plural, shortId } from "../format.js";
import { jobLink, link } from "../router.js";
import { Ago, QueueLink } from "./basics.js";

const WAITS = { sleep: "Sleeps for", event: "Waits for the event", jobs: "Waits for the children" };

function OwnWait({ type, name, until }: OpenWait): VNode {
  return (
    <>
      {WAITS[type]} <code>{name}</code>
      {until && (
        <>
          , and {type === "sleep" ? "wakes" : "times out"} <Ago time={until} />
        </>
      )}
      {!until && type === "event" && ", with no timeout"}
    </>
  );
}

/** The waits that a job's handler asked for, each with its own end. */
function OwnWaits({ job }: { job: JobDetail }): VNode {
  const { shown, more } = waitsToShow(job);
  return (
    <>
      {shown.map((wait, i) => (
        <>
          {i > 0 && ". "}
          <OwnWait {...wait} />
        </>
      ))}
      {more > 0 && `. It has ${plural(more, "more wait")}`}
    </>
  );
}

/** Why a queued job has not started, with a link to what holds it. */
export function Wait({ job }: { job: JobDetail }): VNode | null {
  const { queue, heldBy, runAt } = job;
  const to = (text: string, ...path: string[]): VNode => (
    <a href={link("queues", queue, ...path)}>{text}</a>
  );
  switch (heldBy?.reason) {
    case undefined:
    case "wait":
      return <OwnWaits job={job} />;
    case "move":
      return (
        <>
          Is being moved to <QueueLink name={heldBy.queue ?? ""} />
        </>
      );
    case "retired":
      return <>Cannot run until it is moved, because {to("its queue")} is retired</>;
    case "order": {
      if (!heldBy.job) return <>Waits behind an earlier job with the same order key</>;
      const { id, state } = heldBy.job;
      return (
        <>
          Waits behind{" "}
          <a href={jobLink({ queue, id })}>
            the {state} job {shortId(id)}
          </a>
          , which has the same order key{state === "dead" && ". Redrive or discard that one"}
        </>
      );
    }
    case "pause":
      return <>Waits because {to("its queue")} is paused</>;
    case "children":
      return <>Waits for its children to end, before its own steps are undone</>;
    case "time":
      return (
        <>
          Waits for its {job.attempt > 0 ? "next run" : "start time"}, <Ago time={runAt} />
        </>
      );
    case "limit":
      return <>Waits for its turn under {to("the queue's limits", "settings")}</>;
    case "consumer":
      return <>Waits for a consumer of {to("its queue", "running")} to receive it</>;
    case "worker":
      return <>Waits for a free worker, behind {to("the running jobs", "running")}</>;
  }
}
