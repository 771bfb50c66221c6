import type { VNode } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { JobState, QueueStatus } from "../../shared/model/api.js";
import { act } from "../actions.js";
import { manage } from "../api.js";
import { countOf, duration, STATE_NAMES, summaryOf } from "../format.js";
import { ActivityCard, useActivity } from "../parts/activity.js";
import { Banner, Heading, Loaded, QueueBadge } from "../parts/basics.js";
import { useRead, type Read } from "../queries.js";
import { link, replace, useParam } from "../router.js";
import { DeadLetters } from "./queue/dead-letters.js";
import { JobList } from "./queue/job-list.js";
import { MoveJobs } from "./queue/move-jobs.js";
import { Settings } from "./queue/settings.js";
import { SharedLimitUse } from "./queue/shared-limit.js";
import { BusiestTenants } from "./queue/tenants.js";
import { TestJob } from "./queue/test-job.js";

const STATES = Object.keys(STATE_NAMES) as JobState[];
const BY_URGENCY = ["dead", "queued", "running", "done", "cancelled"] as const;
const TABS = [...STATES, "settings", "search"] as const;
type Tab = (typeof TABS)[number];

function setPaused(queue: string, paused: boolean): Promise<void> {
  return act({
    id: `pause ${queue}`,
    doing: `${paused ? "Pausing" : "Resuming"} ${queue}`,
    async run() {
      await manage({ method: "PATCH", path: ["queues", queue], json: { paused } });
      return `${paused ? "Paused" : "Resumed"} ${queue}.`;
    },
  });
}

/**
 * If the address names no tab, the most urgent one with jobs is chosen from fresh counts, and put
 * in the address. So it stays when the counts change, and Back returns to it.
 */
function useTab({ data: queue, isFresh }: Read<QueueStatus>, named?: string): Tab | undefined {
  const tab = TABS.find((one) => one === named);
  const isReady = isFresh && queue !== undefined;
  const opening = useMemo(
    () => (isReady && !tab ? BY_URGENCY.find((state) => queue.counts[state] > 0) : undefined),
    [isReady, tab],
  );
  useLayoutEffect(() => {
    if (queue && opening) replace(link("queues", queue.name, opening));
  }, [opening]);
  return tab ?? opening ?? (isReady ? "queued" : undefined);
}

export function QueuePage({ name, tab }: { name: string; tab?: string }): VNode {
  const query = useRead<QueueStatus>(["queues", name]);
  const queue = query.data;
  const shown = useTab(query, tab);
  const [dialog, setDialog] = useState<"send" | "move" | undefined>(undefined);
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
            {queue.kind === "retired" ? (
              <button class="primary" onClick={() => setDialog("move")}>
                Move jobs
              </button>
            ) : (
              <>
                <button class="toggle" onClick={() => void setPaused(name, !queue.paused)}>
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
      <Loaded query={query}>{(loaded) => <Body queue={loaded} shown={shown} />}</Loaded>
      {dialog === "move" && <MoveJobs queue={name} close={close} />}
      {dialog === "send" && queue && <TestJob queue={queue} close={close} />}
    </>
  );
}

function Body({ queue, shown }: { queue: QueueStatus; shown?: Tab }): VNode {
  // The causes stay when the last is redriven, so that nothing moves.
  const hasCauses = useRef(false);
  hasCauses.current = shown === "dead" && (hasCauses.current || queue.counts.dead > 0);
  const unfinished = queue.counts.queued + queue.counts.running;
  const range = useParam("range");
  const tabTo = (name: string): { href: string; "aria-current"?: "page" } => ({
    href: link("queues", queue.name, name) + (range === "day" ? "?range=day" : ""),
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
      {hasCauses.current && <DeadLetters queue={queue} />}
      {(shown === "queued" || shown === "running") && unfinished > 0 && (
        <BusiestTenants queue={queue.name} />
      )}
      {shown === "settings" && <Settings queue={queue} />}
      {shown && shown !== "settings" && (
        <JobList key={shown} queue={queue} state={shown === "search" ? undefined : shown} />
      )}
      {!shown && <p class="empty loading">Loading…</p>}
    </>
  );
}

function Active({ queue }: { queue: QueueStatus }): VNode {
  return (
    <>
      {queue.paused && (
        <Banner tone="warn">This queue accepts jobs, but starts none until you resume it.</Banner>
      )}
      <ActivityCard query={useActivity(queue.name)} />
      {queue.sharedLimit && <SharedLimitUse name={queue.sharedLimit} />}
    </>
  );
}

function Retired({ queue }: { queue: QueueStatus }): VNode {
  return (
    <Banner tone="warn">
      This queue has left the app's code, so it accepts no jobs and runs none, and its schedules and
      bindings have stopped. Move its jobs to another queue, or deploy code that defines it again.
      It leaves the list once it is empty.{" "}
      {queue.retentionSeconds === undefined && (
        <>
          Its finished jobs stay until you{" "}
          <a href={link("queues", queue.name, "settings")}>set a retention</a>.
        </>
      )}
    </Banner>
  );
}
