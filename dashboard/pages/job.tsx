import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { JobDetail, QueueStatus, Reason } from "../../shared/model/api.js";
import { stringifyJson } from "../../shared/base/bigint-json.js";
import { changeJobs, question } from "../actions.js";
import { fullTime, PRIORITY_NAMES, size, STATE_NAMES } from "../format.js";
import { Card, Empty, Facts, Heading, Loaded, StateBadge } from "../parts/basics.js";
import { Value } from "../parts/code.js";
import { Wait } from "../parts/wait.js";
import { pollInterval, useRead } from "../queries.js";
import { go, jobLink, link } from "../router.js";
import { ChildLists } from "./job/children.js";
import { download, Payload } from "./job/payload.js";
import { SendEvent } from "./job/send-event.js";
import { Timeline } from "./job/timeline.js";
import { Remedies } from "./queue/dead-letters.js";

const REASONS: Record<Reason, string> = {
  exhausted: "It used all its attempts. Mend the cause, then redrive it.",
  permanent: "It failed with an error marked as permanent, so it was not retried.",
  interrupted: "Its worker stopped too many times while running it.",
  invalid: "Its payload is malformed or fails the queue's schema.",
  poisoned: "Its message was found on a poison queue.",
  expired: "It was cancelled because it had not started in time.",
};

/** One job costs a single read, so it is followed closely while it moves. */
const MOVING_MS = 2000;

function intervalFor(job: JobDetail | undefined): number | false {
  if (job?.state === "done" || job?.state === "cancelled") return false;
  const dueSoon = job?.runAt && Math.abs(Date.parse(job.runAt) - Date.now()) < 60_000;
  return job?.state === "running" || dueSoon ? MOVING_MS : pollInterval();
}

export function JobPage({ queue, id }: { queue: string; id: string }): VNode {
  const query = useRead<JobDetail>(["queues", queue, "jobs", id], undefined, {
    refetchInterval: ({ state }) => intervalFor(state.data),
  });
  const state = query.data?.state;
  const stuck = state === "queued" || state === "dead";
  // Only the queue's kind is needed, and its counts are costly, so this is not polled.
  const kind = useRead<QueueStatus>(["queues", queue], undefined, {
    enabled: stuck,
    staleTime: Infinity,
    refetchInterval: false,
  }).data?.kind;
  const retired = kind === "retired";
  const takesEvents = query.data?.waitingFor || (stuck && kind === "code");
  const [sending, setSending] = useState(false);
  const trail: [string, string][] = [
    ["Queues", link()],
    [queue, link("queues", queue)],
  ];
  if (state) trail.push([STATE_NAMES[state], link("queues", queue, state)]);
  const askToCancel = (): void =>
    question.set({
      title: "Cancel this job?",
      text: "It will not run again, and a running handler is told to stop. This cannot be undone.",
      verb: "Cancel job",
      proceed: () => changeJobs("cancel", queue, { ids: [id] }),
    });
  return (
    <>
      <Heading
        title={`Job ${id.slice(0, 8)}`}
        trail={trail}
        badge={state && <StateBadge state={state} />}
      >
        {takesEvents && <button onClick={() => setSending(true)}>Send event</button>}
        {state === "dead" && (
          <Remedies
            queue={queue}
            retired={retired}
            selection={{ ids: [id], diedBefore: query.data?.finishedAt }}
            what="this job"
            childId={query.data?.parent && id}
            afterDiscard={() => go(link("queues", queue, "dead"))}
          />
        )}
        {(state === "queued" || state === "running") && (
          <button class="danger" onClick={askToCancel}>
            Cancel job
          </button>
        )}
      </Heading>
      {retired && stuck && (
        <p class="banner warn">
          <span>
            This job cannot run until it is moved, because{" "}
            <a href={link("queues", queue)}>its queue</a> is retired.
          </span>
        </p>
      )}
      <Loaded query={query}>{(job) => <Body job={job} />}</Loaded>
      {sending && query.data && <SendEvent job={query.data} close={() => setSending(false)} />}
    </>
  );
}

function Body({ job }: { job: JobDetail }): VNode {
  const { queue, id, reason, blockedBy, parent, headers = {} } = job;
  const saveResult = (): void => download(stringifyJson(job.result), `${id}-result.json`);
  return (
    <>
      {reason && <p class={`banner ${job.state === "dead" ? "bad" : "warn"}`}>{REASONS[reason]}</p>}
      {job.waitingFor && (
        <p class="banner plain">
          <span>
            <Wait job={job} />.
          </span>
        </p>
      )}
      {parent && job.parentWentOn && (
        <p class="banner warn">
          <span>
            <a href={jobLink(parent)}>Its parent</a> has already gone on without it, and will not
            get its result.
          </span>
        </p>
      )}
      {blockedBy && (
        <p class="banner warn">
          <span>
            It waits behind <a href={jobLink({ queue, id: blockedBy })}>a dead job</a> with the same
            order key. Redrive or discard that one.
          </span>
        </p>
      )}
      <div class="columns">
        <div class="stack">
          <Card title="Details">
            <Facts
              facts={[
                ["Id", <code>{id}</code>],
                [
                  "Parent",
                  parent && (
                    <a href={jobLink(parent)}>
                      Job {parent.id.slice(0, 8)} in {parent.queue}
                    </a>
                  ),
                ],
                ["Tenant", job.tenant],
                ["Key", job.key],
                ["Order key", job.orderKey],
                ["Debounce key", job.debounceKey],
                ["Group", job.group],
                ["Priority", PRIORITY_NAMES[job.priority]],
                ["Routing key", job.routingKey || undefined],
                ["Attempts", job.attempt],
                ["Expires", job.expiresAt && fullTime(job.expiresAt)],
                ["Payload", `${job.contentType}, ${size(job.payloadBytes)}`],
              ]}
            />
          </Card>
          <Card title="Timeline">
            <Timeline job={job} />
          </Card>
        </div>
        <div class="stack">
          <Payload job={job} />
          {job.result !== undefined && (
            <Card
              title="Result"
              tools={
                <button aria-label="Download result" onClick={saveResult}>
                  Download
                </button>
              }
            >
              <Value value={job.result} label="Result" />
            </Card>
          )}
          {job.resultOmitted && (
            <Card title="Result">
              <Empty title="Not stored">{job.resultOmitted}</Empty>
            </Card>
          )}
          {job.progress !== undefined && (
            <Card title="Progress">
              <Value value={job.progress} label="Progress" />
            </Card>
          )}
          {Object.keys(headers).length > 0 && (
            <Card title="Headers">
              <Facts facts={Object.entries(headers)} />
            </Card>
          )}
        </div>
      </div>
      <ChildLists job={job} />
    </>
  );
}
