import type { VNode } from "preact";
import type { JobStatus } from "../../shared/model/api.js";
import { Ago } from "./basics.js";

const WAITS = { sleep: "Sleeps for", event: "Waits for the event", jobs: "Waits for the children" };

/** What a job waits for, and until when. */
export function Wait({ job: { waitingFor, runAt } }: { job: JobStatus }): VNode | null {
  if (!waitingFor) return null;
  const { type, name } = waitingFor;
  return (
    <>
      {WAITS[type]} <code>{name}</code>
      {runAt && (
        <>
          , and {type === "sleep" ? "wakes" : "times out"} <Ago time={runAt} />
        </>
      )}
      {!runAt && type === "event" && ", with no timeout"}
    </>
  );
}
