import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { JobState, QueueStatus } from "../../shared/model/api.js";
import { setPaused } from "../actions.js";
import { countOf, duration, STATE_NAMES, summaryOf } from "../format.js";
import { ActivityCard, useActivity } from "../parts/activity.js";
import { Heading, Loaded, QueueBadge } from "../parts/basics.js";
import { useRead } from "../queries.js";
import { link } from "../router.js";
import { DeadLetters } from "./queue/dead-letters.js";
import { FindJob } from "./queue/find-job.js";
import { JobList } from "./queue/job-list.js";
import { MoveJobs } from "./queue/move-jobs.js";
import { Settings } from "./queue/settings.js";
import { SharedLimitUse } from "./queue/shared-limit.js";
import { BusiestTenants } from "./queue/tenants.js";
import { TestJob } from "./queue/test-job.js";

const STATES = Object.keys(STATE_NAMES) as JobState[];
const BY_URGENCY = ["dead", "queued", "running", "done"] as const;

export function QueuePage({ name, tab }: { name: string; tab?: string }): VNode {
  const query = useRead<QueueStatus>(["queues", name]);
  const queue = query.data;
  const [dialog, setDialog] = useState<"find" | "send" | "move" | undefined>(undefined);
  const close = (): void => setDialog(undefined);
  const wait = queue?.oldestQueuedSeconds;
  return (
    <>
      <Heading
        title={name}
        trail={[["Queues", link()]]}
        badge={queue && <QueueBadge queue={queue} />}
        about={queue && summaryOf(queue) + (wait ? ` · oldest wait ${duration(wait)}` : "")}
      >
        {queue && (
          <>
            <button onClick={() => setDialog("find")}>Find job</button>
            {queue.kind === "retired" ? (
              <button class="primary" onClick={() => setDialog("move")}>
                Move jobs
              </button>
            ) : (
              <>
                <button onClick={() => void setPaused(name, !queue.paused)}>
                  {queue.paused ? "Resume" : "Pause"}
                </button>
                <button class="primary" onClick={() => setDialog("send")}>
                  Send test job
                </button>
              </>
            )}
          </>
        )}
      </Heading>
      <Loaded query={query}>{(loaded) => <Body queue={loaded} tab={tab} />}</Loaded>
      {dialog === "find" && <FindJob queue={name} close={close} />}
      {dialog === "move" && <MoveJobs queue={name} close={close} />}
      {dialog === "send" && queue && <TestJob queue={queue} close={close} />}
    </>
  );
}

function Body({ queue, tab }: { queue: QueueStatus; tab?: string }): VNode {
  // Chosen once, so that the view stays put when the counts change.
  const [opening] = useState(BY_URGENCY.find((state) => queue.counts[state] > 0) ?? "queued");
  const shown = tab === "settings" ? tab : (STATES.find((state) => state === tab) ?? opening);
  const unfinished = queue.counts.queued + queue.counts.running;
  const tabTo = (name: string): { href: string; "aria-current"?: "page" } => ({
    href: link("queues", queue.name, name),
    "aria-current": name === shown ? "page" : undefined,
  });
  return (
    <>
      {queue.kind === "retired" ? <Retired queue={queue} /> : <Active queue={queue} />}
      <nav class="tabs" aria-label="Jobs by state, and settings">
        {STATES.map((state) => (
          <a {...tabTo(state)}>
            {STATE_NAMES[state]}{" "}
            <span class={`badge ${state === "dead" && queue.counts.dead > 0 ? "dead" : ""}`}>
              {countOf(state, queue)}
            </span>
          </a>
        ))}
        <a {...tabTo("settings")}>Settings</a>
      </nav>
      {shown === "dead" && queue.counts.dead > 0 && <DeadLetters queue={queue} />}
      {(shown === "queued" || shown === "running") && unfinished > 0 && (
        <BusiestTenants queue={queue.name} />
      )}
      {shown === "settings" ? (
        <Settings queue={queue} />
      ) : (
        <JobList key={shown} queue={queue} state={shown} />
      )}
    </>
  );
}

function Active({ queue }: { queue: QueueStatus }): VNode {
  return (
    <>
      {queue.paused && (
        <p class="banner warn">This queue accepts jobs, but starts none until you resume it.</p>
      )}
      <ActivityCard title="Activity" queries={useActivity([queue.name])} />
      {queue.sharedLimit && <SharedLimitUse name={queue.sharedLimit} />}
    </>
  );
}

function Retired({ queue }: { queue: QueueStatus }): VNode {
  return (
    <p class="banner warn">
      <span>
        This queue has left the app's code, so it accepts no jobs and runs none. Move its jobs to
        another queue, or deploy code that defines it again. It leaves the list once it is empty.{" "}
        {queue.retentionSeconds === undefined && (
          <>
            Its finished jobs stay until you{" "}
            <a href={link("queues", queue.name, "settings")}>set a retention</a>.
          </>
        )}
      </span>
    </p>
  );
}
